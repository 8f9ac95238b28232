"""A convolution or a linear layer together with what follows it, as `predict` runs them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from nn.ops.activation import zero_for
from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Op
from nn.ops.shape import along_channels


@dataclass(eq=False)
class Fused:
    """`op(x, weight, bias, **settings)`, plus a residual if one is given, times `slopes` where that is negative."""

    op: Op
    weight: Array
    bias: Array | None
    settings: dict[str, Any]
    slopes: Array | float | None = None
    """One for all channels or one for each. The integer 0 is a ReLU, which treats NaN as `keep_nan` says."""
    keep_nan: bool = True
    keeps_ties: bool = False
    """Whether equal patches must give equal results to the last bit, which Winograd's method does not."""
    packed: WeakValueDictionary[Any, Any] = field(default_factory=WeakValueDictionary)
    """The weights as the compiled kernels read them, for as long as a plan does."""

    def __call__(self, x: Array, residual: Array | None = None) -> Array:
        y = self.op.kernel(x, self.weight, self.bias, **self.settings)
        if residual is not None:
            y += residual
        if self.slopes is None:
            return y
        xp, zero = namespace(y), zero_for(y)
        if isinstance(self.slopes, int):
            return (xp.maximum if self.keep_nan else xp.fmax)(y, zero, out=y)
        negative = xp.minimum(y, zero)
        negative *= self.slopes if isinstance(self.slopes, float) else along_channels(self.slopes, y.ndim)
        xp.maximum(y, zero, out=y)
        y += negative
        return y
