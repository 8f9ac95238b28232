"""CUDA kernels that each do in one launch what takes CuPy's own functions many. Their source is in cuda.cu."""

from __future__ import annotations

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nn.ops.backend import Array, is_cupy, namespace
from nn.ops.fast import SWITCH

THREADS = 256  # in a block
TYPES = {"f": "float", "d": "double"}
_MOST_BLOCKS = 1 << 20
_PRELUDE = f"""
typedef long long Index;
#define THREADS {THREADS}
#define KERNEL_LOOP(i, count) \\
  for (Index i = (Index)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (Index)gridDim.x * THREADS)
#line 1
"""


def is_on() -> bool:
    return os.environ.get(SWITCH) != "0"


def takes(x: Array, *others: Array | None) -> bool:
    """Whether the kernels are on, and these are GPU arrays with elements, all float or all double."""
    if not is_cupy(x) or x.dtype.char not in TYPES or not is_on():
        return False
    return all(is_cupy(array) and array.dtype == x.dtype and array.size for array in (x, *others) if array is not None)


class Kernels:
    """The kernels of a .cu file. It is compiled on first use, once for each element type `T`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kernels: dict[tuple[str, str], Any] = {}

    def source(self, element: str) -> str:
        return f"typedef {element} T;{_PRELUDE}{self._path.read_text('utf-8')}"

    def launch(self, name: str, threads: int, reads: Sequence[Array], writes: Sequence[Array], *numbers: Any) -> None:
        """Queues a kernel. CUDA checks no argument, so the caller answers for the arrays' types and sizes.

        Args:
            threads: How many it has work for. It may get fewer, and so must loop.
            reads, writes: Its arrays, which it sees as contiguous. None is a null pointer. The first one written
                has the type `T`.
            numbers: Its other arguments. An int is an `Index`, a float a `double`, and a tuple a struct of `Index`.
        """
        xp, element = namespace(writes[0]), TYPES[writes[0].dtype.char]
        if (name, element) not in self._kernels:
            self._kernels[name, element] = xp.RawKernel(self.source(element), name)
        arrays = [np.uint64(0) if array is None else xp.ascontiguousarray(array) for array in (*reads, *writes)]
        blocks = min(-(-threads // THREADS), _MOST_BLOCKS)
        self._kernels[name, element]((blocks,), (THREADS,), (*arrays, *map(_argument, numbers)))
        for target, written in zip(writes, arrays[len(reads) :]):
            if target is not None and not target.flags.c_contiguous:
                target[...] = written


def _argument(number: Any) -> Any:
    if isinstance(number, tuple):
        return np.array(number, np.int64).view(f"V{8 * len(number)}")  # CuPy passes a lone record by value
    return np.float64(number) if isinstance(number, float) else np.int64(number)


KERNELS = Kernels(Path(__file__).with_suffix(".cu"))


def extreme(x: Array, axis: int, largest: bool, values: Array, indices: Array, origin: int) -> None:
    """Fills `values` and the Long `indices`, which count from `origin`, as `ops.extreme` describes."""
    length = x.shape[axis]
    inner = prod(x.shape[axis:][1:])
    # Several threads share a slice if its elements are neighbours, or if there are too few slices to fill the GPU.
    most = THREADS if inner == 1 else THREADS // min(inner, 32) if values.size < 1 << 16 else 1
    lanes = 1 << (max(min(most, length // 4), 1).bit_length() - 1)
    numbers = values.size, length, inner, lanes, largest, origin
    KERNELS.launch("extreme", values.size * lanes, [x], [values, indices], *numbers)


def spread(values: Array, indices: Array, axis: int, out: Array, origin: int) -> None:
    """The adjoint of `extreme`."""
    reads = [values, indices.astype(np.int64, copy=False)]
    KERNELS.launch("spread", out.size, reads, [out], out.size, out.shape[axis], prod(out.shape[axis:][1:]), origin)


def takes_channels(x: Array, *vectors: Array | None) -> bool:
    """`takes`, where each vector must also have one number for each channel of `x`."""
    return takes(x, *vectors) and x.ndim > 1 and all(v is None or v.shape == x.shape[1:2] for v in vectors)


def _channel_layout(x: Array) -> tuple[int, int, int]:
    return x.shape[0], x.shape[1], prod(x.shape[2:])


def batch_norm(x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    y = namespace(x).empty(x.shape, x.dtype)
    KERNELS.launch("batch_norm", x.size, [x, mean, variance, weight, bias], [y], _channel_layout(x), float(eps))
    return y


def batch_norm_training(
    x: Array, weight: Array | None, bias: Array | None, statistics: Sequence[Array], eps: float, momentum: float
) -> Array:
    """Batch norm by the batch's own statistics.

    Args:
        statistics: The running mean and variance, which it moves, and then two arrays that it fills with the batch's
            mean and 1 / standard deviation.
    """
    y, numbers = namespace(x).empty(x.shape, x.dtype), (_channel_layout(x), float(eps), float(momentum))
    KERNELS.launch("batch_norm_training", x.shape[1] * THREADS, [x, weight, bias], [y, *statistics], *numbers)
    return y


def batch_norm_gradients(
    x: Array, grad: Array, mean: Array, scale: Array, weight: Array | None, for_input: bool
) -> tuple[Array, Array, Array | None]:
    """The gradients of `batch_norm_training` for its weight, its bias and, if `for_input`, its input."""
    xp = namespace(x)
    results = xp.empty_like(mean), xp.empty_like(mean), xp.empty(x.shape, x.dtype) if for_input else None
    reads = [x, grad, mean, scale, weight]
    KERNELS.launch("batch_norm_gradients", x.shape[1] * THREADS, reads, results, _channel_layout(x))
    return results


def lstm(
    x: Array,
    state: Sequence[Array],
    weights: Sequence[Array],
    order: str,
    blank: Array | None = None,
    peepholes: Array | None = None,
) -> tuple[Array, Array] | None:
    """h and c at every step, as `nn.ops.recurrent` defines them, or None for arrays that the kernel does not take.

    Args:
        weights: weight_ih, weight_hh, bias_ih and bias_hh.
        order: The gates' letters, in the order of their blocks.
    """
    if not takes(x, *state, *weights, peepholes):
        return None
    (h, c), (weight_ih, weight_hh, *biases), xp = state, weights, namespace(x)
    (steps, batch, _), size = x.shape, h.shape[-1]
    shapes = [(h, (batch, size)), (c, (batch, size)), (blank, (steps, batch, 1)), (peepholes, (3 * size,))]
    shapes += [(weight_ih, (4 * size, x.shape[2])), (weight_hh, (4 * size, size))]
    shapes += [(bias, (4 * size,)) for bias in biases]
    if any(array is not None and array.shape != shape for array, shape in shapes):
        return None
    drive = x.reshape(steps * batch, -1).dot(weight_ih.T).reshape(steps, batch, -1)
    hs, cs = xp.empty((2, steps, batch, size), x.dtype)
    starts = tuple(order.index(gate) * size for gate in "ifgo")
    for time in range(steps):
        reads = [drive[time], h.dot(weight_hh.T), *biases, peepholes, c, None if blank is None else blank[time]]
        h, c = hs[time], cs[time]
        KERNELS.launch("lstm_step", h.size, reads, [h, c], batch, size, starts)
    return hs, cs


def bernoulli(out: Array, p: float, key: Sequence[int]) -> None:
    """Fills `out` with ones, each with probability `p`, and zeros. Two 32-bit words choose the stream."""
    KERNELS.launch("bernoulli", -(-out.size // 4), [], [out], out.size, float(p), *key)
