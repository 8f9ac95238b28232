"""Convolution of any rank, and its two adjoints, as matrix products over patches."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from nn.ops.backend import Array, device_of, namespace
from nn.ops.dispatch import Spec, op
from nn.ops.linalg import WORTH_A_THREAD, product
from nn.ops.shape import along_channels
from nn.ops.sizes import Shape
from nn.ops.threads import for_each, holds_blas, pool_size, shares
from nn.ops.window import Window, gather_patches, scatter_patches

_BLOCK_BYTES = {"cpu": 1 << 20, "cuda": 1 << 29}
_FEWEST_COLUMNS = 384  # BLAS repacks the weights for every block, which thinner blocks would not repay

Block = tuple[slice, slice]
"""Some samples, and some rows of their windows."""


def _threads(x: Array) -> int:
    return pool_size() if device_of(x) == "cpu" else 1


def _run(task: Callable[[Any], None], items: list[Any], x: Array) -> None:
    if device_of(x) == "cpu":
        for_each(task, items)
    else:
        for item in items:
            task(item)


def _block_count(x: Array, depth: int, windows: int) -> int:
    """How many blocks make patches of `depth` elements fit the cache, and give each thread as many."""
    count = windows // max(_BLOCK_BYTES[device_of(x)] // (depth * x.itemsize), _FEWEST_COLUMNS)
    return count + -count % _threads(x) if count > 1 else 1


def _blocks(patches: Array, rank: int) -> list[Block]:
    samples, rows, depth = len(patches), patches.shape[2 + rank], prod(patches.shape[1 : 2 + rank])
    count = _block_count(patches, depth, patches.size // depth)
    if count > 1 and not holds_blas():
        count //= 4  # its threads share each block, and meet after it
    if count <= samples:
        return [(part, slice(None)) for part in shares(samples, count)]
    return [(slice(i, i + 1), part) for i in range(samples) for part in shares(rows, -(-count // samples))]


def _matrices(maps: Array, block: Block, groups: int, rank: int = 0) -> Array:
    """A block of maps, or of patches with `rank` kernel axes, as groups x the rest of a group x windows.

    Samples go side by side, so that small maps still make wide matrices.
    """
    part = maps[(block[0], *[slice(None)] * (1 + rank), block[1])]
    part = part.transpose(*range(1, 2 + rank), 0, *range(2 + rank, part.ndim))
    matrices = part.reshape(groups, prod(part.shape[: 1 + rank]) // groups, -1)
    for_blas = matrices.strides[2] == maps.itemsize and matrices.strides[1] >= matrices.shape[2] * maps.itemsize
    return matrices if for_blas else namespace(maps).ascontiguousarray(matrices)


def _convolved(x: Array, weight: Array, window: Window, **_: Any) -> Spec:
    return Spec((x.shape[0], weight.shape[0], *window.output_size(x.shape[2:])))


@op(_convolved)
def conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int = 1) -> Array:
    """Cross-correlation with a weight of outputs x inputs/groups x *kernel.

    Args:
        weight: The filters.
        bias: One number for each output channel, or None.
        window: The kernel's size, stride, padding and dilation.
        groups: How many equal blocks the channels fall into, each with its own filters.
    """
    patches = gather_patches(x, window)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    y = namespace(x).empty((len(x), len(weight), *patches.shape[2 + window.rank :]), x.dtype)

    def multiply(block: Block) -> None:
        columns, target = _matrices(patches, block, groups, window.rank), y[block[0], :, block[1]]
        if len(target) == 1:
            product(filters, columns, target.reshape(*filters.shape[:2], -1))  # still a view
        else:
            target[...] = product(filters, columns).reshape(len(weight), -1, *target.shape[2:]).swapaxes(0, 1)
        if bias is not None:
            target += along_channels(bias, y.ndim)

    _run(multiply, _blocks(patches, window.rank), x)
    return y


def conv_input_gradient(grad: Array, weight: Array, window: Window, size: Shape, groups: int = 1) -> Array:
    """The gradient of `conv` for an input whose maps have `size`."""
    xp, channels, taps = namespace(grad), weight.shape[1] * groups, prod(window.kernel)
    margins = tuple(extent - 1 - padding for extent, padding in zip(window.extent, window.padding))
    gathers = taps == 1 or (2 * channels < prod(size) < 2 * prod(grad.shape[2:]) and len(weight) <= 4 * channels)
    if set(window.stride) == {1} and min(margins) >= 0 and gathers:
        # Gathering is faster than scattering, and with no stride this is a convolution with the kernel turned round.
        turned = weight.reshape(groups, -1, weight.shape[1], taps)[..., ::-1].transpose(0, 2, 1, 3)
        mirrored = Window(window.kernel, window.stride, margins, window.dilation)
        if mirrored.output_size(grad.shape[2:]) == tuple(size):
            return conv(grad, turned.reshape(channels, -1, *window.kernel), None, mirrored, groups)

    result = xp.empty((len(grad), channels, *size), grad.dtype)
    parts = _channel_parts(grad, channels, groups, work=grad.size * channels * taps)
    count = _block_count(grad, channels * taps // len(parts), grad.size // len(weight))

    def scatter(task: tuple[slice, slice]) -> None:
        samples, part = task
        filters = weight[:, part].reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
        matrices = _matrices(grad, (samples, slice(None)), groups)
        if groups == 1 and 8 * grad.shape[-1] <= weight[:, part].shape[1]:
            # The same product with channels last in memory, which gives NumPy longer runs to add than short rows do.
            columns = product(matrices[0].T, filters[0].T).T
        else:
            columns = product(filters, matrices)
        patches = columns.reshape(-1, *window.kernel, samples.stop - samples.start, *grad.shape[2:])
        result[samples, part] = scatter_patches(xp.moveaxis(patches, 1 + window.rank, 0), window, size)

    _run(scatter, [(samples, part) for samples in shares(len(grad), count) for part in parts], grad)
    return result


def conv_weight_gradient(x: Array, grad: Array, window: Window, groups: int = 1) -> Array:
    """The gradient of `conv` for its weight."""
    result = namespace(x).empty((grad.shape[1], x.shape[1] // groups, *window.kernel), x.dtype)

    def accumulate(part: slice) -> None:
        patches = gather_patches(x[:, part], window)
        total = result[:, part].reshape(groups, len(result) // groups, -1)  # still a view
        for number, block in enumerate(_blocks(patches, window.rank)):
            factors = _matrices(grad, block, groups), _matrices(patches, block, groups, window.rank).swapaxes(1, 2)
            if number:
                total += product(*factors)
            else:
                product(*factors, total)

    _run(accumulate, _channel_parts(x, x.shape[1], groups, work=grad.size * result[0].size), x)
    return result


def _channel_parts(like: Array, channels: int, groups: int, work: int) -> list[slice]:
    """The input channels of each thread, in the adjoints. No two then read one weight or write one result."""
    most = min(channels // 8, work // WORTH_A_THREAD) if groups == 1 else 1
    return shares(channels, min(most, _threads(like))) if most > 1 else [slice(None)]


def _spread_out(x: Array, weight: Array, window: Window, extra: Shape, groups: int, **_: Any) -> Spec:
    return Spec((x.shape[0], weight.shape[1] * groups, *window.input_size(x.shape[2:], extra)))


@op(_spread_out)
def conv_transpose(x: Array, weight: Array, bias: Array | None, window: Window, extra: Shape, groups: int = 1) -> Array:
    """Torch7's full convolution, with a weight of inputs x outputs/groups x *kernel.

    `extra`, Torch7's adj, lengthens each axis of the result.

    Args:
        weight: The filters.
        bias: One number for each output channel, or None.
        window: The kernel's size, stride, padding and dilation.
        extra: How much is added to the end of each spatial axis of the result.
        groups: How many equal blocks the channels fall into, each with its own filters.
    """
    y = conv_input_gradient(x, weight, window, window.input_size(x.shape[2:], extra), groups)
    if bias is not None:
        y += along_channels(bias, y.ndim)
    return y
