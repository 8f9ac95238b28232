"""Ops that draw from Torch7's random stream. They draw on the host, so a seed gives Lua's CPU numbers anywhere."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nn.ops import cuda
from nn.ops.backend import Array, Device, cupy, to_device
from nn.ops.dispatch import Spec, composite, op
from nn.ops.generator import GENERATOR
from nn.ops.sizes import Shape

_masks_on_gpu = False


def draw_masks_on_gpu(enabled: bool = True) -> None:
    """Chooses where the masks of dropout, and other results of `bernoulli`, are drawn for a model on the GPU.

    By default the host draws Lua's CPU numbers and copies them over. The GPU draws other numbers, and copies nothing.
    `manualSeed` repeats either.

    Args:
        enabled: Whether the GPU draws them.
    """
    global _masks_on_gpu
    _masks_on_gpu = enabled


def _drawn(shape: Shape, dtype: Any, device: Device, **_: Any) -> Spec:
    return Spec(shape, dtype, device)


@op(_drawn, random=True)
def uniform(shape: Shape, low: float, high: float, dtype: Any, device: Device) -> Array:
    """Uniformly distributed numbers.

    Args:
        shape: The result's shape.
        low, high: The bounds.
        dtype: The result's element type.
        device: "cpu" or "cuda".
    """
    return to_device(GENERATOR.uniform(prod(shape), low, high).astype(dtype).reshape(shape), device)


@op(_drawn, random=True)
def normal(shape: Shape, mean: float, stdv: float, dtype: Any, device: Device) -> Array:
    """Normally distributed numbers.

    Args:
        shape: The result's shape.
        mean, stdv: The mean and the standard deviation.
        dtype: The result's element type.
        device: "cpu" or "cuda".
    """
    return to_device(GENERATOR.normal(prod(shape), mean, stdv).astype(dtype).reshape(shape), device)


@op(_drawn, random=True)
def bernoulli(shape: Shape, p: float, dtype: Any, device: Device) -> Array:
    """Ones and zeros.

    Args:
        shape: The result's shape.
        p: The probability of a one.
        dtype: The result's element type.
        device: "cpu" or "cuda".
    """
    if _masks_on_gpu and device == "cuda" and 0 <= p <= 1 and all(shape):
        mask = cupy().empty(shape, dtype if np.dtype(dtype).char in cuda.TYPES else np.float32)
        cuda.bernoulli(mask, p, key=GENERATOR.words(2).tolist())
        return mask.astype(dtype, copy=False)
    return to_device(GENERATOR.bernoulli(prod(shape), p).astype(dtype).reshape(shape), device)


@composite
def dropout(x: Array, noise: Array | None, p: float, rescaled: bool, map_rank: int = 0) -> Array:
    """x * noise in training. In evaluation, x itself or x * (1 - p).

    Args:
        noise: The mask, or None in evaluation.
        p: The probability that an element is dropped.
        rescaled: Whether the noise is divided by 1 - p, so that evaluation has nothing to make up for.
        map_rank: Tells an exporter how many trailing axes share one draw.
    """
    if noise is not None:
        return x * noise
    return x if rescaled else x * (1 - p)
