-- Random valid networks, to test layers in composition.
--   usage: python utils/record_fixtures.py random --networks 500 --seed SEED --into FOLDER
-- A network grows one piece at a time. Torch7 runs each candidate on the value so far, which gives the next
-- shape, and weeds out what it refuses and what would lose the signal. A case's note says whether any of its
-- layers works in place, since Torch7's gradient is then not always the derivative.
require 'nngraph'

return function(R)
   local COUNT = tonumber(os.getenv('RANDOM_NETS')) or 40
   local ODD_SHARE = tonumber(os.getenv('RANDOM_NETS_ODD')) or 0.4
   local MOST_ELEMENTS, MOST_WEIGHTS, MOST_DEPTH = 9000, 11000, 2
   local VECTOR, SEQUENCE, IMAGE, VOLUME = 1, 2, 3, 4 -- the rank of one sample

   -- Choices -----------------------------------------------------------------

   -- Every choice comes from one number. Playing a tape of them again, with one changed, makes a near twin.
   local tape
   local function draw()
      if not tape then return R.real(0, 1) end
      tape.at = tape.at + 1
      tape[tape.at] = tape[tape.at] or R.real(0, 1)
      return tape[tape.at]
   end
   local function int(lo, hi) return lo + math.floor(draw() * (math.max(hi, lo) - lo + 1)) end
   local function pick(...) return (select(int(1, select('#', ...)), ...)) end
   local function chance(p) return draw() < p end
   local function weighted(menu)
      local total = 0
      for i = 1, #menu, 2 do total = total + menu[i] end
      local left = draw() * total
      for i = 1, #menu, 2 do
         left = left - menu[i]
         if left < 0 then return menu[i + 1] end
      end
   end

   -- What holds for the whole of the network being grown.
   local batch, mayOverwrite, training -- batch is 1 if there is a batch dimension, else 0
   local odd -- 1 to favour rare layers, views, aliases and sizes that coincide, else 0
   local function inplace() return chance(0.6) and mayOverwrite end
   local function width() return pick(1, 2, 3, 3, 4, 5, 8, 8, 9, 12, 16, 17, 33) end
   local function rank(x) return x:dim() - batch end
   local function size(x, dim) return x:size(dim + batch) end
   local function features(x) return rank(x) == SEQUENCE and 2 or 1 end

   -- Trying a candidate --------------------------------------------------------

   local function fill(container, modules)
      for _, m in ipairs(modules) do container:add(m) end
      return container
   end
   local function seq(modules) return fill(nn.Sequential(), modules) end
   local function duplicate(x) return torch.deserialize(torch.serialize(x)) end -- keeps strides and aliases

   local function healthy(y)
      if not torch.isTensor(y) or y:nElement() == 0 or y:nElement() > MOST_ELEMENTS then return false end
      local largest = y:clone():abs():max()
      return rank(y) >= VECTOR and rank(y) <= VOLUME and y:eq(y):all() and largest < 60 and largest > 0.05
   end

   -- The module's output, or nil if it is no use. The module itself stays unused, and so small on disk.
   local function run(m, x)
      local probe = m:clone()
      if training then probe:training() else probe:evaluate() end
      local ok, y = pcall(probe.forward, probe, duplicate(x))
      return ok and healthy(y) and y or nil
   end

   local function attempt(make, x, depth, accept)
      for _ = 1, 12 do
         local ok, m = pcall(make, x, depth)
         local y = ok and m and run(m, x)
         if y and (not accept or accept(y)) then return m, y end
      end
      return nn.Identity(), x
   end

   -- Weights that keep the signal's size, and statistics as after training.
   local function trained(m, fanIn)
      assert(m.weight:nElement() <= MOST_WEIGHTS or fanIn >= 256, 'too large')
      m.weight:normal(0, 1.2 / math.sqrt(fanIn))
      if m.bias then m.bias:normal(0, 0.3) end
      return m
   end
   local function sometimesBare(m) return chance(0.25) and m:noBias() or m end

   -- Layers for any rank -------------------------------------------------------

   local function prelu(x)
      local m = nn.PReLU(chance(0.7) and x:size(math.min(2, x:dim())) or nil)
      m.weight:uniform(-0.5, 1.5)
      return m
   end

   local function activation(x)
      return weighted{
         10, function() return nn.ReLU(inplace()) end,
         4, function() return nn.LeakyReLU(pick(0.2, 0.01, 0, 1, 1.5, -0.5), inplace()) end,
         3, prelu,
         2, function() return nn.ELU(pick(1, 0.5), inplace()) end,
         3, function() return nn[pick('Tanh', 'Sigmoid', 'SoftSign', 'Abs', 'Square', 'TanhShrink')]() end,
         1, function() return nn.SoftPlus(pick(1, 2)) end,
         1, function() return nn.ReLU6(inplace()) end,
         1, function() return nn.HardTanh(pick(-1, 0, -0.5), pick(1, 6, 0.5), inplace()) end,
         1, function() return nn.Threshold(pick(0, 0.2), pick(0, -0.1, 1e-6), inplace()) end,
         1, function() return nn.RReLU(pick(0.1, 0.125), 1 / 3, inplace()) end,
         2, function() return nn.MulConstant(pick(-1, 0.5, 1, 2), inplace()) end,
         2, function() return nn.AddConstant(pick(1, 0, -0.5), inplace()) end,
         1, function() return nn.Dropout(pick(0.5, 0.2, 0), chance(0.5), inplace()) end,
         1, function() return nn[pick('Identity', 'Contiguous', 'Mul', 'SoftMax', 'LogSoftMax')]() end,
      }(x)
   end

   local function batchNorm(x)
      local class = ({'BatchNormalization', nil, 'SpatialBatchNormalization', 'VolumetricBatchNormalization'})[rank(x)]
      local m = nn[class or 'BatchNormalization'](size(x, features(x)), pick(1e-5, 1e-5, 1e-3, 0.1), 0.1, chance(0.8))
      m.running_mean:normal(0, 0.5)
      m.running_var:uniform(0.3, 2)
      if m.weight then
         m.weight:uniform(0.5, 1.5):cmul(torch.randn(m.weight:size()):add(0.5):sign())
         m.bias:normal(0, 0.4)
      end
      return class and m or nn.Bottle(m)
   end

   local function scaleOrShift(x)
      local shape = x:size():totable()
      for dim = 1, #shape do
         if dim ~= features(x) + batch and (dim <= batch or chance(0.85)) then shape[dim] = 1 end
      end
      local m = nn[pick('CMul', 'CAdd')](torch.LongStorage(shape));
      (m.weight or m.bias):normal(0, 1)
      return m
   end

   -- A dimension of a sample, as arguments in either of Torch7's conventions.
   local function dimension(x, dim)
      if chance(0.5) then return dim, rank(x) end
      return dim + batch, nil
   end
   local function signed(x, dim) return chance(0.3) and dim - rank(x) - 1 or dim + batch end

   local function reshape(x, shape)
      return weighted{
         2, function() return seq{nn.Contiguous(), nn.View(unpack(shape)):setNumInputDims(rank(x))} end,
         2, function() return nn.View(unpack(shape)):setNumInputDims(rank(x)) end,
         1, function() return batch == 1 and nn.View(-1, unpack(shape)) or nn.View(unpack(shape)) end,
         2, function() return nn.Reshape(torch.LongStorage(shape), batch == 1) end,
         1, function()
            shape[int(1, #shape)] = -1
            return nn.View(unpack(shape)):setNumInputDims(rank(x))
         end,
      }()
   end

   local function rearrangement(x)
      local dim, other = int(1, rank(x)), int(1, rank(x))
      local length = size(x, dim)
      return weighted{
         3, function()
            local first = int(1, math.ceil(length / 2))
            return nn.Narrow(signed(x, dim), first, chance(0.5) and -int(1, 2) or int(1, length - first + 1))
         end,
         3, function() return nn.Transpose({dim + batch, other + batch}) end,
         2, function()
            local at, dims = dimension(x, dim)
            return nn.Padding(at, pick(-2, -1, 1, 3), dims, pick(0, 0, 0.5), pick(1, 1, 2))
         end,
         1, function()
            local at, dims = dimension(x, dim)
            return seq{nn.Replicate(int(1, 3), at, dims), nn.Contiguous()}
         end,
         1, function() return nn.Unsqueeze(dimension(x, dim)) end,
         1, function() return nn.Squeeze(dimension(x, dim)) end,
         1, function() return nn.Select(signed(x, dim), pick(1, -1, int(1, length))) end,
         4, function() return nn[pick('Max', 'Min', 'Sum', 'Mean')](dimension(x, dim)) end,
         2, function()
            local shape = x:size():totable()
            if batch == 1 then table.remove(shape, 1) end
            if dim < rank(x) and chance(0.6) then
               shape[dim] = shape[dim] * shape[dim + 1]
               table.remove(shape, dim + 1)
            else
               local part = pick(2, 3, 4)
               assert(length % part == 0)
               shape[dim] = length / part
               table.insert(shape, dim + int(0, 1), part)
            end
            return reshape(x, shape)
         end,
      }()
   end

   local function flatten(x) return reshape(x, {x:nElement() / (batch == 1 and x:size(1) or 1)}) end

   -- Layers by rank ------------------------------------------------------------

   -- Kernel, stride, padding and dilation along each of `count` axes; they are mostly the same.
   local function windows(x, count, one)
      local k, stride, pad, gap, alike = {}, {}, {}, {}, chance(0.65)
      for i = 1, count do
         if i > 1 and alike then
            k[i], stride[i], pad[i], gap[i] = k[1], stride[1], pad[1], gap[1]
         else
            k[i], stride[i], pad[i], gap[i] = one()
         end
         assert((k[i] - 1) * gap[i] < x:size(x:dim() - count + i) + 2 * pad[i], 'the map is too small')
      end
      return k, stride, pad, gap
   end
   local function convWindow(dilated)
      return function()
         local k, gap = pick(1, 1, 2, 3, 3, 3, 3, 4, 5, 7), dilated and int(1, 3) or 1
         return k, pick(1, 1, 1, 1, 2, 2, 3), chance(0.65) and gap * math.floor(k / 2) or int(0, 3), gap
      end
   end
   local function poolWindow(dilated)
      return function()
         local k = pick(1, 2, 2, 3, 3, 3, 4)
         return k, pick(1, 2, 2, 3, k), int(0, math.floor(k / 2)), dilated and int(1, 2) or 1
      end
   end
   local function rounded(m) return chance(0.5) and m:ceil() or m end

   local function convolution(x)
      local from, to = size(x, 1), width()
      return weighted{
         3, function() return trained(sometimesBare(nn.SpatialConvolution(from, to, 3, 3, 1, 1, 1, 1)), from * 9) end,
         6, function()
            local k, d, p = windows(x, 2, convWindow())
            local class = nn[pick('SpatialConvolution', 'SpatialConvolution', 'SpatialConvolutionMM')]
            return trained(sometimesBare(class(from, to, k[2], k[1], d[2], d[1], p[2], p[1])), from * k[1] * k[2])
         end,
         2, function()
            local k, d, p, g = windows(x, 2, convWindow(true))
            local m = nn.SpatialDilatedConvolution(from, to, k[2], k[1], d[2], d[1], p[2], p[1], g[2], g[1])
            return trained(sometimesBare(m), from * k[1] * k[2])
         end,
         3, function()
            local k, d, p = windows(x, 2, convWindow())
            local m = nn.SpatialFullConvolution(
               from, to, k[2], k[1], d[2], d[1], p[2], p[1], int(0, d[2] - 1), int(0, d[1] - 1))
            return trained(sometimesBare(m), math.max(from * k[1] * k[2] / (d[1] * d[2]), 1))
         end,
      }()
   end

   local function maxPooling(x)
      local k, d, p = windows(x, 2, poolWindow())
      return rounded(nn.SpatialMaxPooling(k[2], k[1], d[2], d[1], p[2], p[1]))
   end

   local function pooling(x)
      return weighted{
         5, maxPooling,
         1, function()
            local k, d, p, g = windows(x, 2, poolWindow(true))
            return rounded(nn.SpatialDilatedMaxPooling(k[2], k[1], d[2], d[1], p[2], p[1], g[2], g[1]))
         end,
         4, function()
            local k, d, p = windows(x, 2, poolWindow())
            local m = rounded(nn.SpatialAveragePooling(k[2], k[1], d[2], d[1], p[2], p[1]))
            return chance(0.4) and m:setCountExcludePad() or m
         end,
         1, function() return nn[pick('SpatialAdaptiveMaxPooling', 'SpatialAdaptiveAveragePooling')](int(1, 5), int(1, 5)) end,
      }(x)
   end

   local function resizing(x)
      return weighted{
         3, function() return nn.SpatialZeroPadding(int(-2, 2), int(-2, 2), int(-2, 2), int(-2, 2)) end,
         2, function() local pad = int(1, 2); return nn.SpatialZeroPadding(pad, pad, pad, pad) end,
         3, function()
            local class = nn[pick('SpatialReflectionPadding', 'SpatialReplicationPadding')]
            assert(math.min(size(x, 2), size(x, 3)) > 3, 'Torch7 would read out of bounds')
            return class(int(-1, 2), int(-1, 2), int(-1, 2), int(-1, 2))
         end,
         2, function() return nn.SpatialUpSamplingNearest(int(1, 3)) end,
         2, function() return nn.SpatialUpSamplingBilinear(chance(0.6) and 2 or {oheight = int(2, 12), owidth = int(2, 12)}) end,
         1, function() assert(size(x, 1) % 4 == 0); return nn.PixelShuffle(2) end,
      }()
   end

   local function otherImageLayer(x)
      return weighted{
         4, function() return nn.SpatialCrossMapLRN(pick(1, 3, 5), pick(1e-4, 0.5), pick(0.75, 0.5), pick(1, 2)) end,
         1, function() return nn.SpatialDropout(pick(0.5, 0.2)) end,
         1, function() return nn[pick('SpatialSoftMax', 'SpatialLogSoftMax')]() end,
         1, function() return nn.CReLU(3, inplace()) end,
         1, function() return trained(nn.SpatialSubSampling(size(x, 1), 2, 2, int(1, 2), int(1, 2)), 4) end,
         1, function() return nn.SpatialSubtractiveNormalization(size(x, 1), torch.rand(3):add(0.5)) end,
      }()
   end

   local function linear(x, to)
      local from = x:size(x:dim())
      return trained(nn.Linear(from, to or width(), chance(0.8)), math.min(from, 255))
   end

   local function vectorLayer(x)
      local from = size(x, 1)
      return weighted{
         8, linear,
         2, function() return nn.Maxout(from, int(1, 5), int(1, 3)) end,
         1, function() return nn.Normalize(pick(1, 2)) end,
         1, function() return nn.Add(from, chance(0.3)) end,
         1, function() return nn.GatedLinearUnit() end,
         1, function() return nn[pick('Cosine', 'Euclidean')](from, int(2, 5)) end,
      }(x)
   end

   local function temporalConvolution(x)
      local from, k = size(x, 2), int(1, math.min(4, size(x, 1)))
      return trained(nn.TemporalConvolution(from, width(), k, pick(1, 1, 2)), from * k)
   end

   local function temporalLayer(x)
      local k = int(1, math.min(3, size(x, 1)))
      return weighted{
         3, function() return nn.TemporalMaxPooling(k, int(1, 3)) end,
         3, function() return nn.Bottle(linear(x)) end,
         1, function() assert(batch == 0); return trained(nn.TemporalSubSampling(size(x, 2), k, int(1, 2)), k) end,
         1, function() return trained(nn.TemporalRowConvolution(size(x, 2), k, int(1, 2)), k) end,
      }()
   end

   local function volumetricConvolution(x)
      local from, to, class = size(x, 1), int(1, 5), pick('', '', 'Dilated', 'Full')
      local k, d, p, g = windows(x, 3, function()
         return int(1, 3), pick(1, 1, 2), int(0, 1), class == 'Dilated' and int(1, 2) or 1
      end)
      local args = {from, to, k[1], k[3], k[2], d[1], d[3], d[2], p[1], p[3], p[2]}
      for _, i in ipairs(class == '' and {} or {1, 3, 2}) do
         table.insert(args, class == 'Full' and int(0, d[i] - 1) or g[i])
      end
      return trained(nn['Volumetric' .. class .. 'Convolution'](unpack(args)), from * k[1] * k[2] * k[3])
   end

   local function volumetricLayer(x)
      local k, d, p = windows(x, 3, poolWindow())
      return weighted{
         3, function() return rounded(nn.VolumetricMaxPooling(k[1], k[3], k[2], d[1], d[3], d[2], p[1], p[3], p[2])) end,
         2, function() return nn.VolumetricAveragePooling(k[1], k[3], k[2], d[1], d[3], d[2]) end,
         1, function() return nn.VolumetricReplicationPadding(int(0, 1), int(0, 2), int(0, 1), 1, int(0, 1), 0) end,
      }()
   end

   -- Views whose meaning depends on the sizes, and which may take in the batch dimension.
   local function looseView(x)
      local dim, other, last = int(1, x:dim()), int(1, x:dim()), x:size(x:dim())
      local sampleSize = x:nElement() / x:size(1)
      return weighted{
         2, function() return nn.View(sampleSize) end,
         2, function() return nn.Reshape(sampleSize) end,
         2, function() return nn.View(-1, last) end,
         1, function() return nn.View(x:size(1), -1) end,
         1, function() return nn.View(-1):setNumInputDims(int(1, x:dim())) end,
         1, function() return nn.Collapse(int(1, x:dim())) end,
         2, function() return nn.Squeeze() end,
         2, function() return nn.Transpose({dim, other}, {int(1, x:dim()), dim}) end,
         3, function() return nn.Narrow(dim, pick(1, 2, -1, -2), pick(1, 2, -1, -2)) end,
         2, function() return nn.Select(dim, pick(1, 2, -1, -2)) end,
         2, function() return nn.Sum(pick(dim, -1), nil, chance(0.5), chance(0.5)) end,
         1, function() return nn.Padding(dim, pick(-2, 2), nil, 0, int(1, 3)) end,
      }()
   end

   local function rareLayer(x)
      local from, last, isImage = size(x, 1), x:size(x:dim()), rank(x) == IMAGE and 1 or 0
      local function wide() assert(math.min(size(x, 2), size(x, 3)) > 2, 'the map is too small') end
      return weighted{
         2, function() return nn[pick('LogSigmoid', 'SoftMin', 'SoftShrink', 'HardShrink', 'Exp', 'GradientReversal')]() end,
         1, function() return seq{nn.Square(), nn.AddConstant(0.5), pick(nn.Sqrt(), nn.Log(), nn.Power(-1.5))} end,
         1, function() return pick(nn.Clamp(-0.5, 1), nn.Copy(nil, nil, chance(0.5))) end,
         1, function() return nn.Bottle(nn.LayerNormalization(last)) end,
         1, function() return nn.Bottle(seq{linear(x), activation(x), pick(nn.SoftMax(), nn.LogSoftMax(), nn.Normalize(2))}) end,
         1, function() return nn.GatedLinearUnit(int(1, x:dim())) end,
         1, function() return nn.CReLU(rank(x)) end,
         1, function() assert(batch == 1 and x:dim() > 3); return nn.UpSampling(2, pick('nearest', 'linear')) end,
         1, function() assert(rank(x) == SEQUENCE); return nn.TemporalDynamicKMaxPooling(2, pick(0.5, 0.7)) end,
         1, function() assert(from > 2 and x:dim() < 5); return nn.FeatureLPPooling(2, int(1, 2), 2, batch == 1) end,
         isImage, function() wide(); return nn.SpatialLPPooling(from, 2, 2, 2, int(1, 2), int(1, 2)) end,
         isImage, function() return nn.SpatialContrastiveNormalization(from, torch.rand(3):add(0.5)) end,
         isImage, function() wide(); return nn.SpatialConvolutionMap(nn.tables.random(from, from, 1), 3, 2) end,
         isImage, function() return nn.SpatialConvolutionMap(nn.tables.full(from, 2), 1, 1) end,
         isImage, function()
            assert(size(x, 2) == size(x, 3))
            return trained(nn.SpatialDepthWiseConvolution(from, int(1, 2), 3, 3, 1, 1, 1, 1), 9)
         end,
         isImage, function() wide(); return trained(nn.SpatialConvolutionLocal(from, 2, last, size(x, 2), 2, 2), from * 4) end,
      }()
   end

   local function weightedLayer(x)
      return ({vectorLayer, temporalConvolution, convolution, volumetricConvolution})[rank(x)](x)
   end

   -- Compositions --------------------------------------------------------------

   local piece

   local function chain(x, count, depth, accept)
      local net = nn.Sequential()
      for _ = 1, count do
         local m
         m, x = attempt(piece, x, depth, accept)
         if torch.type(m) == 'nn.Sequential' and chance(0.5) then fill(net, m.modules) else net:add(m) end
      end
      return net, x
   end

   -- Whether a value has the shape of `like`, except perhaps in the number of features.
   local function alignedWith(like)
      return function(y)
         for dim = 1, like:dim() do
            if y:dim() ~= like:dim() or (dim ~= features(like) + batch and y:size(dim) ~= like:size(dim)) then return false end
         end
         return true
      end
   end

   local function projection(x, to)
      local from = size(x, features(x))
      if rank(x) == VECTOR then return linear(x, to) end
      if rank(x) == SEQUENCE then return trained(nn.TemporalConvolution(from, to, 1), from) end
      if rank(x) == VOLUME then return trained(nn.VolumetricConvolution(from, to, 1, 1, 1), from) end
      local k = pick(1, 3)
      return trained(nn.SpatialConvolution(from, to, k, k, 1, 1, (k - 1) / 2, (k - 1) / 2), from * k * k)
   end

   -- A branch that changes nothing of the shape but the number of features.
   local function branch(x, depth, to)
      local net, y = chain(x, int(1, 2), depth + 1, alignedWith(x))
      if to and size(y, features(y)) ~= to then
         net:add(projection(y, to))
         if chance(0.5) then net:add((attempt(batchNorm, assert(run(net, x))))) end
      end
      return net
   end

   local function merger()
      return weighted{
         7, function() return nn.CAddTable(inplace()) end,
         4, function() return nn[pick('CMulTable', 'CSubTable', 'CMaxTable', 'CMinTable')]() end,
      }()
   end

   -- What `predict` fuses: a weighted layer, batch norm and an activation, in any order and number.
   local function unit(x)
      local net = nn.Sequential()
      for step in pick('wba', 'wba', 'wa', 'wb', 'baw', 'wab', 'wbba', 'waa', 'bwb'):gmatch('.') do
         local m
         m, x = attempt(({w = weightedLayer, b = batchNorm, a = activation})[step], x)
         net:add(m)
      end
      return net
   end

   local function residual(x, depth)
      local own = size(x, features(x))
      local to = chance(0.7) and own or width()
      local ways = {branch(x, depth, to)}
      for _ = 1, pick(1, 1, 1, 2) do
         table.insert(ways, int(1, #ways + 1), to == own and chance(0.6) and nn.Identity() or branch(x, depth, to))
      end
      local net = seq{fill(nn.ConcatTable(), ways), merger()}
      return chance(0.6) and net:add(activation(assert(run(net, x)))) or net
   end

   local function concatenation(x, depth)
      local ways, kind = {}, pick('Concat', 'Concat', 'Join', 'DepthConcat')
      for i = 1, int(2, 3) do
         ways[i] = chance(0.2) and nn.Identity()
            or kind == 'DepthConcat' and chain(x, 1, depth + 1, function(y) return y:dim() == x:dim() end)
            or branch(x, depth)
      end
      if kind == 'Join' then return seq{fill(nn.ConcatTable(), ways), nn.JoinTable(dimension(x, features(x)))} end
      return fill(nn[kind](features(x) + batch), ways)
   end

   local function sharing(m)
      return m:clone('weight', 'bias', 'gradWeight', 'gradBias', 'running_mean', 'running_var')
   end

   local function sharedWeights(x, depth)
      local first = branch(x, depth, size(x, features(x)))
      return weighted{
         2, function() return seq{first, activation(x), sharing(first)} end,
         2, function() return seq{fill(nn.ConcatTable(), {first, seq{activation(x), sharing(first)}}), merger()} end,
         2, function() -- the same filters ahead of different statistics and activations
            local m = projection(x, width())
            local y = assert(run(m, x))
            local function way(layer) return seq{layer, (attempt(batchNorm, y)), activation(y)} end
            return seq{fill(nn.ConcatTable(), {way(m), way(sharing(m))}), merger()}
         end,
         1, function() -- an autoencoder with tied weights
            if rank(x) == VECTOR then
               local encoder = linear(x)
               local decoder = nn.Linear(encoder.weight:size(1), size(x, 1))
               decoder.weight:set(encoder.weight:t())
               decoder.gradWeight:set(encoder.gradWeight:t())
               return seq{encoder, nn.Tanh(), decoder}
            end
            local from, to = size(x, 1), width()
            local encoder = trained(nn.SpatialConvolution(from, to, 3, 3, 1, 1, 1, 1), from * 9)
            return seq{encoder, nn.ReLU(), nn.SpatialFullConvolution(to, from, 3, 3, 1, 1, 1, 1):share(encoder, 'weight', 'gradWeight')}
         end,
      }()
   end

   -- Branches that write through a view of a value which their siblings also read, or that run one module twice.
   local function aliases(x, depth)
      assert(mayOverwrite)
      local function write()
         return pick(nn.ReLU(true), nn.MulConstant(-0.5, true), nn.AddConstant(1, true), nn.LeakyReLU(0.3, true))
      end
      local again, ways = branch(x, depth, size(x, features(x))), {}
      for i = 1, int(2, 4) do
         ways[i] = weighted{
            2, nn.Identity, 1, write, 2, function() return seq{activation(x), again} end,
            4, function() return seq{pick(looseView, rearrangement)(x), pick(write, write, nn.Identity)()} end,
            2, function() return seq{(attempt(piece, x, MOST_DEPTH)), write()} end,
         }()
      end
      local flat = nn.ParallelTable()
      for _ = 1, #ways do flat:add(seq{nn.Contiguous(), batch == 1 and nn.View(x:size(1), -1) or nn.View(-1)}) end
      return seq{fill(nn.ConcatTable(), ways), chance(0.5) and merger() or seq{flat, nn.JoinTable(1 + batch)}}
   end

   -- Two branches that meet in a product.
   local function products(x, depth)
      local own = size(x, features(x))
      local meeting = weighted{
         2, function() assert(rank(x) == SEQUENCE); return chance(0.5) and nn.MM(true, false) or nn.MM(false, true) end,
         2, function()
            assert(rank(x) == VECTOR and batch == 1)
            return pick(nn.DotProduct(), nn.CosineDistance(), nn.PairwiseDistance(2), nn.Bilinear(own, own, 3))
         end,
         1, function()
            return seq{fill(nn.ParallelTable(), {nn.Identity(), seq{nn.Abs(), nn.AddConstant(0.5)}}), nn.CDivTable()}
         end,
         2, function() -- a gate for each feature, or each place, spread over the rest
            local dim = int(1, rank(x))
            local gate = seq{nn.Mean(dim + batch), nn.Sigmoid(), nn.Replicate(size(x, dim), dim + batch)}
            return seq{fill(nn.ParallelTable(), {nn.Identity(), gate}), merger()}
         end,
      }()
      return seq{fill(nn.ConcatTable(), {branch(x, depth, own), branch(x, depth, own)}), meeting}
   end

   -- Blocks that were made by the same choices but for one.
   local function nearTwins(x, depth)
      assert(not tape)
      local net, make, choices = nn.Sequential(), pick(residual, residual, concatenation), {}
      for _ = 1, int(2, 4) do
         tape = {at = 0, unpack(choices)}
         if #tape > 0 then tape[R.int(1, #tape)] = R.real(0, 1) end
         local ok, m = pcall(make, x, MOST_DEPTH - 1)
         local y = ok and run(m, x)
         choices, tape = (#choices == 0 and y) and tape or choices, nil
         if y then net:add(m); x = y end
      end
      return net:size() > 1 and net
   end

   local function unpooling(x, depth)
      local k = int(2, 3)
      local pool = nn.SpatialMaxPooling(k, k, k, k)
      local y = assert(run(pool, x))
      return seq{pool, branch(y, depth, size(y, 1)), nn.SpatialMaxUnpooling(pool)}
   end

   -- Cuts a value up, and works on the slices.
   local function slices(x, depth)
      local dim = int(1, rank(x))
      local count = size(x, dim)
      assert(rank(x) > VECTOR and count > 1 and count < 7)
      local slice, split = x:select(dim + batch, 1), nn.SplitTable(dimension(x, dim))
      local first = branch(slice, depth, width())
      local y = assert(run(first, slice))
      local function each(container, share)
         for i = 1, count do container:add(i == 1 and first or share and sharing(first) or first:clone()) end
         return container
      end
      return weighted{
         2, function() return seq{split, nn.SelectTable(pick(1, -1, count)), first} end,
         2, function() return seq{split, each(nn.ParallelTable(), chance(0.5)), nn.JoinTable(dimension(y, 1))} end,
         2, function() return seq{split, nn.MapTable(first), merger()} end,
         1, function() return seq{split, nn.NarrowTable(int(1, count - 1), 2), merger()} end,
         1, function() return each(nn.Parallel(dim + batch, 1 + batch), chance(0.5)) end,
         2, function()
            assert(batch == 1 and dim == 1)
            return seq{nn.Contiguous(), nn.Bottle(first, x:dim() - 1, y:dim())}
         end,
      }()
   end

   -- A graph in which any value may be used any number of times.
   local function graph(xs, steps, depth, single)
      local values, inputs = {}, {}
      for i, x in ipairs(xs) do
         inputs[i] = nn.Identity()()
         values[i] = {node = inputs[i], x = x}
      end
      local function recent() return values[math.max(int(1, #values), int(1, #values))] end
      local function add(m, y, ...)
         local nodes = {}
         for i, value in ipairs{...} do nodes[i], value.used = value.node, true end
         table.insert(values, {node = m(nodes), x = y})
         if chance(0.15) then values[#values].node:annotate{name = pick('x', 'conv1', 'h', 'skip', 'y')} end
      end
      for step = 1, steps do
         local a, b = values[step] and not values[step].used and values[step] or recent(), recent()
         for _ = 1, 4 do
            if a == b or not alignedWith(a.x)(b.x) then b = recent() end
         end
         local m = a ~= b and chance(0.6) and alignedWith(a.x)(b.x)
            and (a.x:isSameSizeAs(b.x) and merger() or nn.JoinTable(dimension(a.x, features(a.x))))
         local y = m and run(m, {a.x, b.x})
         if y then
            add(m, y, a, b)
         else
            m, y = attempt(piece, a.x, depth + 1, (single or chance(0.7)) and alignedWith(a.x) or nil)
            add(m, y, a)
         end
      end
      local outputs = {}
      for i, value in ipairs(values) do
         if not value.used or (i > #xs and chance(0.15)) then table.insert(outputs, value.node) end
      end
      if single and #outputs > 1 then outputs = {nn.JoinTable(features(xs[1]) + batch)(outputs)} end
      return nn.gModule(inputs, outputs)
   end

   function piece(x, depth)
      local nested, is = depth < MOST_DEPTH and 1 or 0, function(kind) return rank(x) == kind and 1 or 0 end
      return weighted{
         8, unit, 4, weightedLayer, 4, activation, 2, batchNorm, 1, scaleOrShift,
         2 + 4 * is(SEQUENCE), rearrangement, 0.5 * (1 - is(VECTOR)), flatten,
         5 * is(IMAGE), pooling, 4 * is(IMAGE), resizing, 2 * is(IMAGE), otherImageLayer,
         6 * is(SEQUENCE), temporalLayer, 5 * is(VOLUME), volumetricLayer,
         5 * nested, residual, 2 * nested, concatenation, 2 * nested, sharedWeights, 2 * nested, slices,
         8 * odd, looseView, 10 * odd, rareLayer, 4 * odd, rearrangement, 10 * odd * nested, aliases,
         4 * odd * nested, products, 4 * odd * nested, concatenation,
         nested * is(IMAGE), unpooling, depth == 0 and 3 or 0, nearTwins,
         nested, function() return graph({x}, int(2, 5), depth, true) end,
      }(x, depth)
   end

   -- Networks ------------------------------------------------------------------

   local function sample(shape)
      if batch == 1 then table.insert(shape, 1, pick(1, 2, 2, 3)) end
      for dim = 2, #shape * odd do shape[dim] = pick(shape[dim], shape[dim], shape[dim], shape[dim - 1], 1, 4) end
      return torch.randn(unpack(shape))
   end
   local function image() return sample{pick(1, 3, 3, 4, 8, 9), int(5, 14), int(5, 14)} end
   local function sequence() return sample{int(3, 9), int(2, 8)} end
   local function vector() return sample{int(2, 12)} end
   local function volume() return sample{int(1, 3), int(3, 6), int(3, 7), int(3, 7)} end
   local function plain(drawInput)
      return function()
         local x = drawInput()
         return chain(x, int(2, 5), 0), x
      end
   end

   local function text()
      local words, ids = int(5, 20), sample{int(3, 9)}
      ids = ids:random(words):long()
      local lookup = nn.LookupTable(words, int(2, 8), chance(0.3) and 1 or 0)
      local net = chain(assert(run(lookup, ids)), int(2, 5), 0)
      net:insert(lookup, 1)
      return net, ids
   end

   local function manyWays()
      local xs = {pick(image, image, image, sequence, vector)()}
      for i = 2, int(1, 3) do xs[i] = torch.randn(xs[1]:size()) end
      return graph(xs, #xs + int(2, 6), 0), #xs > 1 and xs or xs[1]
   end

   -- Only so large a Linear runs on the fast kernels.
   local function wide()
      local x, to = sample{int(256, 260)}, int(256, 260)
      local first = trained(sometimesBare(nn.Linear(size(x, 1), to)), 256)
      local y = assert(run(first, x))
      local net = seq{first, (attempt(batchNorm, y))}
      if chance(0.5) then net = seq{fill(nn.ConcatTable(), {net, nn.Padding(1, to - size(x, 1), 1)}), nn.CAddTable()} end
      return net:add(activation(y)), x
   end

   -- Versions of nn disagree on batch statistics of a single value: see docs/differences.md.
   local function runsAlikeInAnyVersion(net, input)
      local probe, alike = net:clone(), true
      if not pcall(probe.forward, probe, R.copy(input)) then return false end
      probe:apply(function(m)
         if m.train and m.running_mean and m.output:nElement() == m.running_mean:nElement() then alike = false end
      end)
      return alike
   end

   -- Random values in the output's shape, or nil if Torch7 cannot run the network backward.
   local function gradientFor(net, input)
      local probe = net:clone()
      input = R.copy(input)
      local gradient = R.noiseLike(probe:forward(input))
      return pcall(probe.backward, probe, input, R.copy(gradient)) and gradient or nil
   end

   local function results(net, input, gradient, type)
      local probe = net:clone():type(type)
      input = R.cast(R.copy(input), type)
      torch.manualSeed(1)
      local found = {R.copy(probe:forward(input))}
      if gradient then
         probe:zeroGradParameters()
         found[2] = probe:backward(input, R.cast(R.copy(gradient), type))
         found[3] = select(2, probe:parameters())
      end
      return nn.FlattenTable():forward(found)
   end

   -- Whether Torch7's own results in float are within a quarter of the tests' tolerance of those in double.
   -- They are not where a gradient is nothing but rounding, as is that of a bias before batch norm.
   local function suitsFloat(net, input, gradient)
      local state = torch.getRNGState()
      local rough = results(net, input, gradient, 'torch.FloatTensor')
      local exact = results(net, input, gradient, 'torch.DoubleTensor')
      torch.setRNGState(state)
      for i, x in ipairs(exact) do
         if x:nElement() > 0 then
            x = x:double()
            local off = (x - rough[i]:double()):abs():max()
            if off > 2.5e-5 * math.max(torch.abs(x):max(), 1e-2) then return false end
         end
      end
      return true
   end

   local recorded = 0
   while recorded < COUNT do
      tape = nil
      batch, mayOverwrite, training = chance(0.7) and 1 or 0, chance(0.5), chance(0.08)
      odd = chance(ODD_SHARE) and 1 or 0
      local name, make = unpack(weighted{
         45, {'image', plain(image)}, 20, {'graph', manyWays}, 10, {'sequence', plain(sequence)}, 7, {'text', text},
         10, {'vector', plain(vector)}, 7, {'volume', plain(volume)}, 1, {'wide', wide},
      })
      local ok, net, input = pcall(make)
      if ok then
         if training then net:training() else net:evaluate() end
         ok = runsAlikeInAnyVersion(net, input)
      end
      if ok then
         recorded = recorded + 1
         local gradient = name ~= 'wide' and gradientFor(net, input) or nil
         local inFloat = chance(0.7) and suitsFloat(net, input, gradient)
         R.case{
            group = 'random', name = name, build = function() return net end, input = input,
            type = inFloat and 'torch.FloatTensor' or 'torch.DoubleTensor',
            backward = gradient ~= nil, gradOutput = gradient,
            note = mayOverwrite and 'in place' or 'nothing in place',
         }
      end
      collectgarbage()
   end
end
