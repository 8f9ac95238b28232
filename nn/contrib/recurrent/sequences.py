"""What the layers that take a whole sequence in one call have in common."""

from __future__ import annotations

from collections.abc import Mapping
from math import sqrt
from typing import Any, ClassVar, TypeVar

from nn import ops
from nn.contrib.recurrent.state import Stateful
from nn.core import Layer
from nn.core.conventions import default, expect_rank, expect_size
from nn.core.nested import InputShape, is_table, sequence, summary
from nn.errors import ShapeError
from nn.ops import Array
from nn.ops.recurrent import Current, State, Weights, recur, recur_gradients
from nn.torch import Tensor

S = TypeVar("S", bound="StackedCell")

_BUFFERS = ("gates", "buffer1", "buffer2", "buffer3", "grad_a_buffer", "grad_c0", "grad_h0", "grad_x")

Gradients = tuple[Array, State, dict[str, Array]]
"""Of the steps, of the first state and of the parameters."""


def blank_rows(x: Array, rank: int) -> Array:
    """True for each sample, of `rank` dimensions, that is all zeros. The sample's axes are kept."""
    return ops.equal(ops.reduce_max(abs(x), tuple(range(x.ndim - rank, x.ndim)), keepdims=True), 0)


def last_step(history: Array) -> Array:
    return ops.select(history, 0, history.shape[0] - 1)


def first_step(time: int, like: Array) -> Array:
    """time x 1 x 1, and true at the first step only."""
    return ops.reshape(ops.equal(ops.arange(time, "int64", ops.device_of(like)), 0), (time, 1, 1))


def has_elements(value: Any) -> bool:
    """Reads the tensor, so that `predict` notices when it is filled or emptied."""
    return isinstance(value, Tensor) and ops.example(value.array.size) > 0


class RecurrentLayer(Layer):
    """One pass back through time gives all gradients, so `updateGradInput` saves some for `accGradParameters`."""

    __slots__ = ("_pending",)  # not a field
    _pending: Mapping[str, Array] | None

    remembers_input = True

    def backward_arrays(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        """`x` is a pair: the input that gave Lua's gates, and the input now, which a later layer may have changed."""
        seen, grad = super().backward_arrays(input, gradOutput)
        return (seen, self.read(input)), grad

    def gradients(self, x: Any, grad: Array) -> tuple[Any, Mapping[str, Array]]:
        """The gradients of the input and of the parameters."""
        raise NotImplementedError

    def gradient(self, x: Any, grad: Array) -> Any:
        grad_input, self._pending = self.gradients(x, grad)
        return grad_input

    def parameter_gradients(self, x: Any, grad: Array) -> Mapping[str, Array]:
        pending, self._pending = getattr(self, "_pending", None), None
        return pending or self.gradients(x, grad)[1]

    def updateOutput(self, input: Any) -> Any:
        self._pending = None
        return super().updateOutput(input)


class SequenceLayer(RecurrentLayer, Stateful):
    """A layer that takes a whole sequence, and keeps the state in which it ended."""

    def batch_first(self) -> bool:
        raise NotImplementedError

    def sequences_of(self, features: int) -> InputShape:
        return ("batch", "time", features) if self.batch_first() else ("time", "batch", features)

    def swapped(self, x: Array) -> Array:
        """From the layer's layout to time x batch x features, or back."""
        return ops.swap_axes(x, 0, 1) if self.batch_first() else x

    def state_array(self, part: Any, shape: ops.Shape) -> Array:
        array = self.typed(part) if isinstance(part, Tensor) or not hasattr(part, "shape") else part
        if not ops.same_shape(array.shape, shape):
            raise ShapeError(
                f"expected a state of {ops.describe(shape)}, got {summary(part)}. "
                "A remembered state fixes the batch size, until resetStates()"
            )
        return array


class StackedCell(RecurrentLayer):
    """torch-rnn's design, which rnn took over: `weight` is the input's rows on top of the state's."""

    recurrence: ClassVar[str]
    """A cell of `nn.ops.recurrent`."""
    gate_count: ClassVar[int]

    def __init__(self, inputs: int, hidden: int, outputs: int | None = None) -> None:
        super().__init__()
        self.make_parameter("weight", inputs + default(outputs, hidden), self.gate_count * hidden)
        self.make_parameter("bias", self.gate_count * hidden)
        self.reset()

    def sizes(self) -> tuple[int, int]:
        """Of the input and of the output."""
        outputs = self.state_sizes()[0]
        return self.weight.shape[0] - outputs, outputs

    def state_sizes(self) -> list[int]:
        return [self.weight.shape[1] // self.gate_count] * (2 if self.gate_count == 4 else 1)

    def reset(self: S, stdv: float | None = None) -> S:
        self.bias.zero()
        if self.gate_count > 1:  # the second gate starts out keeping the state
            self.bias.view(self.gate_count, -1).select(1, 2).fill(1)
        self.weight.normal(0, default(stdv, 1 / sqrt(self.weight.shape[0])))
        return self

    def blank(self, x: Array) -> Array | None:
        """The steps at which the state is cleared."""
        return None

    def _weights(self) -> Weights:
        (inputs, hidden), weight = self.sizes(), self.weight.array
        return Weights(ops.narrow(weight, 0, 0, inputs).T, ops.narrow(weight, 0, inputs, hidden).T, self.bias.array)

    def histories(self, x: Array, state: State) -> State:
        """Each part of the state at every step."""
        return recur(self.recurrence, x, state, self._weights(), self.blank(x))

    def history_gradients(self, x: Array, state: State, grad: Array, grad_last: State, now: Current) -> Gradients:
        recurrence = self.recurrence, x, state, self._weights()
        grad_x, grad_state, w = recur_gradients(*recurrence, grad, grad_last, now, self.blank(x))
        return grad_x, grad_state, {"weight": ops.concat([w.weight_ih.T, w.weight_hh.T], 0), "bias": w.bias_ih}

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.sizes()[0]


class StackedLayer(StackedCell, SequenceLayer):
    """The input is x, {h0, x} or, for an LSTM, {c0, h0, x}. The output is h at every step."""

    starts: ClassVar[tuple[str, ...]] = ("h0",)
    """The fields that hold the state from which the last pass started. They are empty after a reset."""
    cell_follows_input: ClassVar[bool] = True
    """Whether `cell` has the input's layout, or else has time first."""

    scratch_fields: ClassVar[tuple[str, ...]] = _BUFFERS

    def __init__(self, inputs: int, hidden: int, outputs: int | None = None) -> None:
        super().__init__(inputs, hidden, outputs)
        for name in *self.starts, *self.kept_fields, *_BUFFERS:
            self[name] = Tensor()

    def resetStates(self) -> None:
        for name in self.starts:
            self[name] = self.weight.new()

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), *self.starts)

    # What a subclass decides

    def remembers(self) -> bool:
        raise NotImplementedError

    def own_state(self) -> list[Any]:
        """The state to start from where the input gives none, with None for zeros."""
        fields = *self.starts, "output", *self.kept_fields
        carried = self.remembers() and all(has_elements(getattr(self, name, None)) for name in fields)
        return self.last_state() if carried else [None] * len(self.starts)

    def last_gradient(self) -> list[Any]:
        """The gradient of the last state, with None for zeros."""
        return [None] * len(self.starts)

    def offer_first_gradient(self, grad_state: State) -> None:
        """Gets the gradient of the first state."""

    # Running

    def last_state(self) -> list[Any]:
        histories = [self.swapped(self.output.array), *[self._as_cell(self[name].array) for name in self.kept_fields]]
        return [last_step(history) for history in histories]

    def _as_cell(self, x: Array) -> Array:
        return self.swapped(x) if self.cell_follows_input else x

    def expected_input(self, following: InputShape = None) -> InputShape:
        return self.sequences_of(self.sizes()[0])

    def read(self, input: Any) -> tuple[Array, list[Tensor]]:
        """The sequence with time first, and the parts of the state that the input gives."""
        *given, x = sequence(input, 2) if is_table(input) else [input]
        if len(given) > len(self.starts):
            raise ShapeError(f"expected a table of at most {len(self.starts) + 1} entries, got {len(given) + 1}")
        x = self.typed(x)
        expect_rank(x, 3)
        expect_size(x.shape[2], self.sizes()[0], "input features")
        return self.swapped(x), given[::-1]

    def _or_zeros(self, parts: list[Any], x: Array) -> list[Any]:
        sized = zip(parts, self.state_sizes())
        return [ops.full_like(x, 0, (x.shape[1], size)) if part is None else part for part, size in sized]

    def _checked(self, parts: list[Any], x: Array) -> State:
        return tuple(self.state_array(part, (x.shape[1], size)) for part, size in zip(parts, self.state_sizes()))

    def compute(self, x: tuple[Array, list[Tensor]]) -> Array:
        steps, given = x
        own = self._or_zeros(self.own_state(), steps)
        state = self._checked([*given, *(self.given_state(own) or own)[len(given) :]], steps)
        for name, array in zip(self.starts, state):
            self.keep(name, array)
        output, *cells = self.histories(steps, state)
        for name, history in zip(self.kept_fields, cells):
            self.keep(name, self._as_cell(history))
        return self.swapped(output)

    def output_shape(self, input: Any, x: tuple[Array, list[Tensor]]) -> Array:
        return self.swapped(ops.expand(x[0][..., :1], (*x[0].shape[:2], self.sizes()[1])))

    def gradients(self, x: Any, grad: Array) -> tuple[Any, dict[str, Array]]:
        (steps, given), (steps_now, given_now) = x
        state = tuple(self.recall(name, (steps.shape[1], size)) for name, size in zip(self.starts, self.state_sizes()))
        grad_last = self._checked(self._or_zeros(self.last_gradient(), steps), steps)
        state_now = self._checked([*given_now, *state[len(given_now) :]], steps)
        now = Current(steps_now, state_now, self.swapped(self.recall("output", grad.shape)))
        grad_x, grad_state, parameters = self.history_gradients(steps, state, self.swapped(grad), grad_last, now)
        self.offer_first_gradient(grad_state)
        grad_input = [*grad_state[: len(given)][::-1], self.swapped(grad_x)]
        return grad_input if given else grad_input[0], parameters
