"""Our CUDA kernels, on real CuPy. The recorded cases hold them to Torch7; these reach sizes and edges beyond those."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
from nn import ops, torch
from nn.ops import cuda
from nn.ops.recurrent import Weights, recur
from tests.cases.recorded import on_host
from tests.support.models import randn

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return ops.backend.cupy()


@pytest.fixture
def counting(cupy):
    return pytest.importorskip("host_cupy", reason="only utils/host_cupy counts launches").counting


@pytest.fixture
def masks_on_gpu():
    ops.draw_masks_on_gpu()
    yield
    ops.draw_masks_on_gpu(False)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 1), (300, 3, 1), (3, 1500, 1), (5, 37, 1), (2, 700, 3), (3, 41, 70)])
def test_extremes_are_the_first_of_ties_and_of_nans(cupy, shape, largest):
    rng = np.random.default_rng(0)
    x = rng.integers(-20, 20, shape).astype("f4")
    x[0][rng.random(shape[1:]) < 0.1] = np.nan
    x[-1, :, -1] = -np.inf if largest else np.inf
    want = np.expand_dims(x.argmax(1) if largest else x.argmin(1), 1)
    values, indices = ops.extreme(cupy.asarray(x), -2, largest)
    assert_array_equal(indices.get(), want)
    assert_array_equal(values.get(), np.take_along_axis(x, want, 1))


def test_kernels_loop_when_there_are_too_few_blocks(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_BLOCKS", 2)
    x = randn(50, 7, 3, 4).astype("f4")
    for layer in nn.Max(2), nn.SpatialBatchNormalization(7):
        twin = layer.float().clone().cuda()
        grad = randn(*layer.forward(x).shape).astype("f4")
        assert_allclose(on_host(twin.forward(cupy.asarray(x))), layer.output, atol=1e-5)
        got = twin.backward(cupy.asarray(x), cupy.asarray(grad))
        assert_allclose(on_host(got), layer.backward(x, grad), atol=1e-5)


def test_batch_norm_is_exact_beside_a_large_mean_and_writes_to_strided_statistics(cupy):
    x = (1000 + randn(40, 2, 5, 3)).astype("f4")
    layer = nn.SpatialBatchNormalization(2, 0, 1, False).cuda()
    layer.running_var = torch.CudaTensor(2, 2).zero().select(2, 1)
    exact = x.astype("f8")
    mean, variance = exact.mean((0, 2, 3), keepdims=True), exact.var((0, 2, 3), keepdims=True)
    assert_allclose(on_host(layer.forward(cupy.asarray(x))), (exact - mean) / variance**0.5, atol=1e-4)
    assert_allclose(on_host(layer.running_var), exact.var((0, 2, 3), ddof=1), 1e-5)


def test_arrays_that_do_not_fit_never_reach_a_kernel(cupy):
    x, ones = cupy.ones((2, 3), "f4"), cupy.ones(3, "f4")
    assert ops.batch_norm(x, ones[:1] * 3, ones, None, None, 0).tolist() == [[-2] * 3] * 2
    assert ops.batch_norm(x, cupy.full(3, 3.0), ones, None, None, 0).tolist() == [[-2] * 3] * 2
    weights = Weights(cupy.ones((8, 3), "f4"), cupy.ones((8, 2), "f4"), cupy.ones(8, "f4"))
    with pytest.raises(ValueError, match="broadcast"):
        recur("lstm", x[None], (cupy.ones((2, 2), "f4"), cupy.ones((3, 2), "f4")), weights)


def test_launches_of_max(cupy, counting):
    layer, x = nn.Max(2).cuda(), torch.randn(4, 5, 6).cuda()
    layer.backward(x, layer.forward(x))
    with counting() as forward:
        y = layer.forward(x)
    with counting() as backward:
        layer.backward(x, y)
    assert (forward.launches, backward.launches) == (1, 1)


@pytest.mark.parametrize("mode", ["training", "evaluate"])
def test_launches_of_batch_norm(cupy, counting, mode):
    layer, x = getattr(nn.SpatialBatchNormalization(3).cuda(), mode)(), torch.randn(4, 3, 6, 6).cuda()
    layer.forward(x)
    with counting() as counts:
        layer.forward(x)
    assert counts.launches == 2


@pytest.mark.parametrize("steps", [1, 5])
def test_launches_of_an_lstm(cupy, counting, steps):
    x, state = cupy.ones((steps, 2, 3), "f4"), (cupy.ones((2, 4), "f4"),) * 2
    weights = Weights(cupy.ones((16, 3), "f4"), cupy.ones((16, 4), "f4"), cupy.ones(16, "f4"))
    with counting() as counts:
        recur("lstm", x, state, weights)
    assert counts.launches == 1 + 2 * steps


def test_the_switch_turns_the_kernels_off(cupy, monkeypatch):
    monkeypatch.setenv("TORCH7_NN_FAST", "0")
    monkeypatch.setattr(cuda.Kernels, "launch", lambda *_: pytest.fail("launched a kernel"))
    assert ops.extreme(cupy.asarray([1, np.nan, 3, np.nan], "f4"), 0)[1].tolist() == [1]


def test_masks_come_from_philox(cupy):
    """The words are Random123's known answer for a counter and a key of zeros."""
    mask = cupy.empty(4, "f4")
    for place, word in enumerate([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]):
        for above in 0, 1:
            cuda.bernoulli(mask, (word + above) / 2**32, (0, 0))
            assert mask.tolist()[place] == above


@pytest.mark.parametrize("type", ["torch.CudaTensor", "torch.CudaHalfTensor"])
def test_masks_drawn_on_the_gpu(cupy, masks_on_gpu, type):
    layer, x = nn.Dropout(0.75).type(type), torch.ones(40_001).type(type)
    torch.manualSeed(3)
    first, second = on_host(layer.forward(x)), on_host(layer.forward(x))
    assert set(first) == {0, 4}
    assert (first > 0).mean() == pytest.approx(1 / 4, abs=0.01)
    assert (first * second > 0).mean() == pytest.approx(1 / 16, abs=0.006)
    assert_array_equal(on_host(layer.backward(x, x)), second)
    torch.manualSeed(3)
    assert_array_equal(on_host(layer.forward(x)), first)
    assert [ops.bernoulli((999,), p, "f4", "cuda").get().sum() for p in (0, 1)] == [0, 999]


def test_masks_drawn_on_the_gpu_copy_nothing(cupy, counting, masks_on_gpu):
    layer, x = nn.Dropout().cuda(), torch.ones(100).cuda()
    with counting() as on_gpu:
        layer.forward(x)
    ops.draw_masks_on_gpu(False)
    with counting() as by_default:
        layer.forward(x)
    assert (on_gpu.bytes_to_device, by_default.bytes_to_device) == (0, 400)
