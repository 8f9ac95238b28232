-- Records what torch/image gives for tests/image. Each line is Python too, once true and false are capitalised.
-- Run from the repository root: th utils/recorder/image.lua
require 'image'

local lines = {}
local function each(template, values)
   for _, value in ipairs(values or {''}) do table.insert(lines, (template:gsub('@', function() return value end))) end
end

for _, mode in ipairs{'simple', 'bilinear', 'bicubic'} do
   each("image.scale(x, @, '" .. mode .. "')", {
      '13, 11', '29, 17', '5, 4', '12, 10', '20, 3', '1, 1', '7.9, 14.2', '0, 6', '9', "'9'", "'^7'", "'^15'", "'8x5'",
      "'*2/3'", "'*1.5'",
   })
   each("image.scale(@, '" .. mode .. "')", {
      'grey, 6, 15', 'turned, 16, 7', 'long, 333, 3', 'long, 997, 2', 'long, 1500, 2', 'long, 7, 2', 'small, x',
   })
end
each('image.scale(@)', {'x, 7, 6', "x, '^5'", 'small, x', 'dot, 3, 2'})
each('image.crop(@)', {'x, 2, 1, 9, 7', 'grey, 0, 0, 13, 11', 'x, 1.6, 2.5, 8.2, 7.5', 'small, x, 1, 2, 11, 11'})
each("image.crop(x, '@', 8, 6)", {'c', 'tl', 'tr', 'bl', 'br'})
each("image.crop(small, x, 'c', 9, 9)")
each('image.hflip(@)', {'x', 'grey', 'turned', 'small, x', 'x, x'})
each('image.vflip(@)', {'x', 'grey', 'x, x'})
each('image.translate(@)', {'x, 2, 3', 'x, -4, 1', 'grey, 1.7, -2.7', 'x, 20, 0', 'small, x, 0, -1'})
for _, mode in ipairs{'simple', 'bilinear'} do
   each("image.rotate(@, '" .. mode .. "')", {
      'x, 0', 'x, 0.3', 'x, -2.1', 'x, math.pi / 2', 'grey, math.pi', 'turned, math.pi / 4', 'small, x, 1',
      'even, math.pi / 2', 'dot, 0.5',
   })
end
each('image.rotate(x, 0.7)')
for _, mode in ipairs{'simple', 'bilinear', 'bicubic', 'lanczos'} do
   each("image.warp(x, flow, '" .. mode .. "'@)", {'', ', false', ", true, 'pad'", ", true, 'pad', 2.5"})
end
each('image.warp(@)', {'x, flow', 'grey, flow', 'small, x, flow'})
for _, mode in ipairs{'valid', 'full', 'same'} do
   each("image.convolve(@, '" .. mode .. "')", {'x, kernel', 'grey, kernel', 'x, small'})
end
each('image.convolve(@)', {'x, kernel', 'small, x, kernel'})
each('image.@(colours)', {
   'rgb2y', 'rgb2yuv', 'yuv2rgb', 'rgb2lab', 'rgb2hsv', 'hsv2rgb', 'rgb2hsl', 'hsl2rgb',
})
each('image.lab2rgb(image.rgb2lab(colours))')
each('image.rgb2hsv(small, x)')
each('image.gaussian(@)', {
   '', '5', '6, 0.4, 2', '7, 0.2, 1, true', '3, 0.25, 1, false, 6, 4, 0.3, 0.1, 0.4, 0.7',
   '3, 0.25, 200, false, 3, 3, 0.3, 0.2, 0.5, 0.5, grey',
})
each('image.gaussian1D(@)', {'', '7', '6, 0.4, 2, true, 0.3'})
each('image.decompress(image.compressPNG(@))', {'x', 'grey'})
each('image.decompress(image.compressJPG(@))', {'x', 'grey', 'x, 30'})

torch.manualSeed(1)
local inputs = {
   x = torch.rand(3, 11, 13), grey = torch.rand(11, 13), small = torch.rand(3, 4, 5), dot = torch.rand(3, 1, 1),
   even = torch.rand(6, 9), long = torch.rand(2, 1000), kernel = torch.rand(3, 4), colours = torch.rand(3, 16, 24),
}
-- Ties between channels, greys, black and white; and colours dark enough for the straight parts of Lab's curves.
inputs.colours[{{}, {1, 4}}]:mul(3):floor():div(2)
inputs.colours[{{}, 5}]:div(20)
local flow = torch.randn(2, 9, 12):mul(2):add(1)
flow[{{}, 1}]:mul(2):round():div(2)

local function variables(kind)
   local made = {flow = (kind == 'Byte' and torch.abs(flow) or flow:clone()):type('torch.' .. kind .. 'Tensor')}
   for name, tensor in pairs(inputs) do
      made[name] = (tensor * (kind == 'Byte' and 255 or 1)):type('torch.' .. kind .. 'Tensor')
   end
   made.turned = made.x:clone():transpose(2, 3)
   return made
end

local recorded = {cases = {}, variables = {}, files = {}}
for _, kind in ipairs{'Byte', 'Float', 'Double'} do
   recorded.variables[kind] = variables(kind)
   for _, code in ipairs(lines) do
      local chunk = setfenv(assert(loadstring('return ' .. code)), setmetatable(variables(kind), {__index = _G}))
      local worked, result = pcall(chunk)
      table.insert(recorded.cases, {code = code, kind = kind, result = worked and result:clone()})
   end
end

local rgba = torch.cat(inputs.x, inputs.grey:view(1, 11, 13), 1)
for name, pixels in pairs{
   ['rgb.png'] = inputs.x, ['grey.png'] = inputs.grey, ['rgba.png'] = rgba, ['rgb.jpg'] = inputs.x,
   ['grey.jpg'] = inputs.grey, ['rgb.ppm'] = inputs.x, ['grey.pgm'] = inputs.grey,
} do
   local path, source = os.tmpname() .. name, pixels * 1.2 - 0.1
   image.save(path, source)
   local file = {source = source, content = torch.ByteTensor(torch.ByteStorage(path)):clone(), loads = {}}
   for _, depth in ipairs{false, 1, 3} do
      for _, type in ipairs{'byte', 'float', 'double'} do
         table.insert(file.loads, {depth = depth, type = type, result = image.load(path, depth, type):clone()})
      end
   end
   recorded.files[name] = file
   os.remove(path)
end

torch.save('fixtures/image.t7', recorded)
os.execute('xz -9f fixtures/image.t7')
