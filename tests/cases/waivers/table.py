WAIVERS = {
    "numeric_gradient": {
        "CosineDistance-4": "at a zero vector the cosine turns within the length of the step",
        "CriterionTable-*": "it ignores gradOutput, and the target gets no gradient",
        "PairwiseDistance-5": "Lua's gradient is wrong for 1 < p < 2",
    },
}
