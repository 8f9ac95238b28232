"""What Numba lacks for these kernels: a vector of 16 floats, prefetching, and atomic counters.

LLVM maps the vector onto whatever the processor has: one AVX-512 register, two of AVX2, or four of NEON.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic, models, overload, register_model

F = TypeVar("F", bound=Callable[..., Any])

LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)
_ZERO = ir.Constant(_VECTOR, None)


class Vector(types.Type): ...


vector = Vector("Vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk, in which a damaged file, or a change to code that a kernel inlines, means recompiling."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba's own stamp covers only the file that defines the kernel.
        self._cache_file._source_stamp = _digest(Path(function.__code__.co_filename).parent)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # such as a full disk
            super().save_overload(signature, compiled)


@cache
def _digest(folder: Path) -> str:
    sources = sorted({Path(__file__), *folder.glob("*.py")})
    return sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock that a compiling thread held
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that threads call. It allocates nothing, so its arrays need no reference counts."""
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
    with suppress(RuntimeError, OSError):  # no folder can be written to, or the sources are not files
        compiled._cache = _Cache(function)
    return compiled


def inline(function: F) -> F:
    """Compiles a part of a kernel."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled: F = numba.njit(forceinline=True, error_model="numpy", _nrt=False, **options)(function)
    return compiled


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Declares an instruction by a function that gets LLVM's builder and values. Arrays arrive as pointers."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]))
            ]
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.none else value

        return intrinsic(lambda context, *kinds: (result(StarArgTuple.from_types(kinds)), generate))

    return declare


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _vector_at(builder: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index]), _VECTOR.as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    single = builder.insert_element(_ZERO, value, _INT32(0))
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(_INT32, LANES), None))


@_instruction(vector)
def load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, array, index), align=4)


@_instruction(types.none)
def store(builder: Any, array: Any, index: Any, value: Any) -> None:
    builder.store(value, _vector_at(builder, array, index), align=4)


@_instruction(vector)
def load_one(builder: Any, array: Any, index: Any) -> Any:
    """One element in every lane."""
    return _repeated(builder, builder.load(builder.gep(array, [index])))


@_instruction(vector)
def filled(builder: Any, number: Any) -> Any:
    return _repeated(builder, builder.fptrunc(number, ir.FloatType()))


@_instruction(vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)


@_instruction(vector)
def larger(builder: Any, a: Any, b: Any) -> Any:
    """`a` where it exceeds `b`, and otherwise `b`."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction(types.boolean)
def any_nan(builder: Any, a: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_unordered("uno", a, a), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


@_instruction(types.none)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Starts to bring an element into the cache. The index may lie outside the array."""
    address = builder.bitcast(builder.gep(array, [index]), ir.IntType(8).as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


@_instruction(types.int64)
def fetch_and_add(builder: Any, array: Any, index: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(array, [index]), amount, "acq_rel")


@_instruction(types.int64)
def peek(builder: Any, array: Any, index: Any) -> Any:
    """A counter that other threads raise."""
    return builder.load_atomic(builder.gep(array, [index]), "acquire", 8)


def _define(symbol: Any, name: str) -> None:
    apply = _instruction(vector)(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
