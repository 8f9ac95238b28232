"""What the image functions share: their arguments, and the precision in which torch/image's C computes.

Each formula in this package keeps C's order of operations and its mix of floats and doubles, which decide how a byte
is rounded.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from nn.errors import ArgumentError, DeviceError, ShapeError, TypeMismatchError
from nn.ops.sizes import describe
from nn.torch import Tensor, as_tensor
from nn.torch.layout import TensorLike, is_array
from nn.torch.types import is_number

Pixels: TypeAlias = np.ndarray[Any, Any]


def elements(value: TensorLike) -> Pixels:
    tensor = as_tensor(value)
    if tensor.kind.device != "cpu":
        raise DeviceError("nn.image works on the host; copy the tensor there first, as with tensor.float()")
    array: Pixels = tensor.array
    return array


def pixels_of(image: TensorLike) -> Pixels:
    array = elements(image)
    if array.ndim not in (2, 3):
        raise ShapeError(f"an image is [channels x] height x width, got {describe(array.shape)}")
    return array


def is_tensor_like(value: object) -> bool:
    return isinstance(value, Tensor) or is_array(value)


def working_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """Only an image of doubles is interpolated in doubles."""
    return np.float64 if dtype == np.float64 else np.float32


def stored(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Computed values as elements of an image. Bytes are rounded and clipped, and other integers truncated."""
    values = values.astype(working_type(dtype), copy=False)
    if dtype == np.uint8:
        values = values + np.float32(0.5)
        np.clip(values, 0, 255, out=values)
    return values.astype(dtype, copy=False)


def through_float(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """As `stored`, where C holds a pixel in a float on the way, even for an image of doubles."""
    return stored(values.astype(np.float32), dtype)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def finite(name: str, value: Any) -> float:
    if not is_number(value) or not np.isfinite(value):
        raise ArgumentError(f"{name} must be a finite number, got {value!r}")
    return float(value)


def delivered(result: Pixels, dst: TensorLike | None = None) -> Tensor:
    """The result in `dst`, which takes its shape, or else in a new tensor."""
    if dst is None:
        return Tensor.holding(result)
    target = as_tensor(dst)
    if target.kind.dtype != result.dtype:
        raise TypeMismatchError(f"the destination holds {target.kind.dtype}, and the image {result.dtype}")
    if target is not dst and target.shape != result.shape:
        raise ShapeError(f"an array of {describe(target.shape)} cannot receive a result of {describe(result.shape)}")
    return target.resize(result.shape).copy(result)


def image_function(tensors: int = 1) -> Callable[[Callable[..., Pixels]], Callable[..., Tensor]]:
    """Lets a function that takes so many tensors, and gives a new array, take a destination before them."""

    def decorate(function: Callable[..., Pixels]) -> Callable[..., Tensor]:
        @wraps(function)
        def call(*arguments: Any, **named: Any) -> Tensor:
            dst = None
            if len(arguments) > tensors and is_tensor_like(arguments[tensors]):
                dst, arguments = arguments[0], arguments[1:]
            with np.errstate(all="ignore"):
                return delivered(function(*arguments, **named), dst)

        return call

    return decorate
