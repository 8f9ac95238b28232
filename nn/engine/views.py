"""Buffers, and strided views on them, before any memory exists. Most ops that move elements only change a view."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Any

import numpy as np

from nn.ops.sizes import Shape, replaced

CACHE_LINE = 64


class Region(IntEnum):
    """Where a buffer lies. Each input and then each output is a region too, numbered from ARRAYS."""

    CONSTANTS = 0
    ARENA = 1
    SCRATCH = 2
    """Each thread has its own, which holds nothing from one task to the next."""
    COUNTERS = 3
    ARRAYS = 4


@dataclass(eq=False)
class Buffer:
    """`size` bytes from `start` in a region. A constant's start is the address of its `array`."""

    size: int
    region: int = Region.ARENA
    start: int = 0
    array: Any = None

    @property
    def end(self) -> int:
        return self.start + self.size


@dataclass(frozen=True)
class View:
    """Elements of a buffer. The offset and the strides count elements, and an axis of size 1 has stride 0."""

    buffer: Buffer
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, dtype: Any = np.float32, inner: int = -1, region: int = Region.ARENA) -> View:
        """All of a new buffer, in C's order except that neighbours along `inner` are adjacent."""
        order = sorted(range(len(shape)), key=lambda axis: axis == inner % len(shape))
        strides = [prod(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
        whole = cls(Buffer(prod(shape) * np.dtype(dtype).itemsize, region), np.dtype(dtype), (), ())
        return whole.restrided(shape, strides)

    @classmethod
    def of(cls, array: Any, inner: int = -1) -> View:
        """A constant."""
        view = cls.dense(array.shape, array.dtype, inner, Region.CONSTANTS)
        view.buffer.array = np.require(np.moveaxis(array, inner, -1) if array.ndim else array, requirements=["C", "A"])
        view.buffer.start = view.buffer.array.ctypes.data
        return view

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def start(self) -> int:
        """The first element's place in its region, in bytes."""
        return self.buffer.start + self.offset * self.dtype.itemsize

    @property
    def inner(self) -> int | None:
        """The axis along which neighbours are adjacent."""
        return self.strides.index(1) if 1 in self.strides else None

    def is_adjacent_along(self, axis: int) -> bool:
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def array(self, memory: Any) -> Any:
        """This view for NumPy, given the memory of its region."""
        start = self.start
        if self.buffer.region == Region.CONSTANTS:
            memory, start = self.buffer.array, start - self.buffer.start
        return np.ndarray(self.shape, self.dtype, memory, start, [n * self.dtype.itemsize for n in self.strides])

    def map(self, change: Callable[[View], View]) -> View:
        return change(self)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        strides = [0 if size == 1 else stride for size, stride in zip(shape, strides)]
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def transposed(self, axes: Sequence[int]) -> View:
        return self.restrided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def with_last(self, axis: int) -> View:
        rank = len(self.shape)
        return self.transposed(sorted(range(rank), key=lambda other: other == axis % rank))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        stride = self.strides[axis]
        return self.restrided(
            replaced(self.shape, axis, count), replaced(self.strides, axis, stride * step), start * stride
        )

    def picked(self, axis: int, index: int) -> View:
        return self.restrided(replaced(self.shape, axis), replaced(self.strides, axis), index * self.strides[axis])

    def broadcast(self, shape: Shape) -> View:
        return self.restrided(shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def with_rank(self, rank: int, at: int = 0) -> View:
        """With axes of size 1 inserted before the axis `at`."""
        new = rank - len(self.shape)
        return self.restrided(
            (*self.shape[:at], *[1] * new, *self.shape[at:]), (*self.strides[:at], *[0] * new, *self.strides[at:])
        )

    def reshaped(self, shape: Shape) -> View | None:
        """None if that takes a copy."""
        (runs,) = merged([self], len(self.shape))
        left, strides = list(zip(runs.shape, runs.strides)), []
        for size in reversed(shape):
            length, stride = left.pop() if left else (1, 0)
            if size == 0 or length % size:
                return None
            strides.append(stride)
            if length > size:
                left.append((length // size, stride * size))
        return self.restrided(shape, strides[::-1])


def merged(views: Sequence[View], count: int) -> list[View]:
    """Views that agree in their first `count` sizes, with those axes joined wherever every view allows."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis, size in enumerate(views[0].shape[:count]):
        strides = [view.strides[axis] for view in views]
        if sizes and steps[-1] == [stride * size for stride in strides]:
            sizes[-1], steps[-1] = sizes[-1] * size, strides
        elif size != 1:
            sizes.append(size)
            steps.append(strides)
    return [
        view.restrided((*sizes, *view.shape[count:]), (*[step[i] for step in steps], *view.strides[count:]))
        for i, view in enumerate(views)
    ]


def aligned(shape: Shape, dtype: Any = np.float32) -> Any:
    """An uninitialised array that starts on a cache line."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)
