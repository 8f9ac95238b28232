-- Element-Research's rnn, beyond the models in zoo_rnn.lua: constructors, state and criteria.
-- Needs the folders rnn and dpnn, and moses.lua (a 1.x release), on the Lua path.
require 'nngraph'

package.loaded['dpnn.test'], package.loaded.torchx = true, true
require 'rnn'

-- All that TrimZero needs of torchx.
function torch.find(tensor, value)
   local places, flat = {}, tensor:contiguous():view(-1)
   for i = 1, flat:size(1) do places[#places + 1] = flat[i] == value and i or nil end
   return places
end

local T, N, D, H = 3, 2, 3, 2  -- steps, batch, input size, hidden size

local function chain(...) return nn.Sequential():extend(...) end
local function steps() return torch.randn(T, N, D) end
local function list(x) return nn.SplitTable(1):forward(x) end

local function padded()
   local x = steps()
   x[2][1]:zero()
   return x
end

-- A module that has seen a sequence. The recorder's cast is skipped, because it makes an LSTM forget.
local function used(m, input)
   m:forward(input)
   m.type = function(self) self.type = nil end
   return m
end

local evaluating = dofile('helpers.lua').evaluating

return function(R)
   local function case(c)
      c.group = 'recurrent'
      R.case(c)
   end
   local function built(name, build, input, c)
      c = c or {}
      c.name, c.build, c.input = name, build, input
      case(c)
   end
   local DOUBLE = 'torch.DoubleTensor'

   -- constructors
   case{class = 'LSTM', args = {D, H}, input = torch.randn(N, D), scale = 0.5}
   case{class = 'FastLSTM', args = {D, H}, input = torch.randn(D), note = 'one step of one sample'}
   case{class = 'GRU', args = {D, H, nil, 0.25}, input = torch.randn(N, D), note = 'with dropout at each gate'}
   case{class = 'SeqLSTM', args = {D, H}, input = {torch.randn(N, H), torch.randn(N, H), steps()},
        state = {'cell', 'userGradPrevCell', 'userGradPrevOutput'}}
   case{class = 'SeqGRU', args = {D, H}, input = {torch.randn(N, H), steps()}}
   case{class = 'SeqBRNN', args = {D, H, true}, input = steps()}
   case{class = 'SeqReverseSequence', args = {2}, input = steps()}
   case{class = 'LookupTableMaskZero', args = {4, H}, input = torch.LongTensor{2, 0, 4}, gradInput = false}
   case{class = 'SAdd', args = {0.5}, input = steps()}
   case{class = 'CopyGrad', input = steps()}

   -- sequences
   built('Sequencer-dropout', function() return nn.Sequencer(nn.FastLSTM(D, H, nil, nil, nil, nil, 0.3)) end, steps(),
         {note = 'the steps that are cloned after the first inherit its lazy masks'})
   built('Sequencer-stack', function()
      return nn.Sequencer(chain(nn.LookupTable(5, D), nn.LSTM(D, H, nil, false), nn.Linear(H, D),
                                nn.Recurrent(H, nn.Linear(D, H), nn.Linear(H, H)), nn.LogSoftMax()))
   end, torch.LongTensor(T, N):random(5), {scale = 0.5, gradInput = false})
   built('Sequencer-batchnorm', function()
      nn.FastLSTM.bn = true
      local m = nn.Sequencer(nn.FastLSTM(D, H))
      nn.FastLSTM.bn = false
      return m
   end, torch.randn(2, 4, D), {type = DOUBLE})
   built('Sequencer-Recurrence', function()
      local step = chain(nn.ParallelTable():add(nn.Linear(D, H)):add(nn.Linear(H, H)), nn.CAddTable(), nn.Tanh())
      return nn.Sequencer(nn.Recurrence(step, H, 1))
   end, steps())
   built('Sequencer-trimZero', function() return nn.Sequencer(nn.GRU(D, H):trimZero(1)) end, padded())
   built('Sequencer-inplace', function() return evaluating(nn.Sequencer(chain(nn.GRU(D, H), nn.ReLU(true)))) end,
         steps(), {backward = false, note = 'the ReLU changes the state that is fed back'})
   built('Repeater', function() return nn.Repeater(nn.Recurrent(H, nn.Linear(D, H), nn.Linear(H, H), nn.ReLU()), T) end,
         torch.randn(N, D))

   -- saved state
   built('remembering-FastLSTM', function() return used(nn.Sequencer(nn.FastLSTM(D, H)):remember(), steps()) end,
         steps(), {type = DOUBLE, note = 'in training, so the gradient stops at the remembered state'})
   built('remembering-Recurrent', function()
      local m = nn.Sequencer(chain(nn.Recurrent(H, nn.Linear(D, H), nn.Linear(H, H)), nn.GRU(H, H)))
      return used(evaluating(m):remember('eval'), steps())
   end, steps(), {type = DOUBLE, backward = false})
   built('remembering-SeqLSTM', function()
      local m = evaluating(nn.SeqLSTM(D, H)):remember()
      m.batchfirst = true
      return used(m, steps())
   end, steps(), {type = DOUBLE})

   -- criteria
   local function labels(...) return torch.Tensor(...):random(D) end
   built('SequencerCriterion', function() return nn.SequencerCriterion(nn.CrossEntropyCriterion(), true) end, steps(),
         {target = labels(T, N)})
   built('RepeaterCriterion', function() return nn.RepeaterCriterion(nn.MSECriterion()) end, list(steps()),
         {target = torch.randn(N, D)})
   built('MaskZeroCriterion', function() return nn.SequencerCriterion(nn.MaskZeroCriterion(nn.ClassNLLCriterion(), 1)) end,
         list(padded()), {target = list(labels(T, N))})

   -- projections, language models and penalties
   case{class = 'SeqLSTMP', args = {D, 4, H}, input = {torch.randn(N, H), steps()}}
   built('SeqLSTMP-masked', function() return nn.SeqLSTMP(D, 4, H) end, padded(), {setup = nn.SeqLSTMP.maskZero})
   built('remembering-SeqLSTMP', function() return used(evaluating(nn.SeqLSTMP(D, 4, H)):remember(), steps()) end,
         steps(), {type = DOUBLE})
   built('BiSequencerLM', function() return nn.BiSequencerLM(nn.GRU(D, H)) end, list(torch.randn(4, N, D)), {scale = 0.5})
   built('Sequencer-NormStabilizer', function() return nn.Sequencer(chain(nn.GRU(D, H), nn.NormStabilizer(0.7))) end, steps())
end
