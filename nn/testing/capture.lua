-- Records what Torch7 computes with a model, layer by layer, for `t7 verify`. It needs only torch and nn.
local USAGE = [[
usage: th capture.lua MODEL (--size SIZES... | --input FILE) [options]

  --size SIZES     a seeded input, such as 1x3x224x224, or 4x20:65 for whole numbers from 1 to 65;
                   repeat it for a table of inputs
  --input FILE     the tensor, or table of tensors, in a .t7 file
  --out FILE       where to write (default: MODEL's name, ending in .capture.t7)
  --key PATH       where the model is in a checkpoint table, such as protos.rnn
  --require NAME   a package or .lua file that defines the model's classes; may be repeated
  --mode MODE      evaluate (default), training, or saved to leave each layer as it is
  --type TYPE      cast the model first: float, double or cuda
  --seed NUMBER    for the input, the gradient and any random layer (default: 1)
  --no-gradients   run forward only
]]
local FORMAT, VERSION = 'torch7-nn capture', 1

require 'torch'
require 'nn'

local notes = {}

local function fail(message, ...)
   io.stderr:write('capture.lua: ', message:format(...), '\n')
   os.exit(2)
end

local function note(message, ...)
   notes[#notes + 1] = message:format(...)
end

-- Options

local function parse(arguments)
   local options = {size = {}, require = {}, mode = 'evaluate', seed = 1, gradients = true}
   local single = {input = true, out = true, key = true, mode = true, type = true, seed = true}
   local i = 1
   while arguments[i] do
      local name = arguments[i]:match('^%-%-(.+)')
      if name == 'help' or arguments[i] == '-h' then
         io.write(USAGE)
         os.exit(0)
      elseif name == 'no-gradients' then
         options.gradients = false
      elseif single[name] or name == 'size' or name == 'require' then
         i = i + 1
         local value = arguments[i] or fail('--%s needs a value', name)
         if single[name] then options[name] = value else table.insert(options[name], value) end
      elseif name or options.model then
         fail('unexpected argument %s\n\n%s', arguments[i], USAGE)
      else
         options.model = arguments[i]
      end
      i = i + 1
   end
   if not options.model or (#options.size > 0) == (options.input ~= nil) then
      fail('give a model, and either --size or --input\n\n%s', USAGE)
   end
   if not ({evaluate = true, training = true, saved = true})[options.mode] then
      fail('--mode is evaluate, training or saved, got %s', options.mode)
   end
   local types = {float = 'torch.FloatTensor', double = 'torch.DoubleTensor', cuda = 'torch.CudaTensor'}
   options.type = options.type and (types[options.type] or fail('--type is float, double or cuda, got %s', options.type))
   options.seed = tostring(options.seed):match('^%d+$') and tonumber(options.seed)
      or fail('--seed is a whole number, got %s', options.seed)
   options.out = options.out or options.model:gsub('%.[^./]*$', '') .. '.capture.t7'
   return options
end

-- Loading

-- A GPU tensor type's counterpart on the host, where halves cannot compute.
local function onHost(name)
   return (name:gsub('Half', 'Float'):gsub('Cuda(Tensor)', 'Float%1'):gsub('Cuda(Storage)', 'Float%1'):gsub('Cuda', ''))
end

-- The cudnn classes that nn can stand in for, each with what makes it compute the same.
local function same() end
local function ungrouped(m)
   if (m.groups or 1) ~= 1 then fail('a convolution in groups needs cudnn') end
end
local function onRows(m)
   local updateOutput = m.updateOutput
   function m:updateOutput(input)
      if input:dim() > 2 then fail('a softmax over whole images needs cudnn') end
      return updateOutput(self, input)
   end
end
local function wholeWindows(m)
   if m.ceil_mode or (m.padT or 0) + (m.padW or 0) + (m.padH or 0) > 0 then
      fail('an average over volumes with padding or ceil() needs cudnn')
   end
end
local STAND_INS = {
   SpatialConvolution = ungrouped, SpatialFullConvolution = ungrouped, VolumetricConvolution = ungrouped,
   SpatialDilatedConvolution = ungrouped, VolumetricFullConvolution = ungrouped,
   SoftMax = onRows, LogSoftMax = onRows, SpatialSoftMax = same, SpatialLogSoftMax = same,
   BatchNormalization = same, SpatialBatchNormalization = same, VolumetricBatchNormalization = same,
   SpatialMaxPooling = same, SpatialCrossMapLRN = function(m) m.k = m.k or m.K end,
   SpatialAveragePooling = function(m) m.divide, m.count_include_pad = true, true end,
   VolumetricMaxPooling = function(m) torch.setmetatable(m, 'nn.VolumetricMaxPooling') end,
   VolumetricAveragePooling = wholeWindows,
   ReLU = function(m) m.threshold, m.val = 0, 0 end, Tanh = same, Sigmoid = same,
}

-- Without cunn, these read a DataParallelTable, whose first replica is all that runs.
local function declareDataParallelTable()
   local class = torch.class('nn.DataParallelTable', 'nn.Container')
   function class:read(file, version)
      if version >= 2 then file:readObject() end  -- the list of GPUs
      for name, value in pairs(file:readObject()) do self[name] = value end
      self.modules = {self.modules[1]}
   end
   for _, name in ipairs{'Basic', 'Threads'} do torch.class('nn.DataParallelTable.' .. name, {}) end
end

-- Reads a binary or text file. Where cutorch or cudnn is missing, their CPU counterparts take their place.
-- So do nn's classes for a model that is to leave the GPU. cudnn.convert would not do: it stops an average from
-- counting its padding, and passes over graphs.
local function load(path, leavesGpu)
   local file = io.open(path, 'rb') or fail('cannot open %s', path)
   local isText = (file:read(2) or ''):match('^%d%s')
   file:close()
   local factory, mends, replaced = torch.factory, {}, {}
   torch.factory = function(name)
      local isGpuOnly = leavesGpu and name:find('^cudnn%.') and not name:find('Criterion$')
      if factory(name) and not isGpuOnly then return factory(name) end
      local mend = STAND_INS[name:match('^cudnn%.(.+)')]
      local other = mend and name:gsub('^cudnn', 'nn') or not name:find('Half') and name:find('^torch%.Cuda') and onHost(name)
      if name == 'cudnn.VolumetricMaxPooling' then other = 'nn.Module' end  -- nn's own reader would unset ceil_mode
      if not (other and factory(other)) then
         if factory(name) then fail('%s holds a %s, which runs only on a GPU: leave out --type', path, name) end
         fail('%s holds a %s: give the package or file that defines it with --require', path, name)
      end
      replaced[mend and 'cudnn' or 'cutorch'] = true
      return function()
         local object = factory(other)()
         mends[object] = mend
         return object
      end
   end
   local ok, value = pcall(torch.load, path, isText and 'ascii' or 'binary')
   torch.factory = factory
   if not ok then fail('cannot read %s: %s', path, tostring(value)) end
   if replaced.cutorch then note('This Torch7 has no cutorch, so the model ran on the CPU.') end
   if replaced.cudnn then
      note("%s, so nn's classes stood in for its layers.",
         cudnn and 'cudnn runs only on a GPU' or 'This Torch7 has no cudnn')
   end
   for object, mend in pairs(mends) do mend(object) end
   return value
end

local function isModule(value)
   return type(value) == 'table' and torch.typename(value) ~= nil and type(value.updateOutput) == 'function'
end

local function extended(path, key)
   local copy = {}
   for i, part in ipairs(path) do copy[i] = part end
   copy[#copy + 1] = key
   return copy
end

local function search(value, path, found, seen)
   if seen[value] then return found end
   seen[value] = true
   if isModule(value) then
      if not torch.isTypeOf(value, 'nn.Criterion') then found[#found + 1] = path end
   elseif torch.type(value) == 'table' then
      for key, item in pairs(value) do
         if type(item) == 'table' and (type(key) == 'string' or type(key) == 'number') then
            search(item, extended(path, key), found, seen)
         end
      end
   end
   return found
end

-- The module at `key`, or else the file's only one, and the keys that lead to it.
local function findModel(content, key)
   local found, path, model = search(content, {}, {}, {}), {}, content
   for part in (key or ''):gmatch('[^.]+') do path[#path + 1] = tonumber(part) or part end
   if not key and #found == 1 then path = found[1] end
   for _, part in ipairs(path) do model = type(model) == 'table' and model[part] end
   if isModule(model) and not torch.isTypeOf(model, 'nn.Criterion') then return model, path end
   if #found == 0 then fail('the file holds no module') end
   for i, keys in ipairs(found) do found[i] = #keys > 0 and table.concat(keys, '.') or '(the top level)' end
   table.sort(found)
   fail('choose a module with --key: %s', table.concat(found, ', '))
end

-- The modules that a module holds, each with its key: first by position, then by the name of the field.
local function slots(module)
   local found, names = {}, {}
   for i, child in ipairs(type(module.modules) == 'table' and module.modules or {}) do found[i] = {i, child} end
   for name, value in pairs(module) do
      if type(name) == 'string' and isModule(value) then names[#names + 1] = name end
   end
   table.sort(names)
   for _, name in ipairs(names) do found[#found + 1] = {name, module[name]} end
   return found
end

local function listModules(module, list, seen)
   if isModule(module) and not seen[module] then
      seen[module], list[#list + 1] = true, module
      for _, slot in ipairs(slots(module)) do listModules(slot[2], list, seen) end
   end
   return list
end

local function typeOf(modules)
   for _, field in ipairs{'weight', 'output'} do
      for _, module in ipairs(modules) do
         if torch.isTensor(module[field]) then return module[field]:type() end
      end
   end
   return torch.getdefaulttensortype()
end

-- Values

local function map(value, f)
   if torch.isTensor(value) then return f(value) end
   if torch.type(value) == 'table' then
      local copy = {}
      for key, item in pairs(value) do copy[key] = map(item, f) end
      return copy
   end
   if type(value) == 'number' or type(value) == 'string' or type(value) == 'boolean' then return value end
end

local function hostCopy(tensor)
   local copy = torch.getconstructortable(onHost(tensor:type()))()
   return tensor:nElement() > 0 and copy:resize(tensor:size()):copy(tensor) or copy
end

-- Copies a value before a later layer overwrites it. A tensor that is passed on unchanged is stored once.
local copies = {}
local function snapshot(value)
   return map(value, function(tensor)
      local old, new = copies[tensor], hostCopy(tensor)
      if not (old and new:nElement() > 0 and old:isSameSizeAs(new) and old:ne(new):max() == 0) then copies[tensor] = new end
      return copies[tensor]
   end)
end

local function seededInput(sizes)
   local inputs = {}
   for i, text in ipairs(sizes) do
      local dimensions, highest = text:match('^([^:]*):?(%d*)$')
      local shape = {}
      for size in ((dimensions or '') .. 'x'):gmatch('(.-)x') do
         shape[#shape + 1] = size:match('^[1-9]%d*$') and tonumber(size)
            or fail('--size looks like 1x3x224x224 or 4x20:65, got %s', text)
      end
      inputs[i] = torch.DoubleTensor(torch.LongStorage(shape))
      if highest == '' then inputs[i]:normal() else inputs[i]:uniform():mul(tonumber(highest)):floor():add(1) end
   end
   return #inputs == 1 and inputs[1] or inputs
end

local function cast(value, tensorType)
   return map(value, function(tensor)
      local host = onHost(tensor:type())
      local isReal = host == 'torch.FloatTensor' or host == 'torch.DoubleTensor'
      return isReal and tensor:type(tensorType):clone() or tensor:clone()
   end)
end

-- Recording

-- Where the caller holds a module. One that it holds at several positions takes them in turn.
local function keyIn(caller, module)
   local keys = {}
   for _, slot in ipairs(slots(caller.module)) do
      if slot[2] == module and (#keys == 0 or type(slot[1]) == 'number') then keys[#keys + 1] = slot[1] end
   end
   caller.turns[module] = (caller.turns[module] or 0) + 1
   return #keys > 0 and keys[(caller.turns[module] - 1) % #keys + 1] or nil
end

-- What tells a changed layer from a wrong one: its plain fields, and the sum of each tensor that it learned.
local function fingerprint(module)
   local fields = {}
   for name, value in pairs(module) do
      if type(name) == 'string' and (type(value) == 'number' or type(value) == 'boolean') then fields[name] = value end
   end
   for _, name in ipairs{'weight', 'bias', 'running_mean', 'running_var'} do
      local tensor = module[name]
      if torch.isTensor(tensor) and tensor:nElement() > 0 then fields[name] = hostCopy(tensor):sum() end
   end
   return fields
end

-- Runs the model forward. Returns its output, and the calls of modules in the order in which they ended.
local function observe(model, modules, input)
   local calls, stack, names, fingerprints, recording = {}, {}, {}, {}, true
   local function watched(updateOutput)
      return function(module, ...)
         local caller = stack[#stack]
         if not recording or caller and caller.module == module then return updateOutput(module, ...) end
         local key = caller and caller.path and keyIn(caller, module)
         local path = not caller and {} or key and extended(caller.path, key)
         stack[#stack + 1] = {module = module, path = path, turns = {}}
         local output = updateOutput(module, ...)
         stack[#stack] = nil
         if path then
            local name = names[module] or rawget(module, 'name')
            calls[#calls + 1] = {
               path = path, class = torch.typename(module), name = type(name) == 'string' and name or nil,
               size = type(module.modules) == 'table' and not rawget(module, 'replicated') and #module.modules or nil,
               fields = fingerprints[module], output = snapshot(output),
            }
         end
         return output
      end
   end
   -- Classes are wrapped, not objects, because some containers clone their modules as they run.
   local wrapped = {}
   for _, module in ipairs(modules) do
      local owner = rawget(module, 'updateOutput') and module or getmetatable(module)
      if not wrapped[owner] then rawset(owner, 'updateOutput', watched(module.updateOutput)) end
      wrapped[owner], fingerprints[module] = true, fingerprint(module)
      for _, node in ipairs(module.forwardnodes or {}) do
         if node.data.module then names[node.data.module] = (node.data.annotations or {}).name end
      end
   end
   local output = model:forward(input)
   recording = false
   return output, calls
end

-- DataParallelTable runs its replicas in other threads, out of sight. The first one computes the same.
local function runFirstReplica(module)
   module.replicated = true
   for _, method in ipairs{'type', 'training', 'evaluate', 'zeroGradParameters'} do
      module[method] = nn.Container[method]  -- cunn's own visit every GPU, and refuse a type of the CPU
   end
   for _, method in ipairs{'updateOutput', 'updateGradInput', 'accGradParameters', 'backward'} do
      module[method] = function(self, ...)
         local first = self.modules[1]
         local result = first[method](first, ...)
         self.output, self.gradInput = first.output, first.gradInput
         return result
      end
   end
end

local function recordGradients(capture, model, modules, input, output)
   for _, module in ipairs(modules) do  -- these would give gradients of the wrong steps, and no error
      local forgets = nn.AbstractRecurrent and torch.isTypeOf(module, 'nn.AbstractRecurrent') and module.train == false
      if forgets then error('rnn keeps its steps only in training mode', 0) end
   end
   local stream = torch.getRNGState()  -- a backward pass may draw from it
   torch.manualSeed(capture.seed + 1)
   local gradOutput = map(output, function(tensor)
      return tensor:nElement() > 0 and torch.DoubleTensor(tensor:size()):normal():type(tensor:type()) or tensor:clone()
   end)
   torch.setRNGState(stream)
   for _, module in ipairs(modules) do  -- files are often saved without these
      for name, gradient in pairs{weight = 'gradWeight', bias = 'gradBias'} do
         local isMissing = not (torch.isTensor(module[gradient]) and module[gradient]:nElement() > 0)
         if torch.isTensor(module[name]) and isMissing then module[gradient] = module[name]:clone() end
      end
   end
   local given = map(gradOutput, hostCopy)
   model:zeroGradParameters()
   local gradInput = model:backward(input, gradOutput, 1)
   local gradParameters = select(2, model:parameters())
   capture.gradOutput, capture.scale, capture.gradInput = given, 1, map(gradInput, hostCopy)
   if gradParameters and torch.isTensor(gradParameters[1]) then capture.gradParameters = map(gradParameters, hostCopy) end
end

-- Writes under another name first, so that a failure leaves an earlier capture as it was.
local function save(path, capture)
   local draft = ('%s.%d.part'):format(path, os.time())
   local ok, problem = pcall(torch.save, draft, capture)
   if ok and package.config:sub(1, 1) == '\\' then os.remove(path) end  -- Windows cannot rename over a file
   if ok then ok, problem = os.rename(draft, path) end
   if not ok then
      os.remove(draft)
      fail('cannot write %s: %s', path, tostring(problem))
   end
end

local function main(options)
   local existing = io.open(options.out, 'rb')
   if existing then
      existing:close()
      local ok, old = pcall(torch.load, options.out)
      if not (ok and torch.type(old) == 'table' and old.format == FORMAT) then
         fail('%s exists and is not a capture: choose another name with --out', options.out)
      end
   end
   for _, name in ipairs{'nngraph', 'cutorch', 'cunn', 'cudnn'} do pcall(require, name) end
   if not nn.DataParallelTable then declareDataParallelTable() end
   for _, name in ipairs(options.require) do
      local ok, problem = pcall(name:match('%.lua$') and dofile or require, name)
      if not ok then fail('cannot load %s: %s', name, tostring(problem)) end
   end
   nn.DataParallelTable.deserializeNGPUs = 1  -- or cunn asks for as many GPUs as the model was saved on

   local leavesGpu = options.type and not options.type:find('Cuda')
   local model, key = findModel(load(options.model, leavesGpu), options.key)
   for _, module in ipairs(listModules(model, {}, {})) do
      if torch.typename(module) == 'nn.DataParallelTable' then runFirstReplica(module) end
   end
   if options.type then
      if not torch.getconstructortable(options.type) then fail('--type cuda needs cutorch and cunn') end
      model:type(options.type)
   end
   if options.mode ~= 'saved' then model[options.mode](model) end
   local modules = listModules(model, {}, {})

   local tensorType = options.type or typeOf(modules)
   torch.manualSeed(options.seed)
   local input = cast(options.input and load(options.input) or seededInput(options.size), tensorType)
   if input == nil then fail('%s holds no tensor or table of tensors', options.input) end
   local capture = {
      format = FORMAT, version = VERSION, model_key = key, type = tensorType, cast = options.type ~= nil,
      mode = options.mode, seed = options.seed, input = map(input, hostCopy), notes = notes,
   }
   torch.manualSeed(options.seed)
   if cutorch and cutorch.manualSeed then cutorch.manualSeed(options.seed) end
   local ok, output, calls = pcall(observe, model, modules, input)
   if not ok then fail('the model cannot run on this input: %s', (tostring(output):gsub('\nstack traceback:.*', ''))) end
   capture.output, capture.calls = snapshot(output), calls
   if options.gradients then
      local done, problem = pcall(recordGradients, capture, model, modules, input, output)
      if not done then
         local reason = tostring(problem):gsub('^.*In %d+ module of [^\n]*', ''):match('[^\n]+') or ''
         note('Torch7 could not run backward, so there are no gradients: %s', (reason:gsub('^%S*/', '')))
      end
   end

   save(options.out, capture)
   for _, text in ipairs(notes) do print(text) end
   print(('Wrote %s: %d calls of modules%s. Now, in Python:'):format(
      options.out, #calls, capture.gradOutput and ', and gradients' or ''))
   print(('  t7 verify %s %s'):format(options.model, options.out))
end

main(parse(arg))
