-- Small models with the traits of well-known checkpoints. Needs what zoo_dpnn.lua does.
package.loaded['dpnn.test'], package.loaded.nnx = true, true
require 'dpnn'
require 'nngraph'

local private = {}  -- receives the constructors, so that no global changes

local sequence = dofile('helpers.lua').sequence

local function evaluating(m)
   for _, bn in ipairs((m:findModules('nn.SpatialBatchNormalization'))) do
      bn.running_mean:normal(0, 0.3)
      bn.running_var:uniform(0.5, 2)
   end
   m:evaluate()
   return m
end

-- What cudnn.convert does: the fields stay, and only the class changes.
local function toCudnn(m)
   for _, part in ipairs(m:listModules()) do
      local class = torch.type(part):match('nn%.(.*)')
      if class:find('^Spatial.*Convolution$') or class:find('^Spatial%a+Pooling$') or class == 'ReLU'
         or class == 'SpatialBatchNormalization' or class == 'SoftMax' then
         if not torch.getmetatable('cudnn.' .. class) then torch.class('cudnn.' .. class, private) end
         torch.setmetatable(part, 'cudnn.' .. class)
      end
   end
   return m
end

return function(R)
   local function case(name, input, build, disguise, note)
      R.case{group = 'packages', name = 'like-' .. name, input = input, build = build, disguise = disguise, note = note,
             type = 'torch.DoubleTensor'}
   end
   local conv, bn = nn.SpatialConvolution, nn.SpatialBatchNormalization

   case('openface', torch.rand(2, 3, 6, 6), function()
      local block = nn.Inception{inputSize = 3, kernelSize = {3}, kernelStride = {1}, outputSize = {2}, batchNorm = true,
                                 reduceSize = {2, 1, 2}, pool = nn.SpatialMaxPooling(3, 3, 1, 1, 1, 1)}
      return evaluating(sequence(nn.SpatialConvolutionMM(3, 3, 3, 3, 2, 2, 1, 1), bn(3), nn.ReLU(), nn.SpatialCrossMapLRN(3),
                                 block, nn.SpatialAveragePooling(3, 3), nn.View(5), nn.Linear(5, 4), nn.Normalize(2)))
   end, function(m)
      for _, part in ipairs(m:listModules()) do
         if part.running_var then part.running_std, part.running_var = part.running_var:add(part.eps):pow(-0.5), nil end
         part._type, part.gradWeight, part.gradBias = nil, nil, nil
      end
      return m
   end, 'running_std inside Inception, and no gradients')

   case('pix2pix', torch.randn(1, 2, 8, 8), function()
      local first = -conv(2, 3, 4, 4, 2, 2, 1, 1)
      local down = first - nn.LeakyReLU(0.2, true) - conv(3, 3, 4, 4, 2, 2, 1, 1) - bn(3)
      local up = down - nn.ReLU(true) - nn.SpatialFullConvolution(3, 3, 4, 4, 2, 2, 1, 1) - bn(3) - nn.Dropout(0.5)
      local last = {up, first} - nn.JoinTable(2) - nn.ReLU(true) - nn.SpatialFullConvolution(6, 2, 4, 4, 2, 2, 1, 1)
      return nn.gModule({first}, {last - nn.Tanh()})
   end, toCudnn, 'a graph in training mode on one image, whose skip connection sees an in-place activation')

   case('scnn', torch.randn(2, 2, 3, 5), function()
      local shared, m = conv(2, 2, 3, 1, 1, 1, 1, 0), sequence(nn.SplitTable(3))
      for row = 2, 3 do  -- each row gains a message from the one above
         local step = nn.ConcatTable()
         local message = sequence(nn.SelectTable(row - 1), nn.Reshape(2, 1, 5),
                                  shared:clone('weight', 'bias', 'gradWeight', 'gradBias'),
                                  nn.ReLU(true), nn.Reshape(2, 5))
         for i = 1, 3 do
            step:add(i == row and sequence(nn.ConcatTable():add(message):add(nn.SelectTable(i)), nn.CAddTable())
                     or nn.SelectTable(i))
         end
         m:add(step)
      end
      return m:add(nn.JoinTable(2))
   end, toCudnn, 'table operations around flat convolutions that share their weights')

   case('soundnet', torch.randn(2, 1, 12, 1), function()
      local heads = nn.ConcatTable():add(conv(2, 3, 1, 2, 1, 2)):add(conv(2, 2, 1, 2, 1, 2))
      return evaluating(sequence(conv(1, 2, 1, 4, 1, 2, 0, 2), bn(2), nn.ReLU(true), nn.SpatialMaxPooling(1, 2, 1, 2), heads))
   end, toCudnn, 'kernels one wide, and two heads')

   case('loadcaffe', torch.randn(2, 3, 6, 6), function()
      local m = sequence(conv(3, 2, 3, 3), nn.ReLU(true), nn.SpatialMaxPooling(3, 3, 2, 2):ceil(),
                         nn.View(-1):setNumInputDims(3), nn.Dropout(0.5), nn.Linear(8, 3), nn.SoftMax())
      for i, name in ipairs{'conv1', 'relu1', 'pool1', 'torch_view', 'drop6', 'fc6', 'prob'} do m:get(i).name = name end
      return evaluating(m)
   end, toCudnn, 'named layers and ceil mode')

   case('deblur', {torch.randn(1, 2, 4, 4), torch.randn(1, 2, 2, 2)}, function()
      local coarse = sequence(conv(2, 8, 3, 3, 1, 1, 1, 1), nn.MulConstant(0.1, true), nn.PixelShuffle(2))
      return sequence(nn.ParallelTable():add(nn.SpatialZeroPadding(1, -1, -1, 1)):add(coarse),
                      nn.ConcatTable():add(nn.CAddTable()):add(nn.SelectTable(2)))
   end, toCudnn, 'lists in and out, PixelShuffle and negative padding')
end
