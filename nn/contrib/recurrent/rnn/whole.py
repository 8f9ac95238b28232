"""rnn's layers for whole sequences, which are time x batch x features unless `batchfirst` is set."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from nn.contrib.recurrent.rnn.building import chain, fan
from nn.contrib.recurrent.rnn.parts import SeqReverseSequence
from nn.contrib.recurrent.sequences import StackedLayer, blank_rows
from nn.contrib.recurrent.state import Remembering
from nn.core import Module, register
from nn.core.buffers import stored
from nn.core.conventions import default
from nn.errors import UnsupportedError
from nn.modules.arguments import flag
from nn.modules.containers import Decorator
from nn.modules.simple import Transpose
from nn.modules.table import CAddTable
from nn.ops import Array
from nn.ops.recurrent import State, Weights

S = TypeVar("S", bound="_Seq")


class _Seq(Remembering, StackedLayer):
    """`userPrevOutput` and `userPrevCell` set the state for one pass, and `userGradPrev...` get its gradient.

    `gradPrevOutput` and `userNextGradCell` give the gradient of the last state, likewise for one pass.
    """

    user_parts: ClassVar[tuple[str, ...]] = ("Output",)
    cell_follows_input = False
    batchfirst = maskzero = False
    userPrevOutput = userPrevCell = gradPrevOutput = userNextGradCell = None

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.batchfirst = self.maskzero = False
        self.remember("neither")

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        """The later torch/rnn added a projection, and masks that are set from outside."""
        return "weightO" not in fields and not (fields.get("v2") and fields.get("maskzero"))

    def maskZero(self: S) -> S:
        """Makes an input of zeros give an output of zeros, and clear the state."""
        self.maskzero = True
        return self

    def forget(self: S) -> S:
        self.resetStates()
        return self

    def batch_first(self) -> bool:
        return self.batchfirst

    def remembers(self) -> bool:
        return self.hasMemory()

    def blank(self, x: Array) -> Array | None:
        return blank_rows(x, 1) if self.maskzero else None

    def own_state(self) -> list[Any]:
        return [default(self[f"userPrev{name}"], own) for name, own in zip(self.user_parts, super().own_state())]

    def updateOutput(self, input: Any) -> Any:
        output = super().updateOutput(input)
        self._output = output.transpose(1, 2) if self.batchfirst else output  # where Lua looks for the state
        self.userPrevOutput = self.userPrevCell = None
        return output

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "_output", "userGradPrevOutput", "userGradPrevCell")

    def clearState(self: S) -> S:
        self["_output"] = None
        return super().clearState()

    def run_backward(self, x: Array, grad: Array) -> tuple[Array, State, Weights]:
        gradients = self.backward_from(x, grad, [self.gradPrevOutput, self.userNextGradCell][: len(self.starts)])
        self.gradPrevOutput = self.userNextGradCell = None
        for name, gradient in zip(self.user_parts, gradients[1]):
            self[f"userGradPrev{name}"] = stored(None, gradient)
        return gradients


@register
class SeqLSTM(_Seq):
    """An LSTM without peepholes, with its gates in the order input, forget, output, candidate."""

    recurrence, gate_count = "lstm_ifog", 4
    starts, kept_fields, user_parts = ("h0", "c0"), ("cell",), ("Output", "Cell")

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        if outputsize not in (None, hiddensize):
            raise UnsupportedError("SeqLSTM: outputsize must equal hiddensize")
        super().__init__(inputsize, hiddensize)
        self.inputsize, self.hiddensize, self.outputsize = inputsize, hiddensize, hiddensize


@register
class SeqGRU(_Seq):
    """A GRU with its gates in the order reset, update, candidate. The reset gate acts before the state's matrix."""

    recurrence, gate_count = "gru_reset_first", 3

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__(inputSize, outputSize)
        self.inputSize, self.outputSize = inputSize, outputSize


@register
class SeqBRNN(Decorator):
    """A SeqLSTM in each direction. `merge` takes their two outputs to one, by default the sum."""

    def __init__(
        self, inputDim: int, hiddenDim: int, batchFirst: bool | None = False, merge: Module | None = None
    ) -> None:
        self.forwardModule, self.backwardModule = SeqLSTM(inputDim, hiddenDim), SeqLSTM(inputDim, hiddenDim)
        self.merge, self.dim = default(merge, CAddTable()), 1
        backward = chain(SeqReverseSequence(1), self.backwardModule, SeqReverseSequence(1))
        self.module = chain(fan(self.forwardModule, backward), self.merge)
        if flag(self, "batchFirst", batchFirst):
            self.module.insert(Transpose([1, 2]), 1).add(Transpose([1, 2]))
        super().__init__(self.module)

    def children(self) -> list[tuple[Any, Any]]:
        return [(1, self.modules[0])]
