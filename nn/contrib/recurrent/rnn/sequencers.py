"""Containers that run a one-step module over a sequence: a list of steps, or a tensor with time first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, TypeVar

from nn import ops
from nn.contrib.base import concat_table, sequential
from nn.contrib.dpnn import ReverseTable
from nn.contrib.recurrent.rnn.feedback import Feedback, added
from nn.contrib.recurrent.rnn.folding import folded_output
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent, Recursor
from nn.contrib.recurrent.state import Remembering, copied
from nn.core import Container, Layer, Module, UnknownModule, register
from nn.core.buffers import stored
from nn.core.container import indented
from nn.core.nested import InputShape, is_table, map_tensors, sequence, summary
from nn.errors import ShapeError, TypeMismatchError
from nn.modules.arguments import integer
from nn.modules.containers import Decorator
from nn.modules.table import JoinTable, ZipTable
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
    """Runs a module on each step of a sequence in turn, and gives the outputs in the sequence's form.

    It forgets before each sequence unless told to `remember`.

    Shape: {step, ...} -> {output, ...}, or time x step -> time x output.

    Args:
        module: A recurrent module, or any other, which is wrapped in a Recursor.
    """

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

    def expected_input(self, following: InputShape = None) -> InputShape:
        step = super().expected_input(following)
        return ("time", *step) if isinstance(step, tuple) and "time" not in step else step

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
    """Runs a module several times on the same input, from a fresh state, and lists the outputs.

    Shape: the module's input -> {output, ...}.

    Args:
        module: A recurrent module, or any other, which is wrapped in a Recursor.
        rho: How many times.
    """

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


B = TypeVar("B", bound="_TwoWay")


class _TwoWay(Container):
    def _set_modules(self, forward: Module, backward: Module | None, merge: Module | int | None) -> None:
        self.forwardModule = self.checked(forward)
        self.backwardModule = forward.clone().reset() if backward is None else backward
        self.mergeModule = merge if isinstance(merge, Module) else JoinTable(1, 1 if merge is None else merge)

    def children(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.modules, 1))

    def remember(self: B, remember: str = "both") -> B:
        """As in Lua, this does not reach the two directions: call it on `fwdSeq`."""
        return self


def _reversed(module: Module) -> Module:
    return sequential(ReverseTable(), module, ReverseTable())


@register
class BiSequencer(_TwoWay, Decorator):
    """Takes a list of steps to the list of merge({forward(t), backward(t)}), with one module run each way.

    Shape: {step, ...} -> {output, ...}.

    Args:
        forward: The module that runs forward in time.
        backward: The one that runs backward, by default a reset clone of the first.
        merge: What joins their outputs at each step. By default it is a JoinTable of vectors, and a number is its
            nInputDims.
    """

    def __init__(self, forward: Module, backward: Module | None = None, merge: Module | int | None = None) -> None:
        self._set_modules(forward, backward, merge)
        self.fwdSeq, self.bwdSeq, self.mergeSeq = map(Sequencer, (forward, self.backwardModule, self.mergeModule))
        self.module = sequential(concat_table(self.fwdSeq, _reversed(self.bwdSeq)), ZipTable(), self.mergeSeq)
        super().__init__(self.module)


@register
class BiSequencerLM(_TwoWay):
    """Takes a list of steps to the list of merge({forward(t-1), backward(t+1)}), with zeros beyond the ends.

    So no output sees its own step. A module that is not a recurrent step must take the whole list itself.

    Shape: {step, ...} -> {output, ...}.

    Args:
        forward: The module that runs forward in time.
        backward: The one that runs backward, by default a reset clone of the first.
        merge: What joins their outputs at each step. By default it is a JoinTable of vectors, and a number is its
            nInputDims.
    """

    scratch_fields = (
        *("_fwdOutput", "_bwdOutput", "_firstStep", "_lastStep"),
        *("_mergeGradInput", "_fwdGradInput", "_bwdGradInput"),
    )
    kept_fields = ("_mergeInput",)

    def __init__(self, forward: Module, backward: Module | None = None, merge: Module | int | None = None) -> None:
        super().__init__()
        self._set_modules(forward, backward, merge)
        self.fwdSeq, self.bwdSeq = (
            Sequencer(module) if isinstance(module, AbstractRecurrent) else module
            for module in (forward, self.backwardModule)
        )
        self.mergeSeq = Sequencer(self.mergeModule)
        self.modules = [self.fwdSeq, _reversed(self.bwdSeq), sequential(ZipTable(), self.mergeSeq)]
        self._fwd, self._bwd, self._merge = self.modules
        self.output, self.gradInput = [], []

    def updateOutput(self, input: Any) -> Any:
        steps, (forward, backward, merge) = sequence(input, 2), self.modules
        past, future = sequence(forward.updateOutput(steps[:-1])), sequence(backward.updateOutput(steps[1:]))
        self._mergeInput = [[_zeros_like(past[0]), *past], [*future, _zeros_like(future[0])]]
        self.output = merge.updateOutput(self._mergeInput)
        return self.output

    def _directions(self, input: Any) -> list[tuple[Any, list[Any], list[Any]]]:
        """Each direction's module, input and gradOutput."""
        steps, (forward, backward, merge) = sequence(input, 2), self.modules
        past, future = map(sequence, sequence(merge.gradInput, 2))
        return [(forward, steps[:-1], past[1:]), (backward, steps[1:], future[:-1])]

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.modules[2].updateGradInput(self["_mergeInput"], gradOutput)
        past, future = (sequence(module.updateGradInput(*pair)) for module, *pair in self._directions(input))
        self.gradInput = [past[0], *[stored(None, added(*pair)) for pair in zip(past[1:], future)], future[-1]]
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self.modules[2].accGradParameters(self["_mergeInput"], gradOutput, scale)
        for module, *pair in self._directions(input):
            module.accGradParameters(*pair, scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.modules[2].accUpdateGradParameters(self["_mergeInput"], gradOutput, lr)


def _zeros_like(step: Any) -> Any:
    return stored(None, map_tensors(lambda tensor: ops.full_like(tensor.array, 0), step))
