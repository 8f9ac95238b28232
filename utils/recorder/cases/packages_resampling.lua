-- The layers of nnx that are written in C, and DeepMask's. Needs on the Lua path, each as a folder of that name:
-- nnx (clementfarabet/lua---nnx, with its library libnnx), inn (szagoruyko/imagine-nn) and deepmask (facebookresearch).
for _, Tensor in ipairs{torch.FloatTensor, torch.DoubleTensor} do Tensor.nn = {} end
require 'libnnx'

inn, xlua = {}, {}

-- nnx's parser of arguments, for those given by position.
function xlua.unpack_class(object, values, _, _, ...)
   for i, parameter in ipairs{...} do object[parameter.arg] = values[i] or parameter.default end
end

for _, name in ipairs{'nnx.SpatialLinear', 'nnx.SpatialUpSampling', 'nnx.SpatialDownSampling', 'nnx.SpatialReSampling',
                      'nnx.SpatialReSamplingEx', 'inn.ConstAffine', 'deepmask.SpatialSymmetricPadding'} do
   require(name)
end
torch.class('nn.SpatialConstDiagonal', 'inn.ConstAffine')

return function(R)
   local function case(package, class, args, input, c)
      c = c or {}
      c.group, c.name, c.class, c.args, c.input = 'packages', package .. '-' .. class, class, args, input
      R.case(c)
   end
   local function image() return torch.randn(2, 7, 8) end
   local function images() return torch.randn(2, 2, 4, 5) end
   local DOUBLE = 'torch.DoubleTensor'  -- which shows where nnx rounds to float

   case('nnx', 'SpatialLinear', {2, 3}, image())
   case('nnx', 'SpatialDownSampling', {3, 2}, image(), {type = DOUBLE})
   case('nnx', 'SpatialUpSampling', {3, 2}, torch.randn(2, 3, 2, 2))
   case('nnx', 'SpatialReSampling', {1.5, 0.8}, images(), {type = DOUBLE})
   case('nnx', 'SpatialReSampling', {nil, nil, 5, 9}, image())
   case('nnx', 'SpatialReSamplingEx', {nil, nil, 9, 7, 'bilinear', 3, 4}, images(), {type = DOUBLE})
   case('nnx', 'SpatialReSamplingEx', {1.3, 2.4}, image())
   case('nnx', 'SpatialReSamplingEx', {nil, nil, 3, 2, 'average'}, image(), {type = DOUBLE})
   case('nnx', 'SpatialReSamplingEx', {0.4, 0.4, nil, nil, 'simple', 1, 2}, torch.randn(7, 8, 2))

   case('deepmask', 'SpatialSymmetricPadding', {2, 1, 3, 4}, images())
   case('deepmask', 'SpatialSymmetricPadding', {-1, 2, 1, -2}, images())
   case('deepmask', 'SpatialConstDiagonal', {2}, images(), {note = 'the first release: 4-D fields, in place',
      setup = function(m) m.a, m.b, m.inplace = torch.randn(1, 2, 1, 1), torch.randn(1, 2, 1, 1), true end})
end
