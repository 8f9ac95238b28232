-- A later in-place layer overwrites a layer's input, or its output, before the backward pass.
return function(R)
   local randn = torch.randn
   local function clip() return nn.HardTanh(0.3, 0.6, true) end

   local function record(name, build, input)
      R.case{group = 'overwritten', name = name, build = build, input = input, type = 'torch.DoubleTensor'}
   end

   -- `spoiler` runs beside the layer, after it.
   local function input(name, layer, x, spoiler)
      record('input-' .. name, function() return nn.ConcatTable():add(layer):add(spoiler or clip()) end, x)
   end
   local function output(name, layer, x)
      -- A clipped element would get no gradient, so another branch reads the output too.
      local branches = nn.ConcatTable():add(nn.MulConstant(2)):add(clip())
      record('output-' .. name, function() return nn.Sequential():add(layer):add(branches) end, x)
   end
   local function first() return nn.Sequential():add(nn.SelectTable(1)):add(clip()) end
   local function with(layer, field, value) layer[field] = value; return layer end

   input('TanhShrink', nn.TanhShrink(), randn(3, 4))
   input('LogSigmoid', nn.LogSigmoid(), randn(3, 4))
   input('Euclidean', nn.Euclidean(4, 2), randn(3, 4))
   input('Euclidean', with(nn.Euclidean(4, 2), 'fastBackward', false), randn(3, 4))
   input('WeightedEuclidean', with(nn.WeightedEuclidean(4, 2), 'fastBackward', true), randn(3, 4))
   input('Cosine', nn.Cosine(4, 2), randn(3, 4))
   input('Normalize', nn.Normalize(2), randn(3, 4))
   input('Normalize', nn.Normalize(math.huge), randn(3, 4))
   input('SpatialAdaptiveMaxPooling', nn.SpatialAdaptiveMaxPooling(2, 2), randn(2, 4, 5))
   input('SpatialCrossMapLRN', nn.SpatialCrossMapLRN(3, 0.5), randn(4, 2, 3))
   input('SpatialDivisiveNormalization', nn.SpatialDivisiveNormalization(2, torch.ones(3, 3)), randn(2, 4, 5))
   input('FeatureLPPooling', nn.FeatureLPPooling(2, 1, 2, true), randn(3, 4))
   input('CosineDistance', nn.CosineDistance(), {randn(3, 4), randn(3, 4)}, first())
   input('PairwiseDistance', nn.PairwiseDistance(2), {randn(3, 4), randn(3, 4)}, first())
   input('LookupTable', nn.LookupTable(5, 2), torch.Tensor{4, 1, 5})
   record('sum-by-count', function()
      local branches = nn.ConcatTable():add(nn.Identity()):add(nn.Transpose({1, 2}))
      return nn.Sequential():add(branches):add(nn.CAddTable(true))
   end, randn(2, 3))
   output('SpatialCrossMapLRN', nn.SpatialCrossMapLRN(3, 0.5), randn(4, 2, 3))
   output('FeatureLPPooling', nn.FeatureLPPooling(2, 1, 2, true), randn(3, 4))
   output('PairwiseDistance', nn.PairwiseDistance(2), {randn(3, 4), randn(3, 4)})

   -- In evaluate mode, batch norm gives a lone sample its batch dimension in place, and the other readers see that.
   local function lone(layer, norm, reader, x)
      norm:evaluate()
      local readers = nn.ConcatTable():add(nn.Identity()):add(norm):add(reader)
      record('batched-by-norm', function() return nn.Sequential():add(layer):add(readers) end, x)
   end
   lone(nn.CMul(3), nn.BatchNormalization(3), nn.Sum(1), randn(3))
   lone(nn.Mul(), nn.SpatialBatchNormalization(2), nn.Sum(2), randn(2, 4, 5))
   lone(nn.PixelShuffle(2), nn.VolumetricBatchNormalization(2), nn.Sum(3), randn(2, 4, 2, 3))
end
