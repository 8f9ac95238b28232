"""Random numbers and tensors, from Torch7's own stream."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import signature
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, cast, overload

import numpy as np

from nn import ops
from nn.errors import ArgumentError, ExportError, ShapeError, TypeMismatchError
from nn.ops.backend import Array, device_of, to_device
from nn.ops.generator import GENERATOR, Generator
from nn.ops.sizes import describe
from nn.torch.arguments import Flag, Floats, Role, Sizes, Whole, is_tensor_like, usable
from nn.torch.layout import Layout, TensorLike, as_tensor
from nn.torch.operation import Elementwise, constructor, fresh
from nn.torch.storage import whole
from nn.torch.types import is_number

__all__ = [
    "bernoulli", "cauchy", "exponential", "geometric", "getRNGState", "initialSeed", "logNormal", "manualSeed",
    "multinomial", "normal", "rand", "randn", "random", "randperm", "seed", "setRNGState", "uniform",
]  # fmt: skip

if TYPE_CHECKING:
    from nn.torch.tensors import Tensor

Stream = Annotated[Generator, Role("Another than the global one.", lambda g: isinstance(g, Generator), lambda g, _: g)]


def _stream(arguments: tuple[Any, ...]) -> tuple[Generator, tuple[Any, ...]]:
    """The generator that leads the arguments, or else the global one, and the other arguments."""
    return (
        (arguments[0], arguments[1:]) if arguments and isinstance(arguments[0], Generator) else (GENERATOR, arguments)
    )


def manualSeed(seed: int | Generator, own_seed: int | None = None) -> None:
    """Restarts the stream. From here on, every draw equals Lua's after the same call.

    Args:
        seed: An integer, or a generator to restart in the place of the global one.
        own_seed: That generator's seed.
    """
    generator, rest = _stream((seed, own_seed))
    generator.seed(whole(rest[0]))


def seed(generator: Generator = GENERATOR) -> int:
    """Seeds the stream from the operating system, and gives the seed.

    Args:
        generator: Another than the global one.
    """
    generator.seed(Generator().initial_seed)
    return generator.initial_seed


def initialSeed(generator: Generator = GENERATOR) -> int:
    """The seed that the stream started from.

    Args:
        generator: Another than the global one.
    """
    return generator.initial_seed


def getRNGState(generator: Generator = GENERATOR) -> Tensor:
    """The stream's state as a ByteTensor, which Lua's setRNGState accepts too.

    Args:
        generator: Another than the global one.
    """
    return as_tensor(np.frombuffer(generator.to_bytes(), np.uint8))


def setRNGState(state: TensorLike | Generator, own_state: TensorLike | None = None) -> None:
    """Continues the stream from an earlier point.

    Args:
        state: What getRNGState gave, here or in Lua. Or a generator to set in the place of the global one.
        own_state: That generator's state.
    """
    generator, rest = _stream((state, own_state))
    generator.from_bytes(to_device(as_tensor(rest[0])._elements(), "cpu").tobytes())


def _recorded(draw: Callable[..., Array], tensor: Layout, settings: tuple[Any, ...], named: dict[str, Any]) -> Array:
    if draw.__name__ not in ("uniform", "normal", "bernoulli"):
        raise ExportError("of the distributions, an export has only uniform, normal and bernoulli")
    bound = signature(draw).bind(None, *settings, **named)
    bound.apply_defaults()
    return getattr(ops, draw.__name__)(tensor.shape, *bound.args[1:], tensor.dtype, tensor.device)


def _as_float(setting: Any) -> Any:
    return float(np.float32(setting)) if isinstance(setting, (int, float)) else setting


def _distribution(*, floats_only: bool) -> Callable[[Callable[..., Array]], Elementwise]:
    """Turns `draw(count, ...)` into a function that gives one number, or fills the tensor that it is given first."""

    def decorate(draw: Callable[..., Array]) -> Elementwise:
        def drawn(generator: Generator, *arguments: Any, **options: Any) -> Array:
            with np.errstate(all="ignore"):
                return draw(*arguments, **{"generator": generator} | options)

        @wraps(draw, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*arguments: Any, **options: Any) -> Any:
            generator, arguments = _stream(arguments)
            if not arguments or not is_tensor_like(arguments[0]):
                return drawn(generator, 1, *arguments, **options).item()
            tensor, (generator, settings) = usable(arguments[0]), _stream(arguments[1:])
            if floats_only and not tensor.kind.is_floating:
                raise TypeMismatchError(f"{draw.__name__} needs a floating type, got a {tensor.kind.tensor_name}")
            if floats_only and tensor.dtype == np.float32:  # Lua's wrapper takes them in the tensor's own type
                settings = tuple(map(_as_float, settings))
                options = {name: _as_float(value) for name, value in options.items()}
            if tensor._is_recorded and generator is GENERATOR and all(map(is_number, settings)):
                return tensor.assign(_recorded(draw, tensor, settings, options))
            return tensor.copy(drawn(generator, tensor.nElement(), *settings, **options))

        return cast(Elementwise, call)

    return decorate


@_distribution(floats_only=True)
def uniform(count: int, a: float = 0, b: float = 1, *, generator: Generator = GENERATOR) -> Array:
    """Uniform numbers.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        a, b: The bounds, of which `b` is left out.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    return generator.uniform(count, a, b)


@_distribution(floats_only=True)
def normal(count: int, mean: float = 0, stdv: float = 1, *, generator: Generator = GENERATOR) -> Array:
    """Normal numbers.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        mean, stdv: Their mean and standard deviation.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    return generator.normal(count, mean, stdv)


@_distribution(floats_only=True)
def logNormal(count: int, mean: float = 1, stdv: float = 2, *, generator: Generator = GENERATOR) -> Array:
    """The exponentials of normal numbers.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        mean, stdv: The normal numbers' mean and standard deviation.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    return np.exp(generator.normal(count, mean, stdv))


@_distribution(floats_only=True)
def exponential(count: int, lambda_: float = 1, *, generator: Generator = GENERATOR) -> Array:
    """Numbers with the density lambda * exp(-lambda * x).

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        lambda_: The rate.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    return np.divide(-1, lambda_) * np.log(1 - generator.uniform(count))


@_distribution(floats_only=True)
def cauchy(count: int, median: float = 0, sigma: float = 1, *, generator: Generator = GENERATOR) -> Array:
    """Numbers from Cauchy's distribution.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        median, sigma: Its centre and its scale.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    return median + sigma * np.tan(np.pi * (generator.uniform(count) - 0.5))


@_distribution(floats_only=False)
def geometric(count: int, p: float, *, generator: Generator = GENERATOR) -> Array:
    """i = 1, 2, ... with probability (1 - p) * p^(i - 1).

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        p: The probability of going on.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    if not 0 < p < 1:
        raise ArgumentError(f"p must lie strictly between 0 and 1, got {p}")
    return (np.log(1 - generator.uniform(count)) / np.log(p)).astype(np.int64) + 1


@_distribution(floats_only=False)
def bernoulli(count: int, p: Any = 0.5, *, generator: Generator = GENERATOR) -> Array:
    """Zeros and ones.

    Args:
        count: A tensor to fill. Leave it out, to get one number.
        p: The probability of a 1, or a tensor with one for each element.
        generator: Another than the global one. As in Lua, it may also come ahead of the numbers.
    """
    if is_tensor_like(p):
        p = to_device(as_tensor(p)._elements(), "cpu").ravel()
        if p.size != count:
            raise ShapeError(f"expected {count} probabilities, got {p.size}")
    return generator.bernoulli(count, p).astype(np.uint8)


@_distribution(floats_only=False)
def _between(count: int, low: int, high: int, *, generator: Generator = GENERATOR) -> Array:
    if high < low:
        raise ArgumentError(f"there is no integer from {low} to {high}")
    return generator.words(count) % min(high + 1 - low, 2**32) + low


@overload
def random(*arguments: float | Generator) -> int: ...
@overload
def random(tensor: TensorLike, /, *arguments: float | Generator) -> Tensor: ...
def random(*arguments: Any) -> Any:
    """One random integer, or a tensor filled with them.

    Args:
        *arguments: `[tensor,] [generator,] [[low,] high]`. Both bounds are included, and `low` is 1. With neither,
            the integers start at 0.
    """
    tensors = arguments[:1] if arguments and is_tensor_like(arguments[0]) else ()
    generator, rest = _stream(arguments[len(tensors) :])
    bounds = [whole(bound) for bound in rest]
    if len(bounds) > 2:
        raise ArgumentError(f"random takes at most two bounds, got {len(bounds)}")
    if not bounds:
        dtype: Any = usable(tensors[0]).dtype if tensors else np.dtype(np.int64)
        bounds = [0, 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max]
    return _between(*tensors, generator, *[1, *bounds][-2:])


@constructor
def rand(*, generator: Stream = GENERATOR, sizes: Sizes) -> Array:
    """A tensor in `sizes` of numbers that are uniform from 0 up to 1."""
    if generator is not GENERATOR:
        return generator.uniform(prod(sizes)).reshape(sizes)
    return ops.uniform(sizes, 0, 1, np.float64, "cpu")


@constructor
def randn(*, generator: Stream = GENERATOR, sizes: Sizes) -> Array:
    """A tensor in `sizes` of normal numbers with mean 0 and variance 1."""
    if generator is not GENERATOR:
        return generator.normal(prod(sizes)).reshape(sizes)
    return ops.normal(sizes, 0, 1, np.float64, "cpu")


@constructor
def randperm(*, generator: Stream = GENERATOR, count: Whole) -> Array:
    """The numbers from 1 to `count` in random order."""
    if count < 1:
        raise ArgumentError(f"the count must be positive, got {count}")
    return generator.permutation(count) + 1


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
def multinomial(*, generator: Stream = GENERATOR, weights: Floats, count: Whole, replacement: Flag = False) -> Array:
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
    bounds, draws = sums / sums[:, -1:], generator.uniform(len(rows) * count).reshape(-1, count)
    picks = np.stack(list(map(np.searchsorted, bounds, draws))) if replacement else _without_replacement(bounds, draws)
    return to_device(picks.astype(np.int64).reshape(*weights.shape[:-1], count) + 1, device_of(weights))
