"""Convolution of any rank, and its two adjoints, as matrix products over patches."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from nn.ops.backend import Array, device_of, namespace
from nn.ops.dispatch import Spec, op
from nn.ops.shape import along_channels
from nn.ops.sizes import Shape
from nn.ops.threads import for_each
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
        target = y[block[0], :, block[1]]
        product = (filters @ _columns(patches, block, window.rank, groups)).reshape(target.shape)
        target[...] = product if bias is None else product + along_channels(bias, y.ndim)

    _run(multiply, _blocks(patches, window.rank), x)
    return y


def conv_input_gradient(grad: Array, weight: Array, window: Window, size: Shape, groups: int = 1) -> Array:
    """The gradient of `conv` for an input whose maps have `size`."""
    filters = weight.reshape(groups, len(weight) // groups, -1).transpose(0, 2, 1)
    columns = filters @ grad.reshape(len(grad), groups, filters.shape[2], -1)
    return scatter_patches(columns.reshape(len(grad), -1, *window.kernel, *grad.shape[2:]), window, size)


def conv_weight_gradient(x: Array, grad: Array, window: Window, groups: int = 1) -> Array:
    """The gradient of `conv` for its weight."""
    patches = gather_patches(x, window)
    total = namespace(x).zeros((grad.shape[1], x.shape[1] // groups, *window.kernel), x.dtype)
    for block in _blocks(patches, window.rank):
        columns = _columns(patches, block, window.rank, groups)
        part = grad[block[0], :, block[1]].reshape(len(columns), groups, -1, columns.shape[3])
        total += (part @ columns.transpose(0, 1, 3, 2)).sum(axis=0).reshape(total.shape)
    return total


def _spread_out(x: Array, weight: Array, window: Window, extra: Shape, groups: int, **_: Any) -> Spec:
    return Spec((x.shape[0], weight.shape[1] * groups, *window.input_size(x.shape[2:], extra)))


@op(_spread_out)
def conv_transpose(x: Array, weight: Array, bias: Array | None, window: Window, extra: Shape, groups: int = 1) -> Array:
    """Torch7's full convolution, with a weight of inputs x outputs/groups x *kernel.

    `extra`, Torch7's adj, lengthens each axis of the result.
    """
    y = conv_input_gradient(x, weight, window, window.input_size(x.shape[2:], extra), groups)
    return y if bias is None else y + along_channels(bias, y.ndim)
