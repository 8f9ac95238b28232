"""Recorded cases give Torch7's numbers through `load_lua`, with indices that count from 0."""

import pytest

import nn
from nn.compat import load_lua
from tests.cases.recorded import assert_close, map_arrays, only, recorded_case

torch = pytest.importorskip("torch")

INDEXED = ("LookupTable", "Index", "ClassNLL", "CrossEntropy", "MultiLabelMargin", "MultiMargin", "ClassSimplex")


def arrays_in(value):
    if isinstance(value, list):
        return [arrays_in(item) for item in value]
    if isinstance(value, dict):
        return {key: arrays_in(item) for key, item in value.items()}
    return value.numpy() if isinstance(value, torch.Tensor) else value


def replay(case, shift_input=lambda x: x, shift_target=lambda target: target):
    ref, model = case.ref, load_lua(case.path)
    x, target, grad = (map_arrays(torch.tensor, ref.get(key)) for key in ("input", "target", "gradOutput"))
    nn.torch.manualSeed(ref["seed"])
    arguments = [shift_input(x), shift_target(target)] if ref.get("criterion") else [shift_input(x)]
    assert_close(arrays_in(model.forward(*arguments)), ref["output"], case.tolerance)
    if ref.get("criterion"):
        assert_close(arrays_in(model.backward(*arguments)), ref["gradInput"], case.tolerance, "gradInput")
    elif grad is not None:
        model.zeroGradParameters()
        grad_input = model.backward(*arguments, grad, ref["scale"])
        if "gradInput" in ref:
            assert_close(arrays_in(grad_input), ref["gradInput"], case.tolerance, "gradInput")
        if ref.get("gradParameters"):
            assert_close(arrays_in(model.parameters()[1]), ref["gradParameters"], case.tolerance, "gradParameters")


def takes_no_indices(case):
    content = case.path.read_bytes()
    return case.group != "random" and not any(name.encode() in content for name in INDEXED)


@pytest.mark.slow
@only(takes_no_indices)
def test_load_lua(case):
    replay(case)


@pytest.mark.parametrize(
    "name", ["ClassNLL", "ClassSimplex", "CrossEntropy", "MultiLabelMargin", "MultiMargin", "SpatialClassNLL"]
)
def test_labels_count_from_zero(name):
    replay(recorded_case(f"criterion/{name}Criterion-1"), shift_target=lambda target: target - 1)


def test_indices_count_from_zero():
    replay(recorded_case("simple/LookupTable-1"), lambda ids: ids - 1)
    replay(recorded_case("simple/Index-1"), lambda x: [x[0], x[1] - 1])
