-- Lists every Module and Criterion of torch/nn with the parameters of its constructor, for tests/modules.
-- Run from the repository root: th utils/recorder/classes.lua
require 'nn'

local classes = {}
for name in pairs(nn) do
   local class = torch.getmetatable('nn.' .. name)
   if class and (class.updateOutput or class.updateGradInput) then
      local parameters = {}
      for i = 2, debug.getinfo(class.__init).nparams do parameters[i - 1] = debug.getlocal(class.__init, i) end
      classes[name] = parameters
   end
end
torch.save('fixtures/classes.t7', classes)
