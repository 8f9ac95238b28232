"""`scale`: Lua's three filters, each applied along the rows and then along the columns."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from nn.errors import ArgumentError, ShapeError
from nn.image.pixels import (
    Pixels,
    choice,
    delivered,
    finite,
    is_tensor_like,
    pixels_of,
    stored,
    through_float,
    working_type,
)
from nn.ops.sizes import describe
from nn.torch import Tensor
from nn.torch.layout import TensorLike

Gather = Callable[[Pixels], Pixels]
"""Gives a copy of some of the old rows. Columns are filtered as the rows of the transpose."""
Filter = Callable[[Gather, slice], Pixels]
"""Computes a part of the new rows."""

MODES = ("bilinear", "bicubic", "simple")
_BLOCK = 1 << 15  # elements filtered at a time, so that the temporaries stay in the cache
_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"


def scale(
    src: TensorLike,
    width: float | str | TensorLike,
    height: float | str | None = None,
    mode: str | None = None,
) -> Tensor:
    """The image in another size: `scale(src, width, height)`, `scale(src, size)` or `scale(dst, src)`.

    A mode may follow each form. Sizes are rounded down.

    Args:
        src: The image.
        width: The new width. Or the whole size: a number for the longer side, "^256" for the shorter one,
            "640x480" for width and height, or a factor such as "*2" or "*2/3".
        height: The new height.
        mode: "bilinear", the default, which averages areas when it shrinks; "bicubic"; or "simple".
    """
    if isinstance(height, str) and mode is None:
        height, mode = None, height
    if is_tensor_like(width):
        return scaled_into(src, pixels_of(width), mode)  # type: ignore[arg-type]
    image = pixels_of(src)
    if height is None:
        size = size_from(width, image.shape[-1], image.shape[-2])
    else:
        size = _whole_size(finite("width", width), finite("height", height))
    return delivered(scaled(image, *size, mode))


def scaled_into(dst: TensorLike, image: Pixels, mode: str | None = None) -> Tensor:
    shape = pixels_of(dst).shape
    if shape[:-2] != image.shape[:-2]:
        raise ShapeError(f"cannot scale {describe(image.shape)} to {describe(shape)}: the channels differ")
    return delivered(scaled(image, shape[-1], shape[-2], mode), dst)


def size_from(size: object, width: int, height: int) -> tuple[int, int]:
    """The width and height that one of `scale`'s sizes means for an image."""
    text = size.strip() if isinstance(size, str) else repr(finite("size", size))
    if match := re.fullmatch(rf"{_NUMBER}x{_NUMBER}", text):
        return _whole_size(float(match[1]), float(match[2]))
    if match := re.fullmatch(_NUMBER, text):
        times, over = float(match[1]), float(max(width, height))
    elif match := re.fullmatch(r"\^(\d+)(\.\d*)?", text):
        times, over = float(match[1]), float(min(width, height))
    elif match := re.fullmatch(rf"\*{_NUMBER}(?:/(0*[1-9]\d*))?", text):
        times, over = float(match[1]), float(match[2] or 1)
    else:
        raise ArgumentError(f"a size is such as 256, '^256', '640x480', '*2' or '*2/3', got {size!r}")
    return _whole_size(width * times / over, height * times / over)


def _whole_size(width: float, height: float) -> tuple[int, int]:
    return max(int(width), 1), max(int(height), 1)


def scaled(image: Pixels, width: int, height: int, mode: str | None) -> Pixels:
    """A new array of that width and height."""
    mode = choice("mode", "bilinear" if mode is None else mode, MODES)
    if mode == "simple":
        rows, columns = _nearest(image.shape[-2], height), _nearest(image.shape[-1], width)
        picked = _take(_take(image, -2, rows), -1, columns)
        return picked if image.dtype in (np.uint8, np.float32) else through_float(picked, image.dtype)
    with np.errstate(all="ignore"):
        return _with_height(_with_width(image, width, mode), height, mode)


def _with_width(image: Pixels, width: int, mode: str) -> Pixels:
    old = image.shape[-1]
    if old in (width, 1):
        return np.broadcast_to(image, (*image.shape[:-1], width))
    filter, rows = _filter(mode, old, width), image.reshape(-1, old)
    result = np.empty((len(rows), width), image.dtype)

    def columns(block: Pixels, places: Pixels) -> Pixels:
        return _gathered(block, -1, places).T

    for part in _blocks(len(rows), width):
        result[part] = stored(filter(partial(columns, rows[part]), slice(None)).T, image.dtype)
    return result.reshape(*image.shape[:-1], width)


def _with_height(image: Pixels, height: int, mode: str) -> Pixels:
    old = image.shape[-2]
    result = np.empty((*image.shape[:-2], height, image.shape[-1]), image.dtype)
    if old in (height, 1):
        result[...] = image
        return result
    filter, rows = _filter(mode, old, height), partial(_gathered, np.ascontiguousarray(image), -2)
    for part in _blocks(height, image.size // old):
        result[..., part, :] = stored(filter(rows, part), image.dtype)
    return result


def _blocks(count: int, elements_in_each: int) -> list[slice]:
    step = max(_BLOCK // elements_in_each, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def _take(image: Pixels, axis: int, places: Pixels) -> Pixels:
    return image.take(places, axis, mode="wrap")  # NumPy's fastest mode; no place is outside


def _gathered(image: Pixels, axis: int, places: Pixels) -> Pixels:
    return _take(image, axis, places).astype(working_type(image.dtype), copy=False)


@lru_cache(64)
def _filter(mode: str, old: int, new: int) -> Filter:
    if mode == "bicubic":
        return _cubic(old, new)
    return _linear(old, new) if new > old else _area(old, new)


def _steps(count: int, length: int, parts: int) -> tuple[Pixels, Pixels]:
    """The whole part, and as a column the fraction, of `count` multiples of length / parts in single precision."""
    places = np.arange(count, dtype=np.float32) * (np.float32(length) / np.float32(parts))
    whole = np.floor(places)
    return whole.astype(np.intp), (places - whole)[:, None]


def _nearest(old: int, new: int) -> Pixels:
    return np.minimum(_steps(new, old, new)[0], old - 1)


def _between_ends(old: int, new: int) -> tuple[Pixels, Pixels]:
    """As `_steps`, for new pixels of which the first and the last lie on the old ones."""
    before, fraction = _steps(new, old - 1, max(new - 1, 1))
    before[-1], fraction[-1] = old - 1, 0
    return before, fraction


def _linear(old: int, new: int) -> Filter:
    before, fraction = _between_ends(old, new)
    after, rest = np.minimum(before + 1, old - 1), 1 - fraction

    def filter(rows: Gather, part: slice) -> Pixels:
        result, second = rows(before[part]), rows(after[part])
        result *= rest[part]
        second *= fraction[part]
        result += second
        return result

    return filter


def _area(old: int, new: int) -> Filter:
    """Averages the pixels that each new one covers, each by how much of it is covered."""
    edges, fractions = _steps(new + 1, old, new)
    first, last = edges[:-1], edges[1:]
    lead = 1 - fractions[:-1]
    total, taps = lead.copy(), []
    for offset in range(1, (last - first).max() + 1):
        places = first + offset
        weight = np.where((places == last)[:, None], fractions[1:], np.float32(1))
        weight[(places > last) | (places >= old)] = 0
        total += weight
        if weight.any():
            taps.append((np.minimum(places, np.minimum(last, old - 1)), None if (weight == 1).all() else weight))

    def filter(rows: Gather, part: slice) -> Pixels:
        term = rows(first[part])
        term *= lead[part]
        result = term.astype(np.float32, copy=False)  # C sums in a float, even for doubles
        for places, weight in taps:
            term = rows(places[part])
            if weight is not None:
                term *= weight[part]
            result += term
        result /= total[part]
        return result

    return filter


def _cubic(old: int, new: int) -> Filter:
    """Interpolates without smoothing first, with the image continued in a straight line beyond its ends."""
    before, fraction = _between_ends(old, new)
    taps = np.clip(before + np.arange(-1, 3)[:, None], 0, old - 1)

    def filter(rows: Gather, part: slice) -> Pixels:
        p0, p1, p2, p3 = map(rows, taps[:, part])
        start, end = before[part].searchsorted((1, old - 2))
        if start:
            p0[..., :start, :] = 2 * p1[..., :start, :] - p2[..., :start, :]
        if end < p3.shape[-2]:
            p3[..., end:, :] = 2 * p2[..., end:, :] - p1[..., end:, :]
        return catmull_rom([p0, p1, p2, p3], fraction[part])

    return filter


def catmull_rom(points: list[Pixels], fraction: Pixels) -> Pixels:
    """The cubic through four evenly spaced points, at a fraction of the way from the second to the third."""
    p0, p1, p2, p3 = points
    # p1 + t/2 (p2 - p0 + t (2 p0 - 5 p1 + 4 p2 - p3 + t (3 (p1 - p2) + p3 - p0))), in place, which is much faster.
    slope, square, term = p1 - p2, 2 * p0, 5 * p1
    slope *= 3
    slope += p3
    slope -= p0
    slope *= fraction
    square -= term
    square += np.multiply(p2, 4, out=term)
    square -= p3
    slope += square
    slope *= fraction
    slope += np.subtract(p2, p0, out=term)
    result = slope.astype(np.float64, copy=False)
    result *= fraction.astype(np.float64) / 2
    result += p1
    return result.astype(p1.dtype, copy=False)
