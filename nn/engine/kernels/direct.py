"""Convolution as a matrix product that reads its patches in place. A patch is some runs of adjacent floats."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import FiniteCheck, Value, loop, select, smaller, vectors, when
from nn.engine.codegen.memory import Strided
from nn.engine.kernels.elementwise import Expression, Output
from nn.engine.kernels.tasks import LINE, MOST_ROWS, Launch, Rows, Split, as_rows, parts, task_count
from nn.engine.kernels.tiles import Tile
from nn.engine.views import Region, View

_CHUNK_FLOATS = 6 << 10  # of weights, to stay in the level-1 cache while the rows pass
_BLOCK_FLOATS = 64 << 10  # of input, to stay in the level-2 cache while the weights pass
_STREAMED_FLOATS = 128 << 10  # more results do not stay in the cache, and their places are fetched ahead
_NEAR_FLOATS = 16 << 10  # fewer weights need no prefetching


@kernel
def _direct(
    task: Value, x: Expression, weights: Strided, runs: Strided, chunks: Strided, out: Output,
    split: Split, partial: Strided, staged: Strided | None, *, tile: Tile, streams: bool,
) -> None:  # fmt: skip
    """`out` is pixels x spread x outputs. `runs` lists each run's offset in a patch, first weight and length."""
    groups, panels, _, channels, _ = weights.shape
    *sizes, spread, all_outputs = out.y.shape
    outputs, last_chunk = all_outputs // groups, chunks.shape[0] - 2
    first, count, first_panel, last_panel = split.part(task)
    rows, check = Rows(first, count, sizes, x, out), FiniteCheck()
    if staged:
        for row in loop(count):
            source = rows[row][0]
            for channel, mask in vectors(groups * channels):
                staged.at(row).store(channel, source.load(channel, mask), mask)

    def patch(row: Value) -> Strided:
        row = smaller(row, count - 1)  # a tile's spare rows repeat the last
        return staged.at(row) if staged else rows[row][0].operands[0]

    tiles = parts(count, tile.rows)
    pace = (tiles + tile.width - 1) // tiles
    for number in loop(first_panel, last_panel):
        group, panel = number // panels, number % panels
        matrix, width = weights.at(group, panel).pointer, smaller(outputs - panel * tile.width, tile.width)
        for chunk in loop(last_chunk + 1):
            start, stop = runs[chunks[chunk], 1], runs[chunks[chunk + 1], 1]
            for turn in loop(tiles):
                top, sums = turn * tile.rows, tile.zeros()
                kept = partial.at(select(last_chunk > 0, top, 0)).pointer
                with when(chunk > 0):
                    tile.load(sums, kept, tile.width)
                ahead = matrix + stop * tile.width + turn * pace * (stop - start)
                patches = [patch(top + row).pointer + group * channels for row in range(tile.rows)]
                if streams:
                    with when(chunk.equals(last_chunk)):
                        for place in [rows[smaller(top + row, count - 1)][1] for row in range(tile.rows)]:
                            place.prefetch(group * outputs + panel * tile.width, tile.width)
                for run in loop(chunks[chunk], chunks[chunk + 1]):
                    offset, k, length = (runs[run, field] for field in range(3))
                    inputs = [pointer + offset for pointer in patches]
                    tile.accumulate(sums, inputs, matrix + k * tile.width, length, ahead + (k - start) * pace, pace)
                tile.store(sums, kept, tile.width)
                with when(chunk.equals(last_chunk)):
                    for pixel in loop(spread):
                        for column, mask in vectors(width):
                            for row in loop(smaller(count - top, tile.rows)):
                                total = check.see((kept + row * tile.width + pixel * width + column).load(mask))
                                here = rows[top + row][1].at(pixel)
                                here.store(group * outputs + panel * tile.width + column, total, mask)
    check.conclude()


def _runs(offsets: Sequence[int], channels: int, longest: int) -> tuple[View, View]:
    """The runs of a patch that has `channels` floats at each offset, and the first run of each chunk."""
    spans: list[list[int]] = []
    for offset in offsets:
        if spans and sum(spans[-1]) == offset:
            spans[-1][1] += channels
        else:
            spans.append([offset, channels])
    runs, chunks, k = [], [0], 0
    for offset, length in spans:
        step = parts(length, parts(length, longest))
        for start in range(0, length, step):
            runs.append((offset + start, k, min(step, length - start)))
            k += runs[-1][2]
            if k - runs[chunks[-1]][1] > longest:
                chunks.append(len(runs) - 1)
    return View.of(np.array([*runs, (0, k, 0)], np.int64)), View.of(np.array([*chunks, len(runs)], np.int64))


def convolve(x: Expression, offsets: Sequence[int], weights: View, out: Output, tile: Tile, cycles: float) -> Launch:
    """`x` is the first pixel of each patch, and `offsets` lead from there to its others."""
    groups, panels, _, channels, _ = weights.shape
    x, out = as_rows(len(out.y.shape) - 2, x, out)
    pixels, tasks = prod(out.y.shape[:-2]), task_count(cycles)
    most_rows = min(max(_BLOCK_FLOATS // (groups * channels), 8 * tile.rows), MOST_ROWS) // tile.rows * tile.rows
    blocks = parts(pixels, most_rows)
    shares_weights = weights.size > 2 * pixels * groups * channels and not x.steps
    if shares_weights:
        width = parts(groups * panels, parts(tasks, blocks))
        blocks = max(blocks, min(tasks // parts(groups * panels, width), pixels // (8 * tile.rows)))
    else:
        blocks = max(blocks, min(tasks, pixels // (4 * tile.rows)))
        width = parts(groups * panels, max(tasks // (2 * blocks), 1))
    height = parts(parts(pixels, blocks), tile.rows) * tile.rows
    split = Split.of(pixels, groups * panels, height, width, shares_columns=shares_weights)
    partial = View.dense((height + 1, tile.width), region=Region.SCRATCH)
    staged = View.dense((height + 1, parts(groups * channels, LINE) * LINE), region=Region.SCRATCH) if x.steps else None
    runs = _runs(offsets, channels, _CHUNK_FLOATS // tile.width)
    tile = tile.prefetching(min(height, pixels)) if weights.size > _NEAR_FLOATS else tile
    streams = out.y.size > _STREAMED_FLOATS
    return Launch(
        _direct(x, weights, *runs, out, split, partial, staged, tile=tile, streams=streams), split.tasks, cycles
    )
