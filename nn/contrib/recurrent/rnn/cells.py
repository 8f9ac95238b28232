"""torch/rnn's LSTM and GRU of one step, which have one matrix for all gates."""

from __future__ import annotations

from math import sqrt
from typing import Any, TypeVar

from nn import ops
from nn.contrib.recurrent.rnn.feedback import CELL, OUTPUT, Feedback
from nn.contrib.recurrent.rnn.layers import Masking
from nn.contrib.recurrent.sequences import Gradients, StackedCell, blank_rows, first_step
from nn.core import register
from nn.core.conventions import default, expect_rank, expect_size
from nn.core.nested import InputShape, sequence
from nn.errors import ShapeError
from nn.modules.arguments import integer
from nn.ops import Array
from nn.ops.recurrent import Current, State, Weights, recur, recur_gradients
from nn.torch import Tensor

C = TypeVar("C", bound="MaskedCell")
S = TypeVar("S", bound="Step")
R = TypeVar("R", bound="StepRunner")


class MaskedCell(Masking, StackedCell):
    """Adds padding, and an LSTM's projection: h = m weightO for the usual output m (Sak and others, 2014)."""

    parameter_names = ("weight", "bias", "weightO")
    weightO: Any = None
    maskzero = False

    def maskZero(self: C, v1: bool | None = None) -> C:
        """Makes padding give an output of zeros, and clear the state. With `v1` it is an input of zeros."""
        self.maskzero, self.v2 = True, not v1
        return self

    def mask_shape(self, x: Array) -> ops.Shape:
        return tuple(x.shape[:2])

    def blank(self, x: Array) -> Array | None:
        if not self.maskzero:
            return None
        if not self.v2:
            return blank_rows(x, 1)
        mask = self.given_mask(self.mask_shape(x), x)
        return None if mask is None else ops.reshape(mask, (*x.shape[:2], 1))

    def state_sizes(self) -> list[int]:
        return super().state_sizes() if self.weightO is None else list(self.weightO.shape[::-1])

    def reset(self: C, stdv: float | None = None) -> C:
        if self.weightO is None:
            return super().reset(stdv)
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
        blank = self.blank(x)
        if self.v2 and blank is not None:  # an export closes the gates only on an input of zeros
            x = ops.where(blank, 0, x)
        if self.weightO is None:
            return recur(self.recurrence, x, state, self._weights(), blank)
        m, c = recur(self.recurrence, *self._as_plain(x, state), blank)
        return ops.matmul(m, self.weightO.array), c

    def history_gradients(self, x: Array, state: State, grad: Array, grad_last: State, now: Current) -> Gradients:
        if self.weightO is None:
            return super().history_gradients(x, state, grad, grad_last, now)
        plain, projection, inputs = self._as_plain(x, state), self.weightO.array, self.sizes()[0]
        grad = ops.concat([grad[:-1], grad[-1:] + grad_last[0]], 0)
        last = ops.full_like(grad_last[1], 0), grad_last[1]
        blank = self.blank(x)
        m = recur(self.recurrence, *plain, blank)[0]
        before = ops.concat([now.state[0][None], (m @ projection if now.output is None else now.output)[:-1]], 0)
        now = Current(ops.concat([now.x, before], 2), (plain[1][0], now.state[1]))  # all that `weight` multiplies
        grad_x, (_, grad_c), w = recur_gradients(self.recurrence, *plain, grad @ projection.T, last, now, blank)
        grad_projection = (m.swapaxes(1, 2) @ grad).sum(axis=0) + w.weight_hh.T @ self.weight.array[inputs:].T
        parameters = {"weight": w.weight_ih.T, "bias": w.bias_ih, "weightO": grad_projection}
        return grad_x[..., :inputs], (grad_x[0, :, inputs:], grad_c), parameters

    def heading(self) -> str:
        """What torch/rnn's `tostring` puts after the class's name."""
        inputs, outputs = self.sizes()
        sizes = (inputs, outputs) if self.weightO is None else (inputs, *self.weightO.shape)
        return f"({' -> '.join(map(str, sizes))})"


class Step(MaskedCell):
    """Takes {x, *state} to the next state."""

    scratch_fields = ("gates", "hidden")

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__(inputs, hidden, outputs)
        self.inputsize, self.outputsize = inputs, outputs
        self.gates, self.maskzero, self.v2 = Tensor(), False, True
        self._make_buffers()

    def _make_buffers(self) -> None:
        """Lua needs a tensor for each entry."""
        count = len(self.state_sizes())
        self.output = [self.weight.new() for _ in range(count)] if count > 1 else self.weight.new()
        self.gradInput = [self.weight.new() for _ in range(count + 1)]

    def clearState(self: S) -> S:
        super().clearState()._make_buffers()
        return self

    def mask_shape(self, x: Array) -> ops.Shape:
        return (x.shape[1],)

    def expected_input(self, following: InputShape = None) -> InputShape:
        return [("batch", size) for size in (self.sizes()[0], *self.state_sizes())]

    def read(self, input: Any) -> list[Array]:
        sizes = [self.sizes()[0], *self.state_sizes()]
        parts = [self.typed(part) for part in sequence(input, len(sizes))[: len(sizes)]]
        expect_rank(parts[0], 2)
        expect_size(parts[0].shape[1], sizes[0], "input features")
        for part, size in zip(parts[1:], sizes[1:]):
            if not ops.same_shape(part.shape, wanted := (parts[0].shape[0], size)):
                raise ShapeError(f"expected a state of {ops.describe(wanted)}, got {ops.describe(part.shape)}")
        return parts

    def masked(self, x: Array, *state: Array) -> list[Array]:
        blank = self.blank(ops.unsqueeze(x, 0))
        return [part if blank is None else ops.where(ops.select(blank, 0, 0), 0, part) for part in state]

    def gradients(self, x: Any, grad: Any) -> tuple[Any, dict[str, Array]]:
        (seen, *state), (now, *state_now) = x
        grad_h, *grad_cell = grad if isinstance(grad, list) else [grad]
        grad_last = (ops.full_like(grad_h, 0), *grad_cell)
        grad_x, grad_state, parameters = self.history_gradients(
            seen[None], tuple(state), grad_h[None], grad_last, Current(now[None], tuple(state_now))
        )
        return [grad_x[0], *grad_state], parameters

    def __str__(self) -> str:
        return self.typename() + self.heading()


@register
class StepLSTM(Step):
    """One step of an LSTM: c' = f c + i g and h' = o tanh(c'), with the gates i, f, o, g from [x, h] weight + bias.

    Shape: {batch x inputsize, batch x outputsize, batch x hiddensize} -> the last two, which are {h, c}.

    Args:
        inputsize: The number of features in.
        hiddensize: The number of cells.
        outputsize: If it is given, h' is projected to so many features by the matrix `weightO`.
    """

    recurrence, gate_count = "lstm_ifog", 4

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        self.hiddensize = integer(self, "hiddensize", hiddensize)
        outputs = integer(self, "outputsize", outputsize, self.hiddensize)
        if outputsize is not None:
            self.make_parameter("weightO", self.hiddensize, outputs)
        super().__init__(integer(self, "inputsize", inputsize), self.hiddensize, outputs)

    def compute(self, x: list[Array]) -> list[Array]:
        (features, h, c), size = x, self.state_sizes()[1]
        sums = ops.linear(ops.concat([features, h], 1), self.weight.array.T, self.bias.array)
        i, f, o, g = (ops.narrow(sums, 1, gate * size, size) for gate in range(4))
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        h = ops.sigmoid(o) * ops.tanh(c)
        return self.masked(features, h if self.weightO is None else ops.matmul(h, self.weightO.array), c)


@register
class StepGRU(Step):
    """One step of a GRU: h' = z h + (1 - z) n with n = tanh(W x + b + R (r h)), and the gates r, z, n.

    Shape: {batch x inputsize, batch x outputsize} -> batch x outputsize.

    Args:
        inputsize, outputsize: The numbers of features in and out.
    """

    recurrence, gate_count = "gru_reset_first", 3

    def __init__(self, inputsize: int, outputsize: int) -> None:
        outputs = integer(self, "outputsize", outputsize)
        super().__init__(integer(self, "inputsize", inputsize), outputs, outputs)

    def compute(self, x: list[Array]) -> Array:
        features, h = x
        size = self.sizes()[1]

        def gate_sum(gate: int, state: Array) -> Array:
            weight, bias = (ops.narrow(part, 0, gate * size, size) for part in (self.weight.array.T, self.bias.array))
            return ops.linear(ops.concat([features, state], 1), weight, bias)

        reset, update = ops.sigmoid(gate_sum(0, h)), ops.sigmoid(gate_sum(1, h))
        return self.masked(features, update * h + (1 - update) * ops.tanh(gate_sum(2, reset * h)))[0]


class StepRunner(Feedback):
    """Feeds the state of a `Step` back to it."""

    def __init__(self, step: Step) -> None:
        super().__init__(step, 99999)
        self.inputsize, self.outputsize = step.inputsize, step.outputsize
        self.zeroOutput, self.zeroCell = Tensor(), Tensor()  # Lua needs them

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "zeroOutput", "zeroCell")

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.inputsize

    def zero_state(self, batch: ops.Shape) -> Any:
        return self.zeros((*batch, self.outputsize))

    def maskZero(self: R, nInputDim: int | None = None) -> R:
        """Makes padding give an output of zeros, and clear the state. It is an input of zeros if `nInputDim` is set."""
        for step in self.every_module():
            step.maskZero(bool(nInputDim))
        return self

    def setHiddenState(self, step: int | None, hiddenState: Any) -> None:
        if default(step, self.step - 1) == 0:
            self.setStartState(hiddenState)
        else:
            super().setHiddenState(step, hiddenState)

    def scan(self, input: Any, time: int, batch: ops.Shape) -> list[Array]:
        step, (rows,) = self.recurrentModule, batch
        x = step.typed(input)
        expect_size(x.shape[1], step.sizes()[0], "input features")
        sized = zip(self.next_state(batch), step.state_sizes())
        state = tuple(ops.shaped_like(step.typed(part), (rows, size)) for part, size in sized)
        return list(step.histories(ops.reshape(x, (time, rows, x.shape[1])), state))

    def clearState(self: R) -> R:
        self.startState = None
        return super().clearState()

    def type(self, type: Any = None, tensorCache: Any = None) -> Any:
        """As in Lua, a cast makes it forget."""
        if type is not None:
            self.clearState()
        return super().type(type, tensorCache)

    def __str__(self) -> str:
        return f"{self.typename()}({self.inputsize} -> {self.outputsize})"


@register
class RecLSTM(StepRunner):
    """An LSTM that keeps its state from call to call: c' = f c + i g and h' = o tanh(c'), by a StepLSTM.

    Shape: batch x inputsize -> batch x outputsize, for one step in each call.

    Args:
        inputsize: The number of features in.
        hiddensize: The number of cells.
        outputsize: If it is given, h' is projected to so many features. Otherwise it is hiddensize.
    """

    parts = OUTPUT, CELL

    def __init__(self, inputsize: int, hiddensize: int, outputsize: int | None = None) -> None:
        super().__init__(StepLSTM(inputsize, hiddensize, outputsize))
        self.hiddensize: int = self.recurrentModule.hiddensize

    def zero_states(self, batch: ops.Shape) -> list[Any]:
        return [self.zero_state(batch), self.zeros((*batch, self.hiddensize))]


@register
class RecGRU(StepRunner):
    """A GRU that keeps its state from call to call: h' = z h + (1 - z) n, by a StepGRU.

    Shape: batch x inputsize -> batch x outputsize, for one step in each call.

    Args:
        inputsize, outputsize: The numbers of features in and out.
    """

    def __init__(self, inputsize: int, outputsize: int) -> None:
        super().__init__(StepGRU(inputsize, outputsize))
