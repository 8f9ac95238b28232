"""cudnn.torch's recurrent layers, whose parameters are one flat vector in cuDNN's layout.

That vector holds all the matrices and then all the biases. Both go layer by layer, forward before reverse, and
the input's before the state's. Each has a block for each gate, in the order of `nn.ops.recurrent`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from math import prod, sqrt
from typing import Any, ClassVar, NamedTuple, TypeVar

from nn import ops
from nn.contrib.recurrent.sequences import SequenceLayer, has_elements, last_step
from nn.contrib.recurrent.state import UNSET
from nn.core import register
from nn.core.buffers import stored
from nn.core.conventions import default, expect_rank, expect_size
from nn.core.nested import InputShape, is_table
from nn.errors import ArgumentError, ShapeError, UnsupportedError, printable
from nn.modules.arguments import flag, integer, number
from nn.ops import Array
from nn.ops.recurrent import Current, State, Weights, recur, recur_gradients
from nn.torch import Tensor

R = TypeVar("R", bound="RNN")


class _Mode(NamedTuple):
    cell: str
    gates: int


_MODES = {
    "CUDNN_RNN_RELU": _Mode("relu", 1),
    "CUDNN_RNN_TANH": _Mode("tanh", 1),
    "CUDNN_LSTM": _Mode("lstm", 4),
    "CUDNN_GRU": _Mode("gru", 3),
}


def _directed(x: Array, reverse: int) -> Array:
    return ops.flip(x, 0) if reverse else x


@register("cudnn.RNN")
class RNN(SequenceLayer):
    """Stacked recurrent layers of the kind that the field `mode` names: at first h' = relu(W x + b + R h + c).

    The first state is `hiddenInput` and `cellInput`, or zero; the last is left in `hiddenOutput` and `cellOutput`. Each
    is (layers * directions) x batch x hiddenSize.

    Shape: time x batch x inputSize -> time x batch x (directions * hiddenSize).

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """

    initial_mode: ClassVar[str] = "CUDNN_RNN_RELU"
    initial_directions: ClassVar[int] = 1
    mode_group = "dropout"
    kept_fields = ("noise",)
    scratch_fields = ("_input", "_gradOutput", "reserve", "dropoutStates")

    bidirectional, inputMode = "CUDNN_UNIDIRECTIONAL", "CUDNN_LINEAR_INPUT"
    batchFirst = rememberStates = False
    dropout: float = 0
    hiddenInput = cellInput = hiddenOutput = cellOutput = gradHiddenOutput = gradCellOutput = UNSET

    def __init__(
        self,
        inputSize: int,
        hiddenSize: int,
        numLayers: int,
        batchFirst: bool | None = False,
        dropout: float | None = 0,
        rememberStates: bool | None = False,
    ) -> None:
        super().__init__()
        self.inputSize, self.hiddenSize = integer(self, "inputSize", inputSize), integer(self, "hiddenSize", hiddenSize)
        self.numLayers, self.dropout = integer(self, "numLayers", numLayers), number(self, "dropout", dropout, 0)
        if min(self.inputSize, self.hiddenSize, self.numLayers) < 1 or not 0 <= self.dropout < 1:
            raise ArgumentError(f"{self.label()} needs positive sizes and 0 <= dropout < 1")
        self.batchFirst = flag(self, "batchFirst", batchFirst)
        self.rememberStates = flag(self, "rememberStates", rememberStates)
        self.mode, self.numDirections, self.inputMode = self.initial_mode, self.initial_directions, self.inputMode
        self.bidirectional = "CUDNN_BIDIRECTIONAL" if self.numDirections == 2 else "CUDNN_UNIDIRECTIONAL"
        self.datatype, self.seed, self.seqLength, self.miniBatch = "CUDNN_DATA_FLOAT", 0x01234567, 1, 1  # for Lua
        for name in "reserve", "hiddenOutput", "cellOutput", "gradHiddenInput", "gradCellInput":
            self[name] = Tensor()
        self.training().reset()

    def reset(self: R, stdv: float | None = None) -> R:
        """Also fits `weight` to the fields, as Lua needs after a change of `mode` or `bidirectional`."""
        bound, size = default(stdv, 1 / sqrt(self.hiddenSize)), sum(prod(shape) for _, _, shape in self._shapes())
        self.weight = default(self.weight, self.output.new()).resize(size).uniform(-bound, bound)
        self.gradient_of("weight").zero()
        return self

    def batch_first(self) -> bool:
        return self.batchFirst

    # The flat vector

    def _mode(self) -> _Mode:
        if self.mode not in _MODES or self.inputMode != "CUDNN_LINEAR_INPUT":
            raise UnsupportedError(printable(f"cannot run the mode {self.mode} with {self.inputMode}"))
        return _MODES[self.mode]

    def _directions(self) -> int:
        return 2 if self.bidirectional == "CUDNN_BIDIRECTIONAL" else 1

    def _shapes(self) -> Iterator[tuple[int, str, ops.Shape]]:
        """The pieces of `weight` in order. A unit is one direction of one layer."""
        directions, rows = self._directions(), self._mode().gates * self.hiddenSize
        units = range(self.numLayers * directions)
        for unit in units:
            yield unit, "weight_ih", (rows, self.inputSize if unit < directions else directions * self.hiddenSize)
            yield unit, "weight_hh", (rows, self.hiddenSize)
        yield from ((unit, name, (rows,)) for unit in units for name in ("bias_ih", "bias_hh"))

    def _pieces(self) -> dict[tuple[int, str], Tensor]:
        shapes = list(self._shapes())
        starts = [0, *accumulate(prod(shape) for _, _, shape in shapes)]
        if self.weight.shape != (starts[-1],):
            raise ShapeError(f"expected a weight of {starts[-1]} elements, got {ops.describe(self.weight.shape)}")
        return {
            (unit, name): self.weight.narrow(1, start + 1, prod(shape)).view(shape)
            for (unit, name, shape), start in zip(shapes, starts)
        }

    def named_weights(self) -> dict[str, Tensor]:
        """Views of `weight` under PyTorch's names, such as weight_ih_l0 and bias_hh_l1_reverse."""
        directions = self._directions()
        return {
            f"{name}_l{unit // directions}{'_reverse' * (unit % directions)}": piece
            for (unit, name), piece in self._pieces().items()
        }

    def _gate_vectors(self, *names: str) -> list[list[Tensor]]:
        pieces, gates = self._pieces(), self._mode().gates
        return [
            [pieces[unit, name].view(gates, -1).select(1, gate + 1) for name in names for gate in range(gates)]
            for unit in range(self.numLayers * self._directions())
        ]

    def weights(self) -> list[list[Tensor]]:
        """For each direction of each layer, a flat view of each gate's matrix: the input's, then the state's."""
        return self._gate_vectors("weight_ih", "weight_hh")

    def biases(self) -> list[list[Tensor]]:
        return self._gate_vectors("bias_ih", "bias_hh")

    def _unit_weights(self) -> list[Weights]:
        pieces = self._pieces()
        return [Weights(*[pieces[unit, name].array for name in Weights._fields]) for unit in range(len(pieces) // 4)]

    # State

    def _state_fields(self, pattern: str) -> list[str]:
        parts = ("Hidden", "Cell") if self._mode().cell == "lstm" else ("Hidden",)
        names = [pattern.format(part) for part in parts]
        return [name[0].lower() + name[1:] for name in names]

    def _state_shape(self, x: Array) -> ops.Shape:
        return self.numLayers * self._directions(), x.shape[1], self.hiddenSize

    def _state(self, parts: list[Any], x: Array) -> State:
        shape = self._state_shape(x)
        return tuple(ops.full_like(x, 0, shape) if part is None else self.state_array(part, shape) for part in parts)

    def _state_in(self, pattern: str, x: Array) -> State:
        return self._state([self[name] for name in self._state_fields(pattern)], x)

    def _leave(self, pattern: str, states: list[State]) -> None:
        for name, parts in zip(self._state_fields(pattern), zip(*states)):
            self[name] = stored(None, ops.stack(parts, 0))

    def last_state(self) -> list[Any]:
        return [self[name] for name in self._state_fields("{}Output")]

    def resetStates(self) -> None:
        self.hiddenInput = self.cellInput = self.gradHiddenOutput = self.gradCellOutput = None
        self.hiddenOutput, self.cellOutput = self.weight.new(), self.weight.new()

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "hiddenOutput", "cellOutput", "gradHiddenInput", "gradCellInput")

    def _first_state(self, x: Array) -> State:
        if self.rememberStates:  # another batch size starts afresh
            for name, last in zip(self._state_fields("{}Input"), self.last_state()):
                self[name] = last if has_elements(last) and last.shape == self._state_shape(x) else None
        own = self._state_in("{}Input", x)
        given = self.given_state(list(own))
        return own if given is None else self._state(given, x)

    # Running

    def expected_input(self, following: InputShape = None) -> InputShape:
        return self.sequences_of(self.inputSize)

    def read(self, input: Any) -> Array:
        if is_table(input):
            raise UnsupportedError("cannot run a packed sequence: give the sequences one at a time")
        x = self.typed(input)
        expect_rank(x, 3)
        expect_size(x.shape[2], self.inputSize, "input features")
        return self.swapped(x)

    def _noise_shape(self, x: Array) -> ops.Shape | None:
        """The shape of the masks between the layers, if there are any."""
        shape = self.numLayers - 1, *x.shape[:2], self._directions() * self.hiddenSize
        return shape if self.train and self.dropout > 0 and self.numLayers > 1 else None

    def _run(self, x: Array, first: State, noise: Array | None) -> tuple[list[Array], list[State]]:
        """The input of each layer followed by the output, and the last state of each unit."""
        directions, weights = self._directions(), self._unit_weights()
        inputs, states = [x], []
        for layer in range(self.numLayers):
            outputs = []
            for reverse in range(directions):
                unit = layer * directions + reverse
                state = tuple(ops.select(part, 0, unit) for part in first)
                history = recur(self._mode().cell, _directed(inputs[-1], reverse), state, weights[unit])
                outputs.append(_directed(history[0], reverse))
                states.append(tuple(map(last_step, history)))
            output = ops.concat(outputs, 2) if directions == 2 else outputs[0]
            if layer < self.numLayers - 1 and self.dropout > 0:
                output = ops.dropout(output, None if noise is None else ops.select(noise, 0, layer), self.dropout, True)
            inputs.append(output)
        return inputs, states

    def compute(self, x: Array) -> Array:
        noise = None
        if shape := self._noise_shape(x):
            noise = ops.bernoulli(shape, 1 - self.dropout, x.dtype, ops.device_of(x)) / (1 - self.dropout)
            self.keep("noise", noise)
        inputs, states = self._run(x, self._first_state(x), noise)
        self._leave("{}Output", states)
        return self.swapped(inputs[-1])

    def gradients(self, x: Any, grad: Array) -> tuple[Array, dict[str, Array]]:
        x, now = x
        shape, directions, weights = self._noise_shape(x), self._directions(), self._unit_weights()
        noise = self.recall("noise", shape) if shape else None
        first, grad_last = self._state_in("{}Input", x), self._state_in("grad{}Output", x)
        inputs, grad = self._run(x, first, noise)[0], self.swapped(grad)
        grad_first: dict[int, State] = {}
        grad_weights: dict[int, Weights] = {}
        for layer in reversed(range(self.numLayers)):
            total = 0
            for reverse in range(directions):
                unit = layer * directions + reverse
                state = tuple(part[unit] for part in first)
                grad_x, grad_first[unit], grad_weights[unit] = recur_gradients(
                    self._mode().cell,
                    _directed(inputs[layer], reverse),
                    state,
                    weights[unit],
                    _directed(ops.narrow(grad, 2, reverse * self.hiddenSize, self.hiddenSize), reverse),
                    tuple(part[unit] for part in grad_last),
                    Current(_directed(inputs[layer] if layer else now, reverse), state),
                )
                total = total + _directed(grad_x, reverse)
            grad = total * noise[layer - 1] if layer and noise is not None else total
        self._leave("grad{}Input", [grad_first[unit] for unit in sorted(grad_first)])
        flat = [getattr(grad_weights[unit], name).reshape(-1) for unit, name, _ in self._shapes()]
        return self.swapped(grad), {"weight": ops.concat(flat, 0)}


@register("cudnn.RNNReLU")
class RNNReLU(RNN):
    """Stacked layers of h' = relu(W x + b + R h + c).

    cudnn.RNN names the fields that hold the state.

    Shape: time x batch x inputSize -> time x batch x hiddenSize.

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """


@register("cudnn.RNNTanh")
class RNNTanh(RNN):
    """Stacked layers of h' = tanh(W x + b + R h + c).

    cudnn.RNN names the fields that hold the state.

    Shape: time x batch x inputSize -> time x batch x hiddenSize.

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """

    initial_mode = "CUDNN_RNN_TANH"


@register("cudnn.LSTM")
class LSTM(RNN):
    """Stacked LSTMs: c' = f c + i g and h' = o tanh(c'), with the gates in the order i, f, g, o.

    cudnn.RNN names the fields that hold the state.

    Shape: time x batch x inputSize -> time x batch x hiddenSize.

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """

    initial_mode = "CUDNN_LSTM"


@register("cudnn.GRU")
class GRU(RNN):
    """Stacked GRUs: h' = z h + (1 - z) n with n = tanh(W x + b + r (R h + c)), and the gates in the order r, z, n.

    cudnn.RNN names the fields that hold the state.

    Shape: time x batch x inputSize -> time x batch x hiddenSize.

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """

    initial_mode = "CUDNN_GRU"


@register("cudnn.BLSTM")
class BLSTM(RNN):
    """cudnn.LSTM in both directions of time, with the two outputs side by side.

    cudnn.RNN names the fields that hold the state.

    Shape: time x batch x inputSize -> time x batch x (2 hiddenSize).

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """

    initial_mode, initial_directions = "CUDNN_LSTM", 2


@register("cudnn.BGRU")
class BGRU(RNN):
    """cudnn.GRU in both directions of time, with the two outputs side by side.

    cudnn.RNN names the fields that hold the state.

    Shape: time x batch x inputSize -> time x batch x (2 hiddenSize).

    Args:
        inputSize, hiddenSize: The numbers of features in and out.
        numLayers: How many layers are stacked.
        batchFirst: Whether the batch comes before time.
        dropout: The probability of dropping a feature between layers, in training.
        rememberStates: Whether a sequence carries on from the last one, until `resetStates`.
    """

    initial_mode, initial_directions = "CUDNN_GRU", 2
