"""Tensors, and tables of them, in the forms that a comparison needs."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nn.core.nested import leaves, map_tensors, summary
from nn.ops import to_device
from nn.torch import Tensor


def host_array(value: Any) -> NDArray[Any]:
    return np.asarray(to_device(value.array, "cpu") if isinstance(value, Tensor) else value)


def is_numeric(value: Any) -> bool:
    return isinstance(value, (Tensor, np.ndarray, np.number, Real)) and not isinstance(value, bool)


def magnitude(value: Any) -> float:
    """The largest finite size of any element."""
    arrays = [host_array(leaf) for leaf in leaves(value) if is_numeric(leaf)]
    return max((float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=0)) for x in arrays), default=0.0)


def reshaped_like(value: Any, other: Any) -> Any:
    """A tensor in the shape of another that has as many elements. Anything else is left as it is."""
    fits = isinstance(value, Tensor) and isinstance(other, Tensor) and value.nElement() == other.nElement() > 0
    return value.contiguous().view(other.shape) if fits else value


def converted(value: Any, device: Any, dtype: Any = None) -> Any:
    """Copies of the tensors on a device, the floating-point ones in `dtype` if that is given."""

    def convert(tensor: Tensor) -> Tensor:
        array = host_array(tensor)
        wanted = dtype if dtype is not None and tensor.kind.is_floating else array.dtype
        return Tensor.holding(to_device(array.astype(wanted), device))

    return map_tensors(convert, value)


def shape_of(value: Any) -> str:
    return "number" if isinstance(value, (int, float)) else summary(value)
