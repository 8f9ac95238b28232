-- cudnn classes that the group `gpu` lacks, and traits of old files that `legacy` lacks.
-- Each reference comes from stock modules set up to compute the same; the saved file has the other class's fields.
local private = {}  -- receives the constructors, so that no global changes

local sequence = dofile('helpers.lua').sequence

local function renamed(name, fields)
   if not torch.getmetatable(name) then torch.class(name, private) end
   torch.setmetatable(fields, name)
   return fields
end

local function as(name, fields)
   return function(m)
      for key, value in pairs(fields or {}) do m[key] = value end
      return renamed(name, m)
   end
end

return function(R)
   local function case(name, input, build, disguise, c)
      c = c or {}
      c.group, c.name, c.input, c.build, c.disguise = 'packages', name, input, build, disguise
      R.case(c)
   end
   local function new(class, ...)
      local args = {...}
      return function() return nn[class](unpack(args)) end
   end
   local function images() return torch.randn(2, 3, 5, 6) end
   local function volumes() return torch.randn(2, 3, 4, 3, 5) end
   local function bare(m) return {output = m.output, gradInput = m.gradInput, _type = m._type} end

   -- cudnn
   case('cudnn-SpatialConvolution-stray-padding', images(), new('SpatialConvolution', 3, 2, 3, 3, 1, 1, 2, 1),
        as('cudnn.SpatialConvolution', {padding = 0}), {note = "spring 2015: nn's constructor left a padding of 0"})
   case('cudnn-VolumetricDilatedConvolution', volumes(),
        new('VolumetricDilatedConvolution', 3, 2, 2, 2, 2, 1, 1, 1, 0, 1, 1, 2, 3, 1),
        as('cudnn.VolumetricDilatedConvolution'))
   case('cudnn-VolumetricFullConvolution', volumes(),
        new('VolumetricFullConvolution', 3, 2, 2, 3, 2, 1, 2, 2, 0, 1, 0, 0, 1, 0), as('cudnn.VolumetricFullConvolution'))
   case('cudnn-SpatialFullConvolution-groups', torch.randn(2, 4, 3, 3), function()
      local m = nn.Concat(2)
      for group = 0, 1 do
         m:add(sequence(nn.Narrow(2, 2 * group + 1, 2), nn.SpatialFullConvolution(2, 3, 3, 2, 2, 2, 1, 0, 1, 0)))
      end
      function m:parameters()
         local a, b = self:get(1):get(2), self:get(2):get(2)
         return {torch.cat(a.weight, b.weight, 1), torch.cat(a.bias, b.bias)},
                {torch.cat(a.gradWeight, b.gradWeight, 1), torch.cat(a.gradBias, b.gradBias)}
      end
      return m
   end, function(m)
      local conv, parameters = m:get(1):get(2), m:parameters()
      conv.weight, conv.bias, conv.gradWeight, conv.gradBias = parameters[1], parameters[2], nil, nil
      return as('cudnn.SpatialFullConvolution', {nInputPlane = 4, nOutputPlane = 6, groups = 2})(conv)
   end)
   case('cudnn-SpatialMaxPooling-wide-padding', images(), function()
      return sequence(nn.Padding(2, -2, 3, -1e9), nn.Padding(2, 2, 3, -1e9), nn.SpatialMaxPooling(2, 3, 1, 2))
   end, function(m) return as('cudnn.SpatialMaxPooling', {padH = 2})(m:get(3)) end,
   {note = 'nn refuses a padding of more than half the kernel'})
   case('cudnn-SpatialCrossMapLRN-K', images(), new('SpatialCrossMapLRN', 3, 0.5, 0.7, 2), function(m)
      m.K, m.k = m.k, nil
      return renamed('cudnn.SpatialCrossMapLRN', m)
   end)
   for _, class in ipairs{'SoftMax', 'LogSoftMax'} do
      case('cudnn-Volumetric' .. class, volumes(), function()
         return sequence(nn.View(3, 12, 5), nn['Spatial' .. class](), nn.View(3, 4, 3, 5))
      end, function(m)
         return as('cudnn.Volumetric' .. class, {ssm = renamed('cudnn.SpatialSoftMax', bare(m))})(bare(m))
      end)
      case('cudnn-' .. class, torch.randn(3, 4), new(class), as('cudnn.' .. class))
      case('cudnn-' .. class, torch.randn(4), new(class), as('cudnn.' .. class))
   end
   local function crossEntropy(m)
      local fields = {slsm = renamed('cudnn.SpatialLogSoftMax', m.inputModule), nll = m.criterion, sizeAverage = true}
      return as('cudnn.SpatialCrossEntropyCriterion', fields){output = 0, gradInput = m.gradInput}
   end
   case('cudnn-SpatialCrossEntropyCriterion', images(), function()
      return nn.ModuleCriterion(nn.SpatialClassNLLCriterion(torch.rand(3)), nn.SpatialLogSoftMax())
   end, crossEntropy, {target = torch.LongTensor(2, 5, 6):random(3)})
   case('cudnn-VolumetricCrossEntropyCriterion', volumes(), function()
      local scores = sequence(nn.View(3, 12, 5), nn.SpatialLogSoftMax())
      return nn.ModuleCriterion(nn.SpatialClassNLLCriterion(), scores, nn.View(12, 5))
   end, function(m)
      m.inputModule = m.inputModule:get(2)
      return renamed('cudnn.VolumetricCrossEntropyCriterion', {scec = crossEntropy(m), output = 0})
   end, {target = torch.Tensor(2, 4, 3, 5):random(3)})
   case('cudnn-converted-Tanh', images(), function() return nn.ConcatTable():add(nn.Tanh()):add(nn.Identity()) end,
        function(m) m:get(1).inplace = true; return m end, {note = "cudnn.convert left inplace, which nn's ignores"})

   -- old nn
   case('old-L2Normalize', torch.randn(3, 4), new('Normalize', 2, 0), function(m) return renamed('nn.L2Normalize', bare(m)) end)
   case('old-SpatialDeconvolution', images(), new('SpatialFullConvolution', 3, 2, 3, 2, 2, 2, 1, 0), function(m)
      m.weight, m.gradWeight, m.adjW, m.adjH = m.weight:view(3, -1), nil, nil, nil
      return renamed('nn.SpatialDeconvolution', m)
   end, {backward = false})
   case('old-L1Penalty', torch.randn(3, 4), new('L1Penalty', 0.1, false, false),
        function(m) m.provideOutput = nil; return m end, {note = "2014: the gradient is the penalty's alone"})
   case('old-SpatialBatchNormalization-unused', images(), new('SpatialBatchNormalization', 3), function(m)
      m.running_mean, m.running_std, m.running_var = m.weight.new(), m.weight.new(), nil
      return m
   end, {note = 'spring 2015: the running statistics are empty until the first batch'})
   case('old-PReLU-image', torch.randn(3, 5, 6), function()
      local m = sequence(nn.View(1, 3, 5, 6), nn.PReLU(3), nn.View(3, 5, 6))
      m:get(2).weight:uniform()
      return m
   end, function(m) return m:get(2) end, {note = 'before March 2017 a 3-D input was one image'})
   case('old-SpatialUpSamplingBilinear', images(), new('SpatialUpSamplingBilinear', {oheight = 13, owidth = 16}), function(m)
      m.oheight, m.owidth, m.scale_factor = nil, nil, 3
      m.inputSize, m.outputSize = torch.LongStorage{4, 3, 2, 7}, torch.LongStorage{4, 3, 4, 19}
      return m
   end, {note = 'before October 2016 a size n became (n - 1) * scale_factor + 1'})
   case('old-ClassNLLCriterion-weights', torch.rand(5, 3):log(), function()
      return nn.MultiCriterion():add(nn.ClassNLLCriterion(torch.rand(3), false), 1 / 5)
   end, function(m)
      local nll = m.criterions[1]
      nll.sizeAverage, nll.ignoreIndex, nll.output_tensor, nll.total_weight_tensor, nll.target = true, nil, nil, nil, nil
      return nll
   end, {target = torch.LongTensor(5):random(3), note = 'before August 2015 the mean was over samples, not weights'})
end
