"""Layers in single precision on the Numba kernels: they pack weights, cut the work into tasks and queue it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nn.ops.fast import direct, winograd
from nn.ops.fast.direct import Slide
from nn.ops.fast.simd import LANES
from nn.ops.fast.stream import Batch, Stream, aligned
from nn.ops.fast.tiles import ROWS, Finish, Maps
from nn.ops.fused import Fused
from nn.ops.threads import thread_count
from nn.ops.window import Window

_BLOCK_FLOATS = 48 << 10  # of input, to stay in a level-2 cache while the weights stream through
_TASKS_PER_THREAD = 8  # so that the last one keeps the others waiting only briefly
_FEWEST_TILES = 12  # with fewer, Winograd's fourfold weights cost more than its products save
_PATCH_FLOATS = 1 << 20
_POINT = Window((1, 1), (1, 1), (0, 0))
_NONE = np.empty(0, np.float32)


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _pitch(channels: int) -> int:
    return _parts(channels, LANES) * LANES


def _slide(window: Window) -> Slide:
    return Slide(*map(int, (*window.kernel, *window.stride, *window.padding, *window.dilation)))


def _widened(values: Any, count: int) -> Any:
    """Rows, followed by rows of zeros up to `count`."""
    return values if len(values) == count else np.pad(values, [(0, count - len(values))] + [(0, 0)] * (values.ndim - 1))


def _panels(rows: Any, pitch: int) -> Any:
    """A matrix with a row for each output, as panels that hold 16 outputs side by side."""
    panels = _widened(rows.reshape(len(rows), -1), pitch).reshape(pitch // LANES, LANES, -1).transpose(0, 2, 1)
    packed = aligned(panels.size)
    packed.reshape(panels.shape)[...] = panels
    return packed


def _groups(blocks: int, pitch: int) -> int:
    return min(_parts(_TASKS_PER_THREAD * thread_count(), blocks), pitch // LANES)


def _shape(x: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = (x.maps[0], x.maps[3], *x.maps[1:3]) if isinstance(x, Batch) else x.shape
    return shape


def _laid_out(stream: Stream, x: Any, pitch: int | None = None, window: Window = _POINT) -> Batch:
    """An array or a batch as a batch with the window's padding around it, and with `pitch` if one is given."""
    samples, channels, height, width = _shape(x)
    margins = [before + after for before, after in zip(window.padding, window.trailing)]
    if isinstance(x, Batch):
        if not any(margins) and pitch in (None, x.maps.pitch):
            return x
        memory, step = x.memory, x.maps.pitch
    else:
        last = x.transpose(0, 2, 3, 1)
        memory = np.require(last if last.flags.c_contiguous else x, requirements="C").reshape(-1)
        memory, step = _writable(memory), channels if last.flags.c_contiguous else 0
        if step and not any(margins) and pitch in (None, step):
            return Batch(stream, Maps(samples, height, width, channels, step), memory)
    steps = (
        (height * width * step, 1, width * step, step)
        if step
        else (channels * height * width, height * width, width, 1)
    )
    y = Batch(stream, Maps(samples, height + margins[0], width + margins[1], channels, pitch or channels))
    source = Maps(samples, height, width, channels, step)
    stream.queue(direct.copy_padded, memory, source, steps, y.maps, _slide(window), y.memory)
    return y


def _writable(memory: Any) -> Any:
    """Numba would compile every kernel a second time for a read-only array."""
    return memory if memory.flags.writeable else memory.copy()


def _multiply(stream: Stream, x: Any, source: Maps, target: Maps, window: Window, weights: Any, out: Finish) -> None:
    """Queues a direct convolution of maps that are padded already."""
    slide = _slide(window)
    joined = slide.gap_w == 1 and source.pitch == source.channels  # then a row of a patch is one run
    runs = [
        (i * slide.gap_h * source.width + j * slide.gap_w) * source.pitch
        for i in range(slide.kh)
        for j in range(1 if joined else slide.kw)
    ]
    depth, pixels = source.channels * (slide.kw if joined else 1), target.samples * target.height * target.width
    fresh = source.channels * min(slide.kh, slide.dh) * min(slide.kw, slide.dw)  # input that one more pixel reads
    blocks = _parts(pixels, min(max(_BLOCK_FLOATS // fresh, 10 * ROWS), 40 * ROWS))
    stream.queue(
        direct.convolve,
        *(
            x,
            source,
            target,
            slide,
            np.array(runs, np.int64),
            depth,
            weights,
            out,
            blocks,
            _groups(blocks, target.pitch),
        ),
        scratch=2 * (_parts(pixels, blocks) + ROWS),
    )


class Packed:
    """A fused convolution, full convolution or linear layer, with its weights packed on first use."""

    def __init__(self, layer: Fused) -> None:
        self.layer = layer
        self.outputs = layer.weight.shape[1 if layer.op.name == "conv_transpose" else 0]
        self.pitch = _pitch(self.outputs)
        self.bias, self.slopes = np.zeros((2, self.pitch), np.float32)
        self.bias[: self.outputs] = 0 if layer.bias is None else layer.bias
        self.slopes[: self.outputs] = 1 if layer.slopes is None else layer.slopes

    def __call__(self, stream: Stream, x: Any, residual: Any = None) -> Any:
        if self.layer.op.name == "linear":
            lead = x.shape[:-1]
            x, residual = (v if v is None else v.reshape(-1, v.shape[-1], 1, 1) for v in (x, residual))
        residual = None if residual is None else _laid_out(stream, residual, self.pitch)
        run = self._convolve_transposed if self.layer.op.name == "conv_transpose" else self._convolve
        y = run(stream, x, residual, self.layer.settings.get("window", _POINT))
        return y.array().reshape(*lead, self.outputs) if self.layer.op.name == "linear" else y

    @cached_property
    def _direct_weights(self) -> Any:
        return _panels(np.moveaxis(self.layer.weight, 1, -1), self.pitch)

    @cached_property
    def _winograd_weights(self) -> Any:
        return _panels(winograd.transformed_weight(self.layer.weight), self.pitch)

    @cached_property
    def _transposed_weights(self) -> tuple[Any, int]:
        """Also the pitch of a patch, with room to read a whole pixel's pitch at its last position."""
        rows = self.layer.weight.transpose(2, 3, 1, 0).reshape(-1, len(self.layer.weight))
        pitch = _pitch(len(rows) - self.outputs + self.pitch)
        return _panels(rows, pitch), pitch

    def _result(self, stream: Stream, samples: int, size: tuple[int, ...], residual: Any) -> tuple[Batch, Finish]:
        y = Batch(stream, Maps(samples, size[0], size[1], self.outputs, self.pitch))
        return y, Finish(self.bias, self.slopes, _NONE if residual is None else residual.memory, y.memory)

    def _convolve(self, stream: Stream, x: Any, residual: Any, window: Window) -> Batch:
        samples, channels, *size = _shape(x)
        height, width = window.output_size(tuple(size))
        tiles = samples * _parts(height, 4) * _parts(width, 4)
        plain = window.kernel == (3, 3) and window.stride == window.dilation == (1, 1) and not self.layer.keeps_ties
        if plain and channels >= LANES // 2 and tiles >= _FEWEST_TILES:
            x = _laid_out(stream, x, _pitch(channels))
            y, out = self._result(stream, samples, (height, width), residual)
            blocks = _parts(tiles, _winograd_block(channels, self.pitch))
            stream.queue(
                winograd.convolve,
                *(
                    x.memory,
                    x.maps,
                    y.maps,
                    _slide(window),
                    self._winograd_weights,
                    out,
                    blocks,
                    _groups(blocks, self.pitch),
                ),
                scratch=winograd.scratch_size(_parts(tiles, blocks), x.maps.pitch),
            )
        else:
            x = _laid_out(stream, x, None, window)
            y, out = self._result(stream, samples, (height, width), residual)
            _multiply(stream, x.memory, x.maps, y.maps, window, self._direct_weights, out)
        return y

    def _convolve_transposed(self, stream: Stream, x: Any, residual: Any, window: Window) -> Batch:
        """Multiplies each pixel into a patch, and adds up the patches, a few samples at a time."""
        x, (weights, pitch) = _laid_out(stream, x), self._transposed_weights
        samples, height, width = x.maps[:3]
        step = min(max(_PATCH_FLOATS // (height * width * pitch), 1), samples)
        patches = Batch(stream, Maps(step, height, width, pitch, pitch))
        size = window.input_size((height, width), self.layer.settings["extra"])
        y, out = self._result(stream, samples, size, residual)
        unchanged = Finish(np.zeros(pitch, np.float32), np.ones(pitch, np.float32), _NONE, patches.memory)
        for first in range(0, samples, step):
            source, between, target = (b.maps._replace(samples=min(step, samples - first)) for b in (x, patches, y))
            _multiply(
                stream, x.memory[first * height * width * source.pitch :], source, between, _POINT, weights, unchanged
            )
            done = first * size[0] * size[1] * self.pitch
            part = out._replace(residual=out.residual[done:], y=out.y[done:])
            stream.queue(
                direct.overlap_add, patches.memory, between, target, _slide(window), part, scratch=2 * window.kernel[0]
            )
        return y


def _winograd_block(channels: int, pitch: int) -> int:
    """Tiles at a time: few enough to stay in the cache, but all that fit if the weights come from memory."""
    return 10 * ROWS if channels * pitch >= 256 * 256 else 4 * ROWS


def fused(stream: Stream, layer: Fused, x: Any, residual: Any) -> Any:
    if layer.packed is None:
        layer.packed = Packed(replace(layer))  # a copy, so that no cycle keeps the weights alive
    return layer.packed(stream, x, residual)


def max_pool(stream: Stream, x: Any, window: Window) -> Batch:
    x = _laid_out(stream, x, _pitch(_shape(x)[1]))
    height, width = window.output_size(x.maps[1:3])
    y = Batch(stream, x.maps._replace(height=height, width=width))
    stream.queue(direct.max_pool, x.memory, x.maps, y.maps, _slide(window), y.memory)
    return y
