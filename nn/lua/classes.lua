-- Torch7's class system. A class is a Lua table of methods; its instances are Python's, and are known by its number.

local bridge, env, torch = ...
local call, call_copying, kinds = bridge.call, bridge.call_copying, bridge.kinds

local by_name, by_number = {}, {}
bridge.classes = by_number
local about = {}  -- of each class: number, parent, kind, constructor, the metatable of its proxies, built-in methods

local function class_of(value)
   return kinds[value] and (getmetatable(value) or {}).class
end

local function built_in(number)
   return by_number[number] or bridge.import_class(number)
end

local function find_class(name)
   if not by_name[name] then
      local number = call('find_class', name)
      by_name[name] = by_name[name] or number and built_in(number)
   end
   return by_name[name]
end

-- What the project has defined or replaced in a class and its ancestors.
local function own_names(class)
   local names, seen = {}, {}
   while class do
      for name, value in next, class do
         if type(name) == 'string' and not seen[name] and value ~= about[class].built_in[name] then
            names[#names + 1] = name
         end
         seen[name] = true
      end
      class = about[class].parent
   end
   return table.concat(names, ' ')
end

local function blank(class)
   return call('blank', about[class].number, own_names(class))
end

-- The metatables of proxies

local function metamethod(value, name)
   local class = class_of(value)
   return class and (class['__' .. name .. '__'] or class['__' .. name])
end

local OPERATORS, OBJECT_OPERATORS = {}, {}
for _, name in ipairs{'add', 'sub', 'mul', 'div', 'mod', 'pow', 'unm', 'len', 'call', 'concat', 'lt', 'le'} do
   OPERATORS['__' .. name] = function(...)
      local method = metamethod(..., name) or name ~= 'call' and metamethod(select(2, ...), name)
      if not method then error(torch.type(...) .. ' has no ' .. name .. ' operator', 2) end
      if name == 'len' or name == 'unm' then return method((...)) end
      return method(...)
   end
end

-- A node that nngraph's operators make is labelled with its line, for messages.
for _, name in ipairs{'__call', '__sub', '__unm'} do
   local operator = OPERATORS[name]
   local function labelled(result, ...)
      local file, line = bridge.position()
      if file and torch.typename(result) == 'nngraph.Node' then
         result.data.annotations._debugLabel = ('[%s]:%d_'):format(file, line)
      end
      return result, ...
   end
   OBJECT_OPERATORS[name] = function(...) return labelled(operator(...)) end
end

function OPERATORS.__tostring(self)
   local method = metamethod(self, 'tostring')
   return method and method(self) or class_of(self).__typename
end

local function instance_metatable(class, kind)
   local metatable = {class = class}
   for name, operator in pairs(OPERATORS) do metatable[name] = operator end
   if kind == 'userdata' then
      function metatable.__index(self, key)
         if type(key) == 'string' then return class[key] end
         return call_copying('get_item', self, key)
      end
      function metatable.__newindex(self, key, value) call_copying('set_item', self, key, value) end
   else
      for name, operator in pairs(OBJECT_OPERATORS) do metatable[name] = operator end
      function metatable.__index(self, key)
         if class.__index__ then
            local value, found = class.__index__(self, key)
            if found then return value end
         end
         local value = bridge.get(self, key)
         if value == nil then return class[key] end
         return value
      end
      function metatable.__newindex(self, key, value)
         if not (class.__newindex__ and class.__newindex__(self, key, value)) then bridge.set(self, key, value) end
      end
   end
   return metatable
end

function bridge.instance_form(number)
   local facts = about[built_in(number)]
   return facts.kind, facts.metatable
end

-- Making classes

local function new_class(number, name, parent, kind, methods)
   local class = {}
   methods.__typename, methods.__index = name, class
   if kind == 'object' then
      function methods.__factory() return blank(class) end
      function methods.new(...)
         local self = blank(class)
         if class.__init then class.__init(self, ...) end
         return self
      end
   end
   for key, method in pairs(methods) do class[key] = method end
   local constructor = setmetatable({}, {
      __index = class, __metatable = class,
      __newindex = function(_, key, value)
         local replaces = class[key] ~= nil
         class[key] = value
         if replaces and methods.__init then call('refresh') end  -- only a built-in class comes with one
      end,
      __call = function(_, ...) return methods.new(...) end,
   })
   about[class] = {
      number = number, parent = parent, kind = kind, constructor = constructor,
      metatable = instance_metatable(class, kind), built_in = methods,
   }
   by_number[number], bridge.stays_in_lua[class] = class, true
   return setmetatable(class, parent and {__index = parent})
end

function bridge.import_class(number)
   local name, parent, kind, names, values = call('describe_class', number)
   local methods = {}
   for i, key in ipairs(names) do methods[key] = values[i] end
   for key, method in pairs(bridge.methods[name] or {}) do methods[key] = method end
   return new_class(number, name, parent and built_in(parent), kind, methods)
end

-- Namespaces

-- A table such as `nn`, whose members are looked for when they are first named.
function bridge.namespace(prefix, members)
   return setmetatable(members or {}, {__index = function(self, key)
      if type(key) ~= 'string' then return nil end
      local name = prefix .. key
      local class = find_class(name)
      local value = class and about[class].constructor or call('find_member', name)
      if type(value) == 'string' then value = env.require(value) end
      if value == true then value = bridge.namespace(name .. '.') end
      if rawget(self, key) ~= nil then return rawget(self, key) end  -- a file that was run has set it
      if name == 'torch.Tensor' or name == 'torch.Storage' then
         by_name[name] = nil  -- they follow the default type
      else
         rawset(self, key, value)
      end
      return value
   end})
end

function torch.class(name, parent_name, package)
   if type(parent_name) == 'table' then parent_name, package = nil, parent_name end
   if type(name) ~= 'string' then error('torch.class expects the name of a class', 2) end
   local parent = parent_name and find_class(parent_name)
   if parent_name and not parent then
      error(('%s derives from %s, which is not built in and which no named folder defines'):format(name, parent_name), 2)
   end
   local class = new_class(call('define', name, parent and about[parent].number), name, parent, 'object', {})
   by_name[name] = class
   if not package then
      package = env
      for part in name:gmatch('([^.]+)%.') do
         package[part] = package[part] or {}
         package = package[part]
      end
   end
   package[name:match('[^.]*$')] = about[class].constructor
   return class, parent
end

-- Questions about classes

function env.getmetatable(value)
   if about[value] then return about[value].parent end
   if kinds[value] then return class_of(value) end
   return getmetatable(value)
end

function env.setmetatable(value, metatable)
   if about[metatable] and not about[value] then
      if kinds[value] == 'object' then
         call('change_class', value, blank(metatable))
         return setmetatable(value, about[metatable].metatable)
      elseif not kinds[value] then
         return bridge.move(setmetatable(value, nil), blank(metatable))
      end
   end
   if not kinds[value] then return setmetatable(value, metatable) end
   for key in pairs(metatable or {}) do
      if key ~= '__mode' then error('cannot set the metatable of a table that a module holds', 2) end
   end
   return value
end

function torch.typename(value)
   local class = env.getmetatable(value)
   return about[class] and class.__typename or nil
end

function torch.type(value) return torch.typename(value) or env.type(value) end
function torch.isTensor(value) return (torch.typename(value) or ''):find('^torch%..*Tensor$') ~= nil end
function torch.isStorage(value) return (torch.typename(value) or ''):find('^torch%..*Storage$') ~= nil end
function torch.version(value) return class_of(value) and (class_of(value).__version or 1) end
function torch.setmetatable(value, name) return env.setmetatable(value, assert(find_class(name), 'unknown class')) end
function torch.factory(name) return find_class(name) and find_class(name).__factory end
function torch.getconstructortable(name) return find_class(name) and about[find_class(name)].constructor end
function torch.isequal(a, b) return rawequal(a, b) end
torch.getmetatable = find_class

function torch.isTypeOf(value, wanted)
   if type(wanted) ~= 'string' then wanted = getmetatable(wanted).__typename end
   local class = env.getmetatable(value)
   while about[class] do
      local name = class.__typename
      local found = name:match(wanted)
      if found and (found ~= wanted or found == name) then return true end  -- a plain name must match the whole
      class = about[class].parent
   end
   return false
end

function torch.pointer(value)
   if kinds[value] then return call('address', value) end
   return tonumber(tostring(value):match('%x+$'), 16)
end

-- Files, for a class's own `read` and `write`

local RAW = {'Byte', 'Char', 'Short', 'Int', 'Long', 'Float', 'Double'}

-- `take` is given each item of nn.t7.layout, as a name and perhaps a count, and gives its value.
local function reader(take)
   local file = {readObject = function() return take('object') end, readBool = function() return take('int') == 1 end}
   for _, name in ipairs(RAW) do
      file['read' .. name] = function(_, count)
         if torch.isStorage(count) then return count:copy(take(name:lower(), #count)):size() end
         return take(name:lower(), count)
      end
   end
   return file
end

local function writer(put)
   local file = {}
   function file.writeObject(_, value) put('object', value) end
   function file.writeBool(_, value) put('int', value and 1 or 0) end
   for _, name in ipairs(RAW) do
      file['write' .. name] = function(_, value) put(name:lower(), value) end
   end
   return file
end

local function file_method(self, name) return class_of(self)['__' .. name] or class_of(self)[name] end

-- What classes.py calls

local exports = bridge.exports

function exports.own_names(number) return own_names(built_in(number)) end
function exports.member(number, name) return built_in(number)[name] end
function exports.send(self, name, ...) return class_of(self)[name](self, ...) end
function exports.read(self, take, version) file_method(self, 'read')(self, reader(take), version) end
function exports.write(self, put) file_method(self, 'write')(self, writer(put)) end

-- A function that runs `read` up to its next item, given the value of the last.
function exports.rehearsal(self, version)
   return env.coroutine.wrap(function() exports.read(self, coroutine.yield, version) end)
end
