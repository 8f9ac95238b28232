_FIXED_REGIONS = {"SpatialFractionalMaxPooling-5": "the saved regions are drawn anew, as in Lua"}

WAIVERS = {"clear_state": _FIXED_REGIONS, "after_another_batch_size": _FIXED_REGIONS}
