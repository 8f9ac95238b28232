"""Tensors as a forward pass sees them while it is recorded.

A graph has only values, but Torch7's meaning depends on aliasing: a module that runs twice overwrites its
output, and an in-place module changes what its siblings see. So a tensor becomes a cell, a chain of views on a
buffer that holds the current value. A write goes back up the chain, and a read after it comes down again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from nn import ops
from nn.errors import ExportError, TypeMismatchError
from nn.ops import Array, Shape, example
from nn.ops.dispatch import RECORDER
from nn.ops.sizes import assume_same_shape
from nn.torch import ByteTensor, Tensor
from nn.torch.layout import as_tensor
from nn.torch.types import Kind, kind_named, kind_of
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.recorder import Recorder


@dataclass(eq=False)
class _Buffer:
    """Stands for a storage. It starts out as one of the model's tensors, or with no value."""

    origin: Tensor | None = None
    value: Array | None = None
    lost: bool = False

    def read(self) -> Array:
        if self.lost:
            raise ExportError("reads a view of a buffer that has since been overwritten in another shape")
        if self.value is None:
            self.value = _recorder().constant(Tensor() if self.origin is None else self.origin)
        return self.value

    def write(self, value: Array) -> None:
        self.value = value


@dataclass(eq=False)
class _View:
    """`take` makes the view from its parent's value; `put` makes the parent's from the old one and the view's."""

    parent: _Buffer | _View
    take: Callable[[Array], Array]
    put: Callable[[Array, Array], Array] | None
    outline: Tensor
    seen: tuple[Array, Array] | None = None

    def read(self) -> Array:
        whole = self.parent.read()
        if self.seen is None or self.seen[0] is not whole:
            if self.seen is not None:  # the parent was overwritten, perhaps in sizes that are equal by chance
                assume_same_shape(self.seen[0].shape, whole.shape)
            self.seen = whole, self.take(whole)
        return self.seen[1]

    def write(self, value: Array) -> None:
        if self.put is None:
            raise ExportError("writes in place to a tensor whose elements are repeated")
        self.parent.write(self.put(self.parent.read(), value))
        self.seen = self.parent.read(), value


def _recorder() -> Recorder:
    recorder = RECORDER.get()
    assert isinstance(recorder, Recorder)
    return recorder


def _spliced(whole: Array, part: Array, axis: int, start: int) -> Array:
    end = start + part.shape[axis]
    before = [ops.narrow(whole, axis, 0, start)] if start != 0 else []
    after = [ops.narrow(whole, axis, end, whole.shape[axis] - end)] if end != whole.shape[axis] else []
    return ops.concat([*before, part, *after], axis)


def _examples(shape: Shape) -> Shape:
    return tuple(map(example, shape))


class Cell(Tensor):
    """A tensor of placeholders. It has Torch7's views, `set`, `clone`, `type` and `assign`, and no maths."""

    kind: Kind  # type: ignore[misc]

    def __init__(self, kind: Kind, shape: Shape = (), source: _Buffer | _View | None = None) -> None:
        self.kind, self.shape, self._source = kind, shape, source or _Buffer()

    @staticmethod
    def standing_for(tensor: Tensor) -> Cell:
        return Cell(tensor.kind, tensor.shape, _Buffer(tensor))

    @staticmethod
    def holding(array: Array) -> Cell:
        return Cell(kind_of(array.dtype, ops.device_of(array))).assign(array)

    @property
    def array(self) -> Array:
        return self._source.read()

    @property
    def constant(self) -> Array:
        value = self.array
        if not isinstance(value, Placeholder):
            return value
        return value.value if isinstance(value, Constant) else self._refuse()

    def assign(self, array: Array) -> Cell:
        if array.dtype != self.kind.dtype:
            array = ops.cast(array, self.kind.dtype)
        if array.ndim == 0:
            array = ops.reshape(array, (1,))
        if _examples(array.shape) == _examples(self.shape):
            self._source.write(array)
        else:
            self._buffer().lost = self._buffer().value is not None
            self._source = _Buffer(value=array)
        self.shape = array.shape
        return self

    def _buffer(self) -> _Buffer:
        source = self._source
        while isinstance(source, _View):
            source = source.parent
        return source

    def shares_storage(self, other: Any) -> bool:
        return isinstance(other, Cell) and self._buffer() is other._buffer()

    def set(self, source: Any = None, *rest: Any) -> Cell:
        if rest:
            self._refuse()
        if source is not None and not isinstance(source, Cell):
            source = Cell.standing_for(as_tensor(source))
        if source is not None and source.kind is not self.kind:
            raise TypeMismatchError(f"cannot set a {self.type()} to a {source.type()}")
        self.shape, self._source = ((), _Buffer()) if source is None else (source.shape, source._source)
        return self

    def new(self, *arguments: Any) -> Tensor:
        return self._refuse() if arguments else Cell(self.kind)

    def clone(self) -> Cell:
        return Cell.holding(self.array) if self.shape else Cell(self.kind)

    def type(self, name: Any = None) -> Any:
        if name is None:
            return self.kind.tensor_name
        kind = kind_named(name)
        return self if kind is self.kind else Cell.holding(ops.cast(self.array, kind.dtype, kind.device))

    def marked(self, marker: Callable[[Array], Array]) -> Cell:
        """A view through an op that changes no element, and only tells an exporter something."""
        return self._derived(self.shape, marker, lambda _, y: y, self._outline())

    def isContiguous(self) -> bool:
        return self._outline().isContiguous()

    def _outline(self) -> Tensor:
        """A tensor without elements, whose sizes and strides are those that this one has for the example."""
        if isinstance(self._source, _View):
            return self._source.outline
        return ByteTensor()._reshaped(_examples(self.shape))

    def _derived(self, shape: Shape, take: Any, put: Any, outline: Tensor) -> Cell:
        cell = Cell(self.kind, shape, _View(self._source, take, put, outline))
        cell.array  # noqa: B018 (records the view under the module that made it)
        return cell

    def _reshaped(self, shape: Shape) -> Cell:
        return self._in_shape(shape, self._outline()._reshaped(_examples(shape)))

    def _in_shape(self, shape: Shape, outline: Tensor) -> Cell:
        return self._derived(shape, lambda x: ops.reshape(x, shape), lambda x, y: ops.reshape(y, x.shape), outline)

    def _narrowed(self, axis: int, start: int, length: int) -> Cell:
        return self._derived(
            ops.replaced(self.shape, axis, length),
            lambda x: ops.narrow(x, axis, start, length),
            lambda x, y: _spliced(x, y, axis, start),
            self._outline()._narrowed(axis, 0, example(length)),
        )

    def _selected(self, axis: int, index: int) -> Cell:
        return self._derived(
            ops.replaced(self.shape, axis),
            lambda x: ops.select(x, axis, index),
            lambda x, y: _spliced(x, ops.unsqueeze(y, axis), axis, index),
            self._outline()._selected(axis, 0),
        )

    def _permuted(self, axes: tuple[int, ...]) -> Cell:
        return self._derived(
            tuple(self.shape[axis] for axis in axes),
            lambda x: ops.transpose(x, axes),
            lambda x, y: ops.transpose(y, tuple(np.argsort(axes).tolist())),
            self._outline()._permuted(axes),
        )

    def _expanded(self, shape: Shape, added: int | None = None) -> Cell:
        old = self.shape if added is None else (*self.shape[:added], 1, *self.shape[added:])
        outline = self._outline()._expanded(_examples(shape), added)
        if all(isinstance(new - was, int) and new == was for new, was in zip(shape, old)):
            return self._in_shape(shape, outline)
        return self._derived(
            shape, lambda x: ops.expand(x if added is None else ops.reshape(x, old), shape), None, outline
        )

    def _text(self, *, abridged: bool) -> str:
        return f"[{self.kind.tensor_name} of size {ops.describe(self.shape)}]" + ("" if abridged else "\n")

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ExportError("computes with tensor methods, which cannot be recorded; write `compute` in nn.ops")

    # Every other method of a tensor comes down to one of these.
    _storage = _strides = _offset = property(_refuse)
    _resize = _refuse
