"""A list of kernel calls that is built once. A run binds the input and output, and enters compiled code."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np

from nn.engine import arena
from nn.engine.codegen.compiler import ENTRY, Call
from nn.engine.codegen.language import Status
from nn.engine.codegen.target import Target
from nn.engine.kernels.scheduler import ENDED, WORDS, run_launches
from nn.engine.kernels.tasks import Launch
from nn.engine.views import Buffer, Region, View, aligned
from nn.ops import Array
from nn.ops.threads import thread_count, with_helpers

_MOST_QUEUES = 8
_WORTH_A_HELPER = 2e5  # cycles
_PAUSE = 2e-5  # seconds


class NotFinite(Exception):
    """A kernel met NaN, infinity or an index out of range, which only NumPy's path treats as Torch7 does."""


class Fallback(NamedTuple):
    """A step on NumPy, from a list of arrays to another."""

    function: Callable[[list[Array]], list[Array]]
    inputs: list[View]
    outputs: list[View]


class _Compiled(NamedTuple):
    """Launches that follow one another, as one call of the scheduler."""

    enter: Callable[[int, int, int], int]
    record: int
    counters: View
    state: View
    helpers: int


class Program:
    """Steps on the views of some inputs and outputs. It may run on several threads at once."""

    def __init__(self, steps: Sequence[Launch | Fallback], outputs: Sequence[View], target: Target) -> None:
        self.steps, self._outputs, self._target = steps, outputs, target  # the steps keep their constants alive
        self._threads = thread_count()
        self._records: dict[int, tuple[int, int]] = {}
        self._kept: list[Any] = []
        self.arena_size = arena.place_by_lifetime([_buffers(step, Region.ARENA) for step in steps])
        self._scratch_size = max((arena.place_side_by_side(_buffers(s, Region.SCRATCH)) for s in steps), default=0)
        self._counters_size = 0
        self._stages: list[Any] = []
        for kind, group in groupby(steps, type):
            run = list(group)
            self._stages += run if kind is Fallback else [self._compiled(run)]

    def _compiled(self, launches: list[Any]) -> _Compiled:
        rows = [(*self._linked(call), first, tasks, int(cycles / tasks)) for call, tasks, cycles, first in launches]
        counters = self._counters(len(rows), 1 + min(self._threads, _MOST_QUEUES), WORDS)
        state = self._counters(WORDS)
        code, record = self._linked(run_launches(View.of(np.array(rows, np.int64)), counters, state))
        shared = sum(launch.cycles for launch in launches if launch.tasks > 1)
        helpers = min(self._threads - 1, int(shared / _WORTH_A_HELPER))
        return _Compiled(ENTRY(code), record, counters, state, helpers)

    def _counters(self, *shape: int) -> View:
        view = View.dense(shape, np.int64, region=Region.COUNTERS)
        view.buffer.start = self._counters_size
        self._counters_size = view.buffer.end
        return view

    def _linked(self, call: Call) -> tuple[int, int]:
        """The addresses of a call's code and record."""
        if id(call) not in self._records:
            record = np.array(call.record(self._linked), np.int64)
            self._kept.append((call, record))
            self._records[id(call)] = call.address(self._target), record.ctypes.data
        return self._records[id(call)]

    def run(self, inputs: Sequence[Array], times: list[float] | None = None) -> list[Array]:
        """The outputs, in new arrays. `times` gains the seconds of each step."""
        inputs = [np.require(array, requirements=["C", "A"]) for array in inputs]
        outputs = [aligned(view.shape, view.dtype) for view in self._outputs]
        counters = self.arena_size + self._threads * self._scratch_size
        memory = arena.borrow(counters + self._counters_size)
        counts = memory[counters : counters + self._counters_size]
        counts.fill(0)
        regions = [None, memory, None, counts, *inputs, *outputs]
        start, *others = [array.ctypes.data for array in (memory, *inputs, *outputs)]
        scratches = [start + self.arena_size + thread * self._scratch_size for thread in range(self._threads)]
        bases = np.array([[0, start, scratch, start + counters, *others] for scratch in scratches], np.int64)
        for stage in self._stages:
            began = time.perf_counter()
            if type(stage) is Fallback:
                _run_fallback(stage, regions)
            else:
                _run_compiled(stage, regions, bases)
            if times is not None:
                times += _shares(stage, regions, time.perf_counter() - began)
        arena.give_back(memory)  # not after an error, when a helper may still be writing to it
        return outputs


def _buffers(step: Launch | Fallback, region: Region) -> list[Buffer]:
    views = step.call.views() if isinstance(step, Launch) else [*step.inputs, *step.outputs]
    return list(dict.fromkeys(view.buffer for view in views if view.buffer.region == region))


def _array(view: View, regions: list[Any]) -> Array:
    return view.array(regions[view.buffer.region])


def _run_fallback(step: Fallback, regions: list[Any]) -> None:
    results = step.function([_array(view, regions) for view in step.inputs])
    for view, result in zip(step.outputs, results):
        _array(view, regions)[...] = result


def _run_compiled(stage: _Compiled, regions: list[Any], bases: Any) -> None:
    caller, helpers, first = threading.get_ident(), count(1), bases.ctypes.data
    state = _array(stage.state, regions)

    def work(_kept: Any = regions) -> None:  # a helper keeps the memory alive, whatever becomes of the caller
        thread = 0 if threading.get_ident() == caller else next(helpers)
        status = Status.PAUSED.value
        while status in (Status.PAUSED, Status.WAITING):
            status = stage.enter(stage.record, first + thread * bases.strides[0], thread)
            if status == Status.WAITING:
                time.sleep(_PAUSE)

    if stage.helpers:
        with_helpers(work, stage.helpers, stop=lambda: state.put(0, Status.STOPPED))
    else:
        work()
    if status := int(state[0]):
        raise IndexError("a kernel went out of bounds") if status & Status.OUT_OF_BOUNDS else NotFinite


def _shares(stage: _Compiled | Fallback, regions: list[Any], seconds: float) -> list[float]:
    """A stage's time, divided among its steps."""
    if isinstance(stage, Fallback):
        return [seconds]
    ticks = np.diff(_array(stage.counters, regions)[:, 0, ENDED], prepend=_array(stage.state, regions)[ENDED])
    ticks = ticks.clip(1)
    return list(ticks * (seconds / ticks.sum()))
