_STAYS_ON_THE_HOST = {"DontCast-[134]": "its module stays on the host, and its input or its output is not cast"}
_OVERWRITTEN = "Lua takes the weight's gradient from an input that the sum has overwritten"

WAIVERS = {
    "cupy_stand_in": _STAYS_ON_THE_HOST,
    "predict_on_cupy_stand_in": _STAYS_ON_THE_HOST,
    "clear_state": {"MapTable-5": "clearState drops the spare copies, and so their entries in parameters()"},
    "numeric_gradient": {
        "Concat-5": "one branch gives no gradInput",
        "ConcatTable-2": "the sum overwrites the output from which an activation takes its slope",
        "DontCast-[14]": "its module cannot be cast to double",
        "ParallelTable-4": "the module's second use overwrites its first output",
        "overwritten-[678]": _OVERWRITTEN,
        "overwritten-11": _OVERWRITTEN,
        "WeightNorm-4": "in evaluate mode the output does not follow g and v",
    },
}
