"""Ops of a training step that borrow the compiled kernels where the work is large. Each gives what its namesake in
`nn.ops` does, but for rounding, and leaves the work to that one otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from nn import ops
from nn.engine.plan import obstacle
from nn.ops import Array, Shape, Window, extremes, linalg
from nn.ops import conv as _plain_conv
from nn.ops.conv import conv_input_gradient as _plain_input_gradient
from nn.ops.conv import conv_weight_gradient as _plain_weight_gradient
from nn.ops.dispatch import RECORDER

_WORTH_KERNELS = 1 << 23  # multiplications in one op; low, since a step is seldom run just once
_FEWEST_WINDOWS, _FEWEST_SAMPLES = 128, 32
_NORM_PASSES = 400  # multiplications, in the time that NumPy takes for an element of a batch norm
_PASS = 64  # multiplications, in the time that NumPy takes to find the place of an extreme


def _borrowed(name: str, work: int, arrays: list[Array], *settings: Any, types: str = "f") -> list[Array] | None:
    """The results of one of the programs in `nn.engine.borrowing`, or None if NumPy is to do the work."""
    if RECORDER.get() is not None or not all(isinstance(x, np.ndarray) and x.size for x in arrays):
        return None
    if any(x.dtype.kind == "f" and x.dtype != arrays[0].dtype for x in arrays) or arrays[0].dtype.char not in types:
        return None
    if obstacle(work, _WORTH_KERNELS):
        return None
    from nn.engine import borrowing

    return borrowing.run(name, arrays, settings)


def _or_plain(results: list[Array] | None, plain: Callable[..., Array], *arguments: Any) -> Array:
    return results[0] if results else plain(*arguments)


def _given(*arrays: Array | None) -> list[Array]:
    return [array for array in arrays if array is not None]


def _convolution_work(windows: int, weights: int, window: Window) -> int:
    """None counts where BLAS does as well: with so few windows that packing the weights rules, or gaps between them."""
    return windows * weights if windows >= _FEWEST_WINDOWS and prod(window.kernel) >= prod(window.stride) else 0


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    results = None
    if RECORDER.get() is None and x.ndim == 2:
        work = len(x) * weight.size if len(x) >= _FEWEST_SAMPLES else 0
        results = _borrowed("linear", work, _given(x, weight, bias))
    return _or_plain(results, ops.linear, x, weight, bias)


def conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    results = None
    if RECORDER.get() is None:
        work = _convolution_work(len(x) * prod(window.output_size(x.shape[2:])), weight.size, window)
        results = _borrowed("conv", work, _given(x, weight, bias), window, groups)
    return _or_plain(results, _plain_conv, x, weight, bias, window, groups)


def conv_transpose(x: Array, weight: Array, bias: Array | None, window: Window, extra: Shape, groups: int) -> Array:
    results = None
    if RECORDER.get() is None:
        work = _convolution_work(x.size // x.shape[1], weight.size, window)
        results = _borrowed("conv_transpose", work, _given(x, weight, bias), window, tuple(extra), groups, True)
    return _or_plain(results, ops.conv_transpose, x, weight, bias, window, extra, groups)


def conv_input_gradient(grad: Array, weight: Array, window: Window, size: Shape, groups: int) -> Array:
    spans = zip(grad.shape[2:], window.stride, window.extent, window.padding)
    covered = [(count - 1) * stride + extent - 2 * padding for count, stride, extent, padding in spans]
    extra = tuple(length - part for length, part in zip(size, covered))
    work = _convolution_work(grad.size // grad.shape[1], weight.size, window)
    results = _borrowed("conv_transpose", work, [grad, weight], window, extra, groups, False)
    return _or_plain(results, _plain_input_gradient, grad, weight, window, size, groups)


def conv_weight_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    outputs = grad.shape[1]
    work = _convolution_work(grad.size // outputs, outputs * x.shape[1] * prod(window.kernel), window)
    results = _borrowed("weight_gradient", work, [x, grad], window) if groups == 1 else None
    return _or_plain(results, _plain_weight_gradient, x, grad, window, groups)


def _as_rows(*maps: Array) -> list[Array] | None:
    """Maps as samples x channels x positions, if those are enough to fill vectors."""
    is_long = all(isinstance(x, np.ndarray) and x.size and prod(x.shape[2:]) >= 16 for x in maps)
    return [x.reshape(*x.shape[:2], -1) for x in maps] if is_long else None


def batch_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> tuple[Array, Array, Array] | None:
    """The result by the batch's own statistics, with its mean and biased variance; or None."""
    if RECORDER.get() is not None or not (rows := _as_rows(x)):
        return None
    ones = np.ones(x.shape[1], x.dtype)
    affine = np.stack([ones if weight is None else weight, 0 * ones if bias is None else bias])
    results = _borrowed("batch_norm", _NORM_PASSES * x.size, [*rows, affine], float(eps))
    return (results[0].reshape(x.shape), results[1][0], results[1][1]) if results else None


def batch_norm_gradients(
    x: Array, grad: Array, mean: Array, scale: Array, weight: Array | None, for_input: bool
) -> tuple[Array, Array, Array] | None:
    """Those of the weight, the bias and, if asked, the input; or None. `scale` is 1 / the standard deviation."""
    if not (rows := _as_rows(x, grad)) or not mean.shape == scale.shape == x.shape[1:2]:
        return None
    saved = np.stack([mean, scale, np.ones_like(mean) if weight is None else weight.reshape(mean.shape)])
    results = _borrowed("batch_norm_gradients", _NORM_PASSES * x.size, [*rows, saved], for_input)
    return (results[0][0], results[0][1], results[1].reshape(x.shape) if for_input else None) if results else None


def sparse_product(a: Array, b: Array) -> Array:
    """a @ b for an `a` that may be mostly zeros, as gradients are behind Max or dropout."""
    results = None
    is_large = isinstance(a, np.ndarray) and a.ndim == b.ndim == 2 and min(*a.shape, b.shape[1]) >= 64
    if is_large and b.flags.c_contiguous and 3 * np.count_nonzero(a != 0) <= a.size:
        is_turned = not a.flags.c_contiguous
        results = _borrowed("sparse_product", a.size * b.shape[1], [a.T if is_turned else a, b], is_turned)
    return _or_plain(results, linalg.product, a, b)


def _on_slices(name: str, whole: Array, axis: int, values: Array, indices: Array, *settings: Any) -> bool:
    """Along the innermost axis, NumPy's argmax is as fast as memory."""
    inner = prod(whole.shape[axis + 1 :])
    if inner == 1 or not extremes.are_contiguous(whole, values, indices) or not whole.size:
        return False
    arrays = [whole.reshape(-1, whole.shape[axis], inner), values.reshape(-1, inner), indices.reshape(-1, inner)]
    return _borrowed(name, _PASS * whole.size, arrays, *settings, types="fd") is not None


def extreme_into(x: Array, axis: int, largest: bool, values: Array, indices: Array) -> None:
    if not _on_slices("extreme", x, axis, values, indices, largest):
        extremes.extreme_into(x, axis, largest, values, indices)


def spread(values: Array, indices: Array, axis: int, out: Array) -> None:
    """The indices count from 1."""
    if not _on_slices("spread", out, axis, values, indices):
        extremes.spread(values, indices, axis, out, origin=1)
