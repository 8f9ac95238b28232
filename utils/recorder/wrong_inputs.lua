-- Records what a real Torch7 makes of wrong input: each case's last tensor is changed in seven ways.
--   usage: th wrong_inputs.lua OUT_FILE GROUP/NAME.t7...
-- The result maps 'GROUP/NAME' and a change to {output = ...}, {refuses = true} or {crashes = true}.
-- A case whose classes this Torch7 lacks is left out. tests/cases/test_wrong_input.py makes the same changes.
require 'nngraph'
local ffi = require 'ffi'
ffi.cdef 'int fork(void); int waitpid(int, int *, int); void _exit(int); unsigned alarm(unsigned);'
torch.setnumthreads(1)

local CHANGES = {
   stacked = function(x)
      local one = x:view(1, unpack(x:size():totable()))
      return torch.cat(one, one, 1)
   end,
   flattened = function(x) return x:view(-1) end,
   narrowed = function(x) return x:narrow(x:dim(), 1, 1):clone() end,
   lengthened = function(x) return torch.cat(x, x:narrow(1, 1, 1), 1) end,
   retyped = function(x) return x:type() == 'torch.DoubleTensor' and x:float() or x:double() end,
   zeroed = function(x) return x:mul(0) end,
   wrapped = function(x) return {x} end,
}

local function integersFirst(a, b)
   if type(a) ~= type(b) then return type(a) == 'number' end
   return a < b
end

-- The table that holds the last tensor, and its key there.
local function lastTensor(values)
   local keys, holder, last = {}, nil, nil
   for key in pairs(values) do table.insert(keys, key) end
   table.sort(keys, integersFirst)
   for _, key in ipairs(keys) do
      if torch.isTensor(values[key]) then
         holder, last = values, key
      elseif type(values[key]) == 'table' then
         local inner, innerKey = lastTensor(values[key])
         if inner then holder, last = inner, innerKey end
      end
   end
   return holder, last
end

local function copy(x)
   if torch.isTensor(x) then return x:clone() end
   if type(x) ~= 'table' then return x end
   local y = {}
   for key, value in pairs(x) do y[key] = copy(value) end
   return y
end

-- Runs in a child process, since wrong input can crash Torch7 or corrupt its memory.
local function verdict(model, arguments, seed)
   local file, status = os.tmpname(), ffi.new('int[1]')
   local child = ffi.C.fork()
   if child == 0 then
      ffi.C.alarm(10)
      torch.manualSeed(seed)
      local ok, output = pcall(model.forward, model, arguments[1], arguments[2])
      torch.save(file, ok and {output = copy(output)} or {refuses = true})
      ffi.C._exit(0)
   end
   ffi.C.waitpid(child, status, 0)
   local result = status[0] == 0 and torch.load(file) or {crashes = true}
   os.remove(file)
   return result
end

local verdicts = {}
for i = 2, #arg do
   local ref = torch.load((arg[i]:gsub('%.t7$', '.ref.t7')))
   local known, model = pcall(torch.load, arg[i])
   if known and lastTensor{ref.input, ref.target} then
      local results = {}
      for name, change in pairs(CHANGES) do
         local arguments = copy{ref.input, ref.target}
         local holder, key = lastTensor(arguments)
         holder[key] = change(holder[key])
         results[name] = verdict(model, arguments, ref.seed)
      end
      verdicts[arg[i]:match('([^/]+/[^/]+)%.t7$')] = results
   end
end
torch.save(arg[1], verdicts)
