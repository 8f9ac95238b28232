"""Weight normalisation (Salimans and Kingma, 2016) around any module that has a weight."""

from __future__ import annotations

from math import sqrt
from typing import Any, TypeVar

from nn import ops
from nn.core import Module, register
from nn.core.buffers import aliased
from nn.errors import ArgumentError, FormatError
from nn.modules.arguments import integer
from nn.modules.containers.decorators import Decorator
from nn.ops import Array
from nn.t7 import Record
from nn.torch import LongStorage, Tensor

__all__ = ["WeightNorm"]

W = TypeVar("W", bound="WeightNorm")


@register
class WeightNorm(Decorator):
    """Sets its module's weight to g v / sqrt(|v|^2 + 1e-4), and learns g and v (Salimans and Kingma, 2016).

    The weight is computed by every forward pass in training mode, and once by `evaluate`. Files omit it.

    Shape: that of the module.

    Args:
        module: Any module that has a weight.
        outputDim: The weight's dimension of outputs. Each slice along it has a row of v and an element of g.
    """

    parameter_names = ("v", "g", "bias")
    v: Tensor
    g: Tensor
    gradV: Tensor
    gradG: Tensor

    def __init__(self, module: Module, outputDim: int | None = 1) -> None:
        super().__init__(module)
        if module.weight is None:
            raise ArgumentError(f"WeightNorm needs a module with a weight, got {module.typename()}")
        self.weight, self.gradWeight = module.weight, module.gradient_of("weight")
        if module.bias is not None:
            self.bias, self.gradBias = module.bias, module.gradient_of("bias")
        self.outputDim = integer(self, "outputDim", outputDim, 1)
        rows = self.weight.size(self.outputDim)
        self.otherDims = self.weight.nElement() // rows
        self.weightSize = self.weight.size()
        self.viewIn = LongStorage([rows, self.otherDims])
        self.viewOut = LongStorage([self.weight.shape[axis] for axis in self._order()])
        self.make_parameter("v", rows, self.otherDims)
        self.make_parameter("g", rows)
        self._norm, self._scale = Tensor(rows), Tensor(rows)  # Lua fills these
        self.resetInit()

    def resetInit(self: W) -> W:
        """Draws v from a normal distribution, sets g to its norms, and zeroes the bias."""
        v = self["v"].normal(0, sqrt(2 / self.otherDims)).array
        self["g"].assign(ops.sqrt(ops.reduce_sum(v * v, 1, True)))
        if self.bias is not None:
            self.bias.zero()
        return self

    # The weight

    def _order(self) -> tuple[int, ...]:
        """The weight's axes, with that of the outputs first."""
        return self.outputDim - 1, *[axis for axis in range(len(self.weightSize)) if axis != self.outputDim - 1]

    def _as_weight(self, rows: Array) -> Array:
        order, array = self._order(), ops.reshape(rows, tuple(self.viewOut))
        if self.outputDim != 1:
            array = ops.transpose(array, tuple(map(order.index, range(len(order)))))
        return ops.shaped_like(array, self.modules[0].weight.shape)

    def _factors(self) -> tuple[Array, Array, Array]:
        """v, its norms, and g over those."""
        v = self["v"].array
        norm = ops.sqrt(ops.reduce_sum(v * v, 1, True) + 1e-4)
        return v, norm, ops.shaped_like(self["g"].array, norm.shape) / norm

    def updateWeight(self) -> None:
        v, _, scale = self._factors()
        self.modules[0].weight.assign(self._as_weight(v * scale))

    def evaluate(self: W) -> W:
        if self.train is not False:
            self.updateWeight()
        return super().evaluate()

    # The protocol

    def updateOutput(self, input: Any) -> Any:
        if self.train is not False:
            self.updateWeight()
        self.output = aliased(self.output, self.modules[0].updateOutput(input))
        return self.output

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """As in Lua, sets the gradients of v and g from the module's total, which then becomes that of v."""
        super().accGradParameters(input, gradOutput, scale)
        total = self.modules[0].gradient_of("weight")
        v, norm, factor = self._factors()
        grad = ops.cast(total.array, v.dtype).reshape(tuple(self.weightSize)).transpose(self._order()).reshape(v.shape)
        grad_g = ops.reduce_sum(grad * v / norm, 1, True)
        grad_v = (grad - v / norm * grad_g) * factor
        self.gradient_of("g").resize(grad_g.shape).copy(grad_g)
        self.gradient_of("v").resize(self.viewOut).copy(grad_v)
        total.copy(self._as_weight(grad_v))

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        if self.bias is not None:
            self.gradBias = self.modules[0].gradient_of("bias")
        return Module.parameters(self)

    def zeroGradParameters(self) -> None:
        super().zeroGradParameters()
        for name in "v", "g":
            self.gradient_of(name).zero()

    def updateParameters(self, learningRate: float) -> None:
        super().updateParameters(learningRate)
        for name in "v", "g":
            self[name].add(-learningRate, self.gradient_of(name))

    # Files

    def restore(self, record: Record) -> None:
        super().restore(record)
        if not (self.modules and all(name in self for name in ("v", "g", "viewOut", "outputDim"))):
            raise FormatError("a WeightNorm lacks its module, or one of v, g, viewOut and outputDim")
        if "weightSize" not in self:
            rows, *others = self.viewOut
            self.weightSize = LongStorage([*others[: self.outputDim - 1], rows, *others[self.outputDim - 1 :]])
        if self.weight is None:  # here and not in `upgrade`, since the module's own upgrade needs its weight
            shape = ops.shaped_like(self["v"].array, tuple(self.weightSize)).shape
            self.weight = self.modules[0].weight = self["v"].new(shape)
            self.gradWeight = self.modules[0].gradWeight = self["v"].new(shape)
            self.updateWeight()

    def to_record(self) -> Record:
        record, inner = super().to_record(), self.modules[0].to_record()
        for name in "weight", "gradWeight":
            record.fields.pop(name, None)
            inner.fields.pop(name, None)
        record["modules"] = [inner]
        return record
