"""Fully connected layers."""

from __future__ import annotations

from typing import TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_rank, expect_size
from nn.ops import Array

L = TypeVar("L", bound="Linear")


@register
class Linear(Layer):
    """y = weight x + bias, for a vector or for each row of a matrix."""

    scratch_fields = ("addBuffer",)
    optional_gradInput = True

    def __init__(self, inputSize: int, outputSize: int, bias: bool | None = True) -> None:
        super().__init__()
        self.make_parameter("weight", outputSize, inputSize)
        if bias is not False:
            self.make_parameter("bias", outputSize)
        self.reset()

    def noBias(self: L) -> L:
        self.bias = self.gradBias = None
        return self

    def reset(self: L, stdv: float | None = None) -> L:
        return self.draw_parameters(stdv, self.weight.shape[1])

    def compute(self, x: Array) -> Array:
        expect_rank(x, 1, 2)
        expect_size(x.shape[-1], self.weight.shape[1], "input features")
        return ops.linear(x, self.weight.array, self.array("bias"))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad @ self.weight.array

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        x, grad = x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1])
        return {"weight": grad.T @ x, "bias": grad.sum(axis=0)}

    sharedAccUpdateGradParameters = Layer.defaultAccUpdateGradParameters

    def __str__(self) -> str:
        outputs, inputs = self.weight.shape
        return f"{self.typename()}({inputs} -> {outputs})" + (" without bias" if self.bias is None else "")
