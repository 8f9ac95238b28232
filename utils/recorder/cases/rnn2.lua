-- torch/rnn, the successor of Element-Research's rnn, which also took over dpnn's REINFORCE and NCE layers.
-- Needs on the Lua path: torch/rnn as the folder rnn2, with its deprecated files beside the others and its library
-- librnn; the folders torchx and nnx, with libnnx; and moses.lua (a 1.x release).
table.insert(package.loaders, 2, function(name)
   local file = name:match('^rnn%.(.*)')
   return file and function() return file:find('test') or require('rnn2.' .. file) end
end)
package.loaded.torchx, package.loaded.nnx, package.loaded.randomkit, package.loaded.cephes = true, true, true, true
require 'torchx.AliasMultinomial'
require 'rnn2'
require 'rnn2.ExpandAs'
require 'libnnx'
assert(torch.Tensor().nn.StepLSTM_updateOutput, 'librnn is missing')
xlua = {unpack_class = function(object, args) for name, value in pairs(args[1]) do object[name] = value end end}
require 'nnx.SpatialReSampling'

local T, N, D, H = 4, 2, 3, 2  -- steps, batch, input size, hidden size
local FLOAT = 'torch.FloatTensor'

local function chain(...) return nn.Sequential():extend(...) end
local function steps() return torch.randn(T, N, D) end
local function list(x) return nn.SplitTable(1):forward(x) end
local function mask() return torch.ByteTensor{{0, 1}, {1, 0}, {0, 0}, {0, 1}} end

local function padded()
   local x = steps()
   x[2][1]:zero()
   return x
end

-- Calls `prepare` after the recorder's cast, which would clear a mask or a state.
local function afterCast(m, prepare)
   m.type = function(self, type)
      self.type = nil
      self:type(type)
      prepare(self, type)
   end
   return m
end

local function masked(m, zeroMask) return afterCast(m, function() m:setZeroMask(zeroMask) end) end

local evaluating = dofile('helpers.lua').evaluating

return function(R)
   local function case(name, input, build, c)
      c = c or {}
      c.group, c.name, c.input, c.build = 'rnn2', name, input, build
      R.case(c)
   end
   local function new(class, args, input, c)
      c = c or {}
      c.class, c.args = class, args
      case(class, input, nil, c)
   end
   local function rows(size) return torch.randn(N, size) end
   local function sequencer(name, build, input)
      case('Sequencer-' .. name, input or steps(), function() return nn.Sequencer(build()) end)
   end

   -- Constructors
   new('StepLSTM', {D, H}, {rows(D), rows(H), rows(H)})
   new('StepLSTM', {D, 4, H}, {rows(D), rows(H), rows(4)})
   new('StepGRU', {D, H}, {rows(D), rows(H)})
   new('RecLSTM', {D, 4, H}, rows(D))
   new('RecGRU', {D, H}, rows(D))
   new('LinearRNN', {D, H}, rows(D))
   new('LookupRNN', {5, H}, torch.LongTensor{3, 0, 5}, {gradInput = false})
   new('MuFuRu', {D, H}, rows(D))
   new('SeqBLSTM', {D, H}, steps())
   new('SeqBGRU', {D, H}, steps())
   new('ReverseSequence', {}, steps())
   new('ReverseSequence', {}, list(steps()))
   new('ExpandAs', {}, {steps(), torch.randn(T, 1, 1)})

   -- Sequences
   sequencer('RecLSTM', function() return chain(nn.RecLSTM(D, 4), nn.RecLSTM(4, 3, H), nn.Linear(H, 3)) end)
   sequencer('RecGRU', function() return nn.RecGRU(D, H) end, list(steps()))
   sequencer('LinearRNN', function() return nn.LinearRNN(D, H, nn.Tanh()) end)
   sequencer('MuFuRu', function() return nn.MuFuRu(D, H, {'keep', 'replace', 'mul', 'diff', 'max', 'min'}) end)
   sequencer('deprecated', function() return chain(nn.LSTM(D, H), nn.FastLSTM(H, H), nn.GRU(H, H)) end)
   sequencer('NormStabilizer', function() return chain(nn.RecGRU(D, H), nn.NormStabilizer(0.5)) end)
   sequencer('Recurrence', function() return nn.Recurrence(chain(nn.JoinTable(2), nn.Linear(D + H, H)), H, 1) end)
   case('Sequencer-LookupRNN', torch.LongTensor(T, N):random(0, 5), function()
      return evaluating(nn.Sequencer(nn.LookupRNN(5, H)))
   end, {backward = false})
   case('Repeater', rows(D), function() return nn.Repeater(nn.RecLSTM(D, H), 3) end)
   case('SeqLSTM', steps(), function() return chain(nn.SeqLSTM(D, 4), nn.SeqLSTM(4, 3, H), nn.SeqLSTMP(H, 3, 3)) end)
   case('SeqGRU', steps(), function() return nn.SeqGRU(D, H) end)
   case('SeqBLSTM-joined', steps(), function() return nn.SeqBLSTM(D, 4, H, nn.JoinTable(3)) end)
   case('BiSequencer', steps(), function() return nn.BiSequencer(nn.RecGRU(D, H)) end)
   case('BiSequencerLM', list(steps()), function() return nn.BiSequencerLM(nn.RecLSTM(D, H)) end)

   -- State
   case('remembering', steps(), function()
      return afterCast(chain(nn.Sequencer(nn.RecLSTM(D, H)), nn.SeqGRU(H, H)):remember(), function(m, type)
         evaluating(m):forward(steps():type(type))
      end)
   end, {backward = false, type = FLOAT})
   case('startState', steps(), function()
      return afterCast(nn.Sequencer(chain(nn.RecLSTM(D, H), nn.RecGRU(H, H))), function(m, type)
         m:setStartState{{{rows(H):type(type), rows(H):type(type)}, rows(H):type(type)}}
      end)
   end, {type = FLOAT})

   -- Padding, found in the input (v1) or given as a mask
   for _, entry in ipairs{
      {'RecLSTM', function() return nn.Sequencer(nn.RecLSTM(D, 3, H)) end},
      {'RecGRU', function() return nn.Sequencer(nn.RecGRU(D, H)) end},
      {'LinearRNN', function() return nn.Sequencer(nn.LinearRNN(D, H)) end},
      {'SeqBLSTM', function() return nn.SeqBLSTM(D, 3, H) end},
      {'SeqGRU', function() return nn.SeqGRU(D, H) end},
   } do
      case('v1-' .. entry[1], padded(), function() return entry[2]():maskZero(true) end)
      case('mask-' .. entry[1], steps(), function() return masked(entry[2]():maskZero(), mask()) end, {type = FLOAT})
   end
   case('v1-FastLSTM', padded(), function() return nn.Sequencer(nn.FastLSTM(D, H):maskZero(true)) end)
   case('unmasked', padded(), function() return masked(nn.Sequencer(nn.RecLSTM(D, H):maskZero()), false) end)
   case('mask-MaskZero', steps(), function()
      return masked(chain(nn.MulConstant(2), nn.MaskZero(nn.Sigmoid(), false, true, false), nn.MaskZero(nn.Exp())), mask())
   end)
   local function ragged() return {torch.randn(2, D), torch.randn(5, D), torch.randn(1, D), torch.randn(2, D)} end
   case('VariableLength', ragged(), function() return nn.VariableLength(nn.SeqLSTM(D, H)) end)
   case('VariableLength', ragged(), function() return nn.VariableLength(nn.Sequencer(nn.RecGRU(D, H)), true) end)
   case('VariableLength-leaking', ragged(), function()
      return nn.VariableLength(nn.Sequencer(chain(nn.RecGRU(D, H))))
   end, {note = 'the Recursor masks only its output, so the state shows how the samples are packed'})

   local function labels() return torch.LongTensor(T, N):random(D) end
   local function criterion(name, input, target, build) case(name, input, build, {target = target}) end
   criterion('SequencerCriterion', steps(), steps(), function() return nn.SequencerCriterion(nn.MSECriterion(), true) end)
   criterion('RepeaterCriterion', list(steps()), rows(D), function() return nn.RepeaterCriterion(nn.AbsCriterion()) end)
   criterion('v1-MaskZeroCriterion', padded(), labels(), function()
      return nn.SequencerCriterion(nn.MaskZeroCriterion(nn.ClassNLLCriterion(), true))
   end)
   criterion('mask-MaskZeroCriterion', steps(), steps(), function()
      return masked(nn.SequencerCriterion(nn.MaskZeroCriterion(nn.MSECriterion())), mask())
   end)

   -- REINFORCE
   local function rewarded(m) return afterCast(m, function(_, type) m:reinforce(torch.randn(N):type(type)) end) end
   local function shares() return nn.SoftMax():forward(rows(4)) end
   local function spread() return torch.rand(N, D):add(0.5) end
   case('drawn-Bernoulli', shares(), function() return rewarded(nn.ReinforceBernoulli()) end)
   case('drawn-Categorical', shares(), function() return rewarded(nn.ReinforceCategorical()) end)
   case('drawn-Normal', rows(D), function() return rewarded(evaluating(nn.ReinforceNormal(0.3, true))) end)
   case('drawn-Normal', rows(D), function() return rewarded(nn.ReinforceNormal(spread()[1])) end)
   case('drawn-Normal', {rows(D), spread()}, function() return rewarded(nn.ReinforceNormal()) end)
   case('Reinforce-means', {shares(), shares()}, function()
      return evaluating(chain(nn.ReinforceGamma(), nn.ReinforceGamma(2), nn.ReinforceBernoulli(),
                              nn.ReinforceCategorical(), nn.ReinforceNormal(1)))
   end, {backward = false})
   new('CategoricalEntropy', {0.5}, shares(), {state = {'entropy'}})
   new('CategoricalEntropy', {0.5, 0.1}, shares())
   case('VRClassReward', {torch.Tensor{{1, 3, 2}, {5, 4, 0}, {0, 1, 2}}, torch.randn(3, 1)},
        function() return nn.VRClassReward(nn.ReinforceBernoulli(), 2) end, {target = torch.LongTensor{2, 3, 3}})
   case('BinaryClassReward', {torch.Tensor{0.9, 0.2, 0.6}, torch.randn(3)},
        function() return nn.BinaryClassReward(nn.ReinforceBernoulli(), 2) end, {target = torch.LongTensor{1, 0, 0}})

   -- Attention
   local function views() return {torch.randn(3, 2, 7, 6), torch.Tensor{{-0.9, 0.3}, {1.2, -1}, {0.1, 0.8}}} end
   new('SpatialGlimpse', {2}, views())
   new('SpatialGlimpse', {{3, 2}, 3, 1.7}, views())
   new('SpatialGlimpse', {3, 2}, {torch.randn(2, 5, 5), torch.Tensor{0.3, -0.4}})
   local function attention()
      local sensor = chain(nn.SpatialGlimpse(2, 2), nn.Collapse(3), nn.Linear(8, D))
      local paths = nn.ConcatTable():add(sensor):add(chain(nn.SelectTable(2), nn.Linear(2, D)))
      local action = chain(nn.Linear(H, 2), nn.HardTanh(), nn.ReinforceNormal(0.3), nn.HardTanh())
      return nn.RecurrentAttention(chain(paths, nn.CAddTable(), nn.RecGRU(D, H)), action, 3, {H})
   end
   case('drawn-RecurrentAttention', torch.randn(N, 1, 6, 6), function() return rewarded(attention()) end)
   case('RecurrentAttention', torch.randn(N, 1, 6, 6), function() return evaluating(attention()) end, {backward = false})

   -- Noise-contrastive estimation
   local function nce() return nn.NCEModule(D, 6, 4, torch.Tensor{5, 1, 2, 0.5, 9, 3}) end
   local function scored() return {rows(D), torch.LongTensor{5, 2}} end
   new('NCEModule', {D, 6, 4, torch.Tensor{5, 1, 2, 0.5, 9, 3}}, scored(), {scale = 0.5, state = {'Z'}})
   case('NCEModule', scored(), nce, {setup = function(m) m.batchnoise = false end, state = {'Z'}})
   case('normalized-NCEModule', scored(), function() return evaluating(nce()) end,
        {setup = function(m) m.normalized, m.logsoftmax = true, true end, backward = false})
   new('NCECriterion', {}, {torch.rand(N), torch.rand(N, 3), torch.rand(N), torch.rand(N, 3)},
       {target = torch.LongTensor{1, 2}})
end
