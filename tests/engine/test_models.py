"""Small models on the kernels, against `forward` in double precision, which the recorded cases hold to Torch7."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nn
from nn.ops import fast
from nn.ops.conv import conv_input_gradient, conv_weight_gradient
from nn.ops.linalg import product
from tests.cases.recorded import assert_close
from tests.support import models

pytest.importorskip("llvmlite")
threadpoolctl = pytest.importorskip("threadpoolctl")

Conv, Full = nn.SpatialConvolution, nn.SpatialFullConvolution


pytestmark = pytest.mark.usefixtures("kernels")


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def chain(*modules):
    return models.chain(*modules).float().evaluate()


def norm(planes):
    layer = nn.SpatialBatchNormalization(planes)
    layer.running_mean.normal(), layer.running_var.uniform(0.5, 2), layer.bias.normal()
    return layer


def residual(*body):
    return chain(nn.ConcatTable().add(chain(*body)).add(nn.Identity()), nn.CAddTable(True), nn.ReLU(True))


def assert_predicts(model, x):
    expected = np.array(model.clone().double().forward(x.astype(float)), np.float32)
    assert_close(model.predict(x), expected, 1e-5)
    assert model.explain(x).path == "kernels"


NETS = {
    "winograd": (lambda: [Conv(9, 17, 3, 3, 1, 1, 1, 1), nn.ReLU(True), Conv(17, 3, 3, 3)], (2, 9, 19, 22)),
    "wide padding": (lambda: [Conv(16, 16, 3, 3, 1, 1, 4, 0), nn.LeakyReLU(0.1)], (1, 16, 21, 9)),
    "strided": (
        lambda: [Conv(3, 20, 7, 5, 2, 3, 3, 1), norm(20), nn.PReLU(20), Conv(20, 5, 1, 1, 2, 2)],
        (3, 3, 17, 20),
    ),
    "dilated": (lambda: [nn.SpatialDilatedConvolution(5, 7, 3, 2, 1, 2, 2, 1, 2, 3)], (2, 5, 13, 11)),
    "residual": (lambda: [residual(Conv(10, 4, 1, 1), Conv(4, 10, 3, 3, 1, 1, 1, 1), norm(10))] * 2, (2, 10, 15, 15)),
    "full": (lambda: [Full(6, 18, 4, 4), norm(18), nn.ReLU(), Full(18, 3, 3, 5, 2, 3, 1, 2, 1, 2)], (5, 6, 1, 2)),
    "full and residual": (lambda: [residual(Full(7, 7, 3, 3, 1, 1, 1, 1))], (3, 7, 6, 5)),
    "pooled": (lambda: [Conv(3, 5, 1, 1), nn.SpatialMaxPooling(3, 2, 2, 2, 1, 0).ceil(), nn.Tanh()], (2, 3, 9, 12)),
    "one sample": (lambda: [Conv(8, 8, 3, 3), nn.ReLU(), nn.SpatialMaxPooling(2, 2), Conv(8, 2, 2, 2)], (8, 20, 20)),
    "linear": (lambda: [nn.Linear(300, 250), nn.ReLU(), nn.Linear(250, 270)], (7, 300)),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", NETS)
def test_layers(name, threads):
    nn.torch.setnumthreads(threads)
    assert_predicts(chain(*NETS[name][0]()), noise(*NETS[name][1]))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["winograd", "pooled", "full"])
def test_what_is_not_finite_spreads_no_further_than_in_forward(name, value):
    model, x = chain(*NETS[name][0]()), noise(*NETS[name][1])
    model.predict(x)
    x[0, 1, 0, 1] = value
    assert_close(model.predict(x), np.array(model.forward(x)), 1e-5)
    assert_predicts(model, noise(*x.shape))  # and nothing of it lingers in reused memory


def test_ties_on_a_flat_image_decide_unpooling_as_in_forward():
    pool = nn.SpatialMaxPooling(2, 2)
    model = chain(Conv(16, 16, 3, 3), nn.Tanh(), pool, nn.SpatialMaxUnpooling(pool))
    y = model.predict(np.broadcast_to(noise(1, 16, 1, 1), (1, 16, 34, 34)))
    assert y[..., ::2, ::2].all()
    assert np.count_nonzero(y) == y.size // 4


def test_packed_weights_follow_an_edit():
    model, x = chain(*NETS["winograd"][0]()), noise(*NETS["winograd"][1])
    first = model.predict(x)
    kept, weight = first.copy(), model.get(1).weight.numpy()
    for edit in (lambda: weight.__imul__(2)), (lambda: model.get(3).bias.add(1)), (lambda: model.remove(2)):
        edit()
        assert_predicts(model, x)
    np.testing.assert_array_equal(first, kept)


def test_several_threads_get_their_own_answers():
    model = chain(*NETS["residual"][0]())
    inputs = [noise(1 + i % 3, 10, 15 + i, 15) for i in range(12)]
    expected = [model.predict(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for got, wanted in zip(pool.map(model.predict, inputs * 3), expected * 3):
            np.testing.assert_array_equal(got, wanted)


def test_the_hosts_blas_settings_return():
    before = threadpoolctl.threadpool_info()
    nn.torch.setnumthreads(1)
    assert_predicts(chain(*NETS["linear"][0]()), noise(*NETS["linear"][1]))
    assert threadpoolctl.threadpool_info()[: len(before)] == before


@pytest.mark.parametrize("shapes", [((301, 200), (200, 90)), ((2, 90, 200), (200, 301)), ((1, 3000), (3000, 2000))])
def test_product_in_parts(shapes):
    a, b = (noise(*shape).astype(float) for shape in shapes)
    nn.torch.setnumthreads(3)
    assert_close(product(a, b), np.einsum("...ij,jk->...ik", a, b), 1e-12)


def test_small_work_does_not_load_the_compiler(monkeypatch):
    monkeypatch.delenv(fast.SWITCH)
    program = (
        "import sys, numpy, nn; nn.SpatialConvolution(16, 16, 3, 3).float().predict(numpy.ones((1, 16, 32, 32)));"
        "print('llvmlite' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("samples", "size", "stride", "groups"), [(1, 70, 1, 1), (5, 25, 2, 1), (2, 60, 1, 4), (40, 6, 1, 1)]
)
def test_convolution_in_blocks(threads, samples, size, stride, groups):
    """Against the definition, on enough work to be cut up. The gradients are its adjoints."""
    nn.torch.setnumthreads(threads)
    x, weight = noise(samples, 40, size, size + 1).astype(float), noise(24, 40 // groups, 3, 3).astype(float)
    window = nn.ops.Window((3, 3), (stride, stride), (1, 1))
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    grouped = np.stack(np.split(patches[:, :, ::stride, ::stride], groups, 1)), np.stack(np.split(weight, groups))
    y = np.concatenate(np.einsum("gncyxij,gocij->gnoyx", *grouped, optimize=True), 1)
    assert_close(nn.ops.conv(x, weight, None, window, groups), y, 1e-12)
    grad = noise(*y.shape).astype(float)
    assert np.vdot(conv_input_gradient(grad, weight, window, x.shape[2:], groups), x) == pytest.approx(np.vdot(grad, y))
    assert np.vdot(conv_weight_gradient(x, grad, window, groups), weight) == pytest.approx(np.vdot(grad, y))
