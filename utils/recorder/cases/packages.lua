-- Other packages' classes that the group `zoo` lacks, run with their projects' own code.
-- Needs on the Lua path, each as a folder of that name: texture_nets (DmitryUlyanov), waifu2x (nagadomi),
-- inn (szagoruyko/imagine-nn), stn (qassemoquab/stnbhwd), nnx (clementfarabet/lua---nnx) and dqn (the inner folder of
-- kuz/DeepMind-Atari-Deep-Q-Learner). Only their Lua files are used.
package.loaded.loadcaffe = true
package.preload['src/SpatialCircularPadding'] = function() return require 'texture_nets.src.SpatialCircularPadding' end
require 'texture_nets.src.utils'
require 'texture_nets.InstanceNormalization'
require 'dqn.Rectifier'

w2nn, inn = {}, {}
xlua = {unpack = function(args) return nil, unpack(args) end}  -- nnx's parser of arguments
for _, name in ipairs{'waifu2x.lib.GradWeight', 'waifu2x.lib.AuxiliaryLossTable', 'inn.MeanSubtraction',
                      'inn.SpatialAveragePooling', 'inn.SpatialPyramidPooling', 'inn.SpatialSameResponseNormalization',
                      'stn.AffineTransformMatrixGenerator', 'stn.AffineGridGeneratorBHWD', 'nnx.SpatialPadding',
                      'nnx.SpatialClassifier', 'nnx.SpatialNormalization'} do
   require(name)
end

local sequence = dofile('helpers.lua').sequence

return function(R)
   local function case(name, c)
      c.group, c.name = 'packages', name
      R.case(c)
   end
   local function images() return torch.randn(2, 3, 5, 6) end

   -- texture_nets
   case('texturenets-InstanceNormalization', {class = 'InstanceNormalization', args = {3, 1e-3}, input = images()})
   case('texturenets-SpatialCircularPadding', {class = 'SpatialCircularPadding', args = {2, 1, 3, 5}, input = images()})
   case('texturenets-TVLoss', {class = 'TVLoss', args = {0.3}, input = torch.randn(2, 4, 5, 6)})
   for planes = 0, 3 do
      case('texturenets-NoiseFill', {class = 'NoiseFill', args = {planes}, input = images()})
   end
   case('texturenets-GenNoise', {class = 'GenNoise', args = {2}, input = images()})
   case('texturenets-pyramid', {input = torch.rand(2, 4, 4, 4), type = 'torch.DoubleTensor', build = function()
      local fill, noise = nn.NoiseFill(1), nn.GenNoise(2)
      fill.mult, noise.mult = 0.5, 0.1
      return sequence(fill, nn.Concat(2):add(nn.Identity()):add(noise), nn.SpatialReplicationPadding(1),
                      nn.SpatialConvolution(6, 3, 3, 3), nn.InstanceNormalization(3), nn.LeakyReLU(0.01, true))
   end})

   -- DQN and waifu2x
   case('dqn-Rectifier', {class = 'Rectifier', input = images()})
   case('waifu2x-GradWeight', {build = function() return w2nn.GradWeight(0.3) end, input = images()})
   case('waifu2x-AuxiliaryLossTable', {input = {images(), images()}, note = 'training', build = function()
      local m = w2nn.AuxiliaryLossTable(2)
      m:training()
      return m
   end})

   -- imagine-nn
   case('inn-MeanSubtraction', {input = images(), backward = false, note = 'the mean is left expanded over the last batch',
      build = function() return inn.MeanSubtraction(torch.randn(3, 5, 6)) end,
      disguise = function(m)
         m:forward(torch.randn(4, 3, 5, 6):typeAs(m.mean))
         return m
      end})
   case('inn-SpatialAveragePooling', {build = function() return inn.SpatialAveragePooling(3, 3, 2, 2) end, input = images()})
   for _, input in ipairs{images(), torch.randn(3, 5, 6)} do
      case('inn-SpatialPyramidPooling', {build = function() return inn.SpatialPyramidPooling({3, 2}, {1, 1}) end, input = input})
   end
   case('inn-SpatialPyramidPooling-wrapper', {input = images(), note = '2015: a module with a Concat in `module`',
      build = function() return inn.SpatialPyramidPooling{{2, 2}, {1, 1}} end,
      disguise = function(m)
         m.module = nn.Concat(1)
         m.module.modules, m.modules, m.dimension, m.outputSize = m.modules, nil, nil, nil
         return m
      end})
   case('inn-SpatialSameResponseNormalization-wrapper', {input = images(), note = '2015: `modules` is a Sequential',
      build = function() return inn.SpatialSameResponseNormalization(3, 0.5) end,
      disguise = function(m)
         m.modules = sequence(unpack(m.modules))
         return m
      end})

   -- spatial transformers
   for _, uses in ipairs{{6}, {1, true}, {3, false, true, true}, {3, true, false, true}} do
      case('stn-AffineTransformMatrixGenerator', {class = 'AffineTransformMatrixGenerator', args = {unpack(uses, 2)},
                                                  input = uses[1] == 1 and torch.randn(1) or torch.randn(2, uses[1])})
   end
   case('stn-AffineGridGeneratorBHWD', {class = 'AffineGridGeneratorBHWD', args = {3, 4}, input = torch.randn(2, 3)})

   -- nnx
   case('nnx-SpatialPadding', {class = 'SpatialPadding', args = {1}, input = torch.randn(2, 4, 5)})
   case('nnx-SpatialPadding', {class = 'SpatialPadding', args = {2, -1, -2, 1, 3, 4, 0.5}, input = images()})
   for _, spatial in ipairs{true, false} do
      case('nnx-SpatialClassifier', {input = torch.randn(3, 4, 5), build = function()
         local m = nn.SpatialClassifier(sequence(nn.Linear(3, 2), nn.Tanh()))
         m.spatialOutput = spatial
         return m
      end})
   end
   for _, args in ipairs{{2, torch.rand(3, 5)}, {2, torch.rand(4, 3), 0.8}, {2, {torch.rand(1, 5), torch.rand(3, 1)}}} do
      case('nnx-SpatialNormalization', {class = 'SpatialNormalization', args = args, input = torch.randn(2, 6, 7)})
   end
   case('nnx-SpatialClassifier-inside', {input = torch.randn(2, 4, 5), note = 'it hides its parameters', build = function()
      return sequence(nn.SpatialConvolution(2, 3, 2, 2), nn.SpatialClassifier(nn.Linear(3, 2)))
   end})
end
