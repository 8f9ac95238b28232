-- Times a saved workload on real Torch7, as engines.py times the others.
--   th time.lua forward|train FOLDER SECONDS
require 'nn'
torch.setdefaulttensortype('torch.FloatTensor')
local train, folder, seconds = arg[1] == 'train', arg[2], tonumber(arg[3])
local model, input = torch.load(folder .. '/model.t7'), torch.load(folder .. '/input.t7')
if train then model:training() end
local output = model:forward(input):clone()
torch.save(folder .. '/output.t7', output)

local best, runs, total = math.huge, 0, torch.Timer()
while runs < 3 or total:time().real < seconds do
   local timer = torch.Timer()
   model:forward(input)
   if train then model:backward(input, output) end
   best, runs = math.min(best, timer:time().real), runs + 1
end
print(best)
