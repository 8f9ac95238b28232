-- cudnn.torch's recurrent layers. These are not GPU recordings: each stand-in has the real class's name and
-- fields, and computes the usual equations from stock modules, with all matrices before all biases in the flat vector.
cudnn = {}

local RNN = torch.class('cudnn.RNN', 'nn.Module')
local GATES = {CUDNN_RNN_RELU = 1, CUDNN_RNN_TANH = 1, CUDNN_GRU = 3, CUDNN_LSTM = 4}

-- For each direction of each layer, a Linear for each gate of the input, and then for each gate of the state.
function RNN:linears()
   local H, gates, units, parameters, biases = self.hiddenSize, GATES[self.mode], {}, {}, {}
   for unit = 1, self.numLayers * self.numDirections do
      local inputs = unit <= self.numDirections and self.inputSize or self.numDirections * H
      units[unit] = {}
      for k = 1, 2 * gates do
         units[unit][k] = nn.Linear(k <= gates and inputs or H, H):type(self:type())
         table.insert(parameters, units[unit][k].weight)
         table.insert(biases, units[unit][k].bias)
      end
   end
   for _, bias in ipairs(biases) do table.insert(parameters, bias) end
   return units, nn.Module.flatten(parameters)
end

local function step(mode, linears, x, h, c)
   local function a(k) return linears[k]:forward(x) end
   local function b(k) return linears[GATES[mode] + k]:forward(h) end
   local function gate(k) return torch.sigmoid(a(k) + b(k)) end
   if mode == 'CUDNN_LSTM' then
      c = gate(2):cmul(c) + gate(1):cmul(torch.tanh(a(3) + b(3)))
      return gate(4):cmul(torch.tanh(c)), c
   elseif mode == 'CUDNN_GRU' then
      return (1 - gate(2)):cmul(torch.tanh(a(3) + gate(1):cmul(b(3)))) + gate(2):cmul(h)
   end
   return mode == 'CUDNN_RNN_TANH' and torch.tanh(a(1) + b(1)) or (a(1) + b(1)):cmax(0)
end

function RNN:updateOutput(input)
   local units, flat = self:linears()
   flat:copy(self.weight)
   local x, H = self.batchFirst and input:transpose(1, 2) or input, self.hiddenSize
   local T, N = x:size(1), x:size(2)
   for layer = 1, self.numLayers do
      local y = x.new(T, N, self.numDirections * H)
      for direction = 1, self.numDirections do
         local h, c = x.new(N, H):zero(), x.new(N, H):zero()
         for i = 1, T do
            local t = direction == 1 and i or T + 1 - i
            h, c = step(self.mode, units[(layer - 1) * self.numDirections + direction], x[t], h, c)
            y[t]:narrow(2, (direction - 1) * H + 1, H):copy(h)
         end
      end
      x = y
   end
   return self.batchFirst and x:transpose(1, 2) or x
end

return function(R)
   for _, kind in ipairs{{'RNN', 'CUDNN_RNN_RELU', 1}, {'RNNReLU', 'CUDNN_RNN_RELU', 1}, {'RNNTanh', 'CUDNN_RNN_TANH', 1},
                         {'LSTM', 'CUDNN_LSTM', 1}, {'GRU', 'CUDNN_GRU', 1},
                         {'BLSTM', 'CUDNN_LSTM', 2}, {'BGRU', 'CUDNN_GRU', 2}} do
      local name, mode, directions = unpack(kind)
      if name ~= 'RNN' then torch.class('cudnn.' .. name, 'cudnn.RNN') end
      R.case{group = 'recurrent', name = 'cudnn-' .. name, input = torch.randn(3, 2, 4), backward = false,
             type = 'torch.FloatTensor',
             build = function()
                local m = cudnn[name]()
                m.inputSize, m.hiddenSize, m.numLayers, m.numDirections = 4, 3, math.max(directions, R.int(1, 2)), directions
                m.mode, m.inputMode, m.batchFirst, m.dropout, m.train = mode, 'CUDNN_LINEAR_INPUT', R.flip(), 0, true
                m.bidirectional = directions == 2 and 'CUDNN_BIDIRECTIONAL' or 'CUDNN_UNIDIRECTIONAL'
                m.weight = select(2, m:linears())
                m.gradWeight = m.weight:clone()
                return m
             end}
   end
end
