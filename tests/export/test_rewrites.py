"""Both exports, on models that a simplification or a lowering could change without an error."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import assert_close
from tests.support.models import chain, randn


def run_on_onnx(model, x, folder):
    pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    nn.export.to_onnx(model, x, folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"input": x})[0]


def run_on_pytorch(model, x, folder):
    torch = pytest.importorskip("torch")
    return nn.export.to_pytorch(model, x)(torch.tensor(x)).detach().numpy()


@pytest.fixture(params=[run_on_onnx, run_on_pytorch], ids=["onnx", "pytorch"])
def assert_exports(request, tmp_path):
    def check(model, *shape):
        x = randn(*shape).astype("float32")
        expected = np.array(model.float().evaluate().clone().forward(x.copy()))
        assert_close(request.param(model, x, tmp_path), expected, 1e-5)

    return check


def test_swaps_of_axes_keep_their_order(assert_exports):
    assert_exports(chain(nn.Transpose([1, 2]), nn.Transpose([2, 3])), 3, 3, 3)


def test_reflection_along_a_leading_axis(assert_exports):
    class Mirrored(nn.Layer):
        def compute(self, x):
            return nn.ops.pad(x, [(1, 2), (2, 1)], "reflect")

    assert_exports(Mirrored(), 4, 5)


def test_a_weight_that_is_a_block_of_another(assert_exports):
    model = chain(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2), nn.Tanh(), nn.Linear(2, 3)).float()
    model.get(5).weight.set(model.get(1).weight.narrow(1, 2, 3).narrow(2, 2, 2))
    assert_exports(model, 4, 3)


def test_a_bottled_layer_that_mixes_rows(assert_exports):
    class OverRows(nn.Layer):
        def compute(self, x):
            return nn.ops.softmax(x, 0)

    assert_exports(nn.Bottle(OverRows()), 2, 3, 4)
