"""Every case that is deterministic in evaluate mode gives Torch7's numbers on ONNX Runtime."""

import pytest

import nn
from nn.export.examples import second_example
from nn.export.original import forward
from nn.export.program import Program
from tests.cases.recorded import TOLERANCE, arrays, assert_close, is_inference, map_arrays, only

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def in_float(value):
    """ONNX Runtime lacks many operators in double."""
    return map_arrays(lambda x: x.astype("float32") if x.dtype == "float64" else x, value)


@only(is_inference)
def test_onnx(case, tmp_path):
    model, x = case.load(), case.input()
    if "Double" in case.ref["type"]:
        model, x = model.float(), in_float(x)
    before = model.clone()
    nn.export.to_onnx(model, x, tmp_path / "model.onnx")
    assert model.equals(before)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)

    def check(input, output):
        got = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays(input), strict=True)})
        assert_close(in_float(got), in_float(arrays(output)), max(case.tolerance, TOLERANCE["float32"]))

    check(x, case.ref["output"])
    other = second_example(Program(model, x))
    if other is not None:
        check(other, forward(model, other, ()))
