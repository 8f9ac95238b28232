WAIVERS = {"numeric_gradient": {"GradientReversal-*": "it reverses the gradient"}}
