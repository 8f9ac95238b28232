"""The classes of nagadomi's waifu2x."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.core import TableLayer, register
from nn.core.conventions import expect_rank
from nn.errors import ShapeError
from nn.modules.arguments import integer, number
from nn.modules.transfer.elementwise import Activation, Elementwise
from nn.ops import Array
from nn.ops.markers import passing_clip, scale_gradient
from nn.torch import Tensor
from nn.torch.storage import position

__all__ = ["AuxiliaryLossTable", "GradWeight", "InplaceClip01", "LeakyReLU", "ScaleTable"]


@register("w2nn.LeakyReLU", "nn.LeakyReLU")
class LeakyReLU(Elementwise):
    """y = x where x is positive, and negative_scale * x elsewhere.

    In 2015 it was saved as nn.LeakyReLU.

    Shape: any -> the same.

    Args:
        negative_scale: The slope below zero.
    """

    scratch_fields = ("negative",)
    remembers_input = True

    def __init__(self, negative_scale: float | None = 0.333) -> None:
        super().__init__()
        self.negative_scale, self.negative = number(self, "negative_scale", negative_scale, 0.333), Tensor()

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return "negative_scale" in fields

    def compute(self, x: Array) -> Array:
        return ops.leaky_relu(x, self.negative_scale)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.where(x < 0, grad * self.negative_scale, grad)


@register("w2nn.InplaceClip01")
class InplaceClip01(Activation):
    """y = min(max(x, 0), 1), in place. The gradient passes unchanged.

    Shape: any -> the same.
    """

    inplace = True

    def compute(self, x: Array) -> Array:
        return passing_clip(x, 0, 1)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad


@register("w2nn.GradWeight")
class GradWeight(Activation):
    """Copies a tensor, and scales its gradient.

    Shape: any -> the same.

    Args:
        constant_scalar: What the gradient is multiplied by.
    """

    def __init__(self, constant_scalar: float) -> None:
        super().__init__()
        self.constant_scalar = number(self, "constant_scalar", constant_scalar)

    def compute(self, x: Array) -> Array:
        return scale_gradient(x, self.constant_scalar)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad * self.constant_scalar


@register("w2nn.ScaleTable")
class ScaleTable(TableLayer):
    """Takes {maps, scales} to their product.

    Shape: {batch x planes x height x width, batch x planes x 1 x 1} -> batch x planes x height x width.
    """

    arity = 2
    scratch_fields = ("grad_tmp", "scale")

    def __init__(self) -> None:
        super().__init__()
        self.grad_tmp, self.scale = Tensor(), Tensor()

    def compute(self, x: list[Array]) -> Array:
        maps, scales = x
        expect_rank(maps, 4)
        if not ops.same_shape(scales.shape, wanted := (*maps.shape[:2], 1, 1)):
            raise ShapeError(f"expected scales of {ops.describe(wanted)}, got {ops.describe(scales.shape)}")
        return maps * scales

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        return [grad * x[1], ops.reduce_sum(grad * x[0], (2, 3), keepdims=True)]


@register("w2nn.AuxiliaryLossTable")
class AuxiliaryLossTable(TableLayer):
    """All of a table of tensors in training, so that each can have a loss, and otherwise one of them.

    Shape: {x1, ..., xn} -> the same in training, and otherwise xi.

    Args:
        i: The 1-based entry to give in evaluate mode.
    """

    scratch_fields = ("output_table", "output_tensor")

    def __init__(self, i: int | None = 1) -> None:
        super().__init__()
        self.i, self.output_tensor = integer(self, "i", i, 1), Tensor()
        self.output_table: list[Tensor] = []

    def compute(self, x: list[Array]) -> Any:
        return x if self.train else ops.shaped_like(x[position(self.i, len(x), "entry")], x[0].shape)

    def gradient(self, x: list[Array], grad: Any) -> list[Array]:
        if self.train:
            return list(grad)
        return [grad.reshape(y.shape) if i == self.i else ops.full_like(y, 0) for i, y in enumerate(x, 1)]
