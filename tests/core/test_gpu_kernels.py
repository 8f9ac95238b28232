"""`predict` on our CUDA kernels, on real CuPy. `forward` on the CPU, which is held to Torch7, is the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
from nn import ops
from nn.engine import cuda
from tests.cases.recorded import FIXTURES
from tests.support.models import chain, randn

pytestmark = pytest.mark.gpu


def residual(*body):
    return chain(nn.ConcatTable().add(chain(*body)).add(nn.Identity()), nn.CAddTable())


def prelu(count):
    layer = nn.PReLU(count)
    layer.weight.uniform(-1, 1)
    return layer


MODELS = {
    "strided": (lambda: chain(nn.SpatialConvolution(4, 5, 3, 2, 2, 1, 4, 0), nn.ReLU()), (3, 4, 5, 6)),
    "dilated": (lambda: chain(nn.SpatialDilatedConvolution(4, 2, 2, 3, 1, 2, 1, 2, 3, 2), nn.ReLU(True)), (2, 4, 7, 6)),
    "groups": (lambda: chain(nn.cudnn.SpatialConvolution(4, 6, 3, 3, 1, 1, 1, 1, 2), prelu(6)), (2, 4, 5, 4)),
    "residual": (lambda: chain(residual(nn.SpatialConvolution(3, 3, 3, 3, 1, 1, 1, 1)), prelu(0)), (3, 3, 4, 5)),
    "volume": (lambda: nn.VolumetricConvolution(2, 3, 2, 3, 1, 1, 2, 1, 1, 1, 0), (2, 2, 3, 4, 5)),
    "full": (lambda: chain(nn.SpatialFullConvolution(3, 2, 4, 3, 2, 2, 1, 1), nn.LeakyReLU(0.2)), (2, 3, 4, 3)),
    "linear": (lambda: chain(residual(nn.Linear(5, 5)), prelu(5)), (3, 5)),
    "max": (lambda: nn.SpatialDilatedMaxPooling(3, 2, 2, 2, 1, 1, 1, 2).ceil(), (2, 3, 6, 8)),
    "average": (lambda: nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1).ceil(), (2, 3, 6, 8)),
    "average inside": (lambda: nn.SpatialAveragePooling(3, 2, 2, 1, 1, 1).ceil().setCountExcludePad(), (2, 3, 6, 8)),
}


@pytest.mark.parametrize("room", [cuda.WORKING_BYTES, 1500])
@pytest.mark.parametrize("name", MODELS)
def test_each_entry_in_one_block_and_in_many(monkeypatch, name, room):
    monkeypatch.setattr(cuda, "WORKING_BYTES", room)
    make, shape = MODELS[name]
    model, x = make().float(), randn(*shape).astype("f4")
    x[0].flat[1::3] = np.nan
    twin = model.clone().cuda()
    strided = ops.backend.cupy().asarray(np.stack([x, x], -1))[..., 0]
    assert_allclose(twin.predict(strided).get(), model.forward(x), atol=1e-5)
    assert {op for op, on_kernel in twin.explain(x).ops if not on_kernel} <= {"maximum"}  # follows a max pooling


def test_an_output_that_comes_twice_is_two_arrays():
    model = chain(nn.Linear(3, 2), nn.ConcatTable().add(nn.Identity()).add(nn.Identity())).cuda()
    first, second = model.predict(nn.torch.randn(2, 3).cuda())
    first[...] = 0
    assert second.get().all()


def test_the_switch_turns_the_kernels_off(monkeypatch):
    model, x = nn.Linear(3, 2).cuda(), randn(2, 3).astype("f4")
    assert model.explain(x).path == "kernels"
    monkeypatch.setenv("TORCH7_NN_FAST", "0")
    monkeypatch.setattr(cuda, "_launch", lambda *_: pytest.fail("launched a kernel"))
    assert (model.explain(x).path, model.explain(x).reason) == ("plan", "TORCH7_NN_FAST is 0")


def test_launches_of_a_residual_network():
    counting = pytest.importorskip("host_cupy", reason="only utils/host_cupy counts launches").counting
    model, x = nn.load(FIXTURES / "resnet.t7").cuda(), nn.torch.randn(4, 3, 6, 6).cuda()
    model.predict(x)
    with counting() as counts:
        model.predict(x)
    assert counts.launches <= 3 * 8
    assert counts.bytes_to_host == counts.bytes_to_device == 0
