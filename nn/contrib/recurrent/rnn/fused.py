"""rnn's fused layers, which take a whole sequence: time x batch x features unless `batchfirst` is set."""

from __future__ import annotations

from collections.abc import Mapping
from math import sqrt
from typing import Any, ClassVar, TypeVar

from nn import ops
from nn.contrib.base import Block, concat_table, sequential
from nn.contrib.recurrent.rnn.layers import SeqReverseSequence
from nn.contrib.recurrent.sequences import Gradients, StackedLayer, blank_rows, first_step
from nn.contrib.recurrent.state import UNSET, Remembering
from nn.core import Module, register
from nn.core.buffers import stored
from nn.core.conventions import default
from nn.errors import ArgumentError
from nn.modules.arguments import flag
from nn.modules.simple import Transpose
from nn.modules.table import CAddTable
from nn.ops import Array
from nn.ops.recurrent import State, Weights, recur, recur_gradients
from nn.torch import Tensor

S = TypeVar("S", bound="_Seq")


class _Seq(Remembering, StackedLayer):
    """`userPrevOutput` and `userPrevCell` set the state for one pass, and `userGradPrev...` get its gradient.

    `gradPrevOutput` and `userNextGradCell` give the gradient of the last state, likewise for one pass.
    """

    user_parts: ClassVar[tuple[str, ...]] = ("Output",)
    cell_follows_input = False
    batchfirst = maskzero = False
    userPrevOutput = userPrevCell = gradPrevOutput = userNextGradCell = UNSET

    def __init__(self, inputs: int, hidden: int, outputs: int | None = None) -> None:
        super().__init__(inputs, hidden, outputs)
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

    def last_gradient(self) -> list[Any]:
        return [self.gradPrevOutput, self.userNextGradCell][: len(self.starts)]

    def offer_first_gradient(self, grad_state: State) -> None:
        self.gradPrevOutput = self.userNextGradCell = None
        for name, gradient in zip(self.user_parts, grad_state):
            self[f"userGradPrev{name}"] = stored(None, gradient)


@register
class SeqLSTM(_Seq):
    """An LSTM over a whole sequence: c' = f c + i g and h' = o tanh(c'), with the gates in the order i, f, o, g.

    Shape: time x batch x inputsize -> time x batch x hiddensize, with the batch first if `batchfirst` is set.

    Args:
        inputsize, hiddensize: The numbers of features in and out.
        outputsize: The same as hiddensize, if it is given.
    """

    recurrence, gate_count = "lstm_ifog", 4
    starts, kept_fields, user_parts = ("h0", "c0"), ("cell",), ("Output", "Cell")

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        self.inputsize, self.hiddensize, self.outputsize = inputsize, hiddensize, default(outputsize, hiddensize)
        if self.outputsize != hiddensize and "weightO" not in self:
            raise ArgumentError("SeqLSTM: outputsize must equal hiddensize; SeqLSTMP has a projection")
        super().__init__(inputsize, hiddensize, outputsize)


@register
class SeqLSTMP(SeqLSTM):
    """A SeqLSTM whose output, which is also fed back, is h = m weightO for the usual m (Sak and others, 2014).

    Shape: time x batch x inputsize -> time x batch x outputsize, with the batch first if `batchfirst` is set.

    Args:
        inputsize, outputsize: The numbers of features in and out.
        hiddensize: The number of cells.
    """

    parameter_names = ("weight", "bias", "weightO")
    scratch_fields = (*SeqLSTM.scratch_fields, "_hidden", "next_h", "grad_next_h")

    weightO: Tensor

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int) -> None:
        self.make_parameter("weightO", hiddensize, outputsize)
        super().__init__(inputsize, hiddensize, outputsize)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return not fields.get("v2")

    def state_sizes(self) -> list[int]:
        return list(self.weightO.shape[::-1])

    def reset(self, stdv: float | None = None) -> SeqLSTMP:
        (inputs, outputs), hidden = self.sizes(), self.weightO.shape[0]
        self.bias.zero().narrow(1, outputs + 1, outputs).fill(1)  # as in Lua, though that is not the forget gate
        self.weight.normal(0, default(stdv, 1 / sqrt(hidden + inputs)))
        self.weightO.normal(0, default(stdv, 1 / sqrt(hidden + outputs)))
        return self

    def _as_plain(self, x: Array, state: State) -> tuple[Array, State, Weights]:
        """The same recurrence as a plain LSTM on m, with weightO folded into the state's matrix.

        The first h need not come from any m, so it enters as more features of the first step.
        """
        (h, c), weight = state, self.weight.array
        widened = ops.concat([x, ops.cast(first_step(x.shape[0], x), x.dtype) * h], 2)
        feedback = ops.matmul(self.weightO.array, ops.narrow(weight, 0, *self.sizes()))
        return widened, (ops.full_like(c, 0), c), Weights(weight.T, feedback.T, self.bias.array)

    def histories(self, x: Array, state: State) -> State:
        m, c = recur(self.recurrence, *self._as_plain(x, state), self.blank(x))
        return ops.matmul(m, self.weightO.array), c

    def history_gradients(self, x: Array, state: State, grad: Array, grad_last: State, now: Array) -> Gradients:
        plain, projection, inputs = self._as_plain(x, state), self.weightO.array, self.sizes()[0]
        grad = ops.concat([grad[:-1], grad[-1:] + grad_last[0]], 0)
        last = ops.full_like(grad_last[1], 0), grad_last[1]
        now, blank = self._as_plain(now, state)[0], self.blank(x)
        grad_x, (_, grad_c), w = recur_gradients(self.recurrence, *plain, grad @ projection.T, last, now, blank)
        m, grad_feedback = recur(self.recurrence, *plain, blank)[0], w.weight_hh.T
        grad_weight = w.weight_ih.T + ops.pad(projection.T @ grad_feedback, [(inputs, 0), (0, 0)])
        grad_projection = (m.swapaxes(1, 2) @ grad).sum(axis=0) + grad_feedback @ self.weight.array[inputs:].T
        parameters = {"weight": grad_weight, "bias": w.bias_ih, "weightO": grad_projection}
        return grad_x[..., :inputs], (grad_x[0, :, inputs:], grad_c), parameters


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
