-- Records the classes of fixtures/project, and lua_snippets.lua. In this folder:
--   th record.lua ../../fixtures 7 lua_project.lua
package.path = '../../fixtures/project/?.lua;' .. package.path:gsub('%./%?%.lua;', '')  -- this folder has an image.lua
require 'image'
package.loaded.cutorch, package.loaded.cunn = true, true
demo = {}
for _, name in ipairs{'Gate', 'SignLinear', 'Residual', 'Damped', 'LanguageModel', 'Packed', 'Limit', 'Charbonnier'} do
   require('layers.' .. name)
end
require 'util.helpers'

return function(R)
   local function case(name, build, c)
      c.group, c.name, c.build, c.type = 'project_models', name, build, c.type or 'torch.DoubleTensor'
      R.case(c)
   end
   local function net() return require('models.net'){width = 5, depth = 2} end
   case('net', net, {input = torch.randn(3, 4), scale = 0.5, type = 'torch.FloatTensor'})
   case('gate', function() return demo.Gate(4) end, {input = torch.randn(3, 4)})
   case('recurrent', function() return nn.LanguageModel(3) end, {input = {torch.randn(2, 3), torch.randn(2, 3)}})
   case('packed', function() return nn.Sequential():add(demo.Packed(4)):add(nn.Tanh()) end, {input = torch.randn(4) / 9})
   case('limit', function() return nn.Sequential():add(demo.Limit()) end, {input = torch.range(0, 3), backward = false})
   case('criterion', function() return demo.Charbonnier(0.1) end, {input = torch.randn(2, 3), target = torch.randn(2, 3)})

   torch.manualSeed(1)
   local results = {definition = (net():getParameters())}
   for name, snippet in pairs(dofile('lua_snippets.lua')) do
      torch.manualSeed(1)
      results[name] = snippet()
   end
   torch.save(arg[1] .. '/project_models/snippets.t7', results)
end
