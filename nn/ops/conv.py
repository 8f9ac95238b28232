"""Convolution of any rank, and its two adjoints, as matrix products over patches."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from nn.ops.backend import Array, device_of, namespace
from nn.ops.dispatch import Spec, op
from nn.ops.shape import along_channels
from nn.ops.sizes import Shape
from nn.ops.threads import for_each, thread_count
from nn.ops.window import Window, gather_patches, scatter_patches

_CACHE_BYTES = 1 << 20
_GPU_BYTES = 1 << 29
_FEWEST_COLUMNS = 384  # BLAS repacks the weights for every block, which thinner blocks would not repay

Block = tuple[slice, slice]


def _blocks(patches: Array, rank: int) -> list[Block]:
    """Cuts the patches into (samples, rows of windows) that fit the cache."""
    samples, rows = patches.shape[0], patches.shape[2 + rank]
    depth, width = prod(patches.shape[1 : 2 + rank]), prod(patches.shape[3 + rank :])
    budget = _CACHE_BYTES if device_of(patches) == "cpu" else _GPU_BYTES
    step = -(-max(budget // (depth * patches.itemsize), _FEWEST_COLUMNS) // width)
    if step >= rows:
        step //= rows
        return [(slice(i, i + step), slice(None)) for i in range(0, samples, step)]
    step = -(-rows // -(-rows // step))
    return [(slice(i, i + 1), slice(j, j + step)) for i in range(samples) for j in range(0, rows, step)]


def _columns(patches: Array, block: Block, rank: int, groups: int) -> Array:
    """One block of patches as matrices: samples x groups x inputs of a group x windows."""
    part = patches[(block[0], *[slice(None)] * (1 + rank), block[1])]
    return namespace(part).ascontiguousarray(part).reshape(len(part), groups, -1, prod(part.shape[2 + rank :]))


def _run(task: Callable[[Any], None], items: list[Any], x: Array) -> None:
    if device_of(x) == "cpu":
        for_each(task, items)
    else:
        for item in items:
            task(item)


def _convolved(x: Array, weight: Array, window: Window, **_: Any) -> Spec:
    return Spec((x.shape[0], weight.shape[0], *window.output_size(x.shape[2:])))


@op(_convolved)
def conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int = 1) -> Array:
    """Cross-correlation with a weight of outputs x inputs/groups x *kernel."""
    patches = gather_patches(x, window)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    y = namespace(x).empty((len(x), len(weight), *patches.shape[2 + window.rank :]), x.dtype)

    def multiply(block: Block) -> None:
        columns = _columns(patches, block, window.rank, groups)
        target = y[block[0], :, block[1]].reshape(len(columns), groups, -1, columns.shape[3])  # still a view
        namespace(x).matmul(filters, columns, out=target)
        if bias is not None:
            target += bias.reshape(groups, -1, 1)

    _run(multiply, _blocks(patches, window.rank), x)
    return y


def conv_input_gradient(grad: Array, weight: Array, window: Window, size: Shape, groups: int = 1) -> Array:
    """The gradient of `conv` for an input whose maps have `size`."""
    xp, channels = namespace(grad), weight.shape[1] * groups
    margins = tuple(extent - 1 - padding for extent, padding in zip(window.extent, window.padding))
    if set(window.stride) == {1} and min(margins) >= 0 and 2 * channels < prod(size) < 2 * prod(grad.shape[2:]):
        # Gathering is faster than scattering, and with no stride this is a convolution with the kernel turned round.
        turned = weight.reshape(groups, -1, weight.shape[1], prod(window.kernel))[..., ::-1].transpose(0, 2, 1, 3)
        mirrored = Window(window.kernel, window.stride, margins, window.dilation)
        if mirrored.output_size(grad.shape[2:]) == tuple(size):
            return conv(grad, turned.reshape(channels, -1, *window.kernel), None, mirrored, groups)

    filters = weight.reshape(groups, len(weight) // groups, -1).transpose(0, 2, 1)
    result = xp.empty((len(grad), channels, *size), grad.dtype)

    def scatter(samples: slice) -> None:
        part = grad[samples]
        # Samples go side by side, so that small maps still make wide matrices.
        columns = filters @ part.swapaxes(0, 1).reshape(groups, filters.shape[2], -1)
        patches = xp.moveaxis(columns.reshape(channels, *window.kernel, len(part), *grad.shape[2:]), 1 + window.rank, 0)
        result[samples] = scatter_patches(patches, window, size)

    step = min(-(-_FEWEST_COLUMNS // prod(grad.shape[2:])), -(-len(grad) // thread_count()))
    step = step if device_of(grad) == "cpu" else len(grad)
    _run(scatter, [slice(first, first + step) for first in range(0, len(grad), step)], grad)
    return result


def conv_weight_gradient(x: Array, grad: Array, window: Window, groups: int = 1) -> Array:
    """The gradient of `conv` for its weight."""
    patches = gather_patches(x, window)
    blocks = _blocks(patches, window.rank)
    shares = min(thread_count() if device_of(x) == "cpu" else 1, len(blocks))
    totals: list[Any] = [None] * shares

    def accumulate(share: int) -> None:
        for block in blocks[share::shares]:
            columns = _side_by_side(_columns(patches, block, window.rank, groups))
            part = grad[block[0], :, block[1]]
            part = _side_by_side(part.reshape(len(part), groups, grad.shape[1] // groups, -1))
            product = part @ columns.transpose(0, 2, 1)
            totals[share] = product if totals[share] is None else namespace(x).add(totals[share], product, out=product)

    _run(accumulate, list(range(shares)), x)
    return sum(totals[1:], totals[0]).reshape(grad.shape[1], x.shape[1] // groups, *window.kernel)


def _side_by_side(matrices: Array) -> Array:
    """samples x groups x rows x columns as groups x rows x the columns of all samples."""
    return matrices.transpose(1, 2, 0, 3).reshape(*matrices.shape[1:3], -1)


def _spread_out(x: Array, weight: Array, window: Window, extra: Shape, groups: int, **_: Any) -> Spec:
    return Spec((x.shape[0], weight.shape[1] * groups, *window.input_size(x.shape[2:], extra)))


@op(_spread_out)
def conv_transpose(x: Array, weight: Array, bias: Array | None, window: Window, extra: Shape, groups: int = 1) -> Array:
    """Torch7's full convolution, with a weight of inputs x outputs/groups x *kernel.

    `extra`, Torch7's adj, lengthens each axis of the result.
    """
    y = conv_input_gradient(x, weight, window, window.input_size(x.shape[2:], extra), groups)
    return y if bias is None else y + along_channels(bias, y.ndim)
