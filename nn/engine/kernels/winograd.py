"""Winograd's convolution (Lavin and Gray, 2016): along each of two axes, m outputs of r taps from m + r - 1 products.

Input and weights are taken as polynomials, and multiplied at 0, at pairs of points ±p, and at infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from itertools import chain
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np

from nn.engine.codegen.compiler import Linked, kernel
from nn.engine.codegen.language import FiniteCheck, Integer, Value, Variable, fma, lanes, leave, loop, smaller, vectors
from nn.engine.codegen.memory import Pointer, Strided
from nn.engine.kernels.elementwise import Output
from nn.engine.kernels.tasks import LINE, Launch, Split, parts, task_count, unravelled
from nn.engine.kernels.tiles import Tile
from nn.engine.views import Region, View
from nn.ops.threads import thread_count

PAIRS = {1: (), 4: (1.0,), 6: (0.625, 1.5)}
"""The p for each number of points. These round less in single precision than the usual 1 and 2."""

_CACHED_FLOATS = 160 << 10  # of transformed input and products, to stay in the level-2 cache
_NEAR_FLOATS = 64 << 10  # so few weights stay there too
_SHARED_FLOATS = 1 << 20
_MOST_TILES = 64


@cache
def weight_transform(points: int, taps: int) -> Any:
    """points x taps"""
    if points == 1:
        return np.ones((1, 1))
    finite = np.array([0, *[sign * p for p in PAIRS[points] for sign in (1, -1)]])
    gaps = (finite[:, None] - finite + np.eye(points - 1)).prod(axis=1)
    return np.vstack([finite[:, None] ** np.arange(taps) / gaps[:, None], np.eye(taps)[-1]])


def _combined(values: Sequence[Value], factors: Sequence[float]) -> Value:
    """A weighted sum, in which the last factor is 1."""
    total = values[-1]
    for value, factor in zip(values[-2::-1], factors[-2::-1]):
        total = fma(value, factor, total)
    return total


def _transform_input(inputs: Sequence[Value]) -> list[Value]:
    def with_roots(pairs: Sequence[float], values: Sequence[Value]) -> Value:
        return _combined(values, np.atleast_1d(np.poly(np.square(pairs)))[::-1].tolist())

    if len(inputs) == 1:
        return list(inputs)
    pairs, results = PAIRS[len(inputs)], []
    for p in pairs:
        others = [other for other in pairs if other != p]
        even, odd = with_roots(others, inputs[2::2]), with_roots(others, inputs[1:-1:2])
        results += [fma(odd, p, even), fma(odd, -p, even)]
    return [with_roots(pairs, inputs[::2]), *results, with_roots(pairs, inputs[1::2])]


def _transform_output(count: int, products: Sequence[Value]) -> list[Value]:
    if len(products) == 1:
        return list(products)
    at_zero, *rest, at_infinity = products
    pairs, plus, minus = PAIRS[len(products)], rest[::2], rest[1::2]
    even, odd = [a + b for a, b in zip(plus, minus)], [a - b for a, b in zip(plus, minus)]
    results = [reduce(add, even, at_zero)]
    for power in range(1, count):
        terms, factors = odd if power % 2 else even, [p**power for p in pairs]
        if power == count - 1:
            results.append(_combined([*terms, at_infinity], [*factors, 1]))
        else:
            results.append(_combined([*terms[:-1], terms[-1] * factors[-1]], factors))
    return results


def _along_both(first: Callable[..., list[Value]], second: Callable[..., list[Value]], columns: Any) -> Any:
    """Transforms each column and then each row, and yields the results by rows. Being lazy keeps few vectors alive."""
    return chain.from_iterable(map(second, zip(*map(first, columns))))


class Stage(NamedTuple):
    """The tasks of one of the three stages, and the transformed inputs and products that lie between them.

    Those two are panels x points x tiles x channels. If `is_shared` is 1 they hold all tiles and panels, for all
    threads. If it is 0 they hold one task's, which takes its tiles through every stage while they are in the cache.
    """

    split: Split
    grid: Any
    is_shared: Any
    inputs: Any
    products: Any

    def corner(self, tile: Value, size: Sequence[Integer]) -> list[Value]:
        sample, plane, down, across = unravelled(tile, self.grid)
        return [sample, plane, down * size[0], across * size[1]]


@kernel
def _to_points(task: Value, stage: Stage, x: Strided, pieces: Strided, size: Any, *, points: tuple[int, int]) -> None:
    """A kernel that is too long for one transform, or strided, is a sum of `pieces`, which lists their offsets."""
    first, count, _, _ = stage.split.part(task)
    channels, (down, across) = x.shape[-1], x.strides[2:4]
    for row in loop(count):
        origin, place = x.at(*stage.corner(first + row, size)), first * stage.is_shared + row
        for piece in loop(pieces.shape[0]):
            for channel, mask in vectors(channels):
                pixels = [
                    [origin.moved(0, pieces[piece] + i * down + j * across) for i in range(points[0])]
                    for j in range(points[1])
                ]
                columns = ([pixel.load(channel, mask) for pixel in column] for column in pixels)
                for point, value in enumerate(_along_both(_transform_input, _transform_input, columns)):
                    stage.inputs.at(0, point, place).store(piece * channels + channel, value, mask)


@kernel
def _multiply(task: Value, stage: Stage, weights: Strided, *, tile: Tile) -> None:
    first, count, start, stop = stage.split.part(task)
    points, depth, origin = stage.inputs.shape[1], weights.shape[1], first * stage.is_shared
    tiles = parts(count, tile.rows)
    pace = (tiles + tile.width - 1) // tiles
    for number in loop(start, stop):
        inputs = stage.inputs.at(0, number % points)
        products, matrix = stage.products.at(number // points * stage.is_shared, number % points), weights.at(number)
        for turn in loop(tiles):
            top, sums = turn * tile.rows, tile.zeros()
            rows = [inputs.at(origin + smaller(top + row, count - 1)).pointer for row in range(tile.rows)]
            ahead = matrix.pointer + depth * (tile.width + turn * pace)
            tile.accumulate(sums, rows, matrix.pointer, depth, ahead, pace)
            tile.store(sums, products.at(origin + top).pointer, tile.width)


@kernel
def _from_points(task: Value, stage: Stage, out: Output, *, points: tuple[int, int], size: tuple[int, int]) -> None:
    first, count, panel, _ = stage.split.part(task)
    (*_, height, width, outputs), pitch = out.y.shape, stage.products.shape[-1]
    products, check = stage.products.at(panel * stage.is_shared), FiniteCheck()
    results = Pointer.on_stack(prod(size) * lanes(), "float")
    transforms = partial(_transform_output, size[0]), partial(_transform_output, size[1])
    for row in loop(count):
        (sample, plane, top, left), place = stage.corner(first + row, size), first * stage.is_shared + row
        for column, mask in vectors(smaller(outputs - panel * pitch, pitch)):
            columns = (
                [products.at(i * points[1] + j, place).load(column) for i in range(points[0])] for j in range(points[1])
            )
            for pixel, value in enumerate(_along_both(*transforms, columns)):
                (results + pixel * lanes()).store(value)
            for down in loop(smaller(height - top, size[0])):
                for across in loop(smaller(width - left, size[1])):
                    total = check.see((results + (down * size[1] + across) * lanes()).load())
                    out.at(sample, plane, top + down, left + across).store(panel * pitch + column, total, mask)
    check.conclude()


@kernel
def _all_stages(task: Value, calls: tuple[Linked, ...], panels: Value) -> None:
    to_points, multiply, from_points = calls
    status = Variable(to_points(task))
    for part in loop(task * panels, (task + 1) * panels):
        status.value |= multiply(part) | from_points(part)
    leave(status.value)


def block_height(tiles: int, points: int, depth: int, outputs: int, tile: Tile) -> int:
    """Tiles at a time: few enough to stay in the cache, but enough to repay weights that come from afar."""
    if points * tiles * (depth + outputs) <= _SHARED_FLOATS and points * depth * outputs > _CACHED_FLOATS:
        return tiles
    fitting = _CACHED_FLOATS // (points * (depth + tile.width))
    fewest = tile.rows if points * depth * outputs <= _NEAR_FLOATS else 5 * tile.rows
    most = min(max(fitting, fewest), _MOST_TILES)
    return parts(parts(tiles, parts(tiles, most)), tile.rows) * tile.rows


def _planes(panels: int, points: int, rows: int, pitch: int, region: Region) -> View:
    """One line more in each plane keeps them in different sets of the cache."""
    plane = rows * pitch + LINE
    whole = View.dense((panels * points * plane,), region=region)
    return whole.restrided((panels, points, rows, pitch), (points * plane, plane, pitch, 1))


def convolve(
    x: View, offsets: Sequence[int], weights: View, out: Output, tile: Tile, cycles: float,
    points: tuple[int, int], size: tuple[int, int],
) -> list[Launch]:  # fmt: skip
    """`x` and `out` are samples x depth x height x width x channels. A tile has `size` outputs."""
    samples, planes, height, width, outputs = out.y.shape
    grid = samples, planes, parts(height, size[0]), parts(width, size[1])
    tiles, count, panels, depth = prod(grid), prod(points), weights.shape[1], len(offsets) * x.shape[-1]
    rows, threads = block_height(tiles, count, depth, outputs, tile), thread_count()
    is_shared = rows >= tiles
    if not is_shared:  # as many blocks for each thread
        rows = parts(parts(tiles, parts(parts(tiles, rows), threads) * threads), tile.rows) * tile.rows
    region, held = Region.ARENA if is_shared else Region.SCRATCH, parts(rows, tile.rows) * tile.rows
    between = (
        _planes(1, count, held, parts(depth, LINE) * LINE, region),
        _planes(panels if is_shared else 1, count, held, tile.width, region),
    )
    few = parts(tiles, task_count(cycles / 4)) if is_shared else rows
    matrices = parts(panels * count, task_count(cycles)) if is_shared else count
    splits = (
        Split.of(tiles, 1, few, 1),
        Split.of(tiles, panels * count, rows, matrices),
        Split.of(tiles, panels, few, 1),
    )
    first, second, third = (Stage(split, grid, int(is_shared), *between) for split in splits)
    tile = tile.prefetching(min(rows, tiles)) if weights.size > _NEAR_FLOATS // 4 else tile
    calls = (
        _to_points(first, x, View.of(np.array(offsets, np.int64)), size, points=points),
        _multiply(second, weights.reshaped((panels * count, depth, tile.width)), tile=tile),
        _from_points(third, out, points=points, size=size),
    )
    if is_shared:
        return [Launch(call, split.tasks, cycles * share) for call, split, share in zip(calls, splits, (0.2, 0.6, 0.2))]
    return [Launch(_all_stages(calls, panels), first.split.tasks, cycles)]
