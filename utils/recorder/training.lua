-- Records training runs for tests/training, which holds the same programs in Python.
-- Run from the repository root: th utils/recorder/training.lua
require 'nn'

local recorded = {}

do -- 50 steps with momentum on flat parameters
   torch.manualSeed(1)
   local net = nn.Sequential()
      :add(nn.SpatialConvolution(1, 4, 3, 3, 1, 1, 1, 1)):add(nn.SpatialBatchNormalization(4)):add(nn.ReLU(true))
      :add(nn.SpatialMaxPooling(2, 2)):add(nn.SpatialDropout(0.1)):add(nn.View(36):setNumInputDims(3))
      :add(nn.Linear(36, 12)):add(nn.BatchNormalization(12)):add(nn.Tanh()):add(nn.Dropout(0.3))
   local square = nn.Linear(12, 12)
   net:add(square):add(nn.ELU()):add(square:clone('weight', 'bias', 'gradWeight', 'gradBias')):add(nn.Linear(12, 3))
   local criterion = nn.CrossEntropyCriterion()
   local weights, gradients = net:getParameters()
   local velocity, templates, losses = gradients:clone():zero(), torch.randn(3, 1, 6, 6), {}
   for step = 1, 50 do
      local labels = torch.LongTensor(8):random(3)
      local images = templates:index(1, labels):add(0.5, torch.randn(8, 1, 6, 6))
      gradients:zero()
      losses[step] = criterion:forward(net:forward(images), labels)
      net:backward(images, criterion:backward(net.output, labels), 0.5)
      weights:add(-0.1, velocity:mul(0.9):add(gradients))
   end
   net:evaluate()
   recorded.sgd = {losses = torch.Tensor(losses), weights = weights:clone(), scores = net:forward(templates):clone()}
end

for _, shuffle in ipairs{true, false} do
   torch.manualSeed(2)
   local dataset, errors = {size = function() return 20 end}, {}
   for i = 1, 20 do
      local x = torch.randn(2)
      dataset[i] = {x, torch.Tensor{x[1] * x[2] > 0 and -1 or 1}}
   end
   local net = nn.Sequential():add(nn.Linear(2, 5)):add(nn.Tanh()):add(nn.Dropout(0.1)):add(nn.Linear(5, 1))
   local trainer = nn.StochasticGradient(net, nn.MSECriterion())
   trainer.learningRate, trainer.learningRateDecay, trainer.maxIteration = 0.05, 0.1, 6
   trainer.shuffleIndices = shuffle
   function trainer:hookIteration(iteration, mean) errors[iteration] = mean end
   trainer:train(dataset)
   recorded[shuffle and 'shuffled' or 'ordered'] = {errors = torch.Tensor(errors), weights = net:getParameters()}
end

do
   torch.manualSeed(3)
   local net, x = nn.Sequential():add(nn.Linear(3, 2)):add(nn.Tanh()), torch.randn(2, 3)
   local linear = net:get(1)
   recorded.jacobian = {
      input = nn.Jacobian.backward(net, x),
      weight = nn.Jacobian.backward(net, x, linear.weight, linear.gradWeight),
      update = nn.Jacobian.backwardUpdate(net, x, linear.weight),
   }
end

torch.save('fixtures/training.t7', recorded)
