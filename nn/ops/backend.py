"""NumPy or CuPy, chosen from the array in hand."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from nn.errors import DeviceError, ExportError, TypeMismatchError

Array: TypeAlias = Any
"""A NumPy array, a CuPy array or, while recording, a placeholder."""

Device: TypeAlias = Literal["cpu", "cuda"]


class Abstract:
    """An array that has a shape and a type but no elements."""

    device: Device
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def cupy() -> Any:
    """The CuPy module, or an error that says which of CuPy, a driver, a GPU and the CUDA Toolkit is missing."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            f"Cuda tensors need CuPy, which cannot be imported ({error}). In the torch7-nn checkout, "
            'run `pip install ".[cuda12]"` or `pip install ".[cuda13]"`, to match your CUDA version.'
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy is installed but finds no working CUDA driver or GPU ({error}). "
            "`nvidia-smi` must list a GPU, and a CUDA version no older than the one that CuPy was built for."
        ) from error
    if count == 0:
        raise DeviceError("CuPy is installed but finds no GPU")
    _check_installation(cupy)
    return cupy


@lru_cache(maxsize=1)
def _check_installation(cupy: Any) -> None:
    """CuPy loads each part of the toolkit on first use, which would be in the middle of some layer."""
    if np.lib.NumpyVersion(cupy.__version__) < "13.4.0":  # its zeros_like can make an array that overruns its memory
        raise DeviceError(f"Cuda tensors need CuPy 13.4 or later, and this is {cupy.__version__}: upgrade it with pip")
    try:
        cupy.cuda.nvrtc.getVersion()
        cupy.cuda.cublas  # noqa: B018 (loads it)
        cupy.ones(1, np.float16)  # its kernel includes the toolkit's headers
    except Exception as error:  # each release and each missing part has its own kind
        if isinstance(error, MemoryError) or hasattr(error, "status"):  # from CUDA itself, so the toolkit is there
            raise gpu_error(error) or error from error
        major = cupy.cuda.runtime.runtimeGetVersion() // 1000
        raise DeviceError(
            f"CuPy finds a GPU, but not the CUDA Toolkit's libraries or headers ({error}). "
            f'Run `pip install --upgrade "cupy-cuda{major}x[ctk]"`, or install CUDA Toolkit {major} and set CUDA_PATH.'
        ) from error


def gpu_error(error: Exception) -> DeviceError | None:
    """Our error for one that CuPy or CUDA raised, or None for any other."""
    if not type(error).__module__.startswith(("cupy", "cuda")):
        return None
    if isinstance(error, MemoryError):
        return DeviceError(f"the GPU is out of memory ({error}). Use a smaller batch, or the CPU")
    return DeviceError(f"CUDA failed. {type(error).__name__}: {error}")


@contextmanager
def gpu_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if ours := gpu_error(error):
            raise ours from error
        raise


def is_cupy(x: object) -> bool:
    module = sys.modules.get("cupy")
    return module is not None and isinstance(x, module.ndarray)


def namespace(x: Array) -> Any:
    """`numpy` or `cupy`, whichever `x` belongs to."""
    if isinstance(x, (np.ndarray, np.generic)):
        return np
    if is_cupy(x):
        return sys.modules["cupy"]
    if isinstance(x, Abstract):
        raise ExportError("computes with NumPy or CuPy directly, which cannot be recorded; use nn.ops")
    raise TypeMismatchError(f"expected an array, got {type(x).__name__}")


def namespace_on(device: Device) -> Any:
    return np if device == "cpu" else cupy()


def device_of(x: Array) -> Device:
    """Where `x` lies: "cpu" or "cuda"."""
    if isinstance(x, np.ndarray):
        return "cpu"
    if isinstance(x, Abstract):
        return x.device
    return "cuda" if is_cupy(x) else "cpu"


def to_device(x: Array, device: Device) -> Array:
    """`x` itself if it is on `device` already, or else a copy there.

    Args:
        device: "cpu" or "cuda".
    """
    if device_of(x) == device:
        return x
    with gpu_errors():
        return x.get() if device == "cpu" else cupy().asarray(x, blocking=_may_be_pinned(x))


def _may_be_pinned(x: Array) -> bool:
    """Whether another library made its memory. CuPy reads pinned memory late, when its owner may have refilled it."""
    while isinstance(x, np.ndarray) and x.base is not None:
        x = x.base
    return not isinstance(x, (np.ndarray, np.generic))


def zeros_on(device: Device, count: int, dtype: Any) -> Array:
    if device == "cpu":
        return np.zeros(count, dtype)
    with gpu_errors():
        return cupy().zeros(count, dtype)


def strided(memory: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view of the flat array `memory`. The offset and the strides count elements."""
    width = memory.itemsize
    steps = tuple([stride * width for stride in strides])
    if isinstance(memory, np.ndarray):
        return np.ndarray(shape, memory.dtype, memory, offset * width, steps)
    return namespace(memory).lib.stride_tricks.as_strided(memory[offset:], tuple(shape), steps)
