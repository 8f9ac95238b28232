"""Containers that run one module forward and one backward over a list of steps, and merge the two at each step."""

from __future__ import annotations

from typing import Any, TypeVar

from nn import ops
from nn.contrib.building import chain, fan
from nn.contrib.dpnn import ReverseTable
from nn.contrib.recurrent.rnn.feedback import added
from nn.contrib.recurrent.rnn.sequencers import Sequencer
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent
from nn.core import Container, Module, register
from nn.core.buffers import stored
from nn.core.nested import map_tensors, sequence
from nn.modules.containers import Decorator
from nn.modules.table import JoinTable, ZipTable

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
    return chain(ReverseTable(), module, ReverseTable())


@register
class BiSequencer(_TwoWay, Decorator):
    """By default `backward` is a reset clone of `forward`, and `merge` joins vectors. A number is its nInputDim."""

    def __init__(self, forward: Module, backward: Module | None = None, merge: Module | int | None = None) -> None:
        self._set_modules(forward, backward, merge)
        self.fwdSeq, self.bwdSeq, self.mergeSeq = map(Sequencer, (forward, self.backwardModule, self.mergeModule))
        self.module = chain(fan(self.fwdSeq, _reversed(self.bwdSeq)), ZipTable(), self.mergeSeq)
        super().__init__(self.module)


@register
class BiSequencerLM(_TwoWay):
    """A BiSequencer in which each step sees only the steps before and after it, and zeros where there are none.

    A module that is not a recurrent step must take the whole list itself.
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
        self.modules = [self.fwdSeq, _reversed(self.bwdSeq), chain(ZipTable(), self.mergeSeq)]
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
