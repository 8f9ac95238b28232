-- Records what Torch7's tensor library does, for tests/torch/test_recorded.py.
-- Run from the repository root: th utils/recorder/tensors.lua
--
-- A case is a line of statements ending in an expression, which the test ports to Python by swapping punctuation.
-- It runs on fresh copies of the variables below, once for each type. Recorded are its results or its failure, the
-- variables that it changed, and the next random number.

local function variables(kind)
   torch.manualSeed(7)
   local floating = kind == 'Float' or kind == 'Double'
   local function filled(positive, ...)  -- distinct and never zero, so that orders and quotients are defined
      local t = torch.Tensor(...)
      t:copy(torch.randperm(t:nElement())):mul(3)
      if not positive and kind ~= 'Byte' then t:add(-17) end
      if floating then t:add(torch.rand(...)):div(16) end
      return t:type('torch.' .. kind .. 'Tensor')
   end
   local x = filled(false, 3, 4)
   return {
      x = x, y = filled(false, 3, 4), p = filled(true, 3, 4), z = filled(false, 4, 3), s = filled(false, 3, 3),
      u = filled(false, 3), v = filled(false, 4), c = filled(false, 2, 3, 4), d = filled(false, 2, 4, 3),
      r = x.new(), l = torch.LongTensor(), i = torch.LongTensor{3, 1}, g = torch.LongTensor{{2, 4}, {1, 3}, {4, 1}},
      m = torch.ByteTensor{{1, 0, 0, 1}, {0, 0, 1, 0}, {1, 1, 0, 0}},
   }
end

local cases = {}
local function add(kinds, lines)
   for line in lines:gmatch('[^\n|]+') do
      line = line:match('^%s*(.-)%s*$')
      if line ~= '' then table.insert(cases, {code = line, kinds = kinds}) end
   end
end
local function each(kinds, names, lines)
   for name in names:gmatch('%S+') do add(kinds, (lines:gsub('@', name))) end
end
local ALL, FLOATS, INTEGERS, ONCE = {'Double', 'Float', 'Long', 'Char', 'Byte'}, {'Double', 'Float'},
   {'Long', 'Int', 'Short', 'Char', 'Byte'}, {'Double'}

-- Pointwise
each(ALL, 'add csub mul div fmod mod remainder cmax cmin', 'x:@(2.5) | torch.@(x, 100) | r:@(x, 3) | torch.@(r, x, 3)')
each({'Double', 'Long', 'Char'}, 'add mul div fmod remainder', 'x:@(-4)')
each(ALL, 'add csub cmul cdiv cfmod cmod cremainder cmax cmin', 'x:@(y) | torch.@(x, z) | r:@(x:t(), y) | x:@(u)')
each(ALL, 'add csub', 'x:@(2, y) | torch.@(x, 2, y) | r:@(x, 2, y) | torch.@(r, x, 2, y) | x:@(y, 2) | x:@(2, 3)')
each(ALL, 'addcmul addcdiv', 'x:@(y, p) | x:@(2, y, p) | torch.@(x, 2, y, p) | r:@(x, y, p) | torch.@(r, x, 2, y, p)')
each(ALL, 'lt le gt ge eq ne', 'x:@(x[2][2]) | torch.@(x, y) | x:@(4.5) | torch.@(r, x, y)')
each(INTEGERS, 'bitand bitor bitxor', 'x:@(6) | x:c@(y)')
each(FLOATS, 'abs neg sign cinv rsqrt sigmoid frac round exp log log1p sqrt floor ceil trunc sin cos tan sinh cosh ' ..
   'tanh asin acos atan', 'x:@() | torch.@(r, p)')
add(ALL, [[
   x:clamp(2, 9) | torch.clamp(x, 9, 2) | x:sign() | x:fill(300.7) | x:zero() | x:t():add(z) | x:narrow(2, 2, 2):mul(2)
   x + y | x - y | x + 1 | 1 + x | x - 1 | 1 - x | -x | x * 2 | 2 * x | x / 2 | x % 5 | x * z | x * v | x * y
   x / y | x:add(g:int()) | p:div(8):cpow(p:clone():fill(2))
]])
add(FLOATS, [[
   x:pow(2) | x:pow(0.5) | torch.pow(2, x) | r:pow(p, -1.5) | torch.pow(r, 3, x) | p:cpow(x) | torch.atan2(x, y)
   torch.lerp(x, y, 0.25) | x:lerp(y, 0.25) | x:div(0) | x:remainder(0) | x:log():sign() | x:log():cmax(0)
   x:log():clamp(-1, 0) | x.new({0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997}):round() | x:mul(1000):sigmoid()
]])
add({'Long'}, 'x:abs() | x:exp() | x:mean() | x:uniform()')
add(ONCE, 'torch.sqrt(2) | torch.abs(-2) | torch.round(2.5) | torch.pow(2, 3) | torch.atan2(1, 2) | torch.sigmoid(1)')

-- Reductions
each(ALL, 'sum cumsum max min sort median', 'x:@() | x:@(1) | torch.@(c, 2) | u:@(1) | r:@(x, 2) | x:@(3) | x:@(0)')
each(ALL, 'prod cumprod', 'u:@() | x:@(1) | torch.@(r, x, 2)')
each(ALL, 'max min sort median', 'torch.@(r, l, x, 2)')
each(FLOATS, 'mean var std', 'x:@() | x:@(1) | torch.@(r, c, 3) | r:@()')
each(FLOATS, 'var std', 'x:@(true) | x:@(2, true) | x:@(2, false)')
each(FLOATS, 'max min', 'x:log():@() | x:log():@(2) | x:sign():@(1) | x:sign():@(2)')
add(ALL, [[
   x:sort(true) | x:sort(1, true) | x:topk(2, 2, true, true) | x:topk(2, 1, false, true) | x:topk() | x:topk(5)
   x:kthvalue(2) | x:kthvalue(3, 1) | x:kthvalue(0) | x:trace() | r:sum() | r:max() | x:equal(x:clone()) | x:equal(y)
   x:equal(x:view(4, 3)) | x:numel()
]])
add(FLOATS, [[
   x:norm() | x:norm(1) | x:norm(0) | x:norm(3, 2) | x:norm(0, 1) | torch.norm(r, x, 2, 1) | x:dist(y) | x:dist(z, 1)
   x:renorm(2, 1, 1.3) | torch.renorm(c, 1, 2, 12) | u:renorm(2, 1, 1) | x:histc(4) | torch.histc(x, 3, 0, 1)
]])
add(ONCE, 'm:all() | m:any() | m:fill(1):all() | m:zero():any() | x:all()')

-- Products
add({'Double', 'Float', 'Long'}, 'x:dot(z) | v * v')
add(ALL, [[
   torch.mv(x, v) | r:resize(3):mv(x, v) | torch.mm(x, z) | torch.mm(s, x, z) | torch.bmm(c, d)
   torch.ger(u, v) | torch.mm(x, y) | torch.mv(x, u) | torch.mm(x, v) | torch.cross(x, y) | torch.cross(s, s:t(), 2)
   u:addmv(x, v) | u:addmv(2, x, v) | u:addmv(2, 3, x, v) | torch.addmv(2, u, 3, x, v) | r:resize(3):addmv(u, x, v)
   s:addmm(x, z) | s:addmm(2, x, z) | s:addmm(2, 3, x, z) | s:addmm(0, 1, x, z) | torch.addmm(s, 2, x, z)
   torch.addmm(2, s, x, z) | torch.addmm(r, 2, s, 3, x, z) | s:clone():addmm(2, s, 3, x, z) | x:addmm(x, z)
   x:addr(u, v) | x:addr(2, u, v) | x:addr(2, 3, u, v) | x:addr(v, u) | s:addbmm(c, d) | s:addbmm(2, 3, c, d)
   torch.bmm(c, d):baddbmm(2, 3, c, d) | torch.baddbmm(torch.bmm(c, d), 2, c, d)
]])

-- Convolutions. `@` on a 3-D and a 4-D tensor sums over the planes.
each({'Double', 'Float', 'Long'}, 'conv2 xcorr2', [[
   torch.@(x, s:sub(1, 2)) | x:@(s:sub(1, 2), 'F') | torch.@(r, x, z, 'F') | torch.@(x, z) | torch.@(x, u)
   torch.@(c, d:sub(1, 2, 1, 2)) | torch.@(c, d, 'F') | torch.@(c, d:view(2, 2, 2, 3)) | torch.@(c, d:view(2, 2, 2, 3), 'F')
   torch.@(c, d:view(3, 2, 4))
]])
each({'Double', 'Long'}, 'conv3 xcorr3', [[
   torch.@(c, x:view(2, 2, 3)) | torch.@(c, d, 'F') | torch.@(c:view(2, 2, 2, 3), x:view(2, 1, 2, 3), 'F')
   torch.@(c:view(2, 2, 2, 3), d:view(3, 2, 2, 1, 2)) | torch.@(c:view(2, 2, 2, 3), d:view(3, 2, 2, 1, 2), 'F')
]])

-- Decompositions. The sign of an eigenvector is arbitrary, so those are compared without it.
add(FLOATS, (([[
   torch.gesv(x, s) | torch.gesv(u, s) | torch.gesv(r, p, x, s) | torch.gesv(z, s) | torch.gesv(u, s:zero())
   torch.gels(v, z) | torch.gels(u, x) | torch.gels(y, s) | torch.inverse(s) | torch.inverse(r, s) | torch.inverse(x)
   torch.inverse(s:zero()) | torch.trtrs(x, s) | torch.trtrs(x, s, 'L', 'T') | torch.trtrs(u, s, 'U', 'N', 'U')
   torch.potrf(PD) | torch.potrf(torch.tril(PD), 'L') | torch.potrf(PD:neg()) | torch.potrs(y, torch.potrf(PD))
   torch.potrs(u, torch.potrf(PD, 'L'), 'L') | torch.potri(torch.potrf(PD)) | torch.potri(torch.potrf(PD, 'L'), 'L')
   torch.inverse(s):stride() | a, e, w = torch.svd(z); a:stride(), w:stride() | a, e = torch.qr(z); a:stride(), e:stride()
   torch.pstrf(PD) | torch.pstrf(PD, 'L') | torch.pstrf(s:fill(1))
   e, w = torch.symeig(s); e | e, w = torch.symeig(s, 'V'); e, w:abs() | e, w = torch.symeig(s, 'V', 'L'); e, w:abs()
   torch.eig(s) | e, w = torch.eig(PD, 'V'); e, w:abs() | e, w = torch.eig(s - s:t() + s:clone():eye(3), 'V'); e
   e, w = torch.eig(s.new({{1, -2}, {3, 2}}), 'V'); e, w
   a, e, w = torch.svd(x); a:abs(), e, w:abs() | a, e, w = torch.svd(z, 'A'); a:abs(), e, w:abs()
   a, e, w = torch.svd(z); a * torch.diag(e) * w:t() | torch.qr(x) | torch.qr(z) | torch.geqrf(z) | torch.geqrf(x)
   a, e = torch.geqrf(z); torch.orgqr(a, e) | a, e = torch.geqrf(s); torch.ormqr(a, e, x), torch.ormqr(a, e, x, 'L', 'T')
   a, e = torch.geqrf(s); torch.ormqr(a, e, z, 'R'), torch.ormqr(a, e, z, 'R', 'T')
]]):gsub('PD', '(x * x:t())')))
add(ALL, [[
   x:lshift(2) | x:rshift(2) | torch.lshift(p, 1) | x:clshift(y:fill(3)) | x:crshift(y:fill(1)) | torch.match(x, y)
   r:match(c:clone(), d:clone(), 2) | torch.match(x, z) | x:mode() | torch.mode(r, l, x, 1)
   e, w = x.new({{1, 2, 2, 2, 3, 2}, {5, 4, 4, 5, 9, 1}}):mode(); e
]])
add(FLOATS, 'x:bhistc(3) | torch.bhistc(x, 4, 0, 1) | c:bhistc()')

-- Generators, files in memory and storages
add(ONCE, (([[
   GEN torch.rand(a, 3), torch.randn(a, 2), torch.randperm(a, 5), torch.initialSeed(a) | GEN torch.rand(r, a, 2)
   GEN torch.uniform(a), torch.normal(a, 1, 2), torch.random(a), torch.random(a, 9), torch.bernoulli(a, 0.5)
   GEN x:uniform(a, 1, 2), y:normal(a), u:random(a, 5), v:bernoulli(a), torch.multinomial(a, p, 2)
   GEN torch.setRNGState(a, torch.getRNGState()); torch.rand(a, 2), torch.rand(2)
   GEN torch.rand(a, 2); torch.rand(torch.deserialize(torch.serialize(a)), 2) | GEN torch.serializeToStorage(a):size()
   f = torch.MemoryFile(); f:writeObject(u); f:writeObject(7); f:seek(1); f:readObject(), f:readObject(), f:position()
   f = torch.MemoryFile('w'):binary(); f:writeObject(x); torch.MemoryFile(f:storage(), 'r'):binary():readObject()
   f = torch.MemoryFile():binary(); f:writeObject(u); f:storage():size(), f:position()
   f = torch.MemoryFile('w'); f:writeObject(u); f:seek(1); f:readObject() | torch.MemoryFile():readObject()
   torch.deserializeFromStorage(torch.serializeToStorage(x)) | torch.CharStorage():string('ab'):string()
   torch.CharStorage():string('ab'):totable()
]]):gsub('GEN', 'a = torch.Generator(); torch.manualSeed(a, 3);')))

-- Construction
add(ALL, [[
   r:zeros(2, 3) | torch.ones(r, x:size()) | r:eye(2, 3) | r:range(2, 11, 3) | x:reshape(2, 6) | x:reshape(5)
   torch.reshape(r, x:t(), 12) | u:repeatTensor(2, 2) | r:repeatTensor(x, 1, 2) | x:repeatTensor(2) | x:cat(y)
   torch.cat(x, y, 1) | torch.cat({x, r, s}, 2) | torch.cat(r, {u, v}) | torch.cat(u, u, 2) | x:cat(z, 1) | x:cat(u, 2)
   u:diag() | u:diag(-1) | x:diag(1) | x:tril() | x:triu(1) | torch.tril(r, x, -1) | x:nonzero() | x:zero():nonzero()
]])
add(FLOATS, 'r:linspace(-1, 2, 7) | r:logspace(0, 2, 3) | r:range(0, 1, 0.1) | r:range(5, 1, -1.5) | x:range(1, 12)')
add(FLOATS, 'x:linspace(0, 1, 12) | x:logspace(0, 1, 12) | x:linspace(0, 1, 5)')
add(ONCE, [[
   torch.zeros(2, 3) | torch.ones(4) | torch.eye(3) | torch.range(1, 4) | torch.range(4, 1) | torch.linspace(0, 1)
   torch.linspace(1, 1, 1) | torch.linspace(1, 2, 1) | m:nonzero() | torch.zeros(0)
]])

-- Views, indices and masks
add({'Double', 'Long'}, [=[
   x[2] | x[-1] | x[2][3] | u[-3] | x[0] | x[4] | x[-4] | x[{2, 3}] | x[{-1, -2}] | x[{2}] | x[{}] | x[{{}, 2}] | r[1]
   x[{{2, 3}, {-3, -2}}] | x[{{2}, {}}] | c[{2, {}, {2, -1}}] | x[{{3, 2}}] | x[{1, 1, 1}] | x[{{1, 4}}] | u[{{2}}]
   x[m] | x[x:lt(-100)] | x[u:size():fill(1)] | x[x:size()] | x[2] = 5; x | x[{2, 3}] = 5.5; x | x[{{}, 2}] = u; x | x[1] = v; x
   x[1] = u; x | u[-1] = 9; u | x[m] = 0; x | x[m] = y; x | x[m] = u; x | x[{{1, 2}, {2, 3}}] = v; x
   x:sub(2, 3) | x:sub(1, -2, -2, -1) | x:sub(3, 2) | x:split(3, 2) | c:chunk(2, 2) | torch.split(v, 2) | x:totable()
   x:view(1, 3, 1, 4):squeeze() | x:view(1, 3, 1, 4):squeeze(3) | x:squeeze(1) | x:sub(1, 1, 2, 2):squeeze()
   x:sub(1, 1, 2, 2):squeeze(1) | u:sub(2, 2):squeeze(1) | r:squeeze(x:view(1, 12)) | x:view(1, 12):squeeze():fill(1)
   x:select(2, 3):fill(0) | x:narrow(1, 2, 3) | c:transpose(1, 3) | c:permute(3, 1, 2) | c:permute(3, 1, 2):stride()
   x:view(-1, 6) | x:t():view(12) | x:view(5, -1) | r:view(x, 12) | x:viewAs(z) | u:view(3, 1):expand(3, 2) | u:expand(4)
   u:view(3, 1):expandAs(x):stride() | x:unfold(2, 2, 1) | v:unfold(1, 5, 1) | x:t():contiguous():stride() | r:dim()
   x:t():isContiguous() | x:narrow(2, 2, 1):storageOffset() | x:resize(2, 2) | x:t():resize(2, 6) | x:t():resize(4, 3)
   r:set(x):fill(1) | r:set(x:storage(), 2, 2, 4, 2, 1) | x.new(x:storage(), 3, u:size()) | x:isSetTo(x:view(3, 4))
   x:copy(z) | x:copy(u) | x:isSameSizeAs(z) | x:mul(50):char() | x:mul(50):int() | x:half():float() | x:storage()
   x:index(1, i) | r:index(x, 2, i); r | x:index(1, i:add(1)) | x:index(1, i:add(-1)) | x:index(1, g) | u:index(1, i)
   x:indexCopy(1, i, y:narrow(1, 1, 2)); x | x:indexCopy(1, i, y) | x:indexFill(2, i, 7); x
   u:indexAdd(1, i, v:sub(1, 2)); u | x:indexAdd(2, i:fill(2), y:narrow(2, 1, 2)); x
   x:gather(2, g) | r:resize(3, 2):gather(x, 2, g) | x:gather(1, g)
   x:gather(2, g:add(1)) | x:scatter(2, g, y) | x:scatter(2, g, 7) | x:scatter(2, g:add(-1), 7) | x:scatter(2, g, z)
   x:maskedSelect(m) | r:maskedSelect(z, m); r | z:t():maskedFill(m, 3); z | x:maskedCopy(m, z); x
   x:maskedFill(m:mul(2), 1) | u:maskedFill(m, 1)
]=])

-- Fractions as sizes, indices and strides, and the slices of a vector
add(ONCE, [=[
   torch.Tensor(5/2, 3.9):size() | torch.zeros(2.5, 1.5) | torch.Storage(2.5):size() | x:resize(2.5, 2.5) | x:size(1.5)
   x:narrow(2.5, 1.5, 2.5) | x:select(1.9, 2.9) | x[2.5] | x[-1.5] | u[2.5] | u[0.5] | x[{1.5, {1.5, 3.5}}] | x:storage()[2.5]
   x:sub(1.5, 2.5) | x:view(2.5, 6.5) | x:transpose(1.5, 2.5) | u:view(3, 1):expand(3.5, 2.5) | x:unfold(2, 2.5, 1.5)
   r:set(x:storage(), 2.5, 2.5, 4.5, 2.5, 1.5) | x:sum(1.5) | x:topk(2.5, 2, true, true) | torch.cat(x, y, 1.5)
   torch.eye(2.5) | torch.randperm(4.5) | u:repeatTensor(2.5) | x:reshape(2.5, 6) | torch.linspace(0, 1, 3.5)
   c:view(24):chunk(2.5) | c:view(24):split(2.5) | c:view(24):split(7.5) | x:narrow(1, 1, 0.5) | torch.random(6.5)
]=])
add({'Double', 'Long'}, 'u:select(1, 2) | u:select(1, 4) | u:select(2, 3) | x:select(1, 2):select(1, 3) | u:sub(2, 2):select(1, 1)')

-- Random streams
add(ALL, [[
   x:random() | x:random(6) | x:random(3, 9) | x:bernoulli() | x:bernoulli(0.2) | x:bernoulli(torch.rand(3, 4))
   x:geometric(0.7) | r:randperm(20) | x:t():random(100)
]])
add(FLOATS, [[
   x:uniform() | x:t():uniform(-2, 3) | u:normal() | u:normal(); v:normal(1, 2) | x:normal(0, 0) | x:exponential(2)
   x:cauchy() | x:cauchy(1, 2) | x:logNormal() | x:logNormal(0.5, 0.25) | r:rand(2, 3) | torch.randn(r, 5)
   torch.multinomial(p, 4) | torch.multinomial(p, 9, true) | torch.multinomial(p[1], 3) | torch.multinomial(p, 5)
]])
add(ONCE, [[
   torch.uniform() | torch.uniform(2, 5) | torch.normal() | torch.normal(); torch.normal(3, 2) | torch.bernoulli(0.9)
   torch.random() | torch.random(10) | torch.random(-5, 5) | torch.random(5, 1) | torch.exponential(3) | torch.cauchy()
   torch.logNormal(0, 1) | torch.geometric(0.9) | torch.bernoulli(2) | torch.rand(2, 3) | torch.randn(u:size())
   torch.randperm(1) | torch.randperm(700) | torch.randn(1001):sum() | torch.initialSeed()
   torch.manualSeed(1099511627781); torch.random() | torch.multinomial(torch.rand(50), 50)
]])

-- Printing and class names
add(ALL, 'tostring(x) | tostring(u) | tostring(c) | tostring(r) | tostring(u:storage()) | torch.type(x)')
each(ONCE, '1e-120 1e-7 0.01 0.1 100 1e5 1e7 1e12', 'tostring(x * @) | tostring(u * @) | tostring(c * @)')
add(ONCE, [[
   tostring(torch.randn(2, 25)) | tostring(torch.randn(2, 2, 12) * 1e-4) | tostring(torch.range(1, 60):view(2, 30))
   tostring(c:view(2, 2, 2, 3)) | tostring(torch.Tensor({1e-5, 1, 1e5})) | tostring(torch.Tensor({0, 0.001}))
   tostring(torch.Tensor({1e-100, 1})) | tostring(x:mul(1e11):floor()) | tostring(x:zero():neg()) | tostring(x:size())
   tostring(torch.LongStorage()) | tostring(u:half()) | tostring(x:t()) | tostring(torch.Tensor({{0.5}}))
   torch.type(x:storage()) | torch.type(1) | torch.type('a') | torch.type({}) | torch.type(true) | torch.typename(m)
   torch.isTypeOf(x, 'torch.*Tensor') | torch.isTypeOf(x, 'torch.Double') | torch.isTypeOf(m, 'torch.ByteTensor')
   torch.isTensor(x) | torch.isStorage(x) | torch.isStorage(x:size())
]])

-- Plain tables, so that the reader needs to know nothing of strides or types.
local function plain(value)
   if torch.isTensor(value) then
      local numbers = value:dim() > 0 and value:double():clone():storage():totable() or {}
      return {class = value:type(), size = value:size():totable(), numbers = numbers}
   elseif torch.isStorage(value) then
      return {class = torch.type(value), size = {value:size()}, numbers = value:totable()}
   elseif type(value) == 'table' then
      local items = {}
      for i, item in ipairs(value) do items[i] = plain(item) end
      return items
   end
   return value
end

local function run(code, kind)
   local before, scope = variables(kind), variables(kind)
   local statements, expression = code:match('^(.*;)(.*)$')
   local chunk = assert(loadstring((statements or '') .. ' return ' .. (expression or code)))
   setfenv(chunk, setmetatable({}, {__index = function(_, name) return scope[name] or _G[name] end}))
   torch.manualSeed(11)
   local results = {pcall(chunk)}
   if not table.remove(results, 1) then return {code = code, kind = kind, fails = true} end
   local changed = {}
   for name, tensor in pairs(scope) do
      if not tensor:equal(before[name]) then changed[name] = plain(tensor) end
   end
   return {code = code, kind = kind, results = plain(results), changed = changed, next = torch.random()}
end

local recorded = {cases = {}, variables = {}}
for _, case in ipairs(cases) do
   for _, kind in ipairs(case.kinds) do
      table.insert(recorded.cases, run(case.code, kind))
      recorded.variables[kind] = {}
      for name, tensor in pairs(variables(kind)) do recorded.variables[kind][name] = plain(tensor) end
   end
end

torch.manualSeed(5)
torch.randn(701)
recorded.stream = {state = plain(torch.getRNGState()), following = torch.randn(700):totable()}

torch.save('fixtures/tensors.t7', recorded)
os.execute('xz -9f fixtures/tensors.t7')
