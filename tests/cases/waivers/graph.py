_LOSS = "a criterion's node gives its target no gradient"

WAIVERS = {
    "numeric_gradient": {
        "ModuleFromCriterion-*": _LOSS,
        "criterion-*": _LOSS,
        "in-place-*": "the in-place ReLU changes its sibling's input, and the gradient does not know",
    },
}
