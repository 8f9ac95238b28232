"""A strict stand-in for CuPy, on NumPy arrays.

It refuses what CuPy refuses: implicit conversion to NumPy, and host arrays as operands. It offers only functions
and methods that CuPy's reference lists. `synchronisations` counts the reads that would make the host wait.
"""

import operator
import types

import numpy as np

FUNCTIONS = """
    abs absolute add all any arange arccos arcsin arctan arctan2 argmax argmin argsort ascontiguousarray
    atleast_1d atleast_2d bincount broadcast_to ceil clip concatenate copyto cos cosh count_nonzero cross
    cumprod cumsum diag diagonal divide dot einsum empty empty_like equal exp expand_dims expm1 eye
    flatnonzero flip floor floor_divide fmax fmin fmod full full_like greater greater_equal isfinite isinf
    isnan less less_equal linspace log log1p logaddexp logical_and logical_not logical_or matmul max maximum
    mean min minimum mod moveaxis multiply negative nonzero not_equal ones ones_like outer pad power prod
    ravel reciprocal remainder repeat reshape rint roll searchsorted sign sin sinh sort split sqrt square
    squeeze stack subtract sum swapaxes take take_along_axis tan tanh tensordot tile trace transpose tril
    triu trunc unique where zeros zeros_like
""".split()  # noqa: SIM905
METHODS = """
    all any argmax argmin argsort astype clip copy cumprod cumsum diagonal dot fill flatten max mean min
    nonzero prod ravel repeat reshape squeeze std sum swapaxes take transpose var view
""".split()  # noqa: SIM905
ATTRIBUTES = ["dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides"]
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
OTHER_OPERATORS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "getitem", "setitem"]
UNSUPPORTED_KEYWORDS = {"where", "initial", "subok", "writeable"}

synchronisations = 0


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
    if isinstance(value, (list, tuple)):
        return tuple(map(wrapped, value)) if isinstance(value, tuple) else list(map(wrapped, value))
    return value


def lifted(function):
    def call(*args, **kwargs):
        if UNSUPPORTED_KEYWORDS & set(kwargs):
            raise TypeError(f"CuPy does not take {UNSUPPORTED_KEYWORDS & set(kwargs)}")
        return wrapped(function(*unwrapped(args), **{k: unwrapped(v) for k, v in kwargs.items()}))

    return call


def synchronising(function):
    def call(self):
        global synchronisations
        synchronisations += 1
        return function(self._array)

    return call


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, array):
        self._array = array

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    get = synchronising(np.array)
    item = synchronising(np.ndarray.item)
    tolist = synchronising(np.ndarray.tolist)
    __bool__ = synchronising(bool)
    __float__ = synchronising(float)
    __int__ = synchronising(int)

    @property
    def T(self):
        return ndarray(self._array.T)

    @property
    def base(self):
        return wrapped(self._array.base) if isinstance(self._array.base, np.ndarray) else self._array.base

    @property
    def flags(self):
        flags = self._array.flags
        return types.SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return map(wrapped, self._array)

    def __dlpack__(self, **options):
        return self._array.__dlpack__()

    def __dlpack_device__(self):
        return 2, 0


for name in ATTRIBUTES:
    setattr(ndarray, name, property(operator.attrgetter(f"_array.{name}")))
for name in METHODS:
    setattr(ndarray, name, lifted(getattr(np.ndarray, name)))
for name in OTHER_OPERATORS + [prefix + name for name in BINARY for prefix in ("", "r", "i")]:
    setattr(ndarray, f"__{name}__", lifted(getattr(np.ndarray, f"__{name}__")))


def asarray(value, dtype=None):
    if isinstance(value, ndarray):
        return ndarray(np.asarray(value._array, dtype))
    return ndarray(np.array(value, dtype))


def make_module():
    cupy = types.ModuleType("cupy")
    for name in FUNCTIONS:
        setattr(cupy, name, lifted(getattr(np, name)))
    cupy.add.at = lifted(np.add.at)
    cupy.ndarray, cupy.asarray, cupy.asnumpy = ndarray, asarray, ndarray.get
    cupy.inf, cupy.nan = np.inf, np.nan
    namespace = types.SimpleNamespace
    cupy.lib = namespace(stride_tricks=namespace(as_strided=lifted(np.lib.stride_tricks.as_strided)))
    cupy.cuda = namespace(runtime=namespace(getDeviceCount=lambda: 1))
    return cupy
