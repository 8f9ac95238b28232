"""How a kernel's work is cut into tasks. Most kernels see their operands as rows, such as pixels of channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from nn.engine.codegen.compiler import Call
from nn.engine.codegen.language import (
    Integer,
    Value,
    Variable,
    lane_numbers,
    lanes,
    loop,
    repeating,
    smaller,
)
from nn.engine.codegen.memory import Pointer, Strided
from nn.engine.views import merged
from nn.ops.threads import thread_count

N = TypeVar("N", int, Value)

MOST_ROWS = 256
WORTH_A_VARIANT = 3e3  # cycles; less work makes do with code that is not compiled for its sizes
_TASKS_PER_THREAD = 8  # so that the last one keeps the others waiting only briefly
_SHORTEST_TASK, _LONGEST_TASK = 4e3, 4e5  # cycles
LINE = 16  # floats in a cache line, which are whole vectors on every processor


class Launch(NamedTuple):
    """A call for each of some tasks, which may run in any order. `cycles` is a guess at their time on one core."""

    call: Call
    tasks: int
    cycles: float
    first_task: int = 0


def parts(count: N, size: N | int) -> N:
    """How many parts of a size cover a count."""
    return (count + size - 1) // size


def task_count(cycles: float) -> int:
    """How many tasks work of this length is worth."""
    wanted = max(min(_TASKS_PER_THREAD * thread_count(), cycles // _SHORTEST_TASK), cycles // _LONGEST_TASK, 1)
    return int(wanted - wanted % thread_count() or wanted)


class Split(NamedTuple):
    """Rows x columns, in blocks of `height` x `width`. Each thread starts on a run of neighbouring tasks."""

    rows: Any
    columns: Any
    height: Any
    width: Any
    row_step: Any = 0
    column_step: Any = 0

    @classmethod
    def of(cls, rows: int, columns: int, height: int, width: int, *, shares_columns: bool = False) -> Split:
        """Threads get different rows, or else with `shares_columns` different columns."""
        steps = (1, parts(rows, height)) if shares_columns else (parts(columns, width), 1)
        return cls(rows, columns, height, width, *steps)

    @classmethod
    def even(cls, rows: int, columns: int, cycles: float, most_rows: int = MOST_ROWS) -> Split:
        tasks = task_count(cycles)
        width = parts(parts(columns, parts(tasks, rows)), LINE) * LINE
        return cls.of(rows, columns, min(parts(rows, tasks), most_rows), width)

    @property
    def tasks(self) -> Any:
        return parts(self.rows, self.height) * parts(self.columns, self.width)

    def part(self, task: Value) -> tuple[Value, Value, Value, Value]:
        """In a kernel: a task's first row and number of rows, and where its columns start and stop."""
        first = task // self.row_step % parts(self.rows, self.height) * self.height
        start = task // self.column_step % parts(self.columns, self.width) * self.width
        return first, smaller(self.height, self.rows - first), start, smaller(start + self.width, self.columns)


def views_of(*operands: Any) -> list[Any]:
    """The views in some views, expressions and outputs."""
    found: list[Any] = []
    for operand in operands:
        operand.map(found.append)
    return found


def as_rows(axes: int, *operands: Any, rank: int = 3) -> list[Any]:
    """The operands with their first axes joined where possible. A least `rank` of those lets calls share code."""
    views = views_of(*operands)
    joined = merged(views, axes)
    missing = max(rank - axes + len(views[0].shape) - len(joined[0].shape), 0)
    padded = (view.with_rank(len(view.shape) + missing) for view in joined)
    return [operand.map(lambda _: next(padded)) for operand in operands]


def unravelled(number: Value, sizes: Sequence[Value]) -> list[Value]:
    """The index that comes at this place in C's order."""
    index = []
    for size in sizes[:0:-1]:
        index.append(number % size)
        number //= size
    return [number, *index[::-1]]


class Rows:
    """In a kernel: some operands at each of `count` indices along their first axes, which have `sizes`."""

    def __init__(self, first: Value, count: Value, sizes: Sequence[Value], *operands: Any) -> None:
        self._axes, self._operands = len(sizes), operands
        moving = [view for view in views_of(*operands) if isinstance(view.strides[0], Value)]
        self._offsets = {id(view): Pointer.on_stack(MOST_ROWS + lanes(), "i64") for view in moving}
        done = Variable(0)
        with repeating(lambda: done.value < count):
            index = unravelled(first + done.value, sizes)
            length = smaller(sizes[-1] - index[-1], count - done.value)
            for view in moving:
                stride = view.strides[self._axes - 1]
                offsets = Variable(lane_numbers("i64") * stride + view.offset(*index))
                for row in loop(done.value, done.value + length, lanes()):
                    (self._offsets[id(view)] + row).store(offsets.value)
                    offsets.value += stride * lanes()
            done.value += length

    def __getitem__(self, row: Integer) -> list[Any]:
        def located(view: Strided) -> Strided:
            return view.moved(self._axes, self._offsets[id(view)][row] if id(view) in self._offsets else 0)

        return [operand.map(located) for operand in self._operands]
