-- Records reference cases on a real Torch7.
--   usage: th record.lua OUT_DIR SEED cases/a.lua [cases/b.lua ...]
-- A cases file returns function(R). SEED drives R.int/R.pick/R.real, so another
-- SEED gives the same kinds of case with other sizes, options and values.
-- Each case is NAME.t7 (the object as a user saves it) and NAME.ref.t7 (what Torch7 computed).
require 'nn'

local outDir, baseSeed = arg[1], tonumber(arg[2])
local R, counts = {}, {}
math.randomseed(baseSeed)
torch.manualSeed(baseSeed)
torch.setnumthreads(1)

assert(math.abs(nn.SpatialBatchNormalization(1):forward(torch.Tensor{{{{3, 5}}}}):sum()) < 1e-9,
       'batch norm must use batch statistics whenever a channel has several values: see docs/differences.md')

function R.int(lo, hi) return math.random(lo, hi) end
function R.real(lo, hi) return lo + (hi - lo) * math.random() end
function R.pick(...) return (select(math.random(select('#', ...)), ...)) end
function R.flip() return math.random() < 0.5 end

local function map(x, f)
   if torch.isTensor(x) then return f(x) end
   if torch.type(x) ~= 'table' then return x end
   local y = {}
   for k, v in pairs(x) do y[k] = map(v, f) end
   return y
end
local function copy(x) return map(x, function(t) return t:clone() end) end
local function cast(x, type)
   return map(x, function(t) return t:type() == 'torch.DoubleTensor' and t:type(type) or t end)
end
local function noiseLike(x)
   return map(x, function(t) return t:nElement() > 0 and torch.randn(t:size()):typeAs(t) or t:clone() end)
end
R.copy, R.cast, R.noiseLike = copy, cast, noiseLike

function R.path(group, name)
   local key = group .. '/' .. name
   counts[key] = (counts[key] or 0) + 1
   os.execute('mkdir -p ' .. outDir .. '/' .. group)
   return ('%s/%s-%d'):format(outDir, key, counts[key])
end

-- Runs the object on c.input and returns the reference table.
local function observe(m, c, type)
   local ref = {input = cast(copy(c.input), type), seed = R.int(1, 1e6), tolerance = c.tolerance, note = c.note}
   local input = copy(ref.input)
   torch.manualSeed(ref.seed)
   if torch.isTypeOf(m, 'nn.Criterion') or c.criterion then
      ref.criterion, ref.target = true, cast(copy(c.target), type)
      ref.output = copy(m:forward(input, copy(ref.target)))
      ref.gradInput = copy(m:backward(input, copy(ref.target)))
      return ref
   end
   ref.output = copy(m:forward(input))
   if c.backward ~= false then
      local state = torch.getRNGState()
      ref.gradOutput = c.gradOutput and cast(copy(c.gradOutput), type) or noiseLike(ref.output)
      torch.setRNGState(state)
      m:zeroGradParameters()
      ref.scale = c.scale or 1
      ref.gradInput = copy(m:backward(input, copy(ref.gradOutput), ref.scale))
      if c.gradInput == false then ref.gradInput = nil end
      ref.gradParameters = copy((select(2, m:parameters())))
      -- IndexLinear reports private bookkeeping in place of a gradient.
      if ref.gradParameters and torch.type(ref.gradParameters[1]) == 'table' then ref.gradParameters = nil end
   end
   for _, field in ipairs(c.state or {}) do
      ref.state = ref.state or {}
      ref.state[field] = copy(m[field])
   end
   return ref
end

-- Keeps uninitialised gradients, local paths and other packages' bytecode out of a saved object.
local function scrub(object, seen)
   if type(object) ~= 'table' or seen[object] then return object end
   seen[object] = true
   for key, value in next, object do
      if type(value) == 'function' and not debug.getinfo(value, 'S').source:find('cases/') then
         rawset(object, key, loadstring('error("stand-in for a stored function")'))
      elseif key == '_debugLabel' and type(value) == 'string' then
         rawset(object, key, (value:gsub('/%S*/', '')))
      elseif (key == 'gradWeight' or key == 'gradBias') and torch.isTensor(value) then
         value:zero()
      end
      scrub(key, seen)
      scrub(value, seen)
   end
   return object
end

local function sameFinite(a, b)
   if torch.isTensor(a) then
      return torch.isTensor(b) and a:isSameSizeAs(b) and a:nElement() > 0 and (a:double() - b:double()):abs():sum() == 0
   end
   if torch.type(a) ~= 'table' or torch.type(b) ~= 'table' or next(a) == nil then return false end
   for k, v in pairs(a) do
      if not sameFinite(v, b[k]) then return false end
   end
   return true
end

-- True where the reference is also what evaluate mode gives under any seed, on finite tensors alone.
local function isInference(bytes, ref)
   if ref.criterion or not sameFinite(ref.input, ref.input) then return false end
   for seed = 1, 3 do
      local m = torch.deserialize(bytes)
      m:evaluate()
      torch.manualSeed(seed)
      local ok, output = pcall(m.forward, m, copy(ref.input))
      if not (ok and sameFinite(ref.output, output)) then return false end
      local next = torch.random()
      torch.manualSeed(seed)
      if next ~= torch.random() then return false end -- it draws, and agreed by chance
   end
   return true
end

-- R.case{group=, class='Max', args={1, 2} | build=function() ... end, name=, setup=function(m), input=,
--        target=, gradOutput=, backward=false, gradInput=false, scale=, state={'running_mean'},
--        type='torch.FloatTensor', tolerance=, note=, disguise=function(m) return toSave end, mode='ascii'}
-- With class/args and no setup, the constructor call is recorded too (args: plain values and tensors).
function R.case(c)
   local type = c.type or R.pick('torch.FloatTensor', 'torch.DoubleTensor')
   local base = R.path(c.group, c.name or c.class)
   local ok, err = pcall(function()
      local initSeed, args = R.int(1, 1e6), c.args or {}
      torch.manualSeed(initSeed)
      local m = c.build and c.build() or nn[c.class](unpack(copy(args), 1, table.maxn(args)))
      if c.setup then c.setup(m) end
      m:type(type)
      local bytes = torch.serialize(m)
      local saved = scrub(torch.deserialize(bytes), {})
      torch.save(base .. '.t7', c.disguise and c.disguise(saved) or saved, c.mode)
      local ref = observe(m, c, type)
      ref.type, ref.inference = type, isInference(bytes, ref) or nil
      if not (c.build or c.setup or c.disguise) then
         ref.construct = {class = c.class, args = args, count = table.maxn(args), seed = initSeed}
         ref.tostring = tostring(m)
      end
      torch.save(base .. '.ref.t7', ref)
   end)
   if not ok then
      os.remove(base .. '.t7')
      io.stderr:write(('FAILED %s: %s\n'):format(base, tostring(err):sub(1, 300)))
   end
   torch.manualSeed(R.int(1, 1e6))
end

-- Two shorthands for R.case in one group: for a constructor's arguments, and for a function that builds the module.
function R.group(group)
   local function case(class, args, input, c)
      c = c or {}
      c.group, c.class, c.args, c.input = group, class, args, input
      R.case(c)
   end
   local function built(class, build, input, c)
      c = c or {}
      c.build = build
      case(class, nil, input, c)
   end
   return case, built
end

for i = 3, #arg do dofile(arg[i])(R) end
