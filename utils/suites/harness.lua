-- Lets run.py list the tests of a suite and run them one by one, with the checkout's own torch.Tester.
-- It also stands in for the parts of totem and moses that the suites use.

local Tester = torch.getmetatable('torch.Tester')
local suite = {}
local owners = {}

-- A suite calls this when it is ready.
function Tester:run()
   for name in pairs(self.tests) do owners[name] = self end
   return self
end

function suite.take_names()
   local names = {}
   suite.owners, owners = owners, {}
   for name in pairs(suite.owners) do names[#names + 1] = name end
   table.sort(names)
   return names
end

-- Gives the first failed assertion, or nil.
function suite.run(name, seed)
   local tester = suite.owners[name]
   tester.errors, tester._currentTestName = {}, name
   tester.assertionPass, tester.assertionFail = {[name] = 0}, {[name] = 0}
   math.randomseed(seed)
   torch.manualSeed(seed)
   torch.setdefaulttensortype('torch.DoubleTensor')
   tester.tests[name]()
   return tester.errors[1]
end

function Tester:_addDebugInfo(message)
   for level = 2, 30 do
      local info = debug.getinfo(level, 'Sl')
      if info and info.source:find('^@.*test[^/]*$') then return info.short_src .. ':' .. info.currentline .. ': ' .. message end
   end
   return message
end

-- nn.hessian is not built in. The checkout's own patches our classes, and brings the checks that go with it.
function suite.add_hessian(run)
   local ours = nn.Jacobian
   run('Jacobian.lua')
   for name, check in pairs(ours) do nn.Jacobian[name] = check end
   run('hessian.lua')
end

package.loaded.moses = {
   isNaN = function(value) return value ~= value end,
   map = function(items, convert)
      local converted = {}
      for key, value in pairs(items) do converted[key] = convert(key, value) end
      return converted
   end,
}

-- totem

local function tensors(value, found)
   found = found or {}
   if torch.isTensor(value) then
      found[#found + 1] = value
   elseif type(value) == 'table' then
      for _, item in ipairs(value) do tensors(item, found) end
   end
   return found
end

local function mapped(value, convert)
   if type(value) ~= 'table' then return torch.isTensor(value) and convert(value) or value end
   local result = {}
   for key, item in ipairs(value) do result[key] = mapped(item, convert) end
   return result
end

local function cloned(value) return mapped(value, function(x) return x:clone() end) end

totem = {Tester = torch.Tester, TestSuite = torch.TestSuite, nn = {}}
package.loaded.totem = totem

-- Holds the gradients for the input and the parameters to central differences.
function totem.nn.checkGradients(tester, module, input, precision)
   local gradOutput = mapped(module:forward(input), function(y) return torch.randn(y:size()) end)
   local function loss()
      local total, weights = 0, tensors(gradOutput)
      for i, y in ipairs(tensors(module:forward(input))) do total = total + y:dot(weights[i]) end
      return total
   end
   module:zeroGradParameters()
   local gradInput = module:backward(input, cloned(gradOutput))
   local parameters, gradParameters = module:parameters()
   local stated = tensors(cloned{gradInput, gradParameters})
   for i, x in ipairs(tensors{input, parameters}) do
      local flat, found = x:view(-1), torch.Tensor(x:nElement())
      for j = 1, flat:size(1) do
         local original = flat[j]
         flat[j] = original + 1e-6
         local above = loss()
         flat[j] = original - 1e-6
         found[j] = (above - loss()) / 2e-6
         flat[j] = original
      end
      tester:assertTensorEq(stated[i]:view(-1), found, precision or 1e-5, 'gradient ' .. i)
   end
end

function totem.nn.checkSerializable(tester, module, input)
   local output = cloned(module:forward(input))
   tester:eq(torch.deserialize(torch.serialize(module)):forward(input), output, 'output after saving')
end

function totem.nn.checkTypeCastable(tester, module, input)
   local function floats(value) return mapped(value, function(x) return x:float() end) end
   local output = floats(module:forward(input))
   local cast = module:clone():float()
   tester:eq(cast:forward(floats(input)), output, 1e-4, 'output after a cast')
   for _, gradient in ipairs(tensors(cast:backward(floats(input), output))) do
      tester:eq(gradient:type(), 'torch.FloatTensor', 'type of gradInput')
   end
end

return suite
