"""Convolution of any rank, and its two adjoints, as matrix products over patches."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from nn.ops.backend import Array, device_of, namespace
from nn.ops.dispatch import Spec, op
from nn.ops.linalg import WORTH_A_THREAD, product
from nn.ops.shape import along_channels, pad
from nn.ops.sizes import Shape
from nn.ops.threads import for_each, holds_blas, pool_size, shares
from nn.ops.window import Window, gather_patches, scatter_patches

WORKING_BYTES = 1 << 29
"""What the patches, products and padded input of one block may take, give or take a factor of two."""
_CACHED_BYTES = 1 << 20
_FEWEST_COLUMNS = 384  # BLAS repacks the weights for every block, which thinner blocks would not repay

Block = tuple[slice, ...]
"""Some samples, and a range of their windows along each spatial axis."""


def _threads(x: Array) -> int:
    return pool_size() if device_of(x) == "cpu" else 1


def _run(task: Callable[[Any], None], items: list[Any], x: Array) -> None:
    if device_of(x) == "cpu":
        for_each(task, items)
    else:
        for item in items:
            task(item)


def _fewest_blocks(grid: Shape, channels: int, outputs: int, window: Window, like: Array) -> int:
    """How many blocks keep within `WORKING_BYTES`, for a `grid` of samples x *windows."""
    elements = channels * (prod(window.kernel) + prod(window.stride)) + outputs  # for each window
    return int(-(-prod(grid) * elements * like.itemsize // WORKING_BYTES))


def _cached_blocks(like: Array, depth: int, windows: int) -> int:
    """How many blocks make patches of `depth` elements fit the CPU's cache, and give each thread as many."""
    if device_of(like) != "cpu":
        return 1
    count = windows // max(_CACHED_BYTES // (depth * like.itemsize), _FEWEST_COLUMNS)
    return count + -count % pool_size() if count > 1 else 1


def _whole(size: Shape) -> Block:
    return tuple([slice(0, length) for length in size])


def _split(grid: Shape, count: int) -> list[Block]:
    """At least `count` blocks if there are as many windows, each a run of consecutive ones."""
    size, rest = grid[0], grid[1:]
    if count <= size or not rest:
        return [(part, *_whole(rest)) for part in shares(size, count)]
    parts = _split(rest, -(-count // max(size, 1)))
    return [(slice(i, i + 1), *part) for i in range(size) for part in parts]


def _blocks(x: Array, y: Array, window: Window) -> list[Block]:
    grid = (len(y), *y.shape[2:])
    count = _cached_blocks(x, x.shape[1] * prod(window.kernel), prod(grid))
    if count > 1 and not holds_blas():
        count //= 4  # its threads share each block, and meet after it
    return _split(grid, max(count, _fewest_blocks(grid, x.shape[1], y.shape[1], window, x)))


def _part(maps: Array, block: Block) -> Array:
    return maps[(block[0], slice(None), *block[1:])]


def _reach(block: Block, window: Window, size: Shape) -> tuple[Block, list[tuple[int, int]]]:
    """The part of maps of `size` that a block's windows cover, and the padding before and after it along each axis."""
    region, widths = [block[0]], []
    for part, length, stride, padding, extent in zip(block[1:], size, window.stride, window.padding, window.extent):
        start, span = part.start * stride - padding, (part.stop - part.start - 1) * stride + extent
        first, last = (min(max(place, 0), length) for place in (start, start + span))
        before = min(max(-start, 0), span)
        region.append(slice(first, last))
        widths.append((before, span - before - (last - first)))
    return tuple(region), widths


def _unpadded(window: Window) -> Window:
    return Window(window.kernel, window.stride, (0,) * window.rank, window.dilation)


def _columns(x: Array, y: Array, block: Block, window: Window, groups: int) -> Array:
    """The patches for a block of `y`, as `_matrices`. Only the part of `x` that they cover is padded."""
    if block[1:] == _whole(y.shape[2:]):
        return _matrices(gather_patches(x[block[0]], window), groups, window.rank)
    region, widths = _reach(block, window, x.shape[2:])
    part = pad(_part(x, region), [(0, 0), (0, 0), *widths]) if any(map(any, widths)) else _part(x, region)
    return _matrices(gather_patches(part, _unpadded(window)), groups, window.rank)


def _matrices(maps: Array, groups: int, rank: int = 0) -> Array:
    """Maps, or patches with `rank` kernel axes, as groups x the rest of a group x windows.

    Samples go side by side, so that small maps still make wide matrices.
    """
    moved = maps.transpose(*range(1, 2 + rank), 0, *range(2 + rank, maps.ndim))
    matrices = moved.reshape(groups, prod(moved.shape[: 1 + rank]) // groups, -1)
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
    filters = weight.reshape(groups, len(weight) // groups, -1)
    y = namespace(x).empty((len(x), len(weight), *window.output_size(x.shape[2:])), x.dtype)

    def multiply(block: Block) -> None:
        columns, target = _columns(x, y, block, window, groups), _part(y, block)
        if len(target) == 1:
            product(filters, columns, target.reshape(*filters.shape[:2], -1))  # still a view
        else:
            target[...] = product(filters, columns).reshape(len(weight), -1, *target.shape[2:]).swapaxes(0, 1)
        if bias is not None:
            target += along_channels(bias, y.ndim)

    _run(multiply, _blocks(x, y, window), x)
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

    grid = (len(grad), *grad.shape[2:])
    fewest = _fewest_blocks(grid, channels, len(weight), window, grad)
    if fewest > len(grad) and prod(grid[1:]) > 1:  # even one sample is too large
        result = xp.zeros((len(grad), channels, *size), grad.dtype)
        for block in _split(grid, fewest):
            region, widths = _reach(block, window, size)
            target = _part(result, region)
            spans = tuple(length + sum(pair) for length, pair in zip(target.shape[2:], widths))
            inside = [slice(before, span - after) for span, (before, after) in zip(spans, widths)]
            target += conv_input_gradient(_part(grad, block), weight, _unpadded(window), spans, groups)[(..., *inside)]
        return result

    result = xp.empty((len(grad), channels, *size), grad.dtype)
    parts = _channel_parts(grad, channels, groups, work=grad.size * channels * taps)
    count = max(_cached_blocks(grad, channels * taps // len(parts), prod(grid)), fewest)

    def scatter(task: tuple[slice, slice]) -> None:
        samples, part = task
        filters = weight[:, part].reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
        matrices = _matrices(grad[samples], groups)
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
        maps = x[:, part]
        total = result[:, part].reshape(groups, len(result) // groups, -1)  # still a view
        for number, block in enumerate(_blocks(maps, grad, window)):
            rows, columns = _matrices(_part(grad, block), groups), _columns(maps, grad, block, window, groups)
            if number:
                total += product(rows, columns.swapaxes(1, 2))
            else:
                product(rows, columns.swapaxes(1, 2), total)
            del rows, columns  # before the next are made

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
