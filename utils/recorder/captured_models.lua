-- Saves the models that fixtures/ holds captures of. utils/record_captures.py runs it, and then capture.lua.
--   usage: th captured_models.lua OUT_DIR
require 'nngraph'

torch.setdefaulttensortype('torch.FloatTensor')
torch.setnumthreads(1)

local function save(name, object)
   torch.save(('%s/%s.t7'):format(arg[1], name), object)
end

local function sequence(...)
   local net = nn.Sequential()
   for _, module in ipairs{...} do net:add(module) end
   return net
end

-- Leaves what a user's file holds after one forward pass, less the buffers that only take room.
local function lastRun(net, input)
   net:clearState():evaluate()
   net:forward(input)
   net:zeroGradParameters()
   for _, module in ipairs(net:listModules()) do nn.utils.clear(module, 'finput', 'fgradInput') end
   return net
end

---------------------------------------------------------------- LeNet

-- The segments of a display's digits: each one's top, left, bottom and right, in half heights and whole widths.
local SEGMENTS = {a = {0, 0, 0, 1}, b = {0, 1, 1, 1}, c = {1, 1, 2, 1}, d = {2, 0, 2, 1},
                  e = {1, 0, 2, 0}, f = {0, 0, 1, 0}, g = {1, 0, 1, 1}}
local DIGITS = {'abcdef', 'bc', 'abdeg', 'abcdg', 'bcfg', 'acdfg', 'acdefg', 'abc', 'abcdefg', 'abcdfg'}

-- A noisy 1x28x28 picture of the digit `class` - 1, light on dark.
local function digit(class)
   local image = torch.rand(1, 28, 28):mul(0.2)
   local top, left, height, width = torch.random(3, 7), torch.random(6, 11), torch.random(7, 9), torch.random(8, 12)
   for name in DIGITS[class]:gmatch('.') do
      local s = SEGMENTS[name]
      image:sub(1, 1, top + s[1] * height, top + s[3] * height + 1, left + s[2] * width, left + s[4] * width + 1):fill(1)
   end
   return image
end

local function lenet()
   local net = sequence(
      nn.SpatialConvolution(1, 6, 5, 5), nn.ReLU(true), nn.SpatialMaxPooling(2, 2),
      nn.SpatialConvolution(6, 12, 5, 5), nn.ReLU(true), nn.SpatialMaxPooling(2, 2),
      nn.View(-1):setNumInputDims(3), nn.Linear(192, 48), nn.Tanh(), nn.Linear(48, 10), nn.LogSoftMax())
   local criterion = nn.ClassNLLCriterion()
   for step = 1, 5000 do
      local class = step % 10 + 1
      local image = digit(class)
      net:zeroGradParameters()
      criterion:forward(net:forward(image), class)
      net:backward(image, criterion:backward(net.output, class))
      net:updateParameters(0.01)
   end
   return lastRun(net, digit(8):view(1, 1, 28, 28))
end

---------------------------------------------------------------- A residual net

local function normalised(from, to, stride)
   local norm = nn.SpatialBatchNormalization(to)
   norm.running_mean:normal(0, 0.1)
   norm.running_var:uniform(0.05, 0.3)
   return nn.SpatialConvolution(from, to, 3, 3, stride, stride, 1, 1):noBias(), norm
end

local function block(from, to, stride)
   local branch = sequence(normalised(from, to, stride)):add(nn.ReLU(true))
   for _, module in ipairs{normalised(to, to, 1)} do branch:add(module) end
   local shortcut = stride == 1 and nn.Identity() or nn.SpatialConvolution(from, to, 1, 1, stride, stride)
   return sequence(nn.ConcatTable():add(branch):add(shortcut), nn.CAddTable(true), nn.ReLU(true))
end

local function resnet()
   local stem, norm = normalised(3, 4, 1)
   local net = sequence(
      nn.SpatialZeroPadding(2, 0, 0, 2), stem, norm, nn.ReLU(true), block(4, 4, 1), block(4, 6, 2),
      nn.SpatialAveragePooling(4, 4), nn.View(6):setNumInputDims(3), nn.Dropout(0.25), nn.Linear(6, 5))
   return lastRun(net, torch.randn(2, 3, 6, 6))
end

---------------------------------------------------------------- A graph

-- Two inputs and two outputs, one Linear and one Tanh in two places each, and layers that work in place.
local function graph()
   local image, code = nn.Identity()(), nn.Identity()()
   local mix, squash, norm = nn.Linear(8, 8), nn.Tanh(), nn.BatchNormalization(8)
   norm.running_var:uniform(0.05, 0.3)
   local features = (image - nn.SpatialZeroPadding(1, 0, 0, 1) - nn.SpatialConvolution(2, 2, 3, 3)):annotate{name = 'conv'}
   local hidden = features - nn.ReLU(true) - nn.View(8):setNumInputDims(3) - mix - squash
   local joined = ({hidden, code - nn.Linear(3, 8)} - nn.CAddTable()):annotate{name = 'joined'}
   local state = joined - norm - nn.LeakyReLU(0.1, true) - mix - squash
   local net = nn.gModule({image, code}, {state - nn.Linear(8, 4), state - nn.Linear(8, 1)})
   for _, node in ipairs(net.forwardnodes) do node.data.annotations._debugLabel = nil end
   return lastRun(net, {torch.randn(2, 2, 3, 3), torch.randn(2, 3)})
end

---------------------------------------------------------------- A checkpoint

-- As a training script saves it: two networks in double precision, just after a step.
local function checkpoint()
   local generator = sequence(
      nn.Identity(), nn.SpatialConvolution(2, 3, 3, 3), nn.SpatialBatchNormalization(3), nn.Tanh(), nn.Dropout(0.5),
      nn.SpatialFullConvolution(3, 2, 3, 3), nn.Sigmoid()):double()
   local reader = sequence(nn.LookupTable(12, 4), nn.Mean(2), nn.Linear(4, 2)):double()
   local input = torch.randn(1, 2, 5, 5):double()
   generator:zeroGradParameters()
   reader:zeroGradParameters()
   generator:backward(input, generator:forward(input))
   generator:updateParameters(0.1)
   return {nets = {generator = generator, reader = reader}, criterion = nn.MSECriterion():double(), epoch = 3}
end

for name, build in pairs{lenet = lenet, resnet = resnet, graph = graph, checkpoint = checkpoint} do
   torch.manualSeed(7)
   save(name, build())
end
