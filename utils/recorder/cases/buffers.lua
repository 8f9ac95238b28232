-- Other packages' layers whose input or output a later layer overwrites: Lua's gradient mixes that with its buffers.
-- Needs the folders texture_nets, waifu2x, stn, nnx and torch-rnn on the Lua path.
w2nn = {}
xlua = {unpack = function(args) return nil, unpack(args) end}  -- nnx's parser of arguments
for _, name in ipairs{'texture_nets.InstanceNormalization', 'waifu2x.lib.LeakyReLU', 'waifu2x.lib.ScaleTable',
                      'stn.AffineTransformMatrixGenerator', 'nnx.SpatialPadding', 'nnx.SpatialClassifier',
                      'nnx.SpatialNormalization', 'torch-rnn.LSTM', 'torch-rnn.VanillaRNN'} do
   require(name)
end
local overwritten = dofile('helpers.lua').overwritten

return function(R)
   local function case(name, input, build, disguise)
      R.case{group = 'buffers', name = name, input = input, disguise = disguise,
             build = function() return overwritten(build()) end}
   end
   case('InstanceNormalization', torch.randn(2, 3, 4, 5), function() return nn.InstanceNormalization(3) end)
   case('LeakyReLU', torch.randn(3, 4), function() return w2nn.LeakyReLU(0.2), nn.MulConstant(-3) end)
   case('ScaleTable', torch.randn(2, 3, 1, 1), function()
      return nn.ConcatTable():add(nn.Tanh()):add(nn.Identity()), w2nn.ScaleTable()
   end)
   case('AffineTransformMatrixGenerator', torch.randn(2, 4), function()
      return nn.AffineTransformMatrixGenerator(true, true, true), nn.Reshape(6), nn.Linear(6, 4)
   end)
   case('SpatialClassifier', torch.randn(2, 3, 4), function() return nn.SpatialClassifier(nn.Abs()), nn.MulConstant(-3) end)
   case('SpatialNormalization', torch.randn(2, 5, 6), function() return nn.SpatialNormalization(2, torch.rand(3, 3), 0.1) end)
   case('torchrnn-LSTM', torch.randn(2, 4, 3), function() return nn.LSTM(3, 3) end)
   case('torchrnn-VanillaRNN', torch.randn(2, 4, 3), function() return nn.VanillaRNN(3, 3) end)
   for _, class in ipairs{'LSTM', 'VanillaRNN'} do
      R.case{group = 'buffers', name = 'output-' .. class, input = torch.randn(2, 4, 3),
             build = function() return nn.Sequential():add(nn[class](3, 2)):add(nn.ReLU(true)) end}
   end

   -- Normalize kept the same buffers as the L2Normalize that it replaced.
   torch.class('nn.L2Normalize', 'nn.Module')
   case('L2Normalize', torch.randn(3, 4), function() return nn.Normalize(2, 0) end, function(m)
      torch.setmetatable(m:findModules('nn.Normalize')[1], 'nn.L2Normalize')
      return m
   end)
end
