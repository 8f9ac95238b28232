"""The language of the kernels: Python that writes LLVM's assembly as it runs.

A kernel's function runs once, while it is compiled. Arithmetic on a `Value` emits an instruction, `loop` emits a loop
and `when` a branch. Python's own `for` and `if` thus unroll and specialise: a tile of any size is a list of variables.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import IntFlag
from itertools import count
from typing import NamedTuple, TypeAlias

from nn.engine.codegen.target import Target

Number: TypeAlias = "Value | float"
Integer: TypeAlias = "Value | int"
Mask: TypeAlias = "Value | None"
"""The lanes that count. None stands for all."""

BYTES = {"i8": 1, "i32": 4, "i64": 8, "float": 4, "double": 8}
_REAL = ("float", "double")


class Status(IntFlag):
    """What a kernel returns."""

    DONE = 0
    NOT_FINITE = 1
    OUT_OF_BOUNDS = 2
    STOPPED = 4
    PAUSED = 8
    WAITING = 16


class Function:
    """The text of the kernel that is being written."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: set[str] = set()
        self.stack: list[str] = []
        self.body: list[str] = []
        self._numbers = count()

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"


FUNCTION: ContextVar[Function] = ContextVar("function")


def lanes() -> int:
    return FUNCTION.get().target.lanes


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """As it ends the name of an intrinsic."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"


INT, ADDRESS, VOID = Type("i64"), Type("ptr"), Type("void")


def emit(kind: Type, instruction: str) -> Value:
    function = FUNCTION.get()
    result = Value(kind, f"%{function.new_name()}")
    function.body.append(instruction if kind == VOID else f"{result.name} = {instruction}")
    return result


def intrinsic(name: str, kind: Type, *arguments: Value) -> Value:
    FUNCTION.get().declarations.add(f"declare {kind} @llvm.{name}({', '.join(str(x.type) for x in arguments)})")
    return emit(kind, f"call {kind} @llvm.{name}({', '.join(map(str, arguments))})")


# Values


def _operator(
    on_integers: str, on_reals: str, *, swapped: bool = False, compares: bool = False
) -> Callable[[Value, Number], Value]:
    def apply(self: Value, other: Number) -> Value:
        a, b = _alike(other, self) if swapped else _alike(self, other)
        name = on_reals if a.type.element in _REAL else on_integers
        return emit(Type("i1", a.type.lanes) if compares else a.type, f"{name} {a}, {b.name}")

    return apply


class Value:
    """A number or a vector that exists when the kernel runs. `//` and `%` are for integers that are not negative."""

    def __init__(self, kind: Type, name: str) -> None:
        self.type, self.name = kind, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this is known only when the kernel runs; use `when` or `select`")

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _operator("udiv", ""), _operator("urem", "")
    __and__, __or__, __xor__ = _operator("and", ""), _operator("or", ""), _operator("xor", "")
    __lshift__, __rshift__ = _operator("shl", ""), _operator("ashr", "")
    __lt__ = _operator("icmp slt", "fcmp olt", compares=True)
    __le__ = _operator("icmp sle", "fcmp ole", compares=True)
    __gt__ = _operator("icmp sgt", "fcmp ogt", compares=True)
    __ge__ = _operator("icmp sge", "fcmp oge", compares=True)
    equals = _operator("icmp eq", "fcmp oeq", compares=True)
    differs = _operator("icmp ne", "fcmp une", compares=True)

    def __neg__(self) -> Value:
        return emit(self.type, f"fneg {self}") if self.type.element in _REAL else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def to(self, element: str) -> Value:
        """The same numbers in another type."""
        old, kind = self.type.element, Type(element, self.type.lanes)
        if old == element:
            return self
        if old == "i1":
            name = "uitofp" if element in _REAL else "zext"
        elif (old in _REAL) != (element in _REAL):
            name = "fptosi" if old in _REAL else "sitofp"
        elif BYTES[old] < BYTES[element]:
            name = "fpext" if old in _REAL else "sext"
        else:
            name = "fptrunc" if old in _REAL else "trunc"
        return emit(kind, f"{name} {self} to {kind}")

    def as_bits(self) -> Value:
        """A mask as an integer, with the first lane in the lowest bit."""
        narrow = Type(f"i{self.type.lanes}")
        return emit(INT, f"zext {emit(narrow, f'bitcast {self} to {narrow}')} to i64")

    def bits_as(self, element: str) -> Value:
        kind = Type(element, self.type.lanes)
        return emit(kind, f"bitcast {self} to {kind}")


def constant(number: float, kind: Type = INT) -> Value:
    if kind.element == "float":
        number = struct.unpack("f", struct.pack("f", number))[0]
    text = f"0x{struct.pack('>d', number).hex()}" if kind.element in _REAL else str(int(number))
    return Value(kind, text if kind.lanes == 1 else f"splat ({kind.element} {text})")


def filled(number: Number, element: str = "float") -> Value:
    """A vector with one number in every lane."""
    return _converted(number, Type(element, lanes()))


def lane_numbers(element: str = "i32") -> Value:
    return Value(Type(element, lanes()), f"<{', '.join(f'{element} {lane}' for lane in range(lanes()))}>")


def _converted(x: Number, kind: Type) -> Value:
    if not isinstance(x, Value):
        return constant(x, kind)
    x = x.to(kind.element)
    if x.type == kind:
        return x
    first = emit(kind, f"insertelement {kind} poison, {x}, i32 0")
    return emit(kind, f"shufflevector {first}, {kind} poison, <{kind.lanes} x i32> zeroinitializer")


def _alike(*operands: Number) -> list[Value]:
    """The operands in the type of the first vector, or else of the first value."""
    kind = max((x.type for x in operands if isinstance(x, Value)), key=lambda kind: kind.lanes, default=INT)
    return [_converted(x, kind) for x in operands]


def apply(name: str, *operands: Number) -> Value:
    """One of LLVM's functions of numbers, such as sqrt."""
    values = _alike(*operands)
    return intrinsic(f"{name}.{values[0].type.suffix}", values[0].type, *values)


def fma(a: Number, b: Number, c: Number) -> Value:
    """a * b + c"""
    return apply("fmuladd", a, b, c)


def select(condition: Value, a: Number, b: Number) -> Value:
    if condition.type.lanes > 1:
        element = next((x.type.element for x in (a, b) if isinstance(x, Value)), "float")
        a, b = filled(a, element), filled(b, element)
    a, b = _alike(a, b)
    return emit(a.type, f"select {condition}, {a}, {b}")


def larger(a: Value, b: Number) -> Value:
    """`a` where it exceeds `b`, and otherwise `b`, which is thus the result for NaN."""
    return select(a > b, a, b)


def smaller(a: Value, b: Number) -> Value:
    return select(a < b, a, b)


def shuffled(a: Value, b: Value, order: Sequence[int]) -> Value:
    """Some lanes of two vectors, which are numbered in one run."""
    numbers = ", ".join(f"i32 {lane}" for lane in order)
    return emit(Type(a.type.element, len(order)), f"shufflevector {a}, {b}, <{len(order)} x i32> <{numbers}>")


def across_lanes(combine: Callable[[Value, Value], Value], x: Value) -> Value:
    """The number that results from combining the lanes in pairs."""
    count = x.type.lanes
    for level in range(count.bit_length() - 1):
        x = combine(x, shuffled(x, x, [lane ^ (1 << level) for lane in range(count)]))
    return emit(Type(x.type.element), f"extractelement {x}, i32 0")


def lowest_bit(x: Value) -> Value:
    """The place of the lowest bit that is set, of which there must be one."""
    return intrinsic("cttz.i64", INT, x, constant(1, Type("i1")))


def any_lane(mask: Value) -> Value:
    return intrinsic(f"vector.reduce.or.{mask.type.suffix}", Type("i1"), mask) if mask.type.lanes > 1 else mask


class Variable:
    """A value that a loop or a branch may replace."""

    def __init__(self, first: Number) -> None:
        (first,), function = _alike(first), FUNCTION.get()
        self._type, self._place = first.type, f"%{function.new_name()}"
        function.stack.append(f"{self._place} = alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Value:
        return emit(self._type, f"load {self._type}, ptr {self._place}")

    @value.setter
    def value(self, new: Number) -> None:
        emit(VOID, f"store {_converted(new, self._type)}, ptr {self._place}")


# Control


def _enter(label: str) -> None:
    FUNCTION.get().body += [f"br label %{label}", f"{label}:"]


@contextmanager
def _branch(condition: Value, back_to: str | None = None, note: str = "") -> Iterator[None]:
    function = FUNCTION.get()
    inside, after = function.new_name(), function.new_name()
    function.body += [f"br {condition}, label %{inside}, label %{after}{note}", f"{inside}:"]
    yield
    function.body += [f"br label %{back_to or after}", f"{after}:"]


def when(condition: Value) -> AbstractContextManager[None]:
    return _branch(condition)


@contextmanager
def repeating(condition: Callable[[], Value], turns: int = 4) -> Iterator[None]:
    """A `while` loop. A guess at its `turns` tells LLVM which loops' values deserve the registers."""
    start = FUNCTION.get().new_name()
    _enter(start)
    with _branch(condition(), start, f', !prof !{{!"branch_weights", i32 {turns}, i32 1}}'):
        yield


def loop(start: Integer, stop: Integer | None = None, step: Integer = 1, *, turns: int = 4) -> Iterator[Value]:
    """As `range`, with a positive step."""
    if stop is None:
        start, stop = 0, start
    index = Variable(start)
    with repeating(lambda: index.value < stop, turns):
        yield index.value
        index.value += step


def vectors(start: Integer, stop: Integer | None = None) -> Iterator[tuple[Value, Mask]]:
    """A loop in steps of a vector. The body is written twice: without a mask, and with one for a last short vector."""
    first, end = _alike(0, start) if stop is None else _alike(start, stop)
    left = (end - first) % lanes()
    for index in loop(first, end - left, lanes()):
        yield index, None
    with when(left > 0):
        yield end - left, lane_numbers() < left


def leave(status: Integer) -> None:
    """Returns from the kernel."""
    function = FUNCTION.get()
    function.body += [f"ret {_converted(status, INT)}", f"{function.new_name()}:"]


def clock() -> Value:
    """Ticks of unknown length."""
    return intrinsic("readcyclecounter", INT)


def spin() -> None:
    """Lets a thread that shares this core go first."""
    if FUNCTION.get().target.is_x86:
        intrinsic("x86.sse2.pause", VOID)


def share(count: Value, parts: Integer, part: Value) -> tuple[Value, Value]:
    """Where one of nearly equal parts starts and ends."""
    return count * part // parts, count * (part + 1) // parts


class FiniteCheck:
    """Ends the kernel with NOT_FINITE if it has seen NaN or infinity. The plan then runs on NumPy."""

    def __init__(self) -> None:
        self._seen = Variable(filled(0, "i32"))

    def see(self, x: Value) -> Value:
        self._seen.value |= (x - x).bits_as("i32")
        return x

    def conclude(self) -> None:
        with when(any_lane(self._seen.value.differs(0))):
            leave(Status.NOT_FINITE)
