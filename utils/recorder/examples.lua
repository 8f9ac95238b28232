-- Records what examples/classify.py and examples/resume.py, and the project in docs/migration.md, must reproduce.
-- Run from the repository root: th utils/recorder/examples.lua
require 'nn'
require 'image'
require 'optim'

torch.manualSeed(1)
local expected = {}

do -- A JPEG through the steps of fb.resnet.torch's classify.lua. At 341x256, the centre lies between two pixels.
   local blobs = image.scale(torch.rand(3, 6, 8), 400, 300, 'bicubic')
   image.save('fixtures/photo.jpg', blobs * 0.7 + image.scale(torch.rand(3, 23, 31), 400, 300, 'simple') * 0.3)
   local model = nn.Sequential()
      :add(nn.SpatialConvolution(3, 4, 7, 7, 8, 8, 3, 3)):add(nn.ReLU(true)):add(nn.SpatialMaxPooling(4, 4))
      :add(nn.View(196):setNumInputDims(3)):add(nn.Linear(196, 10)):add(nn.MulConstant(5)):float()
   model:evaluate()
   torch.save('fixtures/classifier.t7', model)

   local photo = image.load('fixtures/photo.jpg', 3, 'float')
   local x = image.scale(photo, photo:size(3) / photo:size(2) * 256, 256, 'bicubic')
   local mean, std = {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}
   for channel = 1, 3 do x[channel]:add(-mean[channel]):div(std[channel]) end
   local left, top = math.ceil((x:size(3) - 224) / 2), math.ceil((x:size(2) - 224) / 2)
   x = image.crop(x, left, top, left + 224, top + 224)
   expected.scores = model:forward(x:view(1, 3, 224, 224))[1]:clone()
   expected.probabilities = nn.SoftMax():float():forward(expected.scores)
   expected.small = {
      bilinear = image.crop(image.scale(photo, '^15'), 'c', 13, 10),
      simple = image.scale(photo, 13, 10, 'simple'),
   }
end

do -- Ten steps of training, a checkpoint, and twenty more steps
   local model = nn.Sequential()
      :add(nn.SpatialConvolution(1, 4, 3, 3):noBias()):add(nn.SpatialBatchNormalization(4)):add(nn.ReLU(true))
      :add(nn.SpatialMaxPooling(2, 2)):add(nn.View(16):setNumInputDims(3)):add(nn.Linear(16, 3))
   local criterion = nn.CrossEntropyCriterion()
   local labels = torch.LongTensor(32):random(3)
   local data = torch.randn(3, 1, 6, 6):index(1, labels):add(2, torch.randn(32, 1, 6, 6))
   local weights, gradients = model:getParameters()
   local optimState = {learningRate = 0.02, learningRateDecay = 0.05, weightDecay = 0.01, epsilon = 1e-3}
   local function feval()
      gradients:zero()
      local loss = criterion:forward(model:forward(data), labels)
      model:backward(data, criterion:backward(model.output, labels))
      return loss, gradients
   end
   for _ = 1, 10 do optim.adam(feval, weights, optimState) end
   torch.save('fixtures/resume.t7', {model = model:clearState(), optimState = optimState, data = data, labels = labels})
   expected.losses = torch.Tensor(20):apply(function() return select(2, optim.adam(feval, weights, optimState))[1] end)
end

do -- A project with classes of its own, which classifies patches of the photograph
   package.path, demo = 'fixtures/project/?.lua;' .. package.path, {}
   for _, name in ipairs{'Gate', 'Residual', 'Damped'} do require('layers.' .. name) end
   local model = nn.Sequential()
      :add(nn.SpatialConvolution(3, 2, 3, 3)):add(nn.Tanh()):add(nn.View(32):setNumInputDims(3)):add(nn.Linear(32, 6))
      :add(demo.Gate(6)):add(demo.Damped(nn.Linear(6, 6))):add(nn.Linear(6, 5)):float()
   local photo, patches = image.scale(image.load('fixtures/photo.jpg', 3, 'float'), '^12'), torch.FloatTensor(5, 3, 6, 6)
   for i, place in ipairs{'c', 'tl', 'tr', 'bl', 'br'} do patches[i] = image.crop(photo, place, 6, 6) end
   local criterion, labels = nn.CrossEntropyCriterion():float(), torch.range(1, 5):float()
   local weights, gradients = model:getParameters()
   local optimState = {learningRate = 0.2, learningRateDecay = 0.02, momentum = 0.9, weightDecay = 1e-3}
   local function feval()
      gradients:zero()
      local loss = criterion:forward(model:forward(patches), labels)
      model:backward(patches, criterion:backward(model.output, labels))
      return loss, gradients
   end
   for _ = 1, 10 do optim.sgd(feval, weights, optimState) end
   expected.project = {scores = model:forward(patches):clone()}
   torch.save('fixtures/project_run.t7', {model = model:clearState(), optimState = optimState})
   expected.project.losses = torch.Tensor(10):apply(function() return select(2, optim.sgd(feval, weights, optimState))[1] end)
end

torch.save('fixtures/examples_expected.t7', expected)
