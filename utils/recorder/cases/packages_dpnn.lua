-- The classes of Element-Research's dpnn that the group `zoo` lacks. It needs what zoo_dpnn.lua does.
package.loaded['dpnn.test'], package.loaded.nnx = true, true
require 'dpnn'

return function(R)
   local function case(class, args, input, c)
      c = c or {}
      c.group, c.name, c.class, c.args, c.input = 'packages', 'dpnn-' .. class, class, args, input
      R.case(c)
   end
   local function images() return torch.randn(2, 3, 5, 6) end
   local evaluating = function() return {setup = function(m) m:evaluate() end, backward = false} end

   local block = {inputSize = 3, kernelSize = {3}, kernelStride = {1}, outputSize = {2}, reduceSize = {2, 1, 2}}
   case('Inception', {block}, images())
   case('Inception', {{inputSize = 3, outputSize = {2, 1}, reduceSize = {1, 2}, batchNorm = true, padding = false}}, images(),
        {type = 'torch.DoubleTensor'})  -- a bias before batch norm has a gradient of zero, which float leaves as noise
   case('FireModule', {3, 2, 2, 1, 'Tanh'}, images())
   case('ArgMax', {2}, torch.randn(3, 4), {backward = false})
   case('ArgMax', {1, 1, false}, torch.randn(3, 4))
   case('ArgMax', {}, torch.randn(4), {backward = false})
   case('SpatialFeatNormalization', {torch.randn(3), torch.rand(3):add(0.5)}, images())
   case('SpatialFeatNormalization', {torch.randn(3)}, torch.randn(3, 5, 6))
   case('SpatialUniformCrop', {2, 3}, torch.randn(3, 5, 6))
   for _ = 1, 4 do
      case('TotalDropout', {0.5}, torch.randn(2, 3))
      case('SpatialRegionDropout', {0.4}, torch.randn(1, 5, 6))
   end
   case('TotalDropout', {0.5}, torch.randn(2, 3), evaluating())
   case('SpatialRegionDropout', {0.4}, images(), evaluating())
end
