-- Gives a function that puts modules in a row inside a residual block, whose sum then overwrites their input.
return function(...)
   local body = nn.Sequential()
   for _, module in ipairs{...} do body:add(module) end
   return nn.Sequential():add(nn.MulConstant(2)):add(nn.ConcatTable():add(nn.Identity()):add(body)):add(nn.CAddTable(true))
end
