"""The kernels that training borrows, against NumPy in double precision."""

import numpy as np
import pytest

import nn
from nn import ops
from nn.engine import training
from nn.ops import fast
from nn.ops.conv import conv_input_gradient, conv_weight_gradient
from tests.cases.recorded import assert_close
from tests.engine.test_kernels import SEEDS, Draw


@pytest.fixture
def borrowed(kernels, monkeypatch):
    """The names of the programs that gave a result."""
    from nn.engine import borrowing

    names, run = [], borrowing.run

    def noting(name, *rest):
        results = run(name, *rest)
        names.extend([] if results is None else [name])
        return results

    monkeypatch.setattr(borrowing, "run", noting)
    return names


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_and_its_gradients(seed, borrowed):
    draw = Draw(seed)
    x = draw.maps()
    window = draw.window(x.ndim - 2, 2)
    weight, bias = draw.noise(outputs := draw.size(1, 100), x.shape[1], *window.kernel), draw.noise(outputs)
    grad = draw.noise(len(x), outputs, *window.output_size(x.shape[2:]))
    for ours, plain, arrays, settings in [
        (training.conv, ops.conv, (x, weight, bias), (window, 1)),
        (training.conv_input_gradient, conv_input_gradient, (grad, weight), (window, x.shape[2:], 1)),
        (training.conv_weight_gradient, conv_weight_gradient, (x, grad), (window, 1)),
    ]:
        expected = plain(*[array.astype(float) for array in arrays], *settings)
        assert_close(ours(*arrays, *settings), expected.astype("f"), 1e-5)
    assert borrowed == ["conv", "conv_transpose", "weight_gradient"]


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize(("samples", "inputs", "outputs"), [(33, 70, 301), (200, 19, 5), (64, 1, 64), (40, 600, 41)])
def test_linear(samples, inputs, outputs, has_bias, borrowed):
    layer, x = nn.Linear(inputs, outputs, has_bias).float().training(), Draw(0).noise(samples, inputs)
    expected = x.astype(float) @ layer.weight.numpy().T + (layer.bias.numpy() if has_bias else 0)
    assert_close(layer.forward(x).numpy(), expected.astype("f"), 1e-5)
    assert borrowed == ["linear"]


def test_forward_borrows_only_in_training_and_never_for_a_reference(borrowed):
    layer, x = nn.SpatialConvolution(3, 8, 1, 1).float(), Draw(0).noise(1, 3, 6, 6)
    layer.evaluate().forward(x)
    with fast.disabled():
        layer.training().backward(x, layer.forward(x))
    assert borrowed == []
    layer.forward(x)
    assert borrowed == ["conv"]


def test_weights_are_read_afresh_in_each_step(borrowed):
    layer, x = nn.SpatialConvolution(3, 8, 1, 1).float().noBias().training(), Draw(0).noise(1, 3, 6, 6)
    first = np.array(layer.forward(x))
    layer.weight.mul(2)
    np.testing.assert_array_equal(layer.forward(x), 2 * first)
    assert borrowed == ["conv"] * 2


@pytest.mark.parametrize(("layer", "dtype"), [(nn.Max, "float32"), (nn.Min, "float64")])
@pytest.mark.parametrize("dimension", [1, 2])
def test_extremes_take_the_first_tie_or_nan(layer, dtype, dimension, borrowed):
    x = Draw(0).noise(5, 40, 33).round().astype(dtype)
    x[1, 7:9, 3] = np.nan
    model, axis = layer(dimension).float() if dtype == "float32" else layer(dimension), dimension - 1
    places = np.expand_dims(x.argmax(axis) if layer is nn.Max else x.argmin(axis), axis)
    np.testing.assert_array_equal(model.forward(x), np.take_along_axis(x, places, axis).squeeze(axis))
    grad, expected = Draw(1).noise(*places.shape).astype(dtype), np.zeros_like(x)
    np.put_along_axis(expected, places, grad, axis)
    np.testing.assert_array_equal(model.backward(x, grad.squeeze(axis)), expected)
    assert borrowed == ["extreme", "spread"]


@pytest.mark.parametrize("shape", [(64, 64, 64), (70, 300, 131), (257, 65, 200)])
@pytest.mark.parametrize("odd", [None, "a", "b"])
def test_sparse_product(shape, odd, borrowed):
    a, b = Draw(0).noise(shape[1], shape[0]).T, Draw(1).noise(*shape[1:])
    a[abs(a) < 1.3] = 0
    if odd:
        (a if odd == "a" else b)[3, -1] = np.inf
    with np.errstate(invalid="ignore"):
        assert_close(training.sparse_product(a, b), (a.astype(float) @ b).astype(np.float32), 1e-5)
    assert borrowed == ([] if odd == "b" else ["sparse_product"])


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm(affine, borrowed):
    x, grad = 2 + Draw(0).noise(3, 5, 7, 9), Draw(1).noise(3, 5, 7, 9)
    single = nn.SpatialBatchNormalization(5, 1e-3, 0.1, affine).float()
    double = single.clone().double()
    for layer, dtype in (single, "f"), (double, "d"):
        layer.zeroGradParameters()
        layer.forward(x.astype(dtype))
        layer.backward(x.astype(dtype), grad.astype(dtype))
    for name in "output", "gradInput", "running_mean", "running_var", *(["gradWeight", "gradBias"] if affine else []):
        assert_close(single[name].numpy(), double[name].numpy().astype("f"), 1e-5, name)
    assert borrowed == ["batch_norm", *["batch_norm_gradients"] * (1 + affine)]
