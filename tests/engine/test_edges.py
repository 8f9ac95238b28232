"""Layers at the limits of a kernel: work done in several parts, windows that rule a method out, reused memory."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import assert_close
from tests.support.models import branches, chain, randn


def assert_predicts(model, *shape):
    x = randn(*shape).astype("float32")
    expected = np.array(model.float().clone().double().forward(x.astype(float)), "float32")
    assert_close(model.predict(x), expected, 1e-5)
    assert model.explain(x).path == "kernels"


def test_each_sample_of_a_large_full_convolution_gets_its_own_residual(kernels):
    """A sample's patches take 2.5 MB, so the batch is not spread out all at once."""
    body = nn.SpatialFullConvolution(16, 16, 5, 5, 1, 1, 2, 2)
    assert_predicts(chain(branches(body, nn.Identity()), nn.CAddTable()), 3, 16, 40, 40)


@pytest.mark.parametrize(
    ("stride", "dilation"), [((1, 1), (2, 2)), ((1, 1), (1, 2)), ((1, 1), (2, 1)), ((1, 2), (1, 1)), ((2, 1), (1, 1))]
)
def test_3x3_convolution_that_does_not_suit_winograd(kernels, stride, dilation):
    assert_predicts(nn.SpatialDilatedConvolution(16, 16, 3, 3, *stride, 1, 1, *dilation), 2, 16, 24, 24)


def test_a_view_of_a_layers_output_outlives_later_layers(kernels):
    """The maps need no padding and outgrow what earlier runs left, so the view can be of a kernel's own memory."""

    def conv():
        return nn.SpatialConvolution(16, 16, 1, 1)

    early, late = chain(conv(), nn.Narrow(3, 2, 4)), chain(conv(), conv(), conv(), nn.Narrow(3, 2, 4))
    assert_predicts(chain(branches(early, late), nn.CSubTable()), 1, 16, 256, 256)


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("method", ["forward", "predict"])
def test_max_pooling_skips_nan_in_a_window_of_any_size(method, size):
    x = randn(1, 2, size, size)
    x[0, 0, 1, 0] = np.nan
    output = getattr(nn.SpatialMaxPooling(size, size), method)(x)
    np.testing.assert_array_equal(output, np.nanmax(x, (2, 3), keepdims=True))
