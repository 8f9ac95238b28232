"""Memory as a kernel sees it: pointers, strided arrays on them, and the bounds checks that the tests turn on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from nn.engine.codegen.language import (
    ADDRESS,
    BYTES,
    FUNCTION,
    INT,
    VOID,
    Integer,
    Mask,
    Status,
    Type,
    Value,
    any_lane,
    constant,
    emit,
    filled,
    intrinsic,
    lane_numbers,
    lanes,
    leave,
    when,
)

_INT32 = Type("i32")


@dataclass(frozen=True)
class Pointer:
    """The address of an element. `bounds` are the first address that may be used, and the one after the last."""

    address: Value
    element: str
    bounds: tuple[Value, Value] | None = None
    unchanging: bool = False

    @classmethod
    def at(cls, number: Value, element: str) -> Pointer:
        return cls(emit(ADDRESS, f"inttoptr {number} to ptr"), element)

    @classmethod
    def on_stack(cls, count: int, element: str) -> Pointer:
        function = FUNCTION.get()
        address = Value(ADDRESS, f"%{function.new_name()}")
        function.stack.append(f"{address.name} = alloca [{count} x {element}], align 64")
        start = _as_number(address)
        return cls(address, element, (start, start + count * BYTES[element]))

    def __add__(self, offset: Integer) -> Pointer:
        """A vector of offsets gives a vector of addresses, from which `load` gathers and to which `store` scatters."""
        offset = offset if isinstance(offset, Value) else constant(offset)
        kind = Type("ptr", offset.type.lanes)
        return replace(self, address=emit(kind, f"getelementptr {self.element}, {self.address}, {offset}"))

    def __getitem__(self, index: Integer) -> Value:
        return (self + index)._read(Type(self.element))

    def __setitem__(self, index: Integer, value: Value) -> None:
        (self + index)._write(value)

    def load(self, mask: Mask = None) -> Value:
        """A vector, with zeros outside the mask."""
        kind = Type(self.element, lanes())
        if mask is None and self.address.type == ADDRESS:
            return self._read(kind)
        return self._masked("load", "gather", kind, mask, filled(0, self.element))

    def store(self, value: Value, mask: Mask = None) -> None:
        if mask is None and self.address.type == ADDRESS:
            self._write(value)
        else:
            self._masked("store", "scatter", VOID, mask, value)

    def prefetch(self) -> None:
        """Starts to bring a line into the level-2 cache. The address may lie out of bounds."""
        intrinsic("prefetch.p0", VOID, self.address, *(constant(n, _INT32) for n in (0, 2, 1)))

    def peek(self) -> Value:
        """A counter that other threads change."""
        return emit(INT, f"load atomic i64, {self.address} acquire, align 8")

    def update(self, operation: str, amount: Integer) -> Value:
        """Changes a counter in one step, by "add" or "or". Returns what it was."""
        amount = amount if isinstance(amount, Value) else constant(amount)
        return emit(INT, f"atomicrmw {operation} {self.address}, {amount} acq_rel")

    def _read(self, kind: Type) -> Value:
        self._check(kind.lanes, None)
        note = ", !invariant.load !{}" if self.unchanging else ""
        return emit(kind, f"load {kind}, {self.address}, align {BYTES[self.element]}{note}")

    def _write(self, value: Value) -> None:
        self._check(value.type.lanes, None)
        emit(VOID, f"store {value}, {self.address}, align {BYTES[self.element]}")

    def _masked(self, adjacent: str, apart: str, result: Type, mask: Mask, value: Value) -> Value:
        self._check(lanes(), mask)
        name = adjacent if self.address.type == ADDRESS else apart
        place = self.address, constant(BYTES[self.element], _INT32), filled(1, "i1") if mask is None else mask
        arguments = (value, *place) if result == VOID else (*place, value)
        return intrinsic(f"masked.{name}.{value.type.suffix}.{self.address.type.suffix}", result, *arguments)

    def _check(self, count: int, mask: Mask) -> None:
        if self.bounds and FUNCTION.get().target.checks_bounds:
            addresses = _as_number(self.address)
            if count > addresses.type.lanes:
                addresses += lane_numbers("i64") * BYTES[self.element]
            outside = (addresses < self.bounds[0]) | (addresses >= self.bounds[1])
            with when(any_lane(outside if mask is None else outside & mask)):
                leave(Status.OUT_OF_BOUNDS)


def _as_number(address: Value) -> Value:
    kind = Type("i64", address.type.lanes)
    return emit(kind, f"ptrtoint {address} to {kind}")


@dataclass(frozen=True)
class Strided:
    """A view inside a kernel. Vectors run along its last axis, whose stride is known in advance if it is 0 or 1."""

    pointer: Pointer
    shape: tuple[Value, ...]
    strides: tuple[Integer, ...]

    def map(self, change: Callable[[Strided], Strided]) -> Strided:
        return change(self)

    def at(self, *index: Integer) -> Strided:
        """The part at an index along the first axes."""
        return self.moved(len(index), self.offset(*index))

    def offset(self, *index: Integer) -> Integer:
        return sum(position * stride for position, stride in zip(index, self.strides))

    def moved(self, axes: int, offset: Integer) -> Strided:
        """The part without the first axes that starts at an offset."""
        return Strided(self.pointer + offset, self.shape[axes:], self.strides[axes:])

    def __getitem__(self, index: Any) -> Value:
        return self.at(*(index if isinstance(index, tuple) else [index])).pointer[0]

    def load(self, position: Integer, mask: Mask = None) -> Value:
        is_repeated = isinstance(self.strides[-1], int) and self.strides[-1] == 0
        x = filled(self.pointer[0], self.pointer.element) if is_repeated else self._lanes_at(position).load(mask)
        return x.differs(0) if x.type.element == "i8" else x

    def store(self, position: Integer, value: Value, mask: Mask = None) -> None:
        self._lanes_at(position).store(value.to(self.pointer.element), mask)

    def _lanes_at(self, position: Integer) -> Pointer:
        stride = self.strides[-1]
        if isinstance(stride, int):
            return self.pointer + position
        return self.pointer + position * stride + lane_numbers("i64") * stride
