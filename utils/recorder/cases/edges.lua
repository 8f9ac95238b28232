-- Corners of torch/nn that random arguments and wrong inputs brought to light.
return function(R)
   local randn = torch.randn

   local function case(class, args, input, note, c)
      c = c or {}
      c.group, c.class, c.args, c.input, c.note = 'edges', class, args, input, note
      R.case(c)
   end

   -- As a float, the lowest double would be infinite, and the cases are exported in float.
   local function missing(setup) return {setup = setup, type = 'torch.FloatTensor', backward = false} end
   local function ceil(m) m:ceil() end
   local lowest = 'a window that meets no element gives the lowest finite number'
   case('SpatialMaxPooling', {2, 1, 2, 2}, randn(2, 2, 6, 5), lowest, missing(ceil))
   case('SpatialDilatedMaxPooling', {2, 2, 1, 1, 1, 0, 2, 1}, randn(2, 4, 1), lowest, missing())
   case('VolumetricMaxPooling', {1, 2, 2, 3, 2, 2}, randn(2, 5, 4, 4), lowest, missing(ceil))

   local casts = 'the input may have any type'
   case('Padding', {2, 2, nil, 1}, torch.LongTensor(2, 3):random(9), casts, {backward = false})
   case('SpatialZeroPadding', {1, 0, 2, 1}, torch.ByteTensor(2, 3, 3):random(255), casts, {backward = false})

   case('SpatialSubtractiveNormalization', {3, torch.rand(3)}, randn(3, 3, 1, 4), 'as many samples as planes')
end
