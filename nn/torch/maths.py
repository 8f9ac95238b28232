"""Arithmetic on tensors."""

from __future__ import annotations

from typing import Any, TypeVar

from nn.torch.layout import as_tensor
from nn.torch.views import Views

T = TypeVar("T", bound="Maths")


class Maths(Views):
    def fill(self: T, value: float) -> T:
        self.writable()[...] = value
        return self

    def zero(self: T) -> T:
        return self.fill(0)

    def add(self: T, scale: float, other: Any) -> T:
        target = self.writable()
        target += scale * as_tensor(other).array.reshape(target.shape)
        return self
