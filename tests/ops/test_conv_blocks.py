"""A convolution and its adjoints work block by block, within a bound on memory."""

import tracemalloc
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nn.ops import Window, conv
from nn.ops.conv import conv_input_gradient, conv_weight_gradient
from tests.support.models import randn

CONV = import_module("nn.ops.conv")  # in nn.ops, the function hides it


def direct(x, weight, window, groups):
    """The definition, one position of the kernel at a time."""
    padded = np.pad(x, [(0, 0), (0, 0), *[(width, width) for width in window.padding]])
    counts, y = window.output_size(x.shape[2:]), 0
    for tap, places in window.taps(counts):
        seen = padded[(..., *places)].reshape(len(x), groups, -1, *counts)
        y = y + np.einsum("ngc...,goc->ngo...", seen, weight[(..., *tap)].reshape(groups, -1, weight.shape[1]))
    return y.reshape(len(x), -1, *counts)


@pytest.mark.parametrize("room", [1, 900, 9000])
@pytest.mark.parametrize(
    ("size", "window", "groups"),
    [
        ((9,), Window((3,), (2,), (1,)), 1),
        ((7, 6), Window((3, 2), (1, 1), (1, 0), (2, 1)), 2),
        ((6, 7), Window((2, 3), (3, 2), (5, 4)), 1),  # some windows lie wholly in the padding
        ((4, 3, 5), Window((2, 2, 3), (2, 1, 2), (1, 0, 1)), 2),
    ],
)
def test_any_blocks_give_the_same_numbers(monkeypatch, room, size, window, groups):
    monkeypatch.setattr(CONV, "WORKING_BYTES", room)
    x, weight = randn(2, 4, *size), randn(6, 4 // groups, *window.kernel)
    want = direct(x, weight, window, groups)
    assert_allclose(conv(x, weight, None, window, groups), want, atol=1e-12)
    # An adjoint is defined by <grad, conv(x, weight)> = <adjoint(grad), x>, and likewise for the weight.
    grad = randn(*want.shape)
    total = np.vdot(grad, want)
    assert np.vdot(conv_input_gradient(grad, weight, window, size, groups), x) == pytest.approx(total)
    assert np.vdot(conv_weight_gradient(x, grad, window, groups), weight) == pytest.approx(total)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(64, 8, 32, 32), (1, 8, 256, 256), (1, 8, 4, 16384)])
@pytest.mark.parametrize(("outputs", "kernel", "stride"), [(8, 3, 1), (8, 5, 2), (64, 1, 1)])
def test_working_memory_on_the_gpu(stand_in, monkeypatch, shape, outputs, kernel, stride):
    """In the proportion of the real bound, 2 GiB. The input alone is twice as large as that."""
    monkeypatch.setattr(CONV, "WORKING_BYTES", 1 << 18)
    window = Window((kernel, kernel), (stride, stride), (kernel // 2, kernel // 2))
    x, weight = stand_in.ones(shape, "f4"), stand_in.ones((outputs, 8, kernel, kernel), "f4")
    grad = conv(x, weight, None, window)
    for job in (
        lambda: conv(x, weight, None, window),
        lambda: conv_input_gradient(grad, weight, window, shape[2:]),
        lambda: conv_weight_gradient(x, grad, window),
    ):
        tracemalloc.start()
        result = job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - result.nbytes <= 1 << 20
