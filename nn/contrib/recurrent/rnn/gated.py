"""LSTM and GRU, one step at a time. Each step is a network of ordinary modules, which a file brings with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from nn import ops
from nn.contrib.base import concat_table, parallel_table, sequential
from nn.contrib.recurrent.rnn.feedback import CELL, OUTPUT, Feedback
from nn.contrib.recurrent.rnn.layers import LazyDropout, LinearNoBias, MaskZero, SAdd
from nn.contrib.recurrent.sequences import blank_rows
from nn.core import Module, register
from nn.core.conventions import default, expect_size, lua_text
from nn.core.nested import InputShape
from nn.errors import ArgumentError
from nn.graph import gModule
from nn.modules.arguments import flag, integer, number
from nn.modules.containers import MapTable
from nn.modules.simple import Add, CMul, Identity, Linear, Max, Min, Reshape, Sum, Transpose, Unsqueeze, View
from nn.modules.table import (
    CAddTable,
    CMulTable,
    CSubTable,
    FlattenTable,
    JoinTable,
    NarrowTable,
    SelectTable,
    SplitTable,
)
from nn.modules.transfer import Abs, MulConstant, Sigmoid, SoftMax, Sqrt, Tanh
from nn.modules.windowed import BatchNormalization
from nn.ops import Array
from nn.ops.recurrent import Weights, recur
from nn.torch import Tensor


def _picked(*places: int) -> Module:
    return concat_table(*map(SelectTable, places))


def _product(*factors: Module) -> Module:
    return sequential(concat_table(*factors), CMulTable())


def _sum(*terms: Module) -> Module:
    return sequential(concat_table(*terms), CAddTable())


class Gated(Feedback):
    """With `p`, each gate drops parts of the input and of the state in training (Gal, 2015)."""

    recurrence: ClassVar[str]
    """The cell of `nn.ops.recurrent` that the step network computes, unless it has been changed."""
    gate_order: ClassVar[tuple[int, ...]]
    """For each of that cell's gates, its place among the rows of the step's Linear layers."""
    arithmetic: ClassVar[Mapping[str, int]]
    """How many modules of each class the unchanged step network has, less those that are linear or only route."""

    p: float = 0

    def __init__(self, inputSize: int, outputSize: int | None, rho: int | None, p: float | None, mono: bool | None):
        self.inputSize = integer(self, "inputSize", inputSize)
        self.outputSize = integer(self, "outputSize", outputSize, self.inputSize)
        self.p, self.mono, self.zeroTensor = number(self, "p", p, 0), flag(self, "mono", mono), Tensor()
        super().__init__(self.buildModel(), default(rho, 9999))

    def buildModel(self) -> Module:
        raise NotImplementedError

    def zero_state(self, batch: ops.Shape) -> Any:
        return self.zeros((*batch, self.outputSize))

    def _dropout(self) -> Module:
        return LazyDropout(self.p, lazy=True, mono=self.mono)

    def _from_input(self, gates: int = 1) -> Module:
        return self._gate_sums(lambda rows: Linear(self.inputSize, rows), gates)

    def _from_state(self, gates: int = 1) -> Module:
        return self._gate_sums(lambda rows: LinearNoBias(self.outputSize, rows), gates)

    def _gate_sums(self, linear: Callable[[int], Module], gates: int) -> Module:
        if not self.p:
            return linear(gates * self.outputSize)
        branches = [sequential(self._dropout(), linear(self.outputSize)) for _ in range(gates)]
        return sequential(concat_table(*branches), JoinTable(1, 1))

    def _gates(self, *transfers: Module) -> Module:
        """{x, h, ...} to a list of gates, from one pair of Linear layers."""
        self.i2g, self.o2g = self._from_input(len(transfers)), self._from_state(len(transfers))
        sums = sequential(NarrowTable(1, 2), parallel_table(self.i2g, self.o2g), CAddTable())
        return sequential(sums, Reshape(len(transfers), self.outputSize), SplitTable(1, 2), parallel_table(*transfers))

    # A whole sequence as one op

    def _linear_layers(self) -> tuple[list[Linear], list[Linear]]:
        """Those that read the input, and those that read the state."""
        layers = [module for module in self.recurrentModule.listModules() if isinstance(module, Linear)]
        return [m for m in layers if m.bias is not None], [m for m in layers if m.bias is None]

    def is_standard(self, modules: list[Module]) -> bool:
        """Whether the step network computes `recurrence`. `modules` are those in it that do more than route."""
        masks = [self.recurrentModule] if isinstance(self.recurrentModule, MaskZero) else []
        others = [module for module in modules if type(module) not in (Linear, LinearNoBias) and module not in masks]
        rows = {sum(layer.weight.shape[0] for layer in side) for side in self._linear_layers()}
        return (
            Counter(type(module).__name__ for module in others) == self.arithmetic
            and rows == {len(self.gate_order) * self.outputSize}
            and all(mask.masks_blank_rows() for mask in masks)
        )

    def _in_gate_order(self, tensors: list[Tensor]) -> Array:
        blocks = [
            ops.narrow(tensor.array, 0, start, self.outputSize)
            for tensor in tensors
            for start in range(0, tensor.shape[0], self.outputSize)
        ]
        return ops.concat([blocks[place] for place in self.gate_order], 0)

    def scan(self, input: Any, time: int, batch: ops.Shape) -> list[Array]:
        from_input, from_state = self._linear_layers()
        typed, (rows,) = from_input[0].typed, batch or (1,)
        x = typed(input)
        expect_size(x.shape[1], from_input[0].weight.shape[1], "input features")
        x = ops.reshape(x, (time, rows, x.shape[1]))
        state = tuple(ops.shaped_like(typed(part), (rows, self.outputSize)) for part in self.next_state(batch))
        weights = [m.weight for m in from_input], [m.weight for m in from_state], [m.bias for m in from_input]
        blank = blank_rows(x, 1) if isinstance(self.recurrentModule, MaskZero) else None
        w = Weights(*map(self._in_gate_order, weights))
        return list(recur(self.recurrence, x, state, w, blank, self._peepholes()))

    def _peepholes(self) -> Array | None:
        return None

    def __str__(self) -> str:
        return f"{self.typename()}({self.inputSize} -> {self.outputSize})"

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.inputSize


@register
class LSTM(Gated):
    """An LSTM, c' = f c + i g and h' = o tanh(c'), with a pair of Linear layers for each gate.

    Shape: [batch x] inputSize -> [batch x] outputSize, for one step in each call.

    Args:
        inputSize, outputSize: The numbers of features in and out.
        rho: How many steps are kept for the backward pass.
        cell2gate: Whether the gates i, f and o also see the cell, through peepholes.
        p: The probability with which each gate drops parts of the input and of the state in training.
        mono: Whether one dropout mask serves the whole batch.
    """

    parts = OUTPUT, CELL
    recurrence = "lstm"
    gate_order: ClassVar[tuple[int, ...]] = (1, 0, 2, 3)
    arithmetic = {"Sigmoid": 3, "Tanh": 2, "CMulTable": 3, "CAddTable": 5}

    def __init__(
        self,
        inputSize: int,
        outputSize: int | None = None,
        rho: int | None = None,
        cell2gate: bool | None = True,
        p: float | None = 0,
        mono: bool | None = False,
    ) -> None:
        self.cell2gate = flag(self, "cell2gate", cell2gate, True)
        super().__init__(inputSize, outputSize, rho, p, mono)

    def _gate(self, transfer: Module, peephole: bool) -> Module:
        paths = [self._from_input(), self._from_state()]
        if peephole:
            paths.append(CMul(self.outputSize))
        return sequential(NarrowTable(1, len(paths)), parallel_table(*paths), CAddTable(), transfer)

    def buildModel(self) -> Module:
        self.inputGate, self.forgetGate = self._gate(Sigmoid(), self.cell2gate), self._gate(Sigmoid(), self.cell2gate)
        self.hiddenLayer, self.outputGate = self._gate(Tanh(), False), self._gate(Sigmoid(), self.cell2gate)
        self.cellLayer = _sum(_product(self.forgetGate, SelectTable(3)), _product(self.inputGate, self.hiddenLayer))
        output = _product(self.outputGate, sequential(SelectTable(3), Tanh()))
        return sequential(
            concat_table(NarrowTable(1, 2), self.cellLayer), FlattenTable(), concat_table(output, SelectTable(3))
        )

    def _peephole_layers(self) -> list[Module]:
        """Of the forget, input and output gates, or none."""
        return [module for module in self.recurrentModule.listModules() if type(module) is CMul]

    def is_standard(self, modules: list[Module]) -> bool:
        peepholes = self._peephole_layers()
        fits = [layer.weight.shape for layer in peepholes] in ([], [(self.outputSize,)] * 3)
        return fits and super().is_standard([module for module in modules if module not in peepholes])

    def _peepholes(self) -> Array | None:
        layers = self._peephole_layers()
        return ops.concat([layers[place].weight.array for place in (1, 0, 2)], 0) if layers else None

    def finish_step(self, output: Any) -> Any:
        self.cell = self["cells"][self.step]
        return super().finish_step(output)

    def type(self, type: Any = None, tensorCache: Any = None) -> Any:
        """As in Lua, a cast makes an LSTM forget."""
        if type is not None:
            self.clearState()
        return super().type(type, tensorCache)


@register
class FastLSTM(LSTM):
    """An LSTM, c' = f c + i g and h' = o tanh(c'), with one pair of Linear layers for the gates i, g, f, o.

    As in Lua, `FastLSTM.usenngraph = True` makes new layers graphs, and `FastLSTM.bn = True` gives them batch norm.

    Shape: [batch x] inputSize -> [batch x] outputSize, for one step in each call.

    Args:
        inputSize, outputSize: The numbers of features in and out.
        rho: How many steps are kept for the backward pass.
        eps, momentum, affine: Those of the batch norms, if there are any.
        p: The probability with which each gate drops parts of the input and of the state in training.
        mono: Whether one dropout mask serves the whole batch.
    """

    usenngraph = bn = False
    gate_order = (0, 2, 1, 3)
    arithmetic = {**LSTM.arithmetic, "CAddTable": 2}

    def __init__(
        self,
        inputSize: int,
        outputSize: int | None = None,
        rho: int | None = None,
        eps: float | None = None,
        momentum: float | None = None,
        affine: bool | None = True,
        p: float | None = 0,
        mono: bool | None = False,
    ) -> None:
        self.eps, self.momentum, self.affine = eps, momentum, flag(self, "affine", affine, True)
        super().__init__(inputSize, outputSize, rho, None, p, mono)

    def buildModel(self) -> Module:
        gates = self._gates(Sigmoid(), Tanh(), Sigmoid(), Sigmoid())
        if self.usenngraph or self.bn:
            return self._graph()
        cell = _sum(sequential(_picked(1, 2), CMulTable()), sequential(_picked(3, 5), CMulTable()))
        output = _product(sequential(SelectTable(1), Tanh()), SelectTable(2))
        return sequential(
            concat_table(gates, SelectTable(3)),
            FlattenTable(),
            concat_table(cell, SelectTable(4)),
            concat_table(output, SelectTable(1)),
        )

    def _graph(self) -> Module:
        size, (x, h, c) = self.outputSize, (Identity()() for _ in range(3))
        from_input, from_state = self.i2g(x), self.o2g(h)
        if self.bn:
            norms = [BatchNormalization(n, self.eps, self.momentum, self.affine) for n in (4 * size, 4 * size, size)]
            for norm in norms if self.affine else ():
                norm.weight.fill(0.1)
            from_input, from_state = norms[0](from_input), Add(4 * size)(norms[1](from_state))
        i, g, f, o = SplitTable(2)(Reshape(4, size)(CAddTable()([from_input, from_state]))).split(4)
        cell = CAddTable()([CMulTable()([Sigmoid()(f), c]), CMulTable()([Sigmoid()(i), Tanh()(g)])])
        return gModule([x, h, c], [CMulTable()([Sigmoid()(o), Tanh()(norms[2](cell) if self.bn else cell)]), cell])


@register
class GRU(Gated):
    """A GRU: h' = z h + (1 - z) n with n = tanh(W x + b + R (r h)), for the reset gate r and the update gate z.

    Shape: [batch x] inputSize -> [batch x] outputSize, for one step in each call.

    Args:
        inputSize, outputSize: The numbers of features in and out.
        rho: How many steps are kept for the backward pass.
        p: The probability with which each gate drops parts of the input and of the state in training.
        mono: Whether one dropout mask serves the whole batch.
    """

    recurrence, gate_order = "gru_reset_first", (0, 1, 2)
    arithmetic = {"Sigmoid": 2, "Tanh": 1, "SAdd": 1, "CMulTable": 3, "CAddTable": 3}

    def __init__(
        self, inputSize: int, outputSize: int, rho: int | None = None, p: float | None = 0, mono: bool | None = False
    ) -> None:
        super().__init__(inputSize, outputSize, rho, p, mono)

    def buildModel(self) -> Module:
        gates = self._gates(Sigmoid(), Sigmoid())  # after which the table is {x, h, reset, update}
        drive = _sum(
            sequential(SelectTable(1), self._from_input()), sequential(_picked(2, 3), CMulTable(), self._from_state())
        )
        fresh = _product(sequential(drive, Tanh()), sequential(SelectTable(4), SAdd(-1, True)))
        return sequential(
            concat_table(Identity(), gates), FlattenTable(), _sum(fresh, sequential(_picked(4, 2), CMulTable()))
        )

    def __str__(self) -> str:
        return f"{self.typename()}({self.inputSize} -> {self.outputSize}, {self.p:.2f})"


def _over_pair(extreme: Module) -> Module:
    return sequential(MapTable(Unsqueeze(1)), JoinTable(1), extreme)


_OPERATIONS: dict[str, Callable[[], Module]] = {
    "keep": lambda: SelectTable(1),
    "replace": lambda: SelectTable(2),
    "mul": CMulTable,
    "diff": CSubTable,
    "forget": lambda: sequential(SelectTable(1), MulConstant(0)),
    "sqrt_diff": lambda: sequential(CSubTable(), Abs(), Sqrt(), MulConstant(0.25)),
    "max": lambda: _over_pair(Max(1)),
    "min": lambda: _over_pair(Min(1)),
}


@register
class MuFuRu(GRU):
    """The multi-function recurrent unit: h' = sum over j of p_j op_j(h, v) (Weissenborn and Rocktäschel, 2016).

    v = sigmoid(W [x, r h] + b) for a reset gate r, and p is a softmax over the operations, from [x, h].

    Shape: batch x inputSize -> batch x outputSize, for one step in each call.

    Args:
        inputSize, outputSize: The numbers of features in and out.
        ops: The operations, by default all: "keep" (h), "replace" (v), "mul", "diff" (h - v), "forget" (0),
            "sqrt_diff" (sqrt(|h - v|) / 4), "max" and "min".
        rho: How many steps are kept for the backward pass.
    """

    def __init__(
        self, inputSize: int, outputSize: int, ops: Sequence[str] | None = None, rho: int | None = None
    ) -> None:
        self.ops = list(default(ops, _OPERATIONS))
        if not self.ops or not all(name in _OPERATIONS for name in self.ops):
            raise ArgumentError(f"{self.label()}: ops is a list of some of {', '.join(_OPERATIONS)}, got {ops!r}")
        self.num_ops = len(self.ops)
        super().__init__(inputSize, outputSize, rho)

    def buildModel(self) -> Module:
        size, both = self.outputSize, self.inputSize + self.outputSize
        reset = sequential(parallel_table(Linear(self.inputSize, size), Linear(size, size)), CAddTable(), Sigmoid())
        # The next two take {x, h, reset}.
        seen = concat_table(SelectTable(1), sequential(_picked(2, 3), CMulTable()))
        feature = sequential(seen, JoinTable(2), Linear(both, size), Sigmoid())
        scores = sequential(_picked(1, 2), JoinTable(2), Linear(both, self.num_ops * size))
        shares = sequential(scores, View(self.num_ops, size).setNumInputDims(1), Transpose([1, 2]), SoftMax())
        operations = concat_table(*[_OPERATIONS[name]() for name in self.ops])
        results = sequential(concat_table(SelectTable(2), feature), operations, MapTable(Unsqueeze(1)), JoinTable(1, 3))
        return sequential(concat_table(SelectTable(1), SelectTable(2), reset), _product(results, shares), Sum(1, 3))

    def is_standard(self, modules: list[Module]) -> bool:
        return False

    def __str__(self) -> str:
        names = " ".join(map(lua_text, self.ops))
        return f"{self.typename()}({self.inputSize} -> {self.outputSize}) {{ {names} }}"
