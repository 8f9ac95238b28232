-- Records runs of torch/optim for tests/optim: each is saved halfway, and then goes on.
-- Run from the repository root: th utils/recorder/optim.lua
-- With a file of runs that were saved halfway by nn.optim, it finishes those instead, and saves them there again.
require 'nn'
require 'optim'

local function objective(run, data)
   local weights, gradients = run.model:getParameters()
   local criterion = nn.MSECriterion()
   return weights, function()
      gradients:zero()
      local loss = criterion:forward(run.model:forward(data.input), data.target)
      run.model:backward(data.input, criterion:backward(run.model.output, data.target))
      return loss, gradients
   end
end

local function train(run, data)
   local weights, feval = objective(run, data)
   local result = {losses = {}}
   for _ = 1, run.calls do
      local _, losses, third = optim[run.method](feval, weights, run.config, run.state)
      for _, loss in ipairs(losses) do table.insert(result.losses, loss) end
      result.third = torch.isTensor(third) and third:clone() or third
   end
   result.weights = weights:clone()
   return result
end

if arg[1] then
   local file = torch.load(arg[1])
   for _, run in pairs(file.runs) do run.result = train(run, file.data) end
   torch.save(arg[1], file)
   return
end

torch.manualSeed(1)
local data = {input = torch.randn(12, 3), target = torch.randn(12, 2)}
local model = nn.Sequential():add(nn.Linear(3, 4)):add(nn.Tanh()):add(nn.Linear(4, 4)):add(nn.Linear(4, 2))
local count = model:clone():getParameters():nElement()
local function rates() return torch.rand(count):mul(3):floor() end

local configs = {
   sgd = {
      {}, {learningRate = 0.1, momentum = 0.9}, {learningRate = 0.1, momentum = 0.5, dampening = 0, nesterov = false},
      {learningRate = 0.1, momentum = 0.9, dampening = 0, nesterov = true, weightDecay = 0.05, learningRateDecay = 0.2},
      {learningRate = 0.05, momentum = 0.8, dampening = 0.3, learningRates = rates(), weightDecays = rates() / 10},
      {learningRate = 0.05, weightDecay = 0.1, weightDecays = rates()},
   },
   nag = {{}, {learningRate = 0.05, momentum = 0.7, weightDecay = 0.1, learningRateDecay = 0.1, learningRates = rates()}},
   adam = {{}, {learningRate = 0.05, learningRateDecay = 0.1, beta1 = 0.5, beta2 = 0.99, epsilon = 0.01, weightDecay = 0.1}},
   adamax = {{}, {learningRate = 0.05, beta1 = 0.5, beta2 = 0.9, epsilon = 0.01, weightDecay = 0.1}},
   adadelta = {{}, {rho = 0.5, eps = 1e-3, weightDecay = 0.1}},
   adagrad = {{}, {learningRate = 0.1, learningRateDecay = 0.1, weightDecay = 0.1}},
   rmsprop = {{}, {learningRate = 0.02, alpha = 0.9, epsilon = 0.01, weightDecay = 0.1, initialMean = 1}},
   asgd = {{}, {eta0 = 0.1, lambda = 0.2, alpha = 0.5, t0 = 3}},
   rprop = {
      {}, {stepsize = 0.02, etaplus = 1.5, etaminus = 0.3, stepsizemax = 0.05, stepsizemin = 0.005}, {niter = 3},
   },
   lbfgs = {
      {maxIter = 3}, {maxIter = 4, maxEval = 3, nCorrection = 2, learningRate = 0.5}, {tolFun = 0.3}, {tolX = 0.01},
      {maxIter = 4, lineSearch = 'lswolfe'}, {maxIter = 3, maxEval = 50, learningRate = 20, lineSearch = 'lswolfe'},
      {maxIter = 3, maxEval = 50, learningRate = 0.01, lineSearch = 'lswolfe', lineSearchOptions = {c2 = 0.1}},
      {maxIter = 3, learningRate = 1e-3, lineSearch = 'lswolfe', lineSearchOptions = {maxIter = 1}},
   },
   cg = {{}, {maxIter = 5}, {maxIter = 7}, {maxEval = 12, rho = 0.1, sig = 0.2, int = 0.2, ext = 1.5, ratio = 2}, {maxIter = 1, maxEval = 9}},
}

local function copy(value) return torch.deserialize(torch.serialize(value)) end

local runs = {}
for method, variants in pairs(configs) do
   for number, config in ipairs(variants) do
      -- Every second run keeps its state in its config.
      local run = {method = method, model = model:clone(), config = config, state = number % 2 == 1 and {} or nil}
      -- A line search magnifies rounding, in cg about tenfold in five evaluations, so those runs are short.
      run.calls = ({lbfgs = 2, cg = 1})[method] or 8
      local recorded, search = {start = copy(run)}, config.lineSearch
      config.lineSearch = optim[search]
      recorded.first = train(run, data)
      config.lineSearch = search -- the fixture holds no bytecode
      run.model:clearState()
      recorded.halfway = copy(run)
      for _, name in ipairs{'dir_bufs', 'stp_bufs'} do -- uninitialised memory
         local state = recorded.halfway.state or recorded.halfway.config
         for _, spare in ipairs(state[name] or {}) do spare:zero() end
      end
      config.lineSearch = optim[search]
      recorded.second = train(run, data)
      runs[method .. '-' .. number] = recorded
   end
end

local confusion = {scores = torch.randn(20, 4), targets = torch.Tensor(20):random(0, 3), texts = {}}
for _, classes in ipairs{4, {'cat', 'dog', 7, 'none'}} do
   local matrix = optim.ConfusionMatrix(classes)
   table.insert(confusion.texts, tostring(matrix))
   matrix:batchAdd(confusion.scores, confusion.targets)
   matrix:batchAdd(torch.Tensor{1, 2}, torch.Tensor{{2}, {2}})
   matrix:batchAdd(torch.Tensor{{4}, {1}}, torch.eye(2, 4))
   matrix:add(3, 3)
   matrix:add(3, 0)
   matrix:add(confusion.scores[1], 1)
   matrix:add(confusion.scores[2], torch.Tensor{0, 1, 0, 0})
   table.insert(confusion.texts, tostring(matrix))
   confusion.matrix, confusion.rates = matrix, {matrix:farFrr()}
end

torch.save('fixtures/optim.t7', {data = data, runs = runs, confusion = confusion})
os.execute('xz -9f fixtures/optim.t7')
