WAIVERS = {"numeric_gradient": {"ascii-nonfinite-*": "weights that are NaN or infinite cannot be moved by a step"}}
