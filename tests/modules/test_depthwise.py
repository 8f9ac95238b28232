"""Where THNN's depthwise convolution has a wrong gradient, ours is the derivative."""

import pytest

import nn


@pytest.mark.parametrize("size", [(4, 4), (3, 5)], ids=["square", "oblong"])
def test_gradients_from_a_slice_of_a_concat(size):
    layer, x = nn.SpatialDepthWiseConvolution(3, 2, 3, 3, 1, 1, 1, 1), nn.torch.Tensor(2, 3, *size)
    model = nn.Concat(2).add(layer).add(nn.SpatialDepthWiseConvolution(3, 1, 3, 3, 1, 1, 1, 1))
    assert nn.Jacobian.testJacobian(model, x) < 1e-8
    assert nn.Jacobian.testJacobianParameters(model, x, layer.weight, layer.gradWeight) < 1e-8
