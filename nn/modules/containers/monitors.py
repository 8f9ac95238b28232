"""Decorators that watch `forward` and `backward`. They play no part in `predict` or in an export."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from math import isnan
from time import perf_counter
from typing import Any

from nn.core import Module, register
from nn.core.conventions import default, lua_text
from nn.core.nested import tensors
from nn.errors import Error
from nn.modules.containers.decorators import Decorator
from nn.ops.dispatch import RECORDER
from nn.t7 import Record

_IDS = count(1)


@register
class NaN(Decorator):
    """Raises an error as soon as its module gives a NaN, and says where that came from."""

    def __init__(self, module: Module, id: int | None = None) -> None:
        super().__init__(module)
        self.id = self.newId() if id is None else id

    @staticmethod
    def newId() -> int:
        return next(_IDS)

    @staticmethod
    def recursiveIsNaN(tensor: Any) -> bool:
        """Whether the sum of a tensor, or of any in a table, is NaN."""
        return any(isnan(float(each.array.sum(dtype="float64"))) for each in tensors(tensor))

    def _check(self, result: str, value: Any, **causes: Any) -> None:
        if RECORDER.get() is None and self.recursiveIsNaN(value):
            culprit = next((name for name, cause in causes.items() if self.recursiveIsNaN(cause)), result)
            raise Error(f"NaN found in {culprit} of module {self}")

    def updateOutput(self, input: Any) -> Any:
        weights = [module.own_parameters() for module in self.listModules()]
        self._check("output", super().updateOutput(input), input=input, parameters=weights)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self._check("gradInput", super().updateGradInput(input, gradOutput), gradOutput=gradOutput)
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        super().accGradParameters(input, gradOutput, scale)
        self._check("gradParameters", self.parameters()[1])

    def heading(self) -> str:
        return f"{self.typename()}({lua_text(self.id)})"


@register
class Profile(Decorator):
    """Prints the time that its module took, after every `print_interval` passes in each direction."""

    def __init__(self, module: Module, print_interval: int | None = 100, name: str | None = None) -> None:
        super().__init__(module)
        self.module = module
        self.print_interval, self.name = default(print_interval, 100), default(name, module.typename())
        self.numFwds = self.numBwds = self.summedFwdTime = self.summedBwdTime = 0
        self.timer = Record("torch.Timer", payload=[])  # only Lua uses it

    @contextmanager
    def _timed(self, direction: str, passes: str, seconds: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self[passes] += 1
        self[seconds] += perf_counter() - start
        if self[passes] == self.print_interval and RECORDER.get() is None:
            print(f"{lua_text(self.name)} took {self[seconds]:.3f} seconds for {self[passes]} {direction} passes")
            self[passes] = self[seconds] = 0

    def updateOutput(self, input: Any) -> Any:
        with self._timed("forward", "numFwds", "summedFwdTime"):
            return super().updateOutput(input)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        with self._timed("backward", "numBwds", "summedBwdTime"):
            return super().updateGradInput(input, gradOutput)

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        super().replace_children(callback)
        self.module = self.modules[0]

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "numFwds", "numBwds", "summedFwdTime", "summedBwdTime", "timer")
