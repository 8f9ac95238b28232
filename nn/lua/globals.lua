-- The globals that a project's code sees: LuaJIT's, less whatever reaches outside, and taught about proxies.

local bridge, env, torch = ...
local call, kinds = bridge.call, bridge.kinds

for name in ('assert error rawequal select tonumber tostring collectgarbage math string'):gmatch('%S+') do
   env[name] = _G[name]
end
env._G, env._VERSION, env.torch = env, 'Lua 5.1', bridge.namespace('torch.', torch)
string.dump, string.gfind, math.mod = nil, string.gmatch, math.fmod
math.log10 = math.log10 or function(x) return math.log(x, 10) end

-- xlua's, which `th` and `require 'image'` bring with them. It drops an empty piece at either end.
function string.split(text, separator)
   local pieces, start = {}, 1
   while start <= #text do
      local first, last = text:find(separator, start)
      if not first then first, last = #text + 1, #text end
      if last < start then error('the separator must not match an empty string', 2) end
      pieces[#pieces + 1], start = text:sub(start, first - 1), last + 1
   end
   if pieces[1] == '' then table.remove(pieces, 1) end
   return pieces
end

function env.print(...)
   local words = table.pack(...)
   for i = 1, words.n do words[i] = tostring(words[i]) end
   call('print', table.concat(words, '\t'))
end

-- Tables. Any of them may become a proxy while a loop is going through it.

function env.type(value) return kinds[value] == 'userdata' and 'userdata' or type(value) end

local function expect_table(value, name)
   if env.type(value) ~= 'table' then
      error(("bad argument #1 to '%s' (table expected, got %s)"):format(name, env.type(value)), 3)
   end
end

local function get(t, key)
   if kinds[t] then return bridge.get(t, key) end
   return rawget(t, key)
end

local function set(t, key, value)
   if kinds[t] then bridge.set(t, key, value) else rawset(t, key, value) end
   return t
end

local function length(t)
   return kinds[t] and call('length', t) or rawlen(t)
end

local function keys(t)
   if kinds[t] then return bridge.keys(t) end
   local found = {}
   for key in next, t do found[#found + 1] = key end
   return found
end

local function items(t, first, last)
   local found = {}
   for i = first, last do found[i] = get(t, i) end
   return found
end

env.rawget, env.rawset = get, set

function env.pairs(t)
   expect_table(t, 'pairs')
   local listed, place = keys(t), 0
   return function()
      while place < #listed do
         place = place + 1
         local value = get(t, listed[place])
         if value ~= nil then return listed[place], value end
      end
   end, t
end

local function next_item(t, place)
   local value = get(t, place + 1)
   if value ~= nil then return place + 1, value end
end

function env.ipairs(t)
   expect_table(t, 'ipairs')
   return next_item, t, 0
end

function env.next(t, key)
   if not kinds[t] then return next(t, key) end
   local following = call('next_key', t, key)
   if following == nil then return nil end
   return following, get(t, following)
end

function env.unpack(t, first, last)
   expect_table(t, 'unpack')
   first, last = first or 1, last or length(t)
   return table.unpack(items(t, first, last), first, last)
end

env.table = {unpack = env.unpack, pack = table.pack, getn = length}

function env.table.insert(t, ...)
   expect_table(t, 'insert')
   local last, place, value = length(t), ...
   if select('#', ...) == 1 then place, value = last + 1, place end
   for i = last, place, -1 do set(t, i + 1, get(t, i)) end
   set(t, place, value)
end

function env.table.remove(t, place)
   expect_table(t, 'remove')
   local last = length(t)
   place = place or last
   if place < 1 or place > last then return end
   local value = get(t, place)
   for i = place, last - 1 do set(t, i, get(t, i + 1)) end
   set(t, last, nil)
   return value
end

function env.table.concat(t, separator, first, last)
   expect_table(t, 'concat')
   first, last = first or 1, last or length(t)
   return table.concat(items(t, first, last), separator, first, last)
end

function env.table.sort(t, order)
   expect_table(t, 'sort')
   local sorted = items(t, 1, length(t))
   table.sort(sorted, order)
   for i, value in ipairs(sorted) do set(t, i, value) end
end

function env.table.maxn(t)
   local largest = 0
   for key in env.pairs(t) do
      if type(key) == 'number' and key > largest then largest = key end
   end
   return largest
end

function env.table.foreach(t, visit)
   for key, value in env.pairs(t) do
      local result = visit(key, value)
      if result ~= nil then return result end
   end
end

-- LuaJIT's bit operations give signed results.
local function signed(x) return (x + 2 ^ 31) % 2 ^ 32 - 2 ^ 31 end
env.bit = {tobit = signed}
for name in ('band bor bxor bnot lshift rshift arshift'):gmatch('%S+') do
   local shifts = name:find('shift')
   env.bit[name] = function(x, ...)
      return signed(shifts and bit32[name](x, (...) % 32) or bit32[name](x, ...))
   end
end

-- Protected calls

local open_pcalls = 0

local function close_pcall(...)
   open_pcalls = open_pcalls - 1
   return bridge.caught(...)
end

function env.pcall(...)
   open_pcalls = open_pcalls + 1
   return close_pcall(pcall(...))
end

function env.xpcall(...) return bridge.caught(xpcall(...)) end

env.coroutine = {running = coroutine.running, status = coroutine.status, yield = coroutine.yield}
function env.coroutine.create(body) return bridge.watch(coroutine.create(body)) end
function env.coroutine.resume(...) return bridge.caught(coroutine.resume(...)) end

local function resumed(ok, ...)
   if not ok then error((...), 0) end
   return ...
end

function env.coroutine.wrap(body)
   local thread = env.coroutine.create(body)
   return function(...) return resumed(coroutine.resume(thread, ...)) end
end

-- Source files

local results = {}  -- of each file that has run, by its name

function bridge.exports.run(name, source, ...)
   local chunk, problem = load(source, '@' .. name, 't', env)
   if not chunk then error(problem:find(name:sub(-20), 1, true) and problem or name .. ': ' .. problem, 0) end
   local returned = table.pack(chunk(...))
   results[name] = returned
   return table.unpack(returned, 1, returned.n)
end

local function run_file(path)
   local returned = results[call('run_file', path, (bridge.position()))]
   return table.unpack(returned, 1, returned.n)
end

env.dofile, env.include = run_file, run_file
env.paths = {dofile = run_file, concat = function(...) return table.concat({...}, '/') end}
env.package = {loaded = {bit = env.bit, paths = env.paths, math = math, string = string, table = env.table}}
env.package.loaded['nn.THNN'] = {optionalTensor = function(tensor) return tensor end}  -- NULL is nil
env.package.path, env.package.cpath, env.package.preload = '', '', {}
function torch.include(_, path) return run_file(path) end

-- Files call these to declare things that a loaded model may never use, so only the use of the result fails.
local DECLARES = {argcheck = true, ['ffi.cdef'] = true, ['ffi.load'] = true}

-- Stands for a package that is not here, or for a member of one. It can be named and passed on, but not used.
local function absent(package, name)
   local function refuse()
      error(('%s needs the package %s, which is not available here'):format(name, package), 2)
   end
   local metatable = {__index = function(_, key) return absent(package, name .. '.' .. tostring(key)) end}
   for event in ('call add sub mul div mod pow unm concat len lt le'):gmatch('%S+') do
      metatable['__' .. event] = refuse
   end
   if DECLARES[name] then
      function metatable.__call()
         if open_pcalls > 0 then return refuse() end  -- the code is asking
         return absent(package, name .. '(...)')
      end
   end
   return setmetatable({}, metatable)
end

local UNDEFINED = {os = true, io = true, debug = true, ffi = true, jit = true, python = true}

function env.require(name)
   if env.package.loaded[name] then return env.package.loaded[name] end
   local file, is_built_in, is_usable = call('require', name, (bridge.position()))
   if file then
      local value = env.package.loaded[name] or (results[file] or {})[1]
      return value == nil or value
   end
   if open_pcalls > 0 and not is_usable then error("module '" .. name .. "' not found", 2) end  -- the code is asking
   if is_built_in then return env[name] or env.nn end
   local stub = absent(name, name)
   if not UNDEFINED[name] and rawget(env, name) == nil then env[name] = stub end
   return stub
end

bridge.namespace('', env)
env.nn = bridge.namespace('nn.', {THNN = env.package.loaded['nn.THNN']})

function bridge.exports.get_global(name)
   local value = env
   for part in name:gmatch('[^.]+') do value = value and value[part] end
   return value
end

function bridge.exports.set_global(name, value) env[name] = value end
function bridge.exports.index(t, key) return t[key] end
function bridge.exports.type(value) return type(value) end

-- A recording's tensors mean nothing after it, so none may stay in a global or in a file's local, as a buffer might.
function bridge.exports.drop_recorded()
   local pending, seen = {env, results, bridge.classes}, {}
   local function is_recorded(value)
      if kinds[value] then return kinds[value] == 'userdata' and call('is_recorded', value) end
      if (type(value) == 'table' or type(value) == 'function') and not seen[value] then
         seen[value], pending[#pending + 1] = true, value
      end
   end
   for _, holder in ipairs(pending) do
      if type(holder) == 'table' then
         for key, value in next, holder do
            if is_recorded(value) then holder[key] = nil end
         end
      elseif debug.getinfo(holder, 'S').source:sub(1, 1) == '@' then
         for i = 1, debug.getinfo(holder, 'u').nups do
            if is_recorded((select(2, debug.getupvalue(holder, i)))) then debug.setupvalue(holder, i, nil) end
         end
      end
   end
end
