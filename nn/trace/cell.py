"""Tensors as a forward pass sees them while it is recorded.

A graph has only values, but Torch7's meaning depends on aliasing: a module that runs twice overwrites its
output, and an in-place module changes what its siblings see. So a tensor becomes a cell, a chain of views on a
buffer that holds the current value. A write goes back up the chain, and a read after it comes down again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import Any, NoReturn, cast

import numpy as np

from nn import ops
from nn.errors import ExportError, ShapeError, TypeMismatchError
from nn.ops import Array, Shape, example
from nn.ops.dispatch import RECORDER
from nn.ops.sizes import assume_same_shape
from nn.torch import ByteStorage, ByteTensor, LongStorage, Storage, Tensor
from nn.torch.arguments import element
from nn.torch.layout import as_tensor, is_array, leading_sizes, packed_strides, span
from nn.torch.operation import as_number
from nn.torch.storage import numbers_in, position, whole
from nn.torch.types import TRACER, Kind, kind_named, kind_of
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.recorder import Recorder
from nn.trace.size import identical


class Unwritten(Placeholder):
    """What `resize` leaves in a tensor. It must be overwritten before it reaches an output."""

    def __init__(self, shape: Shape, kind: Kind) -> None:
        super().__init__(shape, kind.dtype, kind.device)
        self.scope = _recorder().scope


@dataclass(eq=False)
class _Buffer:
    """Stands for a storage. It starts out as one of the model's tensors, or with no value.

    `neighbours` stand for the model's other tensors on the same storage, if those are followed.
    """

    origin: Tensor | None = None
    value: Array | None = None
    lost: bool = False
    neighbours: list[_Buffer] = field(default_factory=list)

    def read(self) -> Array:
        if self.lost:
            raise ExportError("reads a view of a buffer that has since been overwritten in another shape")
        if self.value is None:
            self.value = Constant(np.zeros(0)) if self.origin is None else _recorder().constant(self.origin)
        return self.value

    def write(self, value: Array) -> None:
        self.lose()
        self.value, self.lost = value, False

    def lose(self) -> None:
        self.lost = True
        for other in self.overlapping():
            other.lost = True

    def overlapping(self) -> Iterator[_Buffer]:
        for other in self.neighbours:
            (start, end), (other_start, other_end) = _extent(self.origin), _extent(other.origin)
            if other is not self and start < other_end and other_start < end:
                yield other


def _extent(tensor: Any) -> tuple[int, int]:
    _, offset, shape, strides = tensor.layout()
    return offset, offset + span(shape, strides)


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


def _outline(shape: Shape) -> Tensor:
    return ByteTensor.over(ByteStorage(), 0, _examples(shape), packed_strides(_examples(shape)))


class _Sizes(LongStorage):
    """A cell's `size()`. The sizes stay symbolic until something asks for the storage's memory."""

    def __init__(self, shape: Shape) -> None:
        self._sizes, self._count = list(shape), len(shape)
        self._source = lambda: np.array([int(size) for size in self._sizes], np.int64)

    def __getitem__(self, index: int) -> int:
        return self._sizes[position(index, self._count)] if self._source else super().__getitem__(index)

    def __setitem__(self, index: int, value: float) -> None:
        if self._source:
            self._sizes[position(index, self._count)] = whole(value)
        else:
            super().__setitem__(index, value)

    def totable(self) -> list[Any]:
        return list(self._sizes) if self._source else super().totable()


@cache
def cell_class(kind: Kind) -> type[Cell]:
    """The cells of one type, which are instances of its tensor class too."""
    return type(kind.tensor.__name__, (Cell, kind.tensor), {"__module__": __name__})


class Cell(Tensor):
    """A tensor of placeholders. It has Torch7's views, `set`, `clone`, `type` and `assign`.

    Where a tracer stands by, it also has `resize`, `copy`, `fill` and the maths.
    """

    _is_recorded = True

    def __init__(self, *arguments: Any) -> None:
        self._source: _Buffer | _View = _Buffer()
        first = arguments[0] if arguments else None
        if isinstance(first, list):
            self.assign(ops.to_device(numbers_in(first), self.device))
        elif isinstance(first, Tensor) or is_array(first):
            self.set(first if isinstance(first, Tensor) else as_tensor(first).type(self.type()))
        elif isinstance(first, Storage) and (len(arguments) > 1 or first.kind is self.kind):
            self._refuse()
        elif arguments:
            self.resize(*arguments).zero()

    @staticmethod
    def _of(kind: Kind, shape: Shape = (), source: _Buffer | _View | None = None) -> Cell:
        cell = object.__new__(cell_class(kind))
        cell.shape, cell._source = shape, source or _Buffer()
        return cell

    @staticmethod
    def standing_for(tensor: Tensor, earlier: dict[Storage, list[Any]] | None = None) -> Cell:
        """The cell for one of a model's tensors. Given the `earlier` ones, it follows what it shares with them."""
        if earlier is None or not tensor.shape:
            return Cell._of(tensor.kind, tensor.shape, _Buffer(tensor))
        neighbours = earlier.setdefault(tensor.layout()[0], [])
        buffer = next((other for other in neighbours if other.origin.isSetTo(tensor)), None)
        if buffer is None:
            neighbours.append(buffer := _Buffer(tensor, neighbours=neighbours))
        return Cell._of(tensor.kind, tensor.shape, buffer)

    @staticmethod
    def holding(array: Array) -> Cell:
        return Cell._of(kind_of(array.dtype, ops.device_of(array))).assign(array)

    def __deepcopy__(self, memo: dict[int, Any]) -> Cell:
        def copied(source: _Buffer | _View) -> Any:
            if id(source) not in memo:
                is_view = isinstance(source, _View)
                changes: Any = {"parent": copied(cast(_View, source).parent)} if is_view else {"neighbours": []}
                memo[id(source)] = replace(source, **changes)
            return memo[id(source)]

        return Cell._of(self.kind, self.shape, copied(self._source))

    # Elements

    @property
    def array(self) -> Array:
        return self._source.read()

    @property
    def constant(self) -> Array:
        value = self.array
        if not isinstance(value, Placeholder):
            return value
        return value.value if isinstance(value, Constant) else self._elements()

    def _elements(self) -> Array:
        tracer = TRACER.get() or self._refuse()
        if (elements := tracer.known(self.array)) is None:
            raise ExportError("looks at values that depend on the input or on a parameter, which cannot be recorded")
        return elements

    def _number(self) -> float:
        return cast(float, as_number(ops.reshape(self.array, ())) if TRACER.get() else self.constant.item())

    def assign(self, array: Array) -> Cell:
        if array.dtype != self.kind.dtype or ops.device_of(array) != self.device:
            array = ops.cast(array, self.kind.dtype, None if ops.device_of(array) == self.device else self.device)
        if array.ndim == 0:
            array = ops.reshape(array, (1,))
        if _examples(array.shape) != _examples(self.shape) and TRACER.get():
            self._resize(array.shape)
            if not self.shape:
                return self
        if _examples(array.shape) == _examples(self.shape):
            self._source.write(array)
        else:
            self._buffer().lost = self._buffer().value is not None
            self._source = _Buffer(value=array)
        self.shape = array.shape
        return self

    def copy(self, source: Any) -> Cell:
        source = as_tensor(source)
        if not TRACER.get():
            self._refuse()
        if not ops.same_size(source.nElement(), self.nElement()):
            raise ShapeError(f"cannot copy {ops.describe(source.shape)} into {ops.describe(self.shape)}")
        return self.assign(ops.shaped_like(source.array, self.shape)) if self.shape else self

    def fill(self, value: float) -> Cell:
        if not TRACER.get():
            self._refuse()
        number = element(value, self)
        if not self.shape:
            return self
        if isinstance(number, Placeholder):
            return self.assign(ops.expand(ops.reshape(number, (1,) * self.dim()), self.shape))
        return self.assign(ops.full(self.shape, number, self.dtype, self.device))

    # Layout

    def size(self, dim: int | None = None) -> Any:
        return _Sizes(self.shape) if dim is None else super().size(dim)

    def stride(self, dim: int | None = None) -> Any:
        int(self.nElement())  # the outline's strides hold for the example's sizes alone
        return self._outline().stride() if dim is None else self._outline().stride(dim)

    def _resize(self, shape: Shape, strides: Shape = ()) -> None:
        """Sizes of as many elements keep them, as a view would. Any others leave them unwritten."""
        if not TRACER.get():
            self._refuse()
        shape, is_view = leading_sizes(shape), isinstance(self._source, _View)
        if identical(shape, self.shape):
            return
        if is_view and assume_same_shape(shape, self.shape):
            return
        count, origin = prod(shape) if shape else 0, self._buffer().origin
        is_packed = self.isContiguous() and (origin is None or origin.isContiguous()) and not self._buffer().lost
        keeps_count = assume_same_shape([count], [self.nElement()]) if is_view else identical(count, self.nElement())
        if is_packed and keeps_count:
            self.set(self._reshaped(shape))
            return
        if self.shape:
            self._buffer().lose()
        self.shape, self._source = shape, _Buffer(value=Unwritten(shape, self.kind) if shape else None)

    def _buffer(self) -> _Buffer:
        source = self._source
        while isinstance(source, _View):
            source = source.parent
        return source

    def shares_storage(self, other: Any) -> bool:
        return isinstance(other, Cell) and other._buffer() in (self._buffer(), *self._buffer().overlapping())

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
        return type(self)(*arguments)

    def clone(self) -> Cell:
        return Cell.holding(self.array) if self.shape else Cell._of(self.kind)

    def type(self, name: Any = None) -> Any:
        if name is None:
            return self.kind.tensor_name
        kind = kind_named(name)
        if kind is self.kind:
            return self
        return Cell.holding(ops.cast(self.array, kind.dtype, kind.device)) if self.shape else Cell._of(kind)

    def marked(self, marker: Callable[[Array], Array]) -> Cell:
        """A view through an op that changes no element, and only tells an exporter something."""
        return self._derived(self.shape, marker, lambda _, y: y, self._outline())

    def isContiguous(self) -> bool:
        return self._outline().isContiguous()

    def _outline(self) -> Tensor:
        """A tensor without elements, whose sizes and strides are those that this one has for the example."""
        if isinstance(self._source, _View):
            return self._source.outline
        return _outline(self.shape)

    # Views

    def _derived(self, shape: Shape, take: Any, put: Any, outline: Tensor) -> Cell:
        cell = Cell._of(self.kind, shape, _View(self._source, take, put, outline))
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
        if axes == tuple(range(len(axes))):
            return Cell._of(self.kind, self.shape, self._source)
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

    def _unfolded(self, axis: int, count: int, size: int, step: int) -> Cell:
        runs = ops.to_device(step * np.arange(count)[:, None] + np.arange(size), self.device)
        order = (*ops.replaced(tuple(range(self.dim() + 1)), axis + 1), axis + 1)
        return self._derived(
            (*ops.replaced(self.shape, axis, count), size),
            lambda x: ops.transpose(ops.take(x, runs, axis), order),
            None,
            self._outline()._unfolded(axis, count, size, step),
        )

    def _text(self, *, abridged: bool) -> str:
        return f"[{self.kind.tensor_name} of size {ops.describe(self.shape)}]" + ("" if abridged else "\n")

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        if TRACER.get():
            raise ExportError("reaches for a tensor's memory, which cannot be recorded; keep to the tensor's methods")
        raise ExportError("computes with tensor methods, which cannot be recorded; write `compute` in nn.ops")

    # Every other method of a tensor comes down to one of these.
    _storage = _strides = _offset = property(_refuse)
