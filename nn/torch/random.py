"""Random numbers and tensors, from Torch7's own stream."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from nn.errors import ArgumentError, ShapeError, TypeMismatchError
from nn.ops.backend import Array, device_of, to_device
from nn.ops.generator import GENERATOR, Generator
from nn.ops.sizes import describe
from nn.torch.arguments import Flag, Floats, Sizes, Whole, concrete, is_tensor_like
from nn.torch.layout import as_tensor
from nn.torch.operation import constructor, fresh
from nn.torch.storage import whole

if TYPE_CHECKING:
    from nn.torch.tensor import Tensor


def manualSeed(seed: int) -> None:
    """From here on, every draw equals Lua's after the same call."""
    GENERATOR.seed(whole(seed))


def seed() -> int:
    """Seeds the stream from the operating system, and gives the seed."""
    manualSeed(Generator().initial_seed)
    return initialSeed()


def initialSeed() -> int:
    return GENERATOR.initial_seed


def getRNGState() -> Tensor:
    """The stream's state as a ByteTensor, which Lua's setRNGState accepts too."""
    return as_tensor(np.frombuffer(GENERATOR.to_bytes(), np.uint8))


def setRNGState(state: Any) -> None:
    GENERATOR.from_bytes(to_device(concrete(state).array, "cpu").tobytes())


def _distribution(*, floats_only: bool) -> Callable[[Callable[..., Array]], Callable[..., Any]]:
    """Turns `draw(count, ...)` into a function that gives one number, or fills the tensor that it is given first."""

    def decorate(draw: Callable[..., Array]) -> Callable[..., Any]:
        @wraps(draw, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*arguments: Any, **options: Any) -> Any:
            with np.errstate(all="ignore"):
                if not arguments or not is_tensor_like(arguments[0]):
                    return draw(1, *arguments, **options).item()
                tensor = concrete(arguments[0])
                if floats_only and not tensor.kind.is_floating:
                    raise TypeMismatchError(f"{draw.__name__} needs a floating type, got a {tensor.kind.tensor_name}")
                return tensor.copy(draw(tensor.nElement(), *arguments[1:], **options))

        return call

    return decorate


@_distribution(floats_only=True)
def uniform(count: int, a: float = 0, b: float = 1) -> Array:
    return GENERATOR.uniform(count, a, b)


@_distribution(floats_only=True)
def normal(count: int, mean: float = 0, stdv: float = 1) -> Array:
    return GENERATOR.normal(count, mean, stdv)


@_distribution(floats_only=True)
def logNormal(count: int, mean: float = 1, stdv: float = 2) -> Array:
    """The exponential of a normal number with this mean and deviation."""
    return np.exp(GENERATOR.normal(count, mean, stdv))


@_distribution(floats_only=True)
def exponential(count: int, lambda_: float = 1) -> Array:
    return np.divide(-1, lambda_) * np.log(1 - GENERATOR.uniform(count))


@_distribution(floats_only=True)
def cauchy(count: int, median: float = 0, sigma: float = 1) -> Array:
    return median + sigma * np.tan(np.pi * (GENERATOR.uniform(count) - 0.5))


@_distribution(floats_only=False)
def geometric(count: int, p: float) -> Array:
    """i = 1, 2, ... with probability (1 - p) * p^(i - 1)."""
    if not 0 < p < 1:
        raise ArgumentError(f"p must lie strictly between 0 and 1, got {p}")
    return (np.log(1 - GENERATOR.uniform(count)) / np.log(p)).astype(np.int64) + 1


@_distribution(floats_only=False)
def bernoulli(count: int, p: Any = 0.5) -> Array:
    """1 with probability p, which may be a tensor with one for each element, and otherwise 0."""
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


def random(*arguments: Any) -> Any:
    """`random([tensor,] [[low,] high])`: integers from `low`, or 1, to `high`; with no bounds, from 0 on."""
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
    return GENERATOR.uniform(prod(sizes)).reshape(sizes)


@constructor
def randn(*, sizes: Sizes) -> Array:
    return GENERATOR.normal(prod(sizes)).reshape(sizes)


@constructor
def randperm(*, count: Whole) -> Array:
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
    """`count` indices from a vector of weights, or from each row of a matrix."""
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
