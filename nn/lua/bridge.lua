-- Lua's half of the bridge: proxies for Python's values, and calls in both directions. bridge.py gives the encoding.

local host = ...
local bridge = {}
local dump = string.dump

local function weak(mode) return setmetatable({}, {__mode = mode}) end

local tokens, proxies = weak'k', weak'v'
local kinds = weak'k'    -- of each proxy: 'table', 'object', 'userdata' or 'function'
local holders = weak'k'  -- the proxy in which each table was last seen
bridge.kinds, bridge.stays_in_lua = kinds, weak'k'

-- Errors

local failure     -- the message of the error that Python raised last
local is_fatal    -- whether that error must reach Python, whatever pcall is in its way

-- The innermost line of the project's own code.
function bridge.position()
   for level = 2, math.huge do
      local info = debug.getinfo(level, 'Sl')
      if not info then return nil end
      if info.source:sub(1, 1) == '@' then return info.source:sub(2), info.currentline end
   end
end

local function location()
   local file, line = bridge.position()
   return file and file .. ':' .. line
end

local function raise(text, fatal)
   failure, is_fatal = (location() or '?') .. ': ' .. text, fatal
   error(failure, 0)
end

-- Passes on the results of a protected call, unless it caught Ctrl-C or the like.
function bridge.caught(ok, ...)
   if not ok and (is_fatal or type((...)) == 'userdata') then error(is_fatal and failure or (...), 0) end
   return ok, ...
end

-- Values

local encode, decode

local function each(convert, ...)
   local count = select('#', ...)
   if count == 0 then return end
   local a, b, c = ...
   if count == 1 then return (convert(a)) end
   if count == 2 then return convert(a), (convert(b)) end
   if count == 3 then return convert(a), convert(b), (convert(c)) end
   local given, converted = {...}, {}
   for i = 1, count do converted[i] = convert(given[i]) end
   return table.unpack(converted, 1, count)
end

local function checked(ok, ...)
   if not ok then raise(...) end
   return each(decode, ...)
end

local function is_plain(value)
   return type(value) == 'table' and not getmetatable(value) and not bridge.stays_in_lua[value]
end

-- As `encode`, for an argument that Python only reads, such as the ranges of an index.
local function copy(value)
   if not is_plain(value) then return encode(value) end
   local copied = {}
   for key, item in next, value do copied[copy(key)] = copy(item) end
   return copied
end

-- Calls a service by its name, or a function by its token.
local function call(target, ...) return checked(host(target, each(encode, ...))) end
local function call_copying(target, ...) return checked(host(target, each(copy, ...))) end
bridge.call, bridge.call_copying = call, call_copying

local function make_mapping(proxy) call('make_mapping', tokens[proxy], holders[proxy]) end

function bridge.get(proxy, key)
   if is_plain(key) then return nil end
   local value = call('get', proxy, key)
   if kinds[value] == 'table' then holders[value] = proxy end
   return value
end

function bridge.set(proxy, key, value)
   if key == nil then error('table index is nil', 2) end
   if is_plain(key) or kinds[key] == 'table' then
      encode(key)
      make_mapping(key)  -- a list cannot be hashed
   end
   if not call('set', proxy, key, value) then
      make_mapping(proxy)
      call('set', proxy, key, value)
   end
   if kinds[value] == 'table' then holders[value] = proxy end
end

function bridge.keys(proxy) return call('keys', proxy) end

local TABLE = {__index = bridge.get, __newindex = bridge.set, __len = function(proxy) return call('length', proxy) end}
local INERT = {}
function INERT.__index(proxy) error('attempt to use ' .. call('describe', proxy), 2) end
INERT.__newindex, INERT.__call = INERT.__index, INERT.__index

local function register(proxy, token, kind, metatable)
   tokens[proxy], proxies[token], kinds[proxy] = token, proxy, kind
   return metatable and setmetatable(proxy, metatable) or proxy
end

-- Moves the entries of a Lua table to the empty table or object that `fresh` stands for, and takes its place.
function bridge.move(plain, fresh)
   local entries = {}
   for key, value in next, plain do entries[key], plain[key] = value, nil end
   register(plain, tokens[fresh], kinds[fresh], getmetatable(fresh))
   for i = 1, #entries do
      if entries[i] ~= nil then bridge.set(plain, i, entries[i]) end
      entries[i] = nil
   end
   for key, value in next, entries do bridge.set(plain, key, value) end
   return plain
end

local function is_sequence(plain)
   local count = 0
   for _ in next, plain do count = count + 1 end
   for i = 1, count do
      if plain[i] == nil then return false end
   end
   return true
end

function encode(value)
   local token = tokens[value]
   if token then return token end
   local kind = type(value)
   if kind == 'number' or kind == 'nil' or kind == 'boolean' then return value end
   if kind == 'string' then return "'" .. value end
   if is_plain(value) then return tokens[bridge.move(value, call('new_table', is_sequence(value)))] end
   return function() return value end
end

local function new_proxy(token)
   local tag = token:match('^[^#]*')
   if tag == 'table' then return register({}, token, 'table', TABLE) end
   if tag == 'inert' then return register({}, token, 'userdata', INERT) end
   if tag == 'function' or tag == 'copying' then
      local caller = tag == 'function' and call or call_copying
      return register(function(...) return caller(token, ...) end, token, 'function')
   end
   return register({}, token, bridge.instance_form(tonumber(tag)))
end

function decode(value)
   local kind = type(value)
   if kind == 'string' then
      return proxies[value] or value:byte() == 39 and value:sub(2) or new_proxy(value)
   end
   if kind == 'function' then return value() end
   if kind ~= 'table' then return value end
   for i = 1, #value do value[i] = decode(value[i]) end
   return value
end

-- A closure like `original`, in which each of Python's values that it captured is replaced by `convert(value)`.
-- The bytecode loaded here is what Lua itself compiled from the project's source.
local function rebound(original, convert, made)
   made = made or {}
   if made[original] then return made[original] end
   if kinds[original] then return kinds[original] == 'function' and original or convert(original) end
   if type(original) ~= 'function' or debug.getinfo(original, 'S').source:sub(1, 1) ~= '@' then return original end
   local twin, differs = load(dump(original), nil, 'b'), false
   made[original] = twin
   for i = 1, debug.getinfo(original, 'u').nups do
      local _, value = debug.getupvalue(original, i)
      local copied = value and rebound(value, convert, made)
      if rawequal(copied, value) or value ~= value then
         debug.upvaluejoin(twin, i, original, i)
      else
         debug.setupvalue(twin, i, copied)
         differs = true
      end
   end
   made[original] = differs and twin or original
   return made[original]
end
bridge.exports = {rebound = rebound}

-- Calls from Python

local function locate(problem)
   return {problem = problem, location = location()}
end

local function finish(target, ok, ...)
   if ok then return true, each(encode, ...) end
   local report = ...
   local problem, where = report.problem or report, report.location
   if type(problem) == 'userdata' then error(problem, 0) end
   if not where and type(target) == 'function' then  -- a tail call leaves no frame
      local info = debug.getinfo(target, 'S')
      where = info.source:sub(1, 1) == '@' and info.source:sub(2) .. ':' .. info.linedefined
   end
   is_fatal = false
   return false, tostring(problem), problem == failure, where
end

local function enter(target, ...)
   target, is_fatal = decode(target), false
   return finish(target, xpcall(target, locate, each(decode, ...)))
end

-- Lua's half of a collection: the tokens that still have a proxy.
local function collect()
   collectgarbage()
   local live = {}
   for token in next, proxies do live[#live + 1] = token end
   return table.concat(live, ' ')
end

-- Python handles signals only while it runs, so a loop that never calls it must.
function bridge.watch(thread)
   debug.sethook(thread, function() call('pause') end, '', 1000000)
   return thread
end
bridge.watch((coroutine.running()))

return bridge, enter, collect
