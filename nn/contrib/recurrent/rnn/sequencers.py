"""Containers that run a one-step module over a sequence: a list of steps, or a tensor with time first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

from nn import ops
from nn.contrib.recurrent.rnn.feedback import Feedback, added
from nn.contrib.recurrent.rnn.folding import folded_output
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent, Recursor
from nn.contrib.recurrent.state import Remembering, copied
from nn.core import Container, Layer, Module, UnknownModule, register
from nn.core.buffers import stored
from nn.core.container import indented
from nn.core.nested import is_table, sequence, summary
from nn.errors import ShapeError, TypeMismatchError
from nn.modules.arguments import integer
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor


def steps_of(value: Any, count: int | None = None) -> list[Any]:
    """The entries of a list, or the slices of a tensor along its first dimension."""
    if is_table(value):
        steps = sequence(value, 1)
    elif Layer.untyped(value).ndim == 1:
        steps = [value[step + 1] for step in range(value.shape[0])]
    else:
        steps = [value.select(1, step + 1) for step in range(value.shape[0])]
    if count not in (None, len(steps)):
        raise ShapeError(f"expected {count} steps, got {summary(value)}")
    return steps


def like_sequence(old: Any, steps: list[Any], like: Any) -> Any:
    """The steps as one tensor if `like` is one, and otherwise as they are."""
    if is_table(like):
        return steps
    if any(map(is_table, steps)):
        raise TypeMismatchError("the steps are tables, which do not stack into a tensor: give the sequence as a list")
    if not all(isinstance(step, Tensor) and step.shape for step in steps):  # as the gradient of indices may be
        return like.new()
    return stored(old, ops.stack([step.array for step in steps], 0), [like, steps])


class AbstractSequencer(Container):
    """Runs `module`, which takes one step in each call. Any other module is wrapped in a Recursor."""

    module: Any

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._use(module)
        self.output = []

    def _use(self, module: Module) -> None:
        self.module = module if isinstance(module, AbstractRecurrent) else Recursor(self.checked(module))
        self.modules = [self.module]

    def upgrade(self) -> Iterator[str]:
        self.module = self.modules[0] if self.modules else self["module" if "module" in self else "rnn"]
        self.modules = [self.module]
        if not isinstance(self.module, (AbstractRecurrent, UnknownModule)):  # from before there were Recursors
            self._use(self.module)
            self.module.train = self.train
        yield from super().upgrade()

    def replace(self, callback: Callable[[Module], Module]) -> Module:
        result = super().replace(callback)
        self._use(self.modules[0])
        return result

    def pairs(self, input: Any, gradOutput: Any) -> list[tuple[Any, Any]]:
        """The input and gradOutput of each step."""
        raise NotImplementedError

    def step_gradients(self, input: Any, gradOutput: Any) -> list[Any]:
        return [self.module.updateGradInput(*pair) for pair in reversed(self.pairs(input, gradOutput))][::-1]

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        for pair in reversed(self.pairs(input, gradOutput)):
            self.module.accGradParameters(*pair, scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.module.accUpdateGradParameters(input, gradOutput, lr)


@register
class Sequencer(Remembering, AbstractSequencer):
    """Runs a module on each step in turn. It forgets before each sequence unless told to `remember`."""

    scratch_fields = ("_output", "tableoutput", "tablegradInput", "tablegradinput")

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._output: list[Any] = []  # Lua needs these two
        self.tableoutput: list[Any] = []
        self.remember("neither")

    def upgrade(self) -> Iterator[str]:
        if isinstance(self["_remember"], bool):
            self.remember("eval" if self._remember else "neither")
            yield f"_remember is a boolean, so it is {self._remember}"
        yield from super().upgrade()

    def maxBPTTstep(self, rho: int) -> Sequencer:
        return self

    def updateOutput(self, input: Any) -> Any:
        if not self.hasMemory():
            self.module.forget()
        output = self._folded(input) if RECORDER.get() is not None else None
        if output is None:
            steps = steps_of(input)
            self.module.maxBPTTstep(len(steps))
            outputs = map(self.module.updateOutput, steps)
            if not (isinstance(self.module, AbstractRecurrent) and self.module.keeps_steps()):
                outputs = map(copied, outputs)  # each step overwrites the last
            output = like_sequence(self.output, list(outputs), input)
        self.output = output
        return output

    def _folded(self, input: Any) -> Any:
        if not is_table(input):
            Layer.untyped(input)
            return folded_output(self.module, input)
        steps = sequence(input, 1)
        kinds = {(step.kind, *map(ops.example, step.shape)) if isinstance(step, Tensor) else None for step in steps}
        if len(kinds) > 1 or None in kinds or not any(isinstance(m, Feedback) for m in self.module.listModules()):
            return None
        output = folded_output(self.module, stored(None, ops.stack([step.array for step in steps], 0)))
        return None if output is None else steps_of(output)

    def pairs(self, input: Any, gradOutput: Any) -> list[tuple[Any, Any]]:
        steps = steps_of(input)
        return list(zip(steps, steps_of(gradOutput, len(steps))))

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = like_sequence(self.gradInput, self.step_gradients(input, gradOutput), input)
        return self.gradInput

    def __str__(self) -> str:
        return f"{self.typename()} @ {self.module}"


@register
class Repeater(AbstractSequencer):
    """Runs a module `rho` times on the same input, from a fresh state, and lists the outputs."""

    def __init__(self, module: Module, rho: int) -> None:
        super().__init__(module)
        self.maxBPTTstep(rho)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return "rho" in fields or "nStep" in fields

    def upgrade(self) -> Iterator[str]:
        if "rho" not in self:
            self.rho = self["nStep"]
            yield "rho is missing, so it is nStep"
        yield from super().upgrade()

    def maxBPTTstep(self, rho: int) -> Repeater:
        self.rho = integer(self, "rho", rho)
        return super().maxBPTTstep(self.rho)

    def remember(self, remember: str = "both") -> Repeater:
        return self

    def updateOutput(self, input: Any) -> Any:
        self.module.forget()
        self.output = [copied(self.module.updateOutput(input)) for _ in range(self.rho)]
        return self.output

    def pairs(self, input: Any, gradOutput: Any) -> list[tuple[Any, Any]]:
        return [(input, grad) for grad in steps_of(gradOutput, self.rho)]

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradients = self.step_gradients(input, gradOutput)[::-1]
        self.gradInput = reduce(lambda total, grad: stored(None, added(total, grad)), gradients)
        return self.gradInput

    def __str__(self) -> str:
        arrows = "\n       V         V             V     \n  "
        return (
            f"{self.typename()} {{\n  [  input,    input,  ...,  input  ]{arrows}{indented(self.module, '  ')}"
            f"{arrows}[output(1),output(2),...,output({self.rho})]\n}}"
        )
