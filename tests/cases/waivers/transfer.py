WAIVERS = {"numeric_gradient": {"Power-5": "Lua's gradient at zero is NaN"}}
