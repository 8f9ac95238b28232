-- As buffers.lua, for Element-Research's rnn. It needs what zoo_rnn.lua does.
package.loaded['dpnn.test'], package.loaded.torchx = true, true
require 'rnn'
local overwritten = dofile('helpers.lua').overwritten

return function(R)
   local function case(name, input, build)
      R.case{group = 'buffers', name = name, input = input, build = function() return overwritten(build()) end}
   end
   case('SeqLSTM', torch.randn(4, 2, 3), function() return nn.SeqLSTM(3, 3) end)
   case('SeqLSTMP', torch.randn(4, 2, 3), function() return nn.SeqLSTMP(3, 4, 3) end)
   case('SeqGRU', torch.randn(4, 2, 3), function() return nn.SeqGRU(3, 3) end)
   case('FastLSTM', torch.randn(4, 2, 3), function() return nn.Sequencer(nn.FastLSTM(3, 3)) end)
   case('NormStabilizer', torch.randn(4, 2, 3), function() return nn.Sequencer(nn.NormStabilizer()), nn.Tanh() end)
   for _, entry in ipairs{{'LSTMP', nn.SeqLSTMP(3, 4, 2)}, {'GRU', nn.SeqGRU(3, 2)}, {'FastLSTM', nn.FastLSTM(3, 2)}} do
      R.case{group = 'buffers', name = 'output-' .. entry[1], input = torch.randn(4, 2, 3), build = function()
         local m = nn.Sequential():add(entry[2]):add(nn.ReLU(true))
         return entry[1] == 'FastLSTM' and nn.Sequencer(m) or m
      end}
   end
end
