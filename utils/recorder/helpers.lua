-- What the scripts in cases/ share.
local helpers = {}

function helpers.sequence(...)
   local m = nn.Sequential()
   for _, layer in ipairs{...} do m:add(layer) end
   return m
end

function helpers.evaluating(m)
   m:evaluate()
   return m
end

-- Modules in a row inside a residual block, whose sum then overwrites their input.
function helpers.overwritten(...)
   local branches = nn.ConcatTable():add(nn.Identity()):add(helpers.sequence(...))
   return helpers.sequence(nn.MulConstant(2), branches, nn.CAddTable(true))
end

return helpers
