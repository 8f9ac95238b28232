-- Code that must give the same values on real Torch7 and through nn.lua. Each function gives one table of results.
require 'nngraph'

local S = {}

function S.table_in_a_field_keeps_its_identity()
   local m, t = nn.Module(), {1, 2}
   m.first, m.second = t, t
   t[3] = 3
   m.first.name = 'x'
   table.insert(m.second, 1, 0)
   return {m.first == t, #t, t.name, table.concat(t, ','), table.remove(m.first), #m.second, rawget(m.second, 'name')}
end

function S.shared_table_stays_shared_in_a_clone()
   local m = nn.Module()
   m.cache = {}
   m.inner = {cache = m.cache}
   local copy = m:clone()
   copy.cache.key = 7
   return {copy.inner.cache.key, m.inner.cache.key == nil}
end

function S.table_moves_during_a_loop()
   local m, t, sums = nn.Module(), {1, 2, 3, x = 4}, {0, 0}
   for _, v in ipairs(t) do m.t, sums[1] = t, sums[1] + v end
   t = {1, 2, 3, x = 4}
   for _, v in pairs(t) do m.t, sums[2] = t, sums[2] + v end
   return sums
end

function S.any_value_is_a_key()
   local m, key, x = nn.Module(), {}, torch.Tensor(1)
   m.t = {}
   m.t[key], m.t[x], m.t[m], m.t[true], m.t[1], m.t[0.5], m.t['\255'] = 1, 2, 3, 4, 5, 6, '\0\254'
   key[1] = 'still a key'
   return {m.t[key], m.t[x], m.t[m], m.t[true], m.t[1], m.t[0.5], m.t['\255'] == '\0\254', m.t[{}] == nil}
end

function S.table_functions()
   local m, count = nn.Module(), 0
   m.t = {3, 1, 2}
   table.sort(m.t, function(a, b) return a > b end)
   local sorted = {unpack(m.t)}
   m.u = {a = 1, b = 2, c = 3}
   local key = next(m.u)
   while key do m.u[key], count, key = nil, count + 1, (next(m.u, key)) end
   m.t[7] = 1
   return {sorted, count, next(m.u) == nil, table.maxn(m.t), bit.bnot(5), bit.lshift(1, 33), math.log10(100)}
end

function S.types()
   local x, m = torch.FloatTensor(2), nn.SpatialBatchNormalization(2)
   return {
      type(x), type(m), type(m.forward), type(x:size()), torch.type(x), torch.type(x:size()), torch.type({}),
      torch.isTypeOf(m, 'nn.BatchNormalization'), torch.isTypeOf(m, nn.Module), torch.isTypeOf(m, 'nn.Batch'),
      torch.isTypeOf(x, 'torch.*Tensor'), torch.isTensor(m), m.nDim, getmetatable(m).__typename,
   }
end

function S.python_names_are_nil()
   local m, x = nn.Linear(2, 2), torch.Tensor(1)
   local found = {m.modules, m.compute, m.label, m.children, m.predict, m.__class__, x.numpy, x.array, x.shape}
   m.compute, m.lambda = 1, 2
   return {next(found) == nil, m.compute, m.lambda, m:forward(torch.ones(2)), nn.Tanh():parameters() == nil}
end

function S.tensor_indexing_and_operators()
   local x = torch.range(1, 12):view(3, 4)
   x[2][3], x[{{1, 2}, 1}], x[x:gt(11)] = 0, -1, 5
   return {x, x[{-1, {2, 3}}], (#x)[2], #x:size(), -x[1], 2 * x[1] + 1, x[1] * x[2], x * x[1] / 2, x[3] % 3, x.new(2):zero()}
end

function S.arguments_as_lua_takes_them()
   local x = torch.randn(3)
   return {nn.Add(3, 0).bias:nElement(), nn.Linear(3, 2, nil, 'more'):forward(x), nn.Narrow(1, 2, nil):forward(x)}
end

function S.method_of_another_class()
   local m = nn.Module()
   m.weight, m.bias = torch.randn(2, 3), torch.randn(2)
   return {nn.Linear.updateOutput(m, torch.randn(3)), m.output}
end

function S.helpers_that_subclasses_call()
   local linear, lookup, norm, x = nn.Linear(2, 2), nn.LookupTable(3, 2), nn.BatchNormalization(2), torch.ones(3, 2)
   linear:updateAddBuffer(x)
   lookup:backCompatibility()
   local function fits(input) return (pcall(norm.checkInputDim, norm, input)) end
   return {linear.addBuffer, lookup:makeInputContiguous(x), lookup.copiedInput, fits(x), fits(x:t()), fits(x[1])}
end

function S.float_draws_round_their_settings()
   local function x() return torch.FloatTensor(20) end
   return {x():normal(0.1, 0.3), x():uniform(-0.1, 0.3), x():cauchy(0.1, 0.3), x():exponential(0.3), torch.normal(0.1, 0.3)}
end

function S.string_split()
   local results = {}
   for i, case in ipairs{{'a,b,c', ','}, {',a,,b,', ','}, {',,a', ','}, {'', ','}, {'a  b.c', '%s+'}, {'abc', '-'}} do
      results[i] = table.concat(case[1]:split(case[2]), '|') .. #case[1]:split(case[2])
   end
   return results
end

function S.image_kernels()
   return {image.gaussian1D(5), image.gaussian{size = 3, normalize = true}}
end

function S.function_in_a_field_replaces_the_method()
   local frozen = nn.Linear(2, 2)
   frozen.accGradParameters = function() end
   local net, x = nn.Sequential():add(frozen):add(nn.Linear(2, 1)), torch.randn(2)
   net:zeroGradParameters()
   net:backward(x, net:forward(x))
   return (select(2, net:parameters()))
end

function S.closure_follows_a_clone()
   local m = nn.Linear(1, 1)
   m.total = function() return m.bias:sum() end
   local copy = m:clone()
   copy.bias:fill(3)
   return {copy.total(), m.total()}
end

function S.patch_reaches_containers()
   local original = nn.Tanh.updateOutput
   function nn.Tanh:updateOutput(input) return original(self, input):mul(2) end
   function nn.Module:describe() return torch.type(self) end
   local net = nn.Sequential():add(nn.Tanh())
   local results = {net:forward(torch.randn(3)), net:describe()}
   nn.Tanh.updateOutput = original
   return results
end

function S.patch_reaches_older_modules()
   local net, original = nn.Sequential():add(nn.Sigmoid()), nn.Sigmoid.updateOutput
   function nn.Sigmoid:updateOutput(input) return original(self, input):add(1) end
   local results = {net:forward(torch.randn(3))}
   nn.Sigmoid.updateOutput = original
   return results
end

function S.class_that_is_no_module()
   local package = {}
   local Vector = torch.class('geometry.Vector', package)
   function Vector:__init(x) self.x = x end
   function Vector:__add__(other) return package.Vector(self.x + other.x) end
   function Vector:__call__(factor) return self.x * factor end
   local other = {x = 2}
   torch.setmetatable(other, 'geometry.Vector')
   local sum = package.Vector(1) + other
   return {sum(2), torch.deserialize(torch.serialize(sum))(3), torch.type(sum)}
end

function S.casts_share_a_cache()
   local a, cache = nn.Linear(2, 2), {}
   local b = a:clone('weight')
   a:float(cache)
   b:type('torch.FloatTensor', cache)
   return {torch.pointer(a.weight:storage()) == torch.pointer(b.weight:storage()), b.weight}
end

function S.errors_can_be_caught()
   local ok, problem = pcall(error, {code = 3})
   return {(pcall(torch.mm, torch.ones(2, 3), torch.ones(2, 3))), ok, problem.code, (pcall(require, 'no_such_package'))}
end

local function call(name, ...)
   local arguments = {...}
   for i = 1, select('#', ...) do
      if torch.isTensor(arguments[i]) then arguments[i] = arguments[i]:cdata() end
   end
   torch.Tensor().THNN[name](unpack(arguments, 1, select('#', ...)))
end

function S.kernels()
   local results, NULL = {}, require('nn.THNN').NULL
   local T = torch.Tensor
   local function input() return torch.randn(2, 2, 5, 4) end
   for _, kernel in ipairs{
      {'Abs', false}, {'ELU', true, 0.5, false}, {'HardTanh', false, -0.5, 0.7, false}, {'LeakyReLU', false, 0.1, false},
      {'LogSoftMax', true}, {'Sigmoid', true}, {'SoftMax', true}, {'SoftPlus', true, 2, 20}, {'Square', false},
      {'Tanh', true}, {'Threshold', false, 0.2, -1, false}, {'SpatialUpSamplingNearest', false, 2},
      {'HardShrink', false, 0.3}, {'SoftShrink', false, 0.3},
      {'SpatialReflectionPadding', false, 1, 2, 0, 3}, {'SpatialReplicationPadding', false, 1, -1, 2, 0},
      {'SpatialAveragePooling', false, 2, 3, 2, 1, 1, 0, true, false},
      {'SpatialMaxPooling', false, torch.LongTensor(), 2, 3, 2, 1, 1, 0, true},
   } do
      local name, x, y, dx = kernel[1], input(), T(), T()
      if name == 'SpatialUpSamplingNearest' then y:resize(2, 2, 10, 8) end
      call(name .. '_updateOutput', x, y, unpack(kernel, 3))
      local dy = torch.randn(y:size())
      if kernel[2] then
         call(name .. '_updateGradInput', x, dy, dx, y, unpack(kernel, 3))
      else
         call(name .. '_updateGradInput', x, dy, dx, unpack(kernel, 3))
      end
      results[name] = {y, dx}
   end
   for _, name in ipairs{'AbsCriterion', 'DistKLDivCriterion', 'MSECriterion', 'SmoothL1Criterion'} do
      local x, target, loss, dx = torch.randn(2, 3), torch.rand(2, 3), T(1), T()
      call(name .. '_updateOutput', x, target, loss, true)
      call(name .. '_updateGradInput', x, target, dx, true)
      results[name] = {loss, dx}
   end
   for _, kernel in ipairs{
      {'SpatialConvolutionMM', {3, 12}, 2, 3, 1, 2, 1, 0},
      {'SpatialDilatedConvolution', {3, 2, 3, 2}, 2, 3, 1, 1, 1, 0, 2, 1},
      {'SpatialFullConvolution', {2, 3, 3, 2}, 2, 3, 2, 1, 1, 0, 1, 0},
   } do
      local name, x, y, dx, columns, ones = kernel[1], input(), T(), T(), T(), T()
      local w, dw, db = torch.randn(unpack(kernel[2])), torch.ones(unpack(kernel[2])), torch.ones(3)
      call(name .. '_updateOutput', x, T(), w, NULL, columns, ones, unpack(kernel, 3))
      call(name .. '_updateOutput', x, y, w, torch.randn(3), columns, ones, unpack(kernel, 3))
      local dy = torch.randn(y:size())
      if name == 'SpatialConvolutionMM' then
         call(name .. '_updateGradInput', x, dy, dx, w, columns, T(), unpack(kernel, 3))
      else
         call(name .. '_updateGradInput', x, dy, dx, w, T(), unpack(kernel, 3))
      end
      table.insert(kernel, 0.5)
      call(name .. '_accGradParameters', x, dy, dw, db, columns, ones, unpack(kernel, 3))
      results[name] = {y, dx, dw, db}
   end
   return results
end

function S.batch_norm_kernels()
   local results, NULL = {}, require('nn.THNN').NULL
   for _, train in ipairs{true, false} do
      for _, sizes in ipairs{{4, 3}, {1, 3, 2, 4}} do
         for _, affine in ipairs{true, false} do
            local x, dy, y, dx = torch.randn(unpack(sizes)), torch.randn(unpack(sizes)), torch.Tensor(), torch.zeros(unpack(sizes))
            local w, b = affine and torch.randn(3) or NULL, affine and torch.randn(3) or NULL
            local mean, var, saved_mean, saved_std = torch.randn(3), torch.rand(3), torch.zeros(3), torch.zeros(3)
            local dw, db, lone_db = torch.ones(3), torch.ones(3), torch.ones(3)
            call('BatchNormalization_updateOutput', x, y:resizeAs(x), w, b, mean, var, saved_mean, saved_std, train, 0.2, 1e-3)
            local function backward(dx, dw, db)
               call('BatchNormalization_backward', x, dy, dx, dw, db, w, mean, var, saved_mean, saved_std, train, 0.5, 1e-3)
            end
            backward(dx, NULL, NULL)
            backward(NULL, dw, db)
            backward(NULL, NULL, lone_db)
            table.insert(results, {y, dx, dw, db, lone_db, mean, var, saved_mean, saved_std})
         end
      end
   end
   return results
end

function S.text_kernels()
   local T, NULL = torch.Tensor, require('nn.THNN').NULL
   local scores, labels, weights = torch.randn(4, 3), torch.LongTensor{1, 3, 2, 3}, torch.rand(3)
   local loss, total, dscores = T(1), T(1), torch.zeros(4, 3)
   call('ClassNLLCriterion_updateOutput', scores, labels, loss, true, weights, total, 2)
   call('ClassNLLCriterion_updateGradInput', scores, labels, dscores, true, weights, total, 2)

   local rows = torch.ones(5, 2)
   call('LookupTable_accGradParameters', labels, torch.randn(4, 2), rows, torch.IntTensor(), NULL, NULL, true, 1, 0.5)

   local x, w, y, dx, dy = torch.randn(2, 7, 3), torch.randn(4, 9), T(), T(), torch.randn(2, 3, 4)
   local dw, db = torch.ones(4, 9), torch.ones(4)
   call('TemporalConvolution_updateOutput', x, y, w, torch.randn(4), 3, 2, 3, 4)
   call('TemporalConvolution_updateGradInput', x, dy, dx, w, 3, 2)
   call('TemporalConvolution_accGradParameters', x, dy, dw, db, 3, 2, 0.5)
   return {loss, total, dscores, rows, y, dx, dw, db}
end

return S
