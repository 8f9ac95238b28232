WAIVERS = {
    "numeric_gradient": {
        "deepmask-SpatialSymmetricPadding-*": "Lua drops the border's gradient",
        "nnx-SpatialNormalization-[13]": "Lua takes a threshold that it found from the image for a constant",
        "old-L1Penalty-*": "it adds a penalty's gradient",
        "texturenets-TVLoss-*": "it adds a penalty's gradient",
        "texturenets-NoiseFill-[234]": "the gradient passes where noise replaced the input",
        "texturenets-pyramid-*": "it begins with NoiseFill",
        "texturenets-SpatialCircularPadding-*": "Lua drops the corners' gradient",
        "waifu2x-GradWeight-*": "it scales the gradient",
    },
}
