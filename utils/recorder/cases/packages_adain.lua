-- The layer of xunhuang1995/AdaIN-style. Needs that project's own folder on the Lua path.
require 'lib.AdaptiveInstanceNormalization'

return function(R)
   local function case(args, content, style, setup)
      R.case{group = 'packages', class = 'AdaptiveInstanceNormalization', args = args, setup = setup,
             input = {torch.randn(unpack(content)), torch.randn(unpack(style)):mul(3):add(1)}, backward = false}
   end
   case({3}, {2, 3, 4, 5}, {2, 3, 6, 3})
   case({2, false, 0.1}, {2, 4, 5}, {2, 3, 3})
   case({2, true}, {2, 4, 5}, {2, 3, 3})
   -- After a forward pass, the file holds a batch norm with that style's statistics.
   case({2}, {3, 2, 4, 5}, {3, 2, 4, 5}, function(m) m:forward{torch.randn(1, 2, 3, 3), torch.randn(1, 2, 3, 3)} end)
end
