"""Sliding windows of any rank: one function gathers patches, and its adjoint scatters them back.

Arrays are batch x channels x *spatial, with height before width.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from nn.errors import ArgumentError, ShapeError
from nn.ops.backend import Array, namespace
from nn.ops.shape import pad
from nn.ops.sizes import Shape, describe, example

Rounding = Literal["floor", "ceil", "ceil_inside"]


@dataclass(frozen=True)
class Window:
    """A window's geometry, with one entry for each spatial axis.

    Args:
        kernel: How many elements it covers.
        stride: The step from one window to the next.
        padding: How much is added on each side.
        dilation: The step between the elements that it covers.
        rounding: What becomes of a last window that overhangs the padded input: "floor" drops it, "ceil" keeps it,
            and "ceil_inside" keeps it unless it would start past the input.
    """

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape = ()
    rounding: Rounding = "floor"

    def __post_init__(self) -> None:
        if not self.dilation:
            object.__setattr__(self, "dilation", (1,) * len(self.kernel))
        if min(*self.kernel, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise ArgumentError(f"kernel, stride and dilation must be positive, and padding not negative: {self}")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def extent(self) -> Shape:
        """The span that one window covers."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilation))

    @property
    def trailing(self) -> Shape:
        """The padding after the input with which rounding down gives the same windows, at any input size."""
        if self.rounding == "floor":
            return self.padding
        widened = tuple(padding + stride - 1 for padding, stride in zip(self.padding, self.stride))
        if self.rounding == "ceil":
            return widened
        return tuple(min(padding, extent - 1) for padding, extent in zip(widened, self.extent))

    def output_size(self, size: Shape) -> Shape:
        """How many windows fit along each axis."""
        counts = tuple(
            (length + before + after - extent) // stride + 1
            for length, before, after, extent, stride in zip(
                size, self.padding, self.trailing, self.extent, self.stride
            )
        )
        if min(map(example, counts)) < 1:
            raise ShapeError(
                f"a map of {describe(size)} with padding {describe(self.padding)} is too small "
                f"for a window of {describe(self.extent)}"
            )
        return counts

    def input_size(self, counts: Shape, extra: Shape) -> Shape:
        """The smallest size that holds this many windows, plus `extra`."""
        size = tuple(
            (count - 1) * stride + extent - 2 * padding + more
            for count, stride, extent, padding, more in zip(counts, self.stride, self.extent, self.padding, extra)
        )
        if min(map(example, size)) < 1:
            raise ShapeError(f"a map of {describe(counts)} is too small for padding {describe(self.padding)}")
        return size

    def taps(self, counts: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each position in the kernel, with the slices of the padded map that it meets in `counts` windows."""
        for tap in product(*map(range, self.kernel)):
            starts = [position * step for position, step in zip(tap, self.dilation)]
            yield tap, tuple(slice(i, i + (n - 1) * s + 1, s) for i, n, s in zip(starts, counts, self.stride))


def gather_patches(x: Array, window: Window, fill: float = 0) -> Array:
    """Every window of `x` padded with `fill`, as a view of batch x channels x *kernel x *windows."""
    counts = window.output_size(x.shape[2:])
    if any(window.trailing) or any(window.padding):
        x = pad(x, [(0, 0), (0, 0), *zip(window.padding, window.trailing)], "constant", fill)
    steps = x.strides[2:]
    return namespace(x).lib.stride_tricks.as_strided(
        x,
        (*x.shape[:2], *window.kernel, *counts),
        (
            *x.strides[:2],
            *[step * dilation for step, dilation in zip(steps, window.dilation)],
            *[step * stride for step, stride in zip(steps, window.stride)],
        ),
    )


def scatter_patches(patches: Array, window: Window, size: Shape) -> Array:
    """The adjoint of `gather_patches`: adds each patch to its place in maps of `size`."""
    counts = patches.shape[2 + window.rank :]
    covered = [(n - 1) * stride + extent for n, stride, extent in zip(counts, window.stride, window.extent)]
    room = [max(span, before + length) for span, before, length in zip(covered, window.padding, size)]
    first_tap = patches[(slice(None), slice(None), *[0] * window.rank)]
    padded = namespace(patches).zeros_like(first_tap, shape=(*patches.shape[:2], *room))  # in its order in memory
    for tap, places in window.taps(counts):
        padded[(..., *places)] += patches[(slice(None), slice(None), *tap)]
    return padded[(..., *[slice(before, before + length) for before, length in zip(window.padding, size)])]
