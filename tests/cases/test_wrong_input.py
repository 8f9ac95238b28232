"""Whatever is wrong with an input, the error is one that was foreseen, and it names a layer."""

import numpy as np

import nn
from tests.cases.recorded import arrays, map_arrays, only

CHANGES = [
    lambda x: np.stack([x, x]),
    lambda x: x.reshape(-1),
    lambda x: x[..., :1],
    lambda x: np.concatenate([x, x[:1]]),
    lambda x: x.astype("float32" if x.dtype == "float64" else "float64"),
    lambda x: x * 0,
    lambda x: [x],
]


def changed(value, change):
    """Tables and arrays with a change to the last array."""
    return map_arrays(lambda x: change(x.copy()) if x is arrays(value)[-1] else x.copy(), value)


@only(lambda case: case.name.endswith("-1") and case.group not in ("nets", "format"))
def test_wrong_input(case):
    model, arguments = case.load(), [case.ref[key] for key in ("input", "target") if key in case.ref]
    for change in CHANGES:
        try:
            model.forward(*changed(arguments, change))
        except nn.Error as error:
            assert error.path
            assert error.__cause__ is None
