"""Winograd's convolution (Lavin and Gray, 2016): along each of two axes, m outputs of r taps from m + r - 1 products.

Input and weights are taken as polynomials, and multiplied at 0, at pairs of points ±p, and at infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import FiniteCheck, Value, fma, lanes, loop, smaller, vectors
from nn.engine.codegen.memory import Pointer, Strided
from nn.engine.kernels.elementwise import Output
from nn.engine.kernels.tasks import Launch, Split, parts, unravelled
from nn.engine.kernels.tiles import LINE, Tile
from nn.engine.views import Region, View
from nn.ops.threads import thread_count

PAIRS = {1: (), 4: (1.0,), 6: (0.625, 1.5)}
"""The p for each number of points. These round less in single precision than the usual 1 and 2."""

_CACHED_FLOATS = 160 << 10  # of transformed input and products, to stay in the level-2 cache
_NEAR_FLOATS = 64 << 10  # so few weights stay there too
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
    """Transforms each column and then each row, and yields the rows. Being lazy keeps few vectors alive."""
    return map(second, zip(*map(first, columns)))


@kernel
def _winograd(
    task: Value, x: Strided, pieces: Strided, weights: Strided, out: Output, split: Split,
    inputs: Strided, products: Strided, *, tile: Tile, points: tuple[int, int], size: tuple[int, int],
) -> None:  # fmt: skip
    """`x` and `out` are samples x depth x height x width x channels. A tile has `size` outputs.

    A kernel that is too long for one transform, or strided, is a sum of `pieces`, which lists their offsets in `x`.
    """
    samples, depth, height, width, outputs = out.y.shape
    grid = samples, depth, parts(height, size[0]), parts(width, size[1])
    channels, pitch, length = x.shape[-1], inputs.strides[1], weights.shape[-2] * pieces.shape[0]
    first, count, first_panel, last_panel = split.part(task)

    def corner(row: Value) -> list[Value]:
        sample, plane, down, across = unravelled(first + row, grid)
        return [sample, plane, down * size[0], across * size[1]]

    for row in loop(count):
        origin = x.at(*corner(row))
        for piece in loop(pieces.shape[0]):
            patch = origin.moved(0, pieces[piece])
            for channel, mask in vectors(channels):
                columns = (
                    [patch.moved(0, i * x.strides[2] + j * x.strides[3]).load(channel, mask) for i in range(points[0])]
                    for j in range(points[1])
                )
                for i, line in enumerate(_along_both(_transform_input, _transform_input, columns)):
                    for j, value in enumerate(line):
                        inputs.at(i * points[1] + j, row).store(piece * channels + channel, value, mask)

    tiles, check = parts(count, tile.rows), FiniteCheck()
    pace, results = (tiles + tile.width - 1) // tiles, Pointer.on_stack(prod(size) * lanes(), "float")
    for panel in loop(first_panel, last_panel):
        for point in loop(prod(points)):
            matrix = weights.at(0, panel, point * pieces.shape[0]).pointer
            for turn in loop(tiles):
                top, sums = turn * tile.rows, tile.zeros()
                rows = [inputs.at(point).pointer + smaller(top + row, count - 1) * pitch for row in range(tile.rows)]
                tile.accumulate(sums, rows, matrix, length, matrix + length * (tile.width + turn * pace), pace)
                tile.store(sums, products.at(point, top).pointer, tile.width)
        for row in loop(count):
            sample, plane, top, left = corner(row)
            for column, mask in vectors(smaller(outputs - panel * tile.width, tile.width)):
                columns = (
                    [products.at(i * points[1] + j, row).load(column) for i in range(points[0])]
                    for j in range(points[1])
                )
                transforms = partial(_transform_output, size[0]), partial(_transform_output, size[1])
                for i, line in enumerate(_along_both(*transforms, columns)):
                    for j, value in enumerate(line):
                        (results + (i * size[1] + j) * lanes()).store(value)
                for down in loop(smaller(height - top, size[0])):
                    for across in loop(smaller(width - left, size[1])):
                        total = check.see((results + (down * size[1] + across) * lanes()).load())
                        here = out.map(lambda view: view.at(sample, plane, top + down, left + across))  # noqa: B023
                        here.store(panel * tile.width + column, total, mask)
    check.conclude()


def block_height(tiles: int, points: int, depth: int, outputs: int, tile: Tile) -> int:
    """Tiles at a time: few enough to stay in the cache, but enough to repay weights that come from afar."""
    fitting = _CACHED_FLOATS // (points * (depth + tile.width))
    fewest = tile.rows if points * depth * outputs <= _NEAR_FLOATS else 5 * tile.rows
    most = min(max(fitting, fewest), _MOST_TILES)
    return parts(parts(tiles, parts(tiles, most)), tile.rows) * tile.rows


def _planes(points: int, rows: int, pitch: int) -> View:
    """One line more in each plane keeps them in different sets of the cache."""
    planes = View.dense((points, rows * pitch + LINE), region=Region.SCRATCH)
    return planes.restrided((points, rows + 1, pitch), (rows * pitch + LINE, pitch, 1))


def convolve(
    x: View, offsets: Sequence[int], weights: View, out: Output, tile: Tile, cycles: float,
    points: tuple[int, int], size: tuple[int, int],
) -> Launch:  # fmt: skip
    samples, planes, height, width, outputs = out.y.shape
    tiles = samples * planes * parts(height, size[0]) * parts(width, size[1])
    panels, depth = weights.shape[1], len(offsets) * x.shape[-1]
    rows = block_height(tiles, prod(points), depth, outputs, tile)
    blocks, threads = parts(tiles, rows), thread_count()
    shares = 1
    if blocks < 4 * threads and blocks % threads:  # each share of the panels transforms the input again
        if panels % threads == 0 and outputs > tiles:
            shares = threads
        else:
            rows = parts(parts(tiles, blocks + -blocks % threads), tile.rows) * tile.rows
    split = Split.of(tiles, panels, rows, parts(panels, shares), shares_columns=shares > 1)
    scratch = [_planes(prod(points), rows, pitch) for pitch in (parts(depth, LINE) * LINE, tile.width)]
    tile = tile.prefetching(min(rows, tiles)) if weights.size > _NEAR_FLOATS // 4 else tile
    pieces = View.of(np.array(offsets, np.int64))
    call = _winograd(x, pieces, weights, out, split, *scratch, tile=tile, points=points, size=size)
    return Launch(call, split.tasks, cycles)
