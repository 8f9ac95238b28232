"""Winograd's F(4x4, 3x3): a tile of 16 outputs from 36 products instead of 144 (Lavin and Gray, 2016)."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn.ops.fast.direct import Slide
from nn.ops.fast.simd import LANES, filled, fma, inline, kernel, load, store
from nn.ops.fast.tiles import ROWS, Finish, Maps, finish, join, next_task, no_sums, share, tile_product

# The points are 0, ±A, ±B and infinity. These round less in single precision than the usual 1 and 2.
A, B = 0.625, 1.5
POINTS = 36


def transformed_weight(weight: Any) -> Any:
    """outputs x inputs x 3 x 3 as outputs x 36 x inputs."""
    points = np.array([0, A, -A, B, -B])
    gaps = (points[:, None] - points + np.eye(5)).prod(axis=1)
    g = np.vstack([points[:, None] ** np.arange(3) / gaps[:, None], [0, 0, 1]])
    return np.kron(g, g).astype(np.float32) @ weight.reshape(*weight.shape[:2], 9).transpose(0, 2, 1)


def scratch_size(tiles: int, pitch: int) -> int:
    return POINTS * (LANES + _plane(tiles, pitch) + _plane(tiles, LANES))


def _plane(tiles: int, pitch: int) -> int:
    """The floats for one point of every tile. One vector more keeps the 36 planes in different sets of the cache."""
    return (tiles + ROWS) * pitch + LANES


_plane_size = inline(_plane)


@inline
def _spread(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any, into: Any, at: int, step: int) -> None:
    """Six inputs at the six points."""
    product, total, a2, b2 = filled(A * A * B * B), filled(-A * A - B * B), filled(-A * A), filled(-B * B)
    store(into, at, fma(product, d0, fma(total, d2, d4)))
    store(into, at + 5 * step, fma(product, d1, fma(total, d3, d5)))
    even, odd = fma(b2, d2, d4), fma(b2, d1, d3)
    store(into, at + step, fma(filled(A), odd, even))
    store(into, at + 2 * step, fma(filled(-A), odd, even))
    even, odd = fma(a2, d2, d4), fma(a2, d1, d3)
    store(into, at + 3 * step, fma(filled(B), odd, even))
    store(into, at + 4 * step, fma(filled(-B), odd, even))


@inline
def _six(array: Any, at: int, step: int) -> Any:
    return (
        load(array, at), load(array, at + step), load(array, at + 2 * step),
        load(array, at + 3 * step), load(array, at + 4 * step), load(array, at + 5 * step),
    )  # fmt: skip


@inline
def _gathered(array: Any, at: int, step: int) -> Any:
    """Four outputs from the products at the six points."""
    m0, m1, m2, m3, m4, m5 = _six(array, at, step)
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + even_a + even_b,
        fma(filled(A), odd_a, filled(B) * odd_b),
        fma(filled(A * A), even_a, filled(B * B) * even_b),
        fma(filled(A * A * A), odd_a, fma(filled(B * B * B), odd_b, m5)),
    )


@inline
def _transform_tile(x: Any, source: Maps, sample: int, top: int, left: int, work: Any, into: Any, plane: int) -> None:
    corner, line = ((sample * source.height + top) * source.width + left) * source.pitch, source.width * source.pitch
    inside = 0 <= top <= source.height - 6 and 0 <= left <= source.width - 6
    for channel in range(0, source.channels, LANES):
        for i in range(6):
            if inside:
                d = _six(x, corner + i * line + channel, source.pitch)
            else:
                for j in range(6):
                    present = 0 <= top + i < source.height and 0 <= left + j < source.width
                    pixel = load(x, corner + i * line + j * source.pitch + channel) if present else filled(0.0)
                    store(work, (i * 6 + j) * LANES, pixel)
                d = _six(work, i * 6 * LANES, LANES)
            _spread(d[0], d[1], d[2], d[3], d[4], d[5], work, i * 6 * LANES, LANES)
        for j in range(6):
            d = _six(work, j * LANES, 6 * LANES)
            _spread(d[0], d[1], d[2], d[3], d[4], d[5], into, j * plane + channel, 6 * plane)


@inline
def _finish_tile(
    products: Any, plane: int, work: Any, target: Maps, sample: int, top: int, left: int, channel: int,
    out: Finish, check: Any,
) -> Any:  # fmt: skip
    for j in range(6):
        column = _gathered(products, j * plane, 6 * plane)
        for i in range(4):
            store(work, (i * 6 + j) * LANES, column[i])
    for i in range(min(4, target.height - top)):
        row = _gathered(work, i * 6 * LANES, LANES)
        place = ((sample * target.height + top + i) * target.width + left) * target.pitch + channel
        for j in range(4):
            if left + j < target.width:
                check = finish(out, place + j * target.pitch, channel, row[j], check)
    return check


@kernel
def convolve(
    x: Any, source: Maps, target: Maps, slide: Slide, weights: Any, out: Finish,
    blocks: int, groups: int, scratch: Any, progress: Any,
) -> bool:  # fmt: skip
    """A task is one of `blocks` of tiles times one of `groups` of panels, each of 16 output channels."""
    down, across = (target.height + 3) // 4, (target.width + 3) // 4
    tiles, depth, pitch = target.samples * down * across, source.channels, source.pitch
    most = (tiles + blocks - 1) // blocks
    in_plane, out_plane = _plane_size(most, pitch), _plane_size(most, LANES)
    work, inputs, products = scratch, scratch[POINTS * LANES :], scratch[POINTS * (LANES + in_plane) :]
    done, check, transformed = 0, filled(0.0), -1
    task = next_task(progress)
    while task < blocks * groups:
        first, last = share(tiles, blocks, task // groups)
        count = last - first
        if transformed != first:
            transformed = first
            for tile in range(count):
                line, column = divmod(first + tile, across)
                top, left = line % down * 4 - slide.pad_h, column * 4 - slide.pad_w
                _transform_tile(x, source, line // down, top, left, work, inputs[tile * pitch :], in_plane)
        stacks = (count + ROWS - 1) // ROWS
        pace = (LANES + stacks - 1) // stacks
        for panel in range(*share(target.pitch // LANES, groups, task % groups)):
            for point in range(POINTS):
                at, row = (panel * POINTS + point) * depth * LANES, 0
                for stack in range(stacks):
                    height = ROWS if count - row > (stacks - stack) * (ROWS - 1) else ROWS - 1
                    r = point * in_plane + row * pitch
                    rows = r, r + pitch, r + 2 * pitch, r + 3 * pitch, r + 4 * pitch, r + 5 * pitch
                    ahead = at + depth * (LANES + stack * pace)
                    sums = tile_product(inputs, rows, height, depth, weights, at, ahead, pace, no_sums())
                    for i in range(ROWS):
                        store(products, point * out_plane + (row + i) * LANES, sums[i])
                    row += height
            for tile in range(count):
                line, column = divmod(first + tile, across)
                check = _finish_tile(
                    products[tile * LANES :], out_plane, work, target, line // down, line % down * 4, column * 4,
                    panel * LANES, out, check,
                )  # fmt: skip
        done, task = done + 1, next_task(progress)
    return join(progress, done, blocks * groups, check)
