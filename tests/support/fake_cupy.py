"""A stand-in for CuPy on NumPy arrays, for what utils/host_cupy cannot do.

It needs no compiler, tells where the host waits, can run out of memory, and fails a test where a GPU would silently
give an arbitrary result. It runs no kernels, and knows nothing of what a release of CuPy accepts.
"""

import operator
import sys
import types
from functools import cache

import numpy as np
import pytest

ATTRIBUTES = ["dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides"]
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
OPERATORS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]
OPERATORS += [prefix + name for name in BINARY for prefix in ("", "r", "i")]

SIZED_BY_ELEMENTS = {"bincount", "flatnonzero", "nonzero", "unique"}


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"


class Gpu:
    """What a test may look at and set."""

    def reset(self):
        self.synchronisations = []
        """For each time that the host had to wait, the module and function that made it."""
        self.allocations_left = float("inf")


gpu = Gpu()


def synchronise():
    frame = sys._getframe()
    while frame.f_globals["__name__"] in (__name__, "nn.ops.backend") or frame.f_code.co_name.startswith("<"):
        frame = frame.f_back
    gpu.synchronisations.append(f"{frame.f_globals['__name__']}.{frame.f_code.co_name}")


def allocate():
    gpu.allocations_left -= 1
    if gpu.allocations_left < 0:
        raise OutOfMemoryError("Out of memory allocating 512 bytes (allocated so far: 0 bytes).")


def unwrapped(value):
    if isinstance(value, ndarray):
        return value._array
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, (list, tuple)):
        return type(value)(map(unwrapped, value))
    return value


def wrapped(value):
    if isinstance(value, (np.ndarray, np.generic)):  # CuPy's reductions give 0-D arrays, not scalars
        return ndarray(np.asarray(value))
    return type(value)(map(wrapped, value)) if isinstance(value, (list, tuple)) else value


def lifted(name, function):
    """A function on NumPy's arrays as one on ours."""

    def call(*args, **kwargs):
        if name in SIZED_BY_ELEMENTS:
            synchronise()
        args, kwargs = unwrapped(args), {key: unwrapped(value) for key, value in kwargs.items()}
        try:
            result = function(*args, **kwargs)
        except IndexError as error:
            if name.startswith("take") or any(isinstance(part, np.ndarray) for part in subscripts(args[1:2])):
                pytest.fail(f"CuPy would wrap this index around without a word: {error}")
            raise
        owns_memory = isinstance(result, np.ndarray) and result.base is None and result.size
        if owns_memory and not any(result is given for given in (*args, *kwargs.values())):
            allocate()
        return wrapped(result)

    return call


def subscripts(keys):
    return [part for key in keys for part in (key if isinstance(key, tuple) else [key])]


def arg_extreme(find):
    """CuPy gives the first of equal numbers, but any of several NaNs: here, the last."""

    def call(x, axis=None):
        if axis is None:
            x, axis = x.ravel(), 0
        nan = np.flip(x != x, axis)
        return np.where(nan.any(axis), x.shape[axis] - 1 - nan.argmax(axis), find(x, axis))

    return call


def getitem(x, key):
    if any(getattr(part, "dtype", None) == np.bool_ for part in subscripts([key])):
        synchronise()
    return x[key]


def setitem(x, key, value):
    target = getitem(x, key)
    if not any(isinstance(part, np.ndarray) for part in subscripts([key])):
        x[key] = value
        return
    wanted = np.empty_like(target)
    wanted[...] = value
    x[key] = wanted
    if not np.array_equal(x[key], wanted, equal_nan=True):
        pytest.fail("CuPy would store any one of the values that have the same index")


def synchronising(function):
    def call(self):
        synchronise()
        return function(self._array)

    return call


class ndarray:
    """It has no `base`, since CuPy's says nothing of shared memory: `as_strided` and DLPack leave it None."""

    __slots__ = ("_array",)
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, array):
        self._array = array

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    get = synchronising(np.ndarray.copy)
    item = synchronising(np.ndarray.item)
    tolist = synchronising(np.ndarray.tolist)
    __bool__ = synchronising(bool)
    __float__ = synchronising(float)
    __int__ = synchronising(int)
    __getitem__ = lifted("getitem", getitem)
    __setitem__ = lifted("setitem", setitem)
    argmax, argmin = lifted("argmax", arg_extreme(np.argmax)), lifted("argmin", arg_extreme(np.argmin))

    @property
    def T(self):
        return ndarray(self._array.T)

    @property
    def flags(self):
        flags = self._array.flags
        return types.SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __dlpack__(self, *, stream=None):
        return self._array.__dlpack__()

    def __dlpack_device__(self):
        return 2, 0


for name in ATTRIBUTES:
    setattr(ndarray, name, property(operator.attrgetter(f"_array.{name}")))
for name, method in vars(np.ndarray).items():
    if callable(method) and not name.startswith("_") and not hasattr(ndarray, name):
        setattr(ndarray, name, lifted(name, method))
for name in OPERATORS:
    setattr(ndarray, f"__{name}__", lifted(name, getattr(np.ndarray, f"__{name}__")))


def asarray(value, dtype=None, *, blocking=False):
    if hasattr(value, "__cupy_get_ndarray__"):
        value = value.__cupy_get_ndarray__()
    if isinstance(value, ndarray):
        return value if dtype is None else value.astype(dtype, copy=False)
    allocate()
    if blocking:
        synchronise()
    return ndarray(np.array(value, dtype))


def from_dlpack(producer):
    if producer.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    capsule = producer.__dlpack__(stream=1)

    class Host:  # NumPy 1 looks for the methods on the class
        def __dlpack__(self, **_):
            return capsule

        def __dlpack_device__(self):
            return 1, 0

    seen = np.from_dlpack(Host())  # read-only in NumPy, which CuPy's arrays never are
    interface = seen.__array_interface__ | {"data": (seen.ctypes.data, False)}
    return ndarray(np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=seen)))


@cache
def function(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return lifted(name, getattr(np, name))


def make_module():
    gpu.reset()
    cupy, namespace = types.ModuleType("cupy"), types.SimpleNamespace
    cupy.__getattr__, cupy.__version__ = function, "14.0.1"
    cupy.add.at = lifted("at", np.add.at)
    cupy.ndarray, cupy.asarray, cupy.asnumpy, cupy.from_dlpack = ndarray, asarray, ndarray.get, from_dlpack
    cupy.inf, cupy.nan = np.inf, np.nan
    cupy.lib = namespace(stride_tricks=namespace(as_strided=lifted("as_strided", np.lib.stride_tricks.as_strided)))
    runtime = namespace(getDeviceCount=lambda: 1, runtimeGetVersion=lambda: 12040, deviceSynchronize=synchronise)
    cupy.cuda = namespace(runtime=runtime, nvrtc=namespace(getVersion=lambda: (12, 4)), cublas=None)
    return cupy
