-- Trains a tiny torch-rnn and a tiny char-rnn on one sentence, and saves each as its project does.
--   usage: th text_models.lua OUT_DIR
-- Needs both projects on the Lua path, as the folders torch-rnn and char-rnn.
-- Each checkpoint also holds `samples`: texts that Torch7 drew from it, with the settings for each.
require 'nngraph'

package.loaded.cjson = {}
for _, name in ipairs{'LSTM', 'VanillaRNN', 'util.utils'} do
   package.preload[name] = function() return require('torch-rnn.' .. name) end
end
require 'torch-rnn.LanguageModel'
require 'char-rnn.util.OneHot'

torch.setdefaulttensortype('torch.FloatTensor')
torch.manualSeed(1)

local TEXT, SIZE = 'the old nets speak again at the café. ', 12
local tokens, vocab, ids = {}, {}, torch.LongTensor(2 * #TEXT)
for i = 1, ids:size(1) do
   local byte = (TEXT .. TEXT):sub(i, i)
   if not vocab[byte] then
      table.insert(tokens, byte)
      vocab[byte] = #tokens
   end
   ids[i] = vocab[byte]
end
local T = ids:size(1) - 1
local inputs, targets = ids:narrow(1, 1, T), ids:narrow(1, 2, T)

-- RMSprop. `accumulate` adds the loss's gradient to that of the parameters.
local function train(model, accumulate)
   local weights, gradient = model:getParameters()
   local scale = gradient:clone():zero()
   for _ = 1, 400 do
      gradient:zero()
      accumulate()
      scale:mul(0.95):addcmul(0.05, gradient, gradient)
      weights:addcdiv(-0.01, gradient, torch.sqrt(scale):add(1e-8))
   end
   gradient:zero()
end

local function samples(draw)
   local list = {{start_text = 'the old', temperature = 0}, {start_text = 'café', temperature = 2},
                 {start_text = '', temperature = 1}}
   for seed, sample in ipairs(list) do
      torch.manualSeed(seed)
      sample.seed, sample.length = seed, 60
      sample.text = draw(sample.start_text, sample.length, sample.temperature)
   end
   return list
end

local function torchRnn()
   local opt = {idx_to_token = tokens, model_type = 'lstm', wordvec_size = 6, rnn_size = SIZE, num_layers = 2,
                dropout = 0.05, batchnorm = 0}
   local model, criterion, x = nn.LanguageModel(opt), nn.CrossEntropyCriterion(), inputs:view(1, T)
   train(model, function()
      model:resetStates()
      local scores = model:forward(x):view(T, -1)
      criterion:forward(scores, targets)
      model:backward(x, criterion:backward(scores, targets):view(1, T, -1))
   end)
   model:evaluate()
   local drawn = samples(function(start, length, temperature)
      return model:sample{start_text = start, length = length, temperature = temperature, sample = math.ceil(temperature)}
   end)
   model:training()
   model:clearState()
   return {model = model, opt = opt, samples = drawn}
end

local function charRnn()
   local rnn = require('char-rnn.model.LSTM').lstm(#tokens, SIZE, 1, 0.05)
   local function zeros() return torch.zeros(1, SIZE) end
   local clones
   train(rnn, function()
      clones = clones or {}
      local given, c, h = {}, zeros(), zeros()
      for t = 1, T do
         clones[t] = clones[t] or rnn:clone('weight', 'bias', 'gradWeight', 'gradBias')
         given[t] = {inputs:narrow(1, t, 1), c, h}
         c, h = unpack(clones[t]:forward(given[t]))
      end
      c, h = zeros(), zeros()
      for t = T, 1, -1 do
         local gradient = torch.zeros(1, #tokens)
         gradient[1][targets[t]] = -1 / T
         c, h = select(2, unpack(clones[t]:backward(given[t], {c, h, gradient})))
      end
   end)
   rnn:evaluate()
   local drawn = samples(function(start, length, temperature)
      local text, c, h, scores = start, zeros(), zeros(), torch.ones(1, #tokens)
      for i = 1, length do
         if i > #text then
            local id = temperature == 0 and select(2, scores:max(2)) or torch.multinomial((scores / temperature):exp(), 1)
            text = text .. tokens[id[1][1]]
         end
         c, h, scores = unpack(rnn:forward{torch.Tensor{vocab[text:sub(i, i)]}, c:clone(), h:clone()})
      end
      return text
   end)
   rnn:training()
   for _, node in ipairs(rnn.forwardnodes) do node.data.annotations._debugLabel = nil end  -- it holds a local path
   return {protos = {rnn = rnn:clearState(), criterion = nn.ClassNLLCriterion()}, vocab = vocab, samples = drawn,
           opt = {model = 'lstm', num_layers = 1, rnn_size = SIZE}}
end

torch.save(arg[1] .. '/torch_rnn.t7', torchRnn())
torch.save(arg[1] .. '/char_rnn.t7', charRnn())
