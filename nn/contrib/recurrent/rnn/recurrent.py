"""The plain recurrent layer, whose first step differs from the others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from nn import ops
from nn.contrib.building import abreast, chain
from nn.contrib.recurrent.rnn.feedback import Feedback
from nn.contrib.recurrent.rnn.steps import step_clone, tie
from nn.contrib.recurrent.sequences import first_step
from nn.contrib.recurrent.state import copied
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.container import indented
from nn.core.conventions import default
from nn.core.nested import summary
from nn.errors import ShapeError, UnsupportedError
from nn.modules.simple import Add
from nn.modules.table import CAddTable
from nn.modules.transfer import Sigmoid, Tanh
from nn.ops import Array
from nn.ops.recurrent import Weights, recur


@register
class Recurrent(Feedback):
    """output(t) = transfer(merge({input(x), feedback(output(t-1))})), and at first transfer(start(input(x))).

    A size for `start` means a learned bias. As an explicit state it has [output, started], where `started` is
    one number: 0 before the first step, and 1 after it.
    """

    def __init__(
        self,
        start: Any,
        input: Module,
        feedback: Module,
        transfer: Module | None = None,
        rho: int | None = None,
        merge: Module | None = None,
    ) -> None:
        start = start if isinstance(start, Module) else Add(start)
        super().__init__(start, default(rho, 99999))
        modules = start, input, feedback, default(transfer, Sigmoid()), default(merge, CAddTable())
        self.modules = [self.checked(module) for module in modules]
        self._rebuild()

    def _rebuild(self) -> None:
        self.startModule, self.inputModule, self.feedbackModule, self.transferModule, self.mergeModule = self.modules
        self.initialModule = chain(step_clone(self.inputModule), self.startModule, step_clone(self.transferModule))
        paths = abreast(self.inputModule, self.feedbackModule)
        self.recurrentModule = chain(paths, self.mergeModule, self.transferModule)
        self.sharedClones, self["nSharedClone"] = {2: self.recurrentModule}, None

    def upgrade(self) -> Iterator[str]:
        if not self.modules:
            self.modules = [self[f"{name}Module"] for name in ("start", "input", "feedback", "transfer", "merge")]
        tie([self.initialModule], self.recurrentModule)
        yield from super().upgrade()

    def children(self) -> list[tuple[Any, Any]]:
        return [("initialModule", self.initialModule), ("recurrentModule", self.recurrentModule)]

    def every_module(self) -> list[Module]:
        return [*super().every_module(), self.initialModule]

    def maskZero(self, nInputDim: int) -> NoReturn:
        raise UnsupportedError("Recurrent cannot be masked, since its first step differs: use nn.Recurrence")

    trimZero = maskZero

    def batch_of(self, input: Any) -> ops.Shape:
        return ()

    def last_state(self) -> list[Any]:
        return [*super().last_state(), stored(None, self.zeros((1,)).array + 1)]

    def _start(self) -> tuple[Any, Any]:
        """The last output, if any, and `started` if an explicit state gives it."""
        own = self.last_state() if self.step > 1 else None
        given = self.given_state(own)
        if given is None:
            return own and copied(own[0]), None
        if len(given) != 2 or Layer.untyped(given[1]).shape != (1,):
            raise ShapeError(f"expected a state of the last output and one number, got {summary(given)}")
        return given[0], given[1].array > 0

    def advance(self, input: Any) -> list[Any]:
        previous, started = self._start()
        if previous is None:
            return [self.initialModule.updateOutput(input)]
        output = self.module_for_step().updateOutput([input, previous])
        if started is None:
            return [output]
        first = self.initialModule.updateOutput(input)
        return [stored(None, ops.where(started, Layer.untyped(output), Layer.untyped(first)))]

    def scan(self, input: Any, time: int, batch: ops.Shape) -> list[Array]:
        weight, size = self.feedbackModule.weight.array, self.feedbackModule.weight.shape[0]
        rows = self.feedbackModule.typed(self.inputModule.updateOutput(input))
        drive = ops.reshape(rows, (time, *(batch or (1,)), size))
        zeros = ops.full_like(drive, 0, (size,))
        bias, start = (zeros if m.bias is None else m.bias.array for m in (self.feedbackModule, self.startModule))
        previous, started = self._start()
        state = ops.full_like(drive, 0, drive.shape[1:])
        if previous is not None:
            given = ops.shaped_like(self.feedbackModule.typed(previous), state.shape)
            state = given if started is None else ops.where(started, given, state)
        if previous is None or started is not None:
            first = first_step(time, drive)
            first = first if started is None else ops.logical_and(first, ops.logical_not(started))
            drive = drive + ops.cast(first, drive.dtype) * (start - bias)
        eye = ops.to_device(np.eye(size, dtype=drive.dtype), ops.device_of(drive))
        if not isinstance(self.transferModule, Sigmoid):
            cell = "tanh" if isinstance(self.transferModule, Tanh) else "relu"
            return list(recur(cell, drive, (state,), Weights(eye, weight, bias)))
        # sigmoid(a) = (1 + tanh(a / 2)) / 2, so 2 h - 1 follows a recurrence in tanh.
        halved = Weights(eye / 2, weight / 4, bias / 2 + ops.reduce_sum(weight, 1) / 4)
        return [(recur("tanh", drive, (2 * state - 1,), halved)[0] + 1) / 2]

    def module_at(self, step: int) -> Any:
        return self.initialModule if step == 1 else super().module_at(step)

    def arguments_at(self, step: int, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return (input, self._gradOutputs[1]) if step == 1 else super().arguments_at(step, input, gradOutput)

    def hand_back(self, step: int, gradients: Any) -> Any:
        return gradients if step == 1 else super().hand_back(step, gradients)

    def __str__(self) -> str:
        start, input = (indented(module, "    |    ") for module in (self.startModule, self.inputModule))
        return (
            f"{self.typename()} {{\n  [{{input(t), output(t-1)}} -> (1) -> (2) -> (3) -> output(t)]\n"
            f"  (1):  {{\n    input(t)\n      |`-> (t==0): {start}\n      |`-> (t~=0): {input}\n"
            f"    output(t-1)\n      |`-> {indented(self.feedbackModule, '      |    ')}\n  }}\n"
            f"  (2): {indented(self.mergeModule, '  ')}\n  (3): {indented(self.transferModule, '  ')}\n}}"
        )
