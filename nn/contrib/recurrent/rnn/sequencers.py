"""Containers that run a one-step module over a sequence: a list of steps, or a tensor with time first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from nn import ops
from nn.contrib.base import concat_table, sequential
from nn.contrib.dpnn import ReverseTable
from nn.contrib.recurrent.rnn.feedback import Feedback, added
from nn.contrib.recurrent.rnn.folding import folded_output
from nn.contrib.recurrent.rnn.layers import ReverseSequence, as_mask
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent, Recursor
from nn.contrib.recurrent.sequences import last_step
from nn.contrib.recurrent.state import Remembering, copied
from nn.core import Container, Layer, Module, UnknownModule, register
from nn.core.buffers import stored
from nn.core.container import indented
from nn.core.nested import InputShape, is_table, map_tensors, sequence, summary
from nn.errors import ShapeError, TypeMismatchError, UnsupportedError
from nn.modules.arguments import flag, integer
from nn.modules.containers import Decorator
from nn.modules.table import JoinTable, ZipTable
from nn.ops import Array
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
        if isinstance(step, list):  # steps that are tables do not stack, so the sequence is a list of them
            return [step, step]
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
        return any(name in fields for name in ("rho", "nStep", "seqlen"))

    def upgrade(self) -> Iterator[str]:
        if "seqlen" in self:
            self.rho = self["seqlen"]
        elif "rho" not in self:
            self.rho = self["nStep"]
            yield "rho is missing, so it is nStep"
        yield from super().upgrade()

    def maxBPTTstep(self, rho: int) -> Repeater:
        self.rho = self.seqlen = integer(self, "rho", rho)
        return super().maxBPTTstep(self.rho)

    def remember(self, remember: str = "both") -> Repeater:
        return self

    def updateOutput(self, input: Any) -> Any:
        self.module.forget()
        self.output = [copied(self.module.updateOutput(input)) for _ in range(int(self.rho))]
        return self.output

    def pairs(self, input: Any, gradOutput: Any) -> list[tuple[Any, Any]]:
        return [(input, grad) for grad in steps_of(gradOutput, int(self.rho))]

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
T = TypeVar("T", bound="BiSequencer")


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

    def _is_torch_rnn(self) -> bool:
        """torch/rnn's has no fields but the network, in which the merge takes the two whole sequences."""
        return "fwdSeq" not in self

    def getForward(self) -> Module:
        forward: Module = self.modules[0].modules[0].modules[0]
        return forward

    def getBackward(self) -> Module:
        reversing = self.modules[0].modules[0].modules[1]
        backward: Module = reversing.getModule() if self._is_torch_rnn() else reversing.get(2)
        return backward

    def remember(self: T, remember: str = "both") -> T:
        """torch/rnn's passes this to the forward direction. For the older one, call it on `getForward()`."""
        if self._is_torch_rnn():
            self.getForward().remember(remember)
            self.getBackward().remember("neither")
        return self

    def __str__(self) -> str:
        if not self._is_torch_rnn():
            return super().__str__()
        parts = {"forward:": self.getForward(), "backward:": self.getBackward(), "merge:": self.modules[0].modules[1]}
        lines = [f"  {title:10}{indented(part, '    |    ')}" for title, part in parts.items()]
        return "\n".join([f"{self.typename()} {{", *lines, "}"])


@register
class ReverseUnreverse(Decorator):
    """Runs a module backward in time: output = reverse(sequencer(reverse(input))).

    Shape: that of the module.

    Args:
        sequencer: A module that takes a whole sequence, such as a Sequencer or a SeqLSTM.
    """

    scratch_fields = ("_zeroMask", "_range")

    def __init__(self, sequencer: Module) -> None:
        super().__init__(sequential(ReverseSequence(), sequencer, ReverseSequence()))

    def getModule(self) -> Module:
        module: Module = self.modules[0].modules[1]
        return module

    def setZeroMask(self, zeroMask: Any) -> None:
        mask = as_mask(zeroMask)
        super().setZeroMask(stored(None, ops.flip(mask.array, 0)) if isinstance(mask, Tensor) else mask)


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


def _packing(lengths: list[int]) -> list[list[tuple[int, int]]]:
    """For each row of the batch, the samples in it and the step at which each starts.

    The longest go first, each into the first row with room for it after one step of padding.
    """
    rows: list[list[tuple[int, int]]] = []
    ends: list[int] = []
    for sample in sorted(range(len(lengths)), key=lambda sample: (lengths[sample], sample), reverse=True):
        row = next((row for row, end in enumerate(ends) if end + lengths[sample] <= max(lengths)), len(rows))
        if row == len(rows):
            rows.append([])
            ends.append(0)
        rows[row].append((sample, ends[row]))
        ends[row] += lengths[sample] + 1
    return rows


@register
class VariableLength(Decorator):
    """Runs a module on sequences of several lengths at once, by packing them into a batch with masked gaps.

    Shape: {time x features, ...} -> {time x outputs, ...}, or with lastOnly samples x outputs.

    Args:
        module: A module for time x batch x features that has `maskZero`, which is called here.
        lastOnly: Whether to give only each sequence's last output.
    """

    scratch_fields = ("_input", "_gradOutput", "_mask")
    lastOnly = False

    def __init__(self, module: Module, lastOnly: bool | None = False) -> None:
        super().__init__(self.checked(module).maskZero(False))
        self.lastOnly, self.gradInput = flag(self, "lastOnly", lastOnly), []

    def setZeroMask(self, zeroMask: Any) -> None:
        raise UnsupportedError("VariableLength makes its own mask")

    def _lengths(self, input: Any) -> list[int]:
        return [int(Layer.untyped(sample).shape[0]) for sample in sequence(input, 1)]

    def _packed(self, samples: list[Array], lengths: list[int]) -> Any:
        """Each sample ends where its sequence does, and all else is zero."""
        step, columns = samples[0].shape[1:], []
        for row in _packing(lengths):
            parts, end = [], 0
            for sample, start in row:
                x = samples[sample]
                if not ops.same_shape(x.shape[1:], step):
                    raise ShapeError(f"expected steps of {ops.describe(step)}, got {ops.describe(x.shape[1:])}")
                gap, end = start + lengths[sample] - int(x.shape[0]) - end, start + lengths[sample]
                parts += [ops.full_like(x, 0, (gap, *step)), x] if gap else [x]
            if end < max(lengths):
                parts.append(ops.full_like(samples[0], 0, (max(lengths) - end, *step)))
            columns.append(ops.concat(parts, 0))
        return stored(None, ops.stack(columns, 1))

    def _unpacked(self, batch: Any, lengths: list[int]) -> list[Array]:
        places = {sample: (row, start) for row, held in enumerate(_packing(lengths)) for sample, start in held}
        return [
            ops.narrow(ops.select(Layer.untyped(batch), 1, places[sample][0]), 0, places[sample][1], length)
            for sample, length in enumerate(lengths)
        ]

    def updateOutput(self, input: Any) -> Any:
        lengths, samples = self._lengths(input), list(map(Layer.untyped, sequence(input)))
        rows = _packing(lengths)
        mask = np.ones((max(lengths), len(rows)), np.uint8)
        for row, held in enumerate(rows):
            for sample, start in held:
                mask[start : start + lengths[sample], row] = 0
        self._input = self._packed(samples, lengths)
        self.modules[0].setZeroMask(stored(None, ops.to_device(mask, ops.device_of(samples[0]))))
        outputs = self._unpacked(self.modules[0].updateOutput(self._input), lengths)
        self.output = stored(None, ops.stack(list(map(last_step, outputs)), 0) if self.lastOnly else outputs)
        return self.output

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        lengths = self._lengths(input)
        gradients = list(map(Layer.untyped, steps_of(gradOutput, len(lengths))))
        return self["_input"], self._packed([g[None] for g in gradients] if self.lastOnly else gradients, lengths)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = stored(None, self._unpacked(super().updateGradInput(input, gradOutput), self._lengths(input)))
        return self.gradInput
