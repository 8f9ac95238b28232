"""Convolution as a matrix product that reads its patches in place, and the kernels that go with it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nn.ops.fast.simd import LANES, filled, inline, kernel, larger, load, store
from nn.ops.fast.tiles import ROWS, Finish, Maps, finish, join, next_task, no_sums, share, tile_product


class Slide(NamedTuple):
    """A 2-D window, as plain numbers."""

    kh: int
    kw: int
    dh: int
    dw: int
    pad_h: int
    pad_w: int
    gap_h: int
    gap_w: int


@kernel
def convolve(
    x: Any, source: Maps, target: Maps, slide: Slide, runs: Any, depth: int, weights: Any, out: Finish,
    blocks: int, groups: int, scratch: Any, progress: Any,
) -> bool:  # fmt: skip
    """A patch is `depth` floats at each offset in `runs`. `weights` has a panel for every 16 output channels.

    A task is one of `blocks` of pixels, which stays in the cache, times one of `groups` of panels.
    """
    starts = scratch.view(np.int64)
    pixels, panel_size = target.samples * target.height * target.width, len(runs) * depth * LANES
    done, check = 0, filled(0.0)
    task = next_task(progress)
    while task < blocks * groups:
        first, last = share(pixels, blocks, task // groups)
        count = last - first
        _find_patches(source, target, slide, first, count, starts)
        tiles = (count + ROWS - 1) // ROWS
        pace = (LANES + tiles - 1) // tiles
        for panel in range(*share(target.pitch // LANES, groups, task % groups)):
            row = 0
            for tile in range(tiles):
                height = ROWS if count - row > (tiles - tile) * (ROWS - 1) else min(ROWS - 1, count - row)
                s, sums = starts[row : row + ROWS], no_sums()
                at = panel * panel_size
                ahead = at + panel_size + tile * pace * len(runs) * depth
                for run in runs:
                    rows = s[0] + run, s[1] + run, s[2] + run, s[3] + run, s[4] + run, s[5] + run
                    sums = tile_product(x, rows, height, depth, weights, at, ahead, pace, sums)
                    at += depth * LANES
                    ahead += depth * pace
                place = (first + row) * target.pitch + panel * LANES
                for i in range(ROWS):
                    if i < height:
                        check = finish(out, place + i * target.pitch, panel * LANES, sums[i], check)
                row += height
        done, task = done + 1, next_task(progress)
    return join(progress, done, blocks * groups, check)


@inline
def _find_patches(source: Maps, target: Maps, slide: Slide, first: int, count: int, starts: Any) -> None:
    """Lists where the patch of each pixel starts. The first is repeated after them, for a tile's spare rows."""
    line, column = divmod(first, target.width)
    sample, row = divmod(line, target.height)
    for i in range(count):
        starts[i] = ((sample * source.height + row * slide.dh) * source.width + column * slide.dw) * source.pitch
        column += 1
        if column == target.width:
            column, row = 0, row + 1
            if row == target.height:
                row, sample = 0, sample + 1
    for i in range(ROWS):
        starts[count + i] = starts[0]


@kernel
def overlap_add(
    patches: Any, source: Maps, target: Maps, slide: Slide, out: Finish, scratch: Any, progress: Any
) -> bool:
    """The second half of a full convolution: sums the patches, one for each input pixel, that cover an output pixel."""
    covering, lines = scratch.view(np.int64), target.samples * target.height
    done, check = 0, filled(0.0)
    line = next_task(progress)
    while line < lines:
        sample, row = divmod(line, target.height)
        down = 0
        for i in range(slide.kh):
            y, between = divmod(row + slide.pad_h - i * slide.gap_h, slide.dh)
            if between == 0 and 0 <= y < source.height:
                covering[down] = (
                    sample * source.height + y
                ) * source.width * source.pitch + i * slide.kw * target.channels
                down += 1
        for channel in range(0, target.pitch, LANES):
            for column in range(target.width):
                store(out.y, (line * target.width + column) * target.pitch + channel, filled(0.0))
        for x in range(source.width):
            for j in range(slide.kw):
                column = x * slide.dw + j * slide.gap_w - slide.pad_w
                if 0 <= column < target.width:
                    place = (line * target.width + column) * target.pitch
                    for channel in range(0, target.pitch, LANES):
                        total = load(out.y, place + channel)
                        for i in range(down):
                            total += load(patches, covering[i] + x * source.pitch + j * target.channels + channel)
                        store(out.y, place + channel, total)
        for column in range(target.width):
            for channel in range(0, target.pitch, LANES):
                place = (line * target.width + column) * target.pitch + channel
                check = finish(out, place, channel, load(out.y, place), check)
        done, line = done + 1, next_task(progress)
    return join(progress, done, lines, check)


@kernel
def max_pool(x: Any, source: Maps, target: Maps, slide: Slide, y: Any, scratch: Any, progress: Any) -> bool:
    lines, done = target.samples * target.height, 0
    line = next_task(progress)
    while line < lines:
        sample, row = divmod(line, target.height)
        for column in range(target.width):
            top, left = row * slide.dh - slide.pad_h, column * slide.dw - slide.pad_w
            for channel in range(0, target.pitch, LANES):
                best = filled(-np.inf)
                for i in range(max(top, 0), min(top + slide.kh, source.height)):
                    for j in range(max(left, 0), min(left + slide.kw, source.width)):
                        best = larger(
                            load(x, ((sample * source.height + i) * source.width + j) * source.pitch + channel), best
                        )
                store(y, (line * target.width + column) * target.pitch + channel, best)
        done, line = done + 1, next_task(progress)
    return join(progress, done, lines, filled(0.0))


@kernel
def copy_padded(
    x: Any, source: Maps, steps: Any, target: Maps, slide: Slide, y: Any, scratch: Any, progress: Any
) -> bool:
    """Copies maps that have any `steps` between samples, channels, rows and columns into zero-padded ones."""
    lines, length, done = target.samples * target.height, target.width * target.pitch, 0
    line = next_task(progress)
    while line < lines:
        sample, row = divmod(line, target.height)
        into = y[line * length : (line + 1) * length]
        for i in range(length):
            into[i] = 0
        if 0 <= row - slide.pad_h < source.height:
            start = sample * steps[0] + (row - slide.pad_h) * steps[2]
            for column in range(source.width):
                pixel, place = x[start + column * steps[3] :], into[(column + slide.pad_w) * target.pitch :]
                if steps[1] == 1:  # the same loop, in a form that LLVM vectorises
                    for channel in range(source.channels):
                        place[channel] = pixel[channel]
                else:
                    for channel in range(source.channels):
                        place[channel] = pixel[channel * steps[1]]
        done, line = done + 1, next_task(progress)
    return join(progress, done, lines, filled(0.0))
