"""Fully connected layers."""

from __future__ import annotations

from typing import Any, TypeVar

from nn import ops
from nn.core import Layer, Module, TableLayer, register
from nn.core.buffers import emptied
from nn.core.conventions import default, expect_rank, expect_size, scaled, uniform_bound
from nn.core.nested import InputShape, exactly
from nn.engine import training
from nn.modules.arguments import flag, number
from nn.modules.containers import ParallelTable, Sequential
from nn.modules.simple.lookup import LookupTable
from nn.modules.simple.shape import Identity
from nn.modules.table import MM
from nn.ops import Array
from nn.torch import Tensor, as_tensor

__all__ = ["Bilinear", "Linear", "LinearWeightNorm", "PartialLinear"]

L = TypeVar("L", bound="Linear")


def _without_bias(module: Module) -> str:
    return " without bias" if module.bias is None else ""


@register
class Linear(Layer):
    """y = weight x + bias, with a weight of outputSize x inputSize.

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize, outputSize: How many features go in, and how many come out.
        bias: Whether there is a bias.
    """

    shaped_gradOutput = True
    scratch_fields = ("addBuffer",)
    optional_gradInput = True

    def __init__(self, inputSize: int, outputSize: int, bias: bool | None = True) -> None:
        super().__init__()
        self.make_parameter("weight", outputSize, inputSize)
        if flag(self, "bias", bias, True):
            self.make_parameter("bias", outputSize)
        self.reset()

    def noBias(self: L) -> L:
        self["bias"] = self["gradBias"] = None
        return self

    def reset(self: L, stdv: float | None = None) -> L:
        return self.draw_parameters(stdv, self.weight.shape[1])

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.weight.shape[1]

    def compute(self, x: Array) -> Array:
        expect_rank(x, 1, 2)
        weight = self.weight.array
        expect_size(x.shape[-1], weight.shape[1], "input features")
        linear = training.linear if self.train else ops.linear
        return linear(x, weight, self.array("bias", weight.shape[:1]))

    def gradient(self, x: Array, grad: Array) -> Array:
        return training.sparse_product(grad, self.weight.array)

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        x, grad = x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1])
        return {"weight": training.sparse_product(grad.T, x), "bias": grad.sum(axis=0)}

    sharedAccUpdateGradParameters = Layer.defaultAccUpdateGradParameters

    def __str__(self) -> str:
        outputs, inputs = self.weight.shape
        return f"{self.typename()}({inputs} -> {outputs}){_without_bias(self)}"


@register
class LinearWeightNorm(Linear):
    """A Linear whose weight is g v / |v|, row by row, and that learns g and v (Salimans and Kingma, 2016).

    Evaluate mode uses the weight as `evaluate()` left it.

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize, outputSize: How many features go in, and how many come out.
        bias: Whether there is a bias.
        eps: A floor for |v|.
    """

    parameter_names = ("v", "g", "bias")
    _DERIVED = ("weight", "norm", "scale")

    v: Tensor
    g: Tensor
    gradV: Tensor
    gradG: Tensor

    def __init__(self, inputSize: int, outputSize: int, bias: bool | None = True, eps: float | None = 1e-16) -> None:
        Layer.__init__(self)
        self.make_parameter("v", outputSize, inputSize)
        self.make_parameter("g", outputSize, 1)
        if flag(self, "bias", bias, True):
            self.make_parameter("bias", outputSize)
        self.outputSize, self.inputSize = self.v.shape
        self.eps = number(self, "eps", eps, 1e-16)
        self.weight, self.norm, self.scale = self.v.clone(), self.g.clone(), self.g.clone()
        self.reset()

    @staticmethod
    def fromLinear(linear: Linear) -> LinearWeightNorm:
        outputs, inputs = linear.weight.shape
        module = LinearWeightNorm(inputs, outputs, linear.bias is not None).type(linear.type())
        module.weight.copy(linear.weight)
        if linear.bias is not None:
            module.bias.copy(linear.bias)
        return module.initFromWeight()

    def toLinear(self) -> Linear:
        self.updateWeightMatrix()
        linear = Linear(self.inputSize, self.outputSize, self.bias is not None).type(self.type())
        for name, parameter in linear.own_parameters().items():
            parameter.copy(self[name])
        return linear

    def reset(self, stdv: float | None = None) -> LinearWeightNorm:
        bound = uniform_bound(stdv, self.inputSize)
        self.weight.resizeAs(self.v).uniform(-bound, bound)
        if self.bias is not None:
            self.bias.uniform(-bound, bound)
        return self.initFromWeight()

    def _row_norms(self, matrix: Tensor) -> Array:
        return ops.maximum(ops.vector_norm(matrix.array, 1), self.eps)

    def initFromWeight(self, weight: Any = None) -> LinearWeightNorm:
        """Sets `v` and `g` so that they give `weight`, by default the current one."""
        self.v.copy(default(weight, self.weight))
        self.g.assign(self._row_norms(self.v))
        return self

    def updateWeightMatrix(self) -> None:
        self.keep("norm", self._row_norms(self.v))
        self.keep("scale", self.array("g", self.norm.shape) / self.norm.array)
        self.keep("weight", self.v.array * self.scale.array)

    def evaluate(self) -> LinearWeightNorm:
        if self.train is not False:
            self.updateWeightMatrix()
        return super().evaluate()

    def clearState(self) -> LinearWeightNorm:
        for name in self._DERIVED if self.train is not False else ():
            self[name] = emptied(self[name])
        return super().clearState()

    def compute(self, x: Array) -> Array:
        if self.train is not False or not all(name in self and self[name].shape for name in self._DERIVED):
            self.updateWeightMatrix()
        return super().compute(x)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """As in Lua, gradV gathers the weight's gradient and is then converted: it must be zero beforehand."""
        gradients = self.parameter_gradients(*self.backward_arrays(input, gradOutput))
        self.add_gradient("v", gradients["weight"], scale)
        if self.bias is not None:
            self.add_gradient("bias", gradients["bias"], scale)
        gradV, gradG = self.gradient_of("v").writable(), self.gradient_of("g").writable()
        norm, gain = self.recall("norm"), self.recall("scale")
        gradG[...] = ops.reduce_sum(gradV * self.v.array / norm, 1, keepdims=True)
        gradV *= gain
        gradV -= self.v.array * gain / norm * gradG

    def __str__(self) -> str:
        return f"{self.typename()}({self.inputSize} -> {self.outputSize}){_without_bias(self)}"


@register
class Bilinear(TableLayer):
    """y[k] = a weight[k] b + bias[k], for each pair of rows, with a weight of outputSize x inputSize1 x inputSize2.

    Shape: {batch x inputSize1, batch x inputSize2} -> batch x outputSize.

    Args:
        inputSize1, inputSize2: How many features a and b have.
        outputSize: How many come out.
        bias: Whether there is a bias.
    """

    shaped_gradOutput = True
    scratch_fields = ("buff1", "buff2")
    optional_gradInput = True

    def __init__(self, inputSize1: int, inputSize2: int, outputSize: int, bias: bool | None = True) -> None:
        super().__init__()
        self.make_parameter("weight", outputSize, inputSize1, inputSize2)
        if flag(self, "bias", bias, True):
            self.make_parameter("bias", outputSize)
        self.gradInput = [Tensor(), Tensor()]
        self.reset()

    def reset(self, stdv: float | None = None) -> Bilinear:
        return self.draw_parameters(stdv, self.weight.shape[1])

    def expected_input(self, following: InputShape = None) -> InputShape:
        return [("batch", size) for size in self.weight.shape[1:]]

    def read(self, input: Any) -> list[Array]:
        pair: list[Array] = super().read(exactly(input, 2))
        for x, size, which in zip(pair, self.weight.shape[1:], ("first", "second")):
            expect_rank(x, 2)
            expect_size(x.shape[1], size, f"features in the {which} input")
        expect_size(pair[1].shape[0], pair[0].shape[0], "rows in the second input")
        return pair

    def _applied_to(self, second: Array) -> Array:
        """weight[k] x2, as rows x outputs x inputSize1."""
        outputs, size1, size2 = self.weight.shape
        products = ops.linear(second, ops.reshape(self.weight.array, (outputs * size1, size2)))
        return ops.reshape(products, (second.shape[0], outputs, size1))

    def compute(self, x: list[Array]) -> Array:
        y = ops.reduce_sum(self._applied_to(x[1]) * ops.unsqueeze(x[0], 1), 2)
        return y if self.bias is None else y + self.array("bias", self.weight.shape[:1])

    def _outer(self, first: Array, grad: Array) -> Array:
        """grad[k] x1, as rows x (outputs * inputSize1)."""
        return (grad[:, :, None] * first[:, None]).reshape(len(grad), -1)

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        first = ops.reduce_sum(self._applied_to(x[1]) * grad[:, :, None], 1)
        return [first, self._outer(x[0], grad) @ self.weight.array.reshape(-1, x[1].shape[1])]

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """In Lua `scale` reaches only the bias. It refuses a negative one, which here makes a true update step."""
        (first, second), grad = self.backward_arrays(input, gradOutput)
        self.add_gradient("weight", self._outer(first, grad).T @ second, scale if default(scale, 1) < 0 else 1)
        if self.bias is not None:
            self.add_gradient("bias", grad.sum(axis=0), scale)

    sharedAccUpdateGradParameters = Layer.defaultAccUpdateGradParameters

    def __str__(self) -> str:
        outputs, size1, size2 = self.weight.shape
        return f"{self.typename()}({size1}x{size2} -> {outputs}) {_without_bias(self)}"


@register
class PartialLinear(Layer):
    """y = weight x + bias, for only those outputs that `setPartition` lists, or at first for all.

    Its weight is that of the LookupTable inside `network`.

    Shape: batch x inputsize -> batch x the partition's length.

    Args:
        inputsize: How many features go in.
        outputsize: How many outputs there are to choose from.
        bias: Whether there is a bias.
    """

    shaped_gradOutput = True
    scratch_fields = ("addBuffer", "buffer")
    optional_gradInput = True

    def __init__(self, inputsize: int, outputsize: int, bias: bool | None = True) -> None:
        super().__init__()
        operands = ParallelTable().add(Identity()).add(LookupTable(outputsize, inputsize))
        self.network = Sequential().add(operands).add(MM(False, True))
        if flag(self, "bias", bias, True):
            self.make_parameter("bias", 1, outputsize)
        self.outputsize, self.inputsize = self._table().weight.shape
        self.allcolumns = Tensor.holding(ops.arange(self.outputsize, self.output.dtype, self.output.device) + 1)
        self.resetPartition()

    def setPartition(self, indices: Any) -> None:
        self.partition = as_tensor(indices).typeAs(self.allcolumns)

    def resetPartition(self) -> None:
        self.partition = self.allcolumns

    def _table(self) -> Module:
        table: Module = self.network.get(1).modules[1]
        return table

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        (weight, gradWeight), (bias, gradBias) = self._table().parameters(), super().parameters()
        return weight + bias, gradWeight + gradBias

    def _rows(self) -> Array:
        expect_rank(self.untyped(self.partition), 1)
        return ops.zero_based(self.partition.array, int(self.outputsize), "column")

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.inputsize

    def compute(self, x: Array) -> Array:
        expect_rank(x, 2)
        expect_size(x.shape[1], int(self.inputsize), "input features")
        rows = self._rows()
        bias = None if self.bias is None else ops.take(self.bias.array.reshape(-1), rows, 0)
        return ops.linear(x, ops.take(self._table().weight.array, rows, 0), bias)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad @ self._table().weight.array[self._rows()]

    def _add_gradients(self, input: Any, gradOutput: Any, scale: float, totals: list[Tensor]) -> None:
        x, grad = self.backward_arrays(input, gradOutput)
        grad, add_at = scaled(grad, scale), ops.namespace(x).add.at
        add_at(totals[0].writable(), self._rows(), grad.T @ x)
        if self.bias is not None:
            add_at(totals[1].writable()[0], self._rows(), grad.sum(axis=0))

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self._add_gradients(input, gradOutput, scale, self.parameters()[1])

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self._add_gradients(input, gradOutput, -lr, [self._table().weight, self.bias])

    def __str__(self) -> str:
        return f"{self.typename()}({self.inputsize} -> {self.outputsize}){_without_bias(self)}"
