WAIVERS = {
    "recordable": {"MaskedSelect-*": "the size of the output depends on the mask's values"},
    "after_another_batch_size": {
        "BatchNormalization-7": "the other batch moves the running statistics, which a batch of one then uses",
        "Convert-[36]": "the first dimension is no batch, and the first input fixes the number of features",
        "IndexLinear-7": "the other batch raises the maxima by which values are divided",
    },
    "numeric_gradient": {
        "Dropout-7": "stochastic inference masks the output but not the gradient",
        "GradientReversal-*": "it reverses the gradient",
        "IndexLinear-[2-5]": "gradInput has an entry for every key, and not for those given",
        "Kmeans-*": "the output is a label, and the gradient that of the distances",
        "L1Penalty-*": "it adds the gradient of a penalty that is not in the output",
        "LinearWeightNorm-4": "Lua's gradient ignores the floor under the norm",
        "LinearWeightNorm-5": "in evaluate mode the output does not follow g and v",
        "LookupTable-3": "the padding row gets no gradient",
        "LookupTable-[45]": "Lua's gradient ignores the shrinking to maxNorm",
        "LookupTable-6": "the gradient is divided by each index's frequency",
        "Normalize-[47]": "Lua's gradient is exact only as eps goes to 0, and here it is large",
        "SparseLinear-[2-6]": "gradInput has a row for every index, and not for those given; weightDecay adds to it",
        "ZeroGrad-*": "it stops the gradient",
    },
}
