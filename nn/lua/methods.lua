-- The methods of torch/nn's classes that the Python ones do without, and that a project's subclass may call.

local bridge, env, torch = ...
local Module, Container, Linear, LookupTable, BatchNormalization, Node = {}, {}, {}, {}, {}, {}

bridge.methods = {
   ['nn.Module'] = Module, ['nn.Container'] = Container, ['nn.Linear'] = Linear, ['nn.LookupTable'] = LookupTable,
   ['nn.BatchNormalization'] = BatchNormalization, ['nngraph.Node'] = Node,
}

function Module:write(file)
   local fields = {}
   for key, value in env.pairs(self) do fields[key] = value end
   file:writeObject(fields)
end

function Module:read(file)
   for key, value in env.pairs(file:readObject()) do self[key] = value end
end

-- Python's raises an error where Lua's gives nil.
function Container:get(index) return self.modules[index] end

function Container.rethrowErrors(_, module, _, method, ...) return module[method](module, ...) end

function Linear:updateAddBuffer(input)
   self.addBuffer = input.new(input:size(1)):fill(1)
end

function LookupTable:backCompatibility()
   self._count, self._input = self._count or torch.IntTensor(), self._input or torch.LongTensor()
   self.shouldScaleGradByFreq = self.shouldScaleGradByFreq or false
end

function LookupTable:makeInputContiguous(input)
   self.copiedInput = not input:isContiguous() or input:type() ~= self._input:type()
   return self.copiedInput and self._input:resize(input:size()):copy(input) or input
end

function BatchNormalization:checkInputDim(input)
   local rank, features = input:dim(), self.running_mean:nElement()
   local fits = rank == self.nDim or rank == self.nDim - 1 and self.train == false
   assert(fits, ('expected %d dimensions, got %d'):format(self.nDim, rank))
   assert(input:size(rank == self.nDim and 2 or 1) == features, ('expected %d features'):format(features))
end

function Node:label()
   local description = self.data.annotations.description
   return (description and 'desc = ' .. description .. '\\n' or '') .. tostring(self.data.module or self)
end

-- Some classes derive from it, or list their options with it. A script gets no further than `parse`.
local CmdLine = torch.class('torch.CmdLine', torch)
for _, name in ipairs{'__init', 'argument', 'option', 'text'} do CmdLine[name] = function() end end
function CmdLine.parse() error('a script that reads the command line is not run', 2) end
