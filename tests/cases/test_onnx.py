"""Every case that is deterministic in evaluate mode gives Torch7's numbers on each ONNX runtime."""

import pytest

import nn
from nn.export.checks import second_example
from nn.export.original import forward, unwarned
from nn.export.program import Program
from tests.cases.recorded import TOLERANCE, arrays, assert_close, is_inference, map_arrays, only
from tests.support import runtimes

pytest.importorskip("onnx")


def in_float(value):
    """ONNX Runtime lacks many operators in double."""
    return map_arrays(lambda x: x.astype("float32") if x.dtype == "float64" else x, value)


def check_on(runtime, case, path):
    model, x = case.load(), case.input()
    if "Double" in case.ref["type"]:
        model, x = model.float(), in_float(x)
    before = model.clone()
    nn.export.to_onnx(model, x, path)
    assert model.equals(before)
    run, tolerance = runtime(path), max(case.tolerance, TOLERANCE["float32"])
    assert_close(in_float(run(*arrays(x))), in_float(arrays(case.ref["output"])), tolerance)
    other = second_example(Program(model, x))
    if other is not None:
        with unwarned():
            assert_close(in_float(run(*arrays(other))), in_float(forward(model, other, ())), tolerance)


@only(is_inference)
def test_onnx(case, tmp_path):
    check_on(runtimes.onnx_runtime, case, tmp_path / "model.onnx")


@pytest.mark.slow
@only(is_inference)
def test_onnx_reference(case, tmp_path):
    check_on(runtimes.onnx_reference, case, tmp_path / "model.onnx")


@pytest.mark.slow
@only(is_inference)
def test_openvino(case, tmp_path):
    check_on(runtimes.openvino, case, tmp_path / "model.onnx")
