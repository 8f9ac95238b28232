WAIVERS = {
    "numeric_gradient": {
        "dpnn-Clip-*": "the gradient passes where the input is clipped",
        "waifu2x-upconv-*": "InplaceClip01 passes the gradient where the input is clipped",
        "fns-TotalVariation-*": "it adds a penalty's gradient",
        "fns-model-*": "it ends in TotalVariation",
        "texturenets-SpatialCircularPadding-*": "Lua drops the corners' gradient",
        "rnn-MaskZero-*": "the parameters' gradients are not masked",
    },
    "clear_state": {"torchrnn-LSTM-remembering-*": "the saved output is its state"},
    "after_another_batch_size": {"torchrnn-LanguageModel-*": "it remembers the other batch"},
}
