"""`predict` and the recorded graph give Torch7's numbers, on the cases that are deterministic in evaluate mode."""

import numpy as np

import nn
from nn.core.recording import record
from tests.cases.recorded import arrays, assert_close, is_inference, map_arrays, only
from tests.cases.test_protocol import to_gpu
from tests.support.waits import assert_no_hidden_waits


@only(is_inference)
def test_predict(case):
    model, x = case.load(), case.input()
    before = model.clone()
    for _ in range(2):
        output = model.predict(x)
        assert_close(output, case.ref["output"], case.tolerance)
        for array in arrays(output):
            array[...] = 0  # it is the caller's own
    explanation = model.explain(x)
    assert (explanation.path == "forward") == ("MaskedSelect" in case.name), explanation
    assert_close(x, case.ref["input"], 0, "input")
    assert model.equals(before)


@only(is_inference)
def test_predict_on_cupy_stand_in(case, cupy):
    output = to_gpu(case).predict(map_arrays(cupy.asarray, case.ref["input"]))
    assert not arrays(output)
    assert_no_hidden_waits()
    assert_close(output, case.ref["output"], case.tolerance)


@only(is_inference)
def test_recordable(case):
    """With symbolic sizes, as for an export."""
    outputs = record(case.load(), case.input(), dynamic=True).graph.outputs
    expected = [(x.shape, x.dtype) for x in arrays(case.ref["output"])]
    assert [(tuple(map(nn.ops.example, y.shape)), np.dtype(y.dtype)) for y in outputs] == expected
