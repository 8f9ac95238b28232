"""Moves pixels: crops, flips, shifts, rotations and warps. Coordinates count from 0, as in Lua's image."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from nn.errors import ArgumentError, RangeError, ShapeError
from nn.image.pixels import (
    Pixels,
    choice,
    delivered,
    elements,
    finite,
    image_function,
    is_tensor_like,
    pixels_of,
    stored,
    through_float,
    working_type,
)
from nn.image.scaling import catmull_rom, scaled_into
from nn.ops.sizes import describe
from nn.torch import Tensor, as_tensor
from nn.torch.layout import TensorLike

# The share of the spare width and height that lies left of a crop, and above it.
_ANCHORS = {"c": (0.5, 0.5), "tl": (0, 0), "tr": (1, 0), "bl": (0, 1), "br": (1, 1)}
_LANCZOS_RADIUS = 3


def crop(src: TensorLike, *box: Any) -> Tensor:
    """A part of the image: `crop(src, x1, y1, x2, y2)` or `crop(src, format, width, height)`.

    With a destination first, the part is scaled to its size. `crop(dst, src, x1, y1)` takes a part of that size.

    Args:
        src: The image.
        *box: The corners, counted from 0, with x2 and y2 just outside. Or "c" for the centre, which rounds towards
            the top left, or "tl", "tr", "bl" or "br" for a corner, and then the size.
    """
    dst = None
    if box and is_tensor_like(box[0]):
        dst, src, box = src, box[0], box[1:]
    image = pixels_of(src)
    numbers = [finite("a coordinate", number) for number in box if not isinstance(number, str)]
    if len(box) == 3 and len(numbers) == 2:
        across, down = _ANCHORS[choice("format", box[0], _ANCHORS)]
        width, height = numbers
        left, top = (image.shape[-1] - width) * across, (image.shape[-2] - height) * down
    elif len(box) == len(numbers) == 4:
        left, top, width, height = numbers[0], numbers[1], numbers[2] - numbers[0], numbers[3] - numbers[1]
    elif len(box) == len(numbers) == 2 and dst is not None:
        (left, top), (height, width) = numbers, pixels_of(dst).shape[-2:]
    else:
        raise ArgumentError(f"crop takes x1, y1, x2, y2, or a format such as 'c' with a width and a height, got {box}")
    x, y, columns, rows = int(left), int(top), int(width), int(height)
    if min(x, y) < 0 or min(columns, rows) < 1 or x + columns > image.shape[-1] or y + rows > image.shape[-2]:
        raise RangeError(
            f"cannot crop {columns}x{rows} at x={x}, y={y} from an image {image.shape[-1]} wide and "
            f"{image.shape[-2]} high"
        )
    part = through_float(image[..., y : y + rows, x : x + columns], image.dtype)
    return delivered(part) if dst is None else scaled_into(dst, part)


@image_function()
def hflip(src: TensorLike) -> Pixels:
    """The image with left and right swapped.

    Args:
        src: The image.
    """
    return pixels_of(src)[..., ::-1].copy()


@image_function()
def vflip(src: TensorLike) -> Pixels:
    """The image with top and bottom swapped.

    Args:
        src: The image.
    """
    return pixels_of(src)[..., ::-1, :].copy()


@image_function()
def translate(src: TensorLike, x: float, y: float) -> Pixels:
    """The image moved by whole pixels, with zeros where it was.

    Args:
        src: The image.
        x, y: How far to the right, and how far down.
    """
    image = pixels_of(src)
    rows, to_rows = _overlap(image.shape[-2], int(finite("y", y)))
    columns, to_columns = _overlap(image.shape[-1], int(finite("x", x)))
    result = np.zeros(image.shape, image.dtype)
    result[..., to_rows, to_columns] = image[..., rows, columns]
    return result


def _overlap(length: int, shift: int) -> tuple[slice, slice]:
    kept, start, end = max(length - abs(shift), 0), max(-shift, 0), max(shift, 0)
    return slice(start, start + kept), slice(end, end + kept)


@image_function()
def rotate(src: TensorLike, theta: float, mode: str = "simple") -> Pixels:
    """The image turned about its centre, with zeros in the corners.

    Args:
        src: The image.
        theta: The angle in radians, anticlockwise.
        mode: "simple" for the nearest pixel, or "bilinear".
    """
    image, angle = pixels_of(src), float(np.float32(finite("theta", theta)))
    is_simple = choice("mode", mode, ("simple", "bilinear")) == "simple"
    height, width = image.shape[-2:]
    centre_y, centre_x = np.float32((height - 1) / 2), np.float32((width - 1) / 2)
    precision = np.float32 if is_simple else np.float64
    down, across = np.arange(height, dtype=precision)[:, None] - centre_y, np.arange(width, dtype=precision) - centre_x
    sin, cos = precision(math.sin(angle)), precision(math.cos(angle))
    real = np.float32 if is_simple else working_type(image.dtype)
    x = (cos * across - sin * down).astype(real) + centre_x
    y = (cos * down + sin * across).astype(real) + centre_y
    if is_simple:
        rows, columns = (np.trunc(place + np.copysign(0.5, place.astype(np.float64))) for place in (y, x))
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        values = _at(image, rows, columns)
    else:
        # Within half a pixel of the border, the border's own pixels stand in for those beyond.
        inside = (y > -0.5) & (y < height - 0.5) & (x > -0.5) & (x < width - 0.5)
        top, left = np.floor(y), np.floor(x)
        low, right = y - top, x - left
        high, near = 1 - low.astype(np.float64), 1 - right.astype(np.float64)
        values = (
            near * high * _at(image, top, left)
            + right * high * _at(image, top, left + 1)
            + near * low * _at(image, top + 1, left)
            + right * low * _at(image, top + 1, left + 1).astype(real)
        )
    return through_float(np.where(inside, values, 0), image.dtype)


def _at(image: Pixels, rows: Pixels, columns: Pixels) -> Pixels:
    """The pixels at whole coordinates, or the nearest ones of the border."""
    height, width = image.shape[-2:]
    places: Pixels = rows.astype(np.intp).clip(0, height - 1) * width + columns.astype(np.intp).clip(0, width - 1)
    return image.reshape(*image.shape[:-2], -1).take(places, -1)


@image_function(tensors=2)
def warp(
    src: TensorLike,
    field: TensorLike,
    mode: str = "bilinear",
    offset: bool = True,
    clamp_mode: str = "clamp",
    pad_value: float = 0,
) -> Pixels:
    """The image sampled where a flow field points.

    Args:
        src: The image.
        field: 2 x height x width: y and then x, for each pixel of the result.
        mode: "bilinear", "simple", "bicubic" or "lanczos".
        offset: Whether the field is added to each pixel's own coordinates.
        clamp_mode: "clamp" takes the border's pixel for a place outside the image, and "pad" takes `pad_value`.
        pad_value: See `clamp_mode`. "bicubic" also takes it for the neighbours that lie outside.
    """
    image, flow = pixels_of(src), elements(field).astype(np.float32)
    sample = _SAMPLERS[choice("mode", mode, _SAMPLERS)]
    pads = choice("clamp_mode", clamp_mode, ("clamp", "pad")) == "pad"
    if flow.ndim != 3 or len(flow) != 2:
        raise ShapeError(f"a flow field is 2 x height x width, got {describe(flow.shape)}")
    if pad_value != 0 and not pads:
        raise ArgumentError("pad_value needs clamp_mode 'pad'")
    if offset:
        flow += np.indices(flow.shape[1:], np.float32)
    y, x = (np.fmin(np.fmax(place, 0), length - 1) for place, length in zip(flow, image.shape[-2:]))
    padding = as_tensor(src).kind.element(pad_value)
    values = stored(sample(np.ascontiguousarray(image, working_type(image.dtype)), y, x, padding), image.dtype)
    return np.where((y == flow[0]) & (x == flow[1]), values, padding) if pads else values


def _nearest(image: Pixels, y: Pixels, x: Pixels, padding: float) -> Pixels:
    return _at(image, y.astype(np.float64) + 0.5, x.astype(np.float64) + 0.5)


def _bilinear(image: Pixels, y: Pixels, x: Pixels, padding: float) -> Pixels:
    top, left = np.floor(y), np.floor(x)
    rows, columns = [(top, top + 1 - y), (top + 1, y - top)], [(left, left + 1 - x), (left + 1, x - left)]
    terms = [_at(image, row, column) * (high * wide) for (row, high), (column, wide) in product(rows, columns)]
    total: Pixels = sum(terms[1:], terms[0])
    return total


def _bicubic(image: Pixels, y: Pixels, x: Pixels, padding: float) -> Pixels:
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 2)] * 2, constant_values=padding)
    top, left = np.floor(y), np.floor(x)
    rows = [catmull_rom([_at(padded, top + i, left + j) for j in range(4)], x - left) for i in range(4)]
    return catmull_rom(rows, y - top)


def _lanczos(image: Pixels, y: Pixels, x: Pixels, padding: float) -> Pixels:
    result, total = np.zeros((*image.shape[:-2], *y.shape), image.dtype), np.zeros_like(y)
    for (column, wide), (row, high) in product(_lanczos_taps(x), _lanczos_taps(y)):
        total += wide * high
        result += _at(image, row, column) * (wide * high)
    result /= total
    return result


def _lanczos_taps(places: Pixels) -> list[tuple[Pixels, Pixels]]:
    """The coordinates of the neighbours along one axis, each with its weight."""
    taps = []
    for step in range(1 - _LANCZOS_RADIUS, 1 + _LANCZOS_RADIUS):
        neighbour = np.floor(places) + step
        distance = abs(places - neighbour)
        angle = np.float32(math.pi) * distance
        sines = _LANCZOS_RADIUS * np.sin(angle, dtype=np.float64) * np.sin(angle / _LANCZOS_RADIUS, dtype=np.float64)
        weight = sines / (np.float32(math.pi**2) * distance * distance)
        taps.append((neighbour, np.where(distance < 1e-6, 1, weight).astype(np.float32)))
    return taps


_SAMPLERS: dict[str, Callable[[Pixels, Pixels, Pixels, float], Pixels]] = {
    "bilinear": _bilinear,
    "simple": _nearest,
    "bicubic": _bicubic,
    "lanczos": _lanczos,
}
