"""Random numbers and tensors, from Torch7's own stream."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np

from nn.errors import ArgumentError, ShapeError, TypeMismatchError
from nn.ops.backend import Array, device_of, to_device
from nn.ops.generator import GENERATOR, Generator
from nn.ops.sizes import describe
from nn.torch.arguments import Flag, Floats, Sizes, Whole, concrete, is_tensor_like
from nn.torch.layout import TensorLike, as_tensor
from nn.torch.operation import Elementwise, constructor, fresh
from nn.torch.storage import whole

__all__ = [
    "bernoulli", "cauchy", "exponential", "geometric", "getRNGState", "initialSeed", "logNormal", "manualSeed",
    "multinomial", "normal", "rand", "randn", "random", "randperm", "seed", "setRNGState", "uniform",
]  # fmt: skip

if TYPE_CHECKING:
    from nn.torch.tensors import Tensor


def manualSeed(seed: int) -> None:
    """Restarts the stream. From here on, every draw equals Lua's after the same call.

    Args:
        seed: An integer.
    """
    GENERATOR.seed(whole(seed))


def seed() -> int:
    """Seeds the stream from the operating system, and gives the seed."""
    manualSeed(Generator().initial_seed)
    return initialSeed()


def initialSeed() -> int:
    """The seed that the stream started from."""
    return GENERATOR.initial_seed


def getRNGState() -> Tensor:
    """The stream's state as a ByteTensor, which Lua's setRNGState accepts too."""
    return as_tensor(np.frombuffer(GENERATOR.to_bytes(), np.uint8))


def setRNGState(state: TensorLike) -> None:
    """Continues the stream from an earlier point.

    Args:
        state: What getRNGState gave, here or in Lua.
    """
    GENERATOR.from_bytes(to_device(concrete(state).array, "cpu").tobytes())


def _distribution(*, floats_only: bool) -> Callable[[Callable[..., Array]], Elementwise]:
    """Turns `draw(count, ...)` into a function that gives one number, or fills the tensor that it is given first."""

    def decorate(draw: Callable[..., Array]) -> Elementwise:
        @wraps(draw, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*arguments: Any, **options: Any) -> Any:
            with np.errstate(all="ignore"):
                if not arguments or not is_tensor_like(arguments[0]):
                    return draw(1, *arguments, **options).item()
                tensor = concrete(arguments[0])
                if floats_only and not tensor.kind.is_floating:
                    raise TypeMismatchError(f"{draw.__name__} needs a floating type, got a {tensor.kind.tensor_name}")
                return tensor.copy(draw(tensor.nElement(), *arguments[1:], **options))

        return cast(Elementwise, call)

    return decorate


@_distribution(floats_only=True)
def uniform(count: int, a: float = 0, b: float = 1) -> Array:
    """Uniform numbers.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        a, b: The bounds, of which `b` is left out.
    """
    return GENERATOR.uniform(count, a, b)


@_distribution(floats_only=True)
def normal(count: int, mean: float = 0, stdv: float = 1) -> Array:
    """Normal numbers.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        mean, stdv: Their mean and standard deviation.
    """
    return GENERATOR.normal(count, mean, stdv)


@_distribution(floats_only=True)
def logNormal(count: int, mean: float = 1, stdv: float = 2) -> Array:
    """The exponentials of normal numbers.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        mean, stdv: The normal numbers' mean and standard deviation.
    """
    return np.exp(GENERATOR.normal(count, mean, stdv))


@_distribution(floats_only=True)
def exponential(count: int, lambda_: float = 1) -> Array:
    """Numbers with the density lambda * exp(-lambda * x).

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        lambda_: The rate.
    """
    return np.divide(-1, lambda_) * np.log(1 - GENERATOR.uniform(count))


@_distribution(floats_only=True)
def cauchy(count: int, median: float = 0, sigma: float = 1) -> Array:
    """Numbers from Cauchy's distribution.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        median, sigma: Its centre and its scale.
    """
    return median + sigma * np.tan(np.pi * (GENERATOR.uniform(count) - 0.5))


@_distribution(floats_only=False)
def geometric(count: int, p: float) -> Array:
    """i = 1, 2, ... with probability (1 - p) * p^(i - 1).

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        p: The probability of going on.
    """
    if not 0 < p < 1:
        raise ArgumentError(f"p must lie strictly between 0 and 1, got {p}")
    return (np.log(1 - GENERATOR.uniform(count)) / np.log(p)).astype(np.int64) + 1


@_distribution(floats_only=False)
def bernoulli(count: int, p: Any = 0.5) -> Array:
    """Zeros and ones.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        p: The probability of a 1, or a tensor with one for each element.
    """
    if is_tensor_like(p):
        p = to_device(concrete(p).array, "cpu").ravel()
        if p.size != count:
            raise ShapeError(f"expected {count} probabilities, got {p.size}")
    return GENERATOR.bernoulli(count, p).astype(np.uint8)


@_distribution(floats_only=False)
def _between(count: int, low: int, high: int) -> Array:
    if high < low:
        raise ArgumentError(f"there is no integer from {low} to {high}")
    return GENERATOR.words(count) % min(high + 1 - low, 2**32) + low


@overload
def random(*arguments: float) -> int: ...
@overload
def random(tensor: TensorLike, /, *arguments: float) -> Tensor: ...
def random(*arguments: Any) -> Any:
    """One random integer, or a tensor filled with them.

    Args:
        *arguments: `[tensor,] [[low,] high]`. Both bounds are included, and `low` is 1. With neither, from 0 on.
    """
    tensors = arguments[:1] if arguments and is_tensor_like(arguments[0]) else ()
    bounds = [whole(bound) for bound in arguments[len(tensors) :]]
    if len(bounds) > 2:
        raise ArgumentError(f"random takes at most two bounds, got {len(bounds)}")
    if not bounds:
        dtype: Any = concrete(tensors[0]).dtype if tensors else np.dtype(np.int64)
        bounds = [0, 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max]
    return _between(*tensors, *[1, *bounds][-2:])


@constructor
def rand(*, sizes: Sizes) -> Array:
    """A tensor in `sizes` of numbers that are uniform from 0 up to 1."""
    return GENERATOR.uniform(prod(sizes)).reshape(sizes)


@constructor
def randn(*, sizes: Sizes) -> Array:
    """A tensor in `sizes` of normal numbers with mean 0 and variance 1."""
    return GENERATOR.normal(prod(sizes)).reshape(sizes)


@constructor
def randperm(*, count: Whole) -> Array:
    """The numbers from 1 to `count` in random order."""
    if count < 1:
        raise ArgumentError(f"the count must be positive, got {count}")
    return GENERATOR.permutation(count) + 1


def _without_replacement(bounds: Array, draws: Array) -> Array:
    """Torch7's own arithmetic, so that a draw near a boundary falls on the same side."""
    picks, rows = np.empty(draws.shape, np.int64), np.arange(len(bounds))
    for i, draw in enumerate(draws.T):
        bounds[:, -1] = 1
        picks[:, i] = pick = (bounds < draw[:, None]).sum(1)
        mass = (bounds[rows, pick] - np.where(pick > 0, bounds[rows, pick - 1], 0))[:, None]
        bounds = (bounds - mass * (np.arange(bounds.shape[1]) >= pick[:, None])) / (1 - mass)
    return picks


@fresh
def multinomial(*, weights: Floats, count: Whole, replacement: Flag = False) -> Array:
    """Indices, drawn in proportion to weights.

    Args:
        weights: A vector, or a matrix with a row for each draw of `count`.
        count: How many to draw.
        replacement: Let an index come more than once.
    """
    rows = np.atleast_2d(to_device(weights, "cpu"))
    if rows.ndim != 2 or not rows.size:
        raise ShapeError(f"expected a vector or a matrix of weights, got {describe(weights.shape)}")
    sums = rows.cumsum(1, dtype=np.float64)
    if not (np.all(rows >= 0) and np.all(sums[:, -1] > 0) and np.isfinite(sums).all()):
        raise ArgumentError("the weights must be finite, not negative, and not all zero")
    if count < 1 or (not replacement and count > (rows > 0).sum(1).min()):
        raise ArgumentError(f"cannot draw {count} samples from {(rows > 0).sum(1).min()} positive weights")
    bounds, draws = sums / sums[:, -1:], GENERATOR.uniform(len(rows) * count).reshape(-1, count)
    picks = np.stack(list(map(np.searchsorted, bounds, draws))) if replacement else _without_replacement(bounds, draws)
    return to_device(picks.astype(np.int64).reshape(*weights.shape[:-1], count) + 1, device_of(weights))
