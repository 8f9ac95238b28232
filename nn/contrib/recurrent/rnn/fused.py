"""rnn's fused layers, which take a whole sequence: time x batch x features unless `batchfirst` is set."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from nn.contrib.base import Block, concat_table, sequential
from nn.contrib.recurrent.rnn.cells import MaskedCell
from nn.contrib.recurrent.rnn.layers import SeqReverseSequence
from nn.contrib.recurrent.rnn.sequencers import BiSequencer, ReverseUnreverse
from nn.contrib.recurrent.sequences import StackedLayer
from nn.contrib.recurrent.state import UNSET, Remembering
from nn.core import Module, register
from nn.core.buffers import stored
from nn.core.conventions import default
from nn.core.nested import as_tensors, sequence
from nn.modules.arguments import flag
from nn.modules.containers import Decorator
from nn.modules.simple import Transpose
from nn.modules.table import CAddTable
from nn.ops.recurrent import State

S = TypeVar("S", bound="_Seq")


class _Seq(Remembering, MaskedCell, StackedLayer):
    """`userPrevOutput` and `userPrevCell` set the state for one pass, and `userGradPrev...` get its gradient.

    `gradPrevOutput` and `userNextGradCell` give the gradient of the last state, likewise for one pass. torch/rnn's
    `grad_hT` and `grad_cT` do so for good.
    """

    user_parts: ClassVar[tuple[str, ...]] = ("Output",)
    cell_follows_input = False
    scratch_fields = (*StackedLayer.scratch_fields, "_hidden", "next_h", "grad_next_h", "grad_hidden")
    batchfirst = False
    grad_hT = grad_cT = UNSET
    userPrevOutput = userPrevCell = gradPrevOutput = userNextGradCell = UNSET

    def __init__(self, inputs: int, hidden: int, outputs: int | None = None) -> None:
        super().__init__(inputs, hidden, outputs)
        self.batchfirst = self.maskzero = False
        self.remember("neither")

    def maskZero(self: S, v1: bool | None = None) -> S:
        """Makes padding give an output of zeros, and clear the state.

        Padding is an input of zeros until `setZeroMask` is called. A layer that torch/rnn saved needs `v1` for that.
        """
        if "v2" in self or v1 is not None:
            return super().maskZero(v1)
        self.maskzero = True
        return self

    def setZeroMask(self, zeroMask: Any) -> None:
        super().setZeroMask(zeroMask)
        if "v2" not in self:
            self.v2 = True

    def setStartState(self, startState: Any = None) -> None:
        """Sets the state for one pass: h, or [h, c] for an LSTM."""
        state = as_tensors(startState)
        parts = sequence(state, 2) if len(self.starts) > 1 and state is not None else [state] * len(self.starts)
        for name, part in zip(self.user_parts, parts):
            self[f"userPrev{name}"] = part

    def forget(self: S) -> S:
        self.resetStates()
        return self

    def batch_first(self) -> bool:
        return self.batchfirst

    def remembers(self) -> bool:
        return self.hasMemory()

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

    def last_gradient(self) -> list[Any]:
        return [default(self.gradPrevOutput, self.grad_hT), default(self.userNextGradCell, self.grad_cT)][
            : len(self.starts)
        ]

    def offer_first_gradient(self, grad_state: State) -> None:
        self.gradPrevOutput = self.userNextGradCell = None
        for name, gradient in zip(self.user_parts, grad_state):
            self[f"userGradPrev{name}"] = stored(None, gradient)

    def __str__(self) -> str:
        return self.typename() + self.heading() if "v2" in self else super().__str__()


@register
class SeqLSTM(_Seq):
    """An LSTM over a whole sequence: c' = f c + i g and h' = o tanh(c'), with the gates in the order i, f, o, g.

    Shape: time x batch x inputsize -> time x batch x hiddensize, with the batch first if `batchfirst` is set.

    Args:
        inputsize, hiddensize: The numbers of features in and out.
        outputsize: If it differs from hiddensize, the output is projected to so many features as in SeqLSTMP.
    """

    recurrence, gate_count = "lstm_ifog", 4
    starts, kept_fields, user_parts = ("h0", "c0"), ("cell",), ("Output", "Cell")

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        self.inputsize, self.hiddensize, self.outputsize = inputsize, hiddensize, default(outputsize, hiddensize)
        if self.outputsize != hiddensize or isinstance(self, SeqLSTMP):
            self.make_parameter("weightO", hiddensize, self.outputsize)
        super().__init__(inputsize, hiddensize, outputsize)


@register
class SeqLSTMP(SeqLSTM):
    """A SeqLSTM whose output, which is also fed back, is h = m weightO for the usual m (Sak and others, 2014).

    Shape: time x batch x inputsize -> time x batch x outputsize, with the batch first if `batchfirst` is set.

    Args:
        inputsize, outputsize: The numbers of features in and out.
        hiddensize: The number of cells.
    """

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int) -> None:
        super().__init__(inputsize, hiddensize, outputsize)


@register
class SeqGRU(_Seq):
    """A GRU over a whole sequence: h' = z h + (1 - z) n with n = tanh(W x + b + R (r h)), and the gates r, z, n.

    Shape: time x batch x inputSize -> time x batch x outputSize, with the batch first if `batchfirst` is set.

    Args:
        inputSize, outputSize: The numbers of features in and out.
    """

    recurrence, gate_count = "gru_reset_first", 3

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__(inputSize, outputSize)
        self.inputSize, self.outputSize = inputSize, outputSize
        self.inputsize, self.outputsize = inputSize, outputSize  # torch/rnn's spelling


@register
class SeqBRNN(Block):
    """merge({forward, backward}) of a SeqLSTM in each direction of time.

    Shape: time x batch x inputDim -> time x batch x hiddenDim, with the default merge.

    Args:
        inputDim, hiddenDim: The numbers of features in and out of each SeqLSTM.
        batchFirst: Whether the batch comes before time.
        merge: What joins the two outputs, by default a CAddTable.
    """

    def __init__(
        self, inputDim: int, hiddenDim: int, batchFirst: bool | None = False, merge: Module | None = None
    ) -> None:
        self.forwardModule, self.backwardModule = SeqLSTM(inputDim, hiddenDim), SeqLSTM(inputDim, hiddenDim)
        self.merge, self.dim = default(merge, CAddTable()), 1
        backward = sequential(SeqReverseSequence(1), self.backwardModule, SeqReverseSequence(1))
        self.module = sequential(concat_table(self.forwardModule, backward), self.merge)
        if flag(self, "batchFirst", batchFirst):
            self.module.insert(Transpose([1, 2]), 1).add(Transpose([1, 2]))
        super().__init__(self.module)


class _SeqBidirectional(BiSequencer):
    """torch/rnn's BiSequencer around a fused layer, whose merge takes the two whole sequences."""

    def __init__(self, forward: Module, merge: Module | None) -> None:
        directions = concat_table(forward, ReverseUnreverse(forward.clone().reset()))
        Decorator.__init__(self, sequential(directions, default(merge, CAddTable())))


@register
class SeqBLSTM(_SeqBidirectional):
    """merge({forward, backward}) of a SeqLSTM in each direction of time, as torch/rnn has it.

    Shape: time x batch x inputsize -> time x batch x outputsize, with the default merge.

    Args:
        inputsize: The number of features in.
        hiddensize: The number of cells in each direction.
        outputsize: If it is given, each direction's output is projected to so many features. A module here is merge.
        merge: What joins the two outputs, by default a CAddTable.
    """

    def __init__(
        self, inputsize: int, hiddensize: int, outputsize: int | Module | None = None, merge: Module | None = None
    ) -> None:
        if isinstance(outputsize, Module):
            outputsize, merge = None, outputsize
        forward = SeqLSTM(inputsize, hiddensize) if outputsize is None else SeqLSTMP(inputsize, hiddensize, outputsize)
        forward.v2 = True
        super().__init__(forward, merge)


@register
class SeqBGRU(_SeqBidirectional):
    """merge({forward, backward}) of a SeqGRU in each direction of time.

    Shape: time x batch x inputsize -> time x batch x outputsize, with the default merge.

    Args:
        inputsize, outputsize: The numbers of features in and out of each SeqGRU.
        merge: What joins the two outputs, by default a CAddTable.
    """

    def __init__(self, inputsize: int, outputsize: int, merge: Module | None = None) -> None:
        forward = SeqGRU(inputsize, outputsize)
        forward.v2 = True
        super().__init__(forward, merge)
