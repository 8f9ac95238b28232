-- jcjohnson's torch-rnn, beyond the models in zoo.lua. Needs it as the folder torch-rnn on the Lua path.
package.loaded.cjson = {}
for _, name in ipairs{'LSTM', 'VanillaRNN', 'util.utils'} do
   package.preload[name] = function() return require('torch-rnn.' .. name) end
end
require 'torch-rnn.LanguageModel'
require 'torch-rnn.TemporalCrossEntropyCriterion'

return function(R)
   R.case{group = 'recurrent', class = 'VanillaRNN', args = {3, 2}, input = {torch.randn(2, 2), torch.randn(2, 4, 3)}}
   R.case{group = 'recurrent', name = 'TemporalCrossEntropyCriterion', input = torch.randn(2, 3, 4),
          target = torch.Tensor{{1, 4, 0}, {2, 0, 3}}, note = 'the label 0 is ignored',
          build = function()
             local criterion = nn.TemporalCrossEntropyCriterion()
             criterion.time_average = true
             return criterion
          end}
   R.case{group = 'recurrent', name = 'LanguageModel-batchnorm', input = torch.LongTensor(2, 3):random(3),
          gradInput = false, type = 'torch.DoubleTensor',
          build = function()
             return nn.LanguageModel{idx_to_token = {'a', 'b', 'c'}, model_type = 'lstm', wordvec_size = 2,
                                     rnn_size = 3, num_layers = 2, dropout = 0.25, batchnorm = 1}
          end}
end
