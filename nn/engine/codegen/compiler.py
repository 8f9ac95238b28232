"""Calls of kernels, their machine code, and its cache on disk.

Every kernel becomes `status = f(record, bases, task)`. The record holds the call's arguments as 64-bit words, and
`bases` the address of each region of memory in this run.
"""

from __future__ import annotations

import ctypes
import logging
import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, wraps
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from nn.engine.codegen.language import ADDRESS, FUNCTION, INT, Function, Status, Value, emit, leave
from nn.engine.codegen.memory import Pointer, Strided
from nn.engine.codegen.target import Target
from nn.engine.views import Region, View

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_BASES = Value(ADDRESS, "%bases")

_ELEMENTS = {"?": "i8", "i": "i32", "l": "i64", "q": "i64", "f": "float", "d": "double"}
_PACKAGE = Path(__file__).parents[1]
_LOCK = threading.RLock()
_LOADED: dict[Any, tuple[int, Any]] = {}

if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock that a compiling thread held
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


class _ViewType(NamedTuple):
    """What the code knows about a view: each stride that is the same in every call, or None."""

    element: str
    strides: tuple[int | None, ...]
    unchanging: bool


@dataclass(frozen=True)
class Linked:
    """A call inside a kernel, by the addresses of its code and its record."""

    code: Value
    record: Value

    def __call__(self, task: Value) -> Value:
        function, arguments = (Pointer.at(number, "i64").address for number in (self.code, self.record))
        return emit(INT, f"call i64 {function.name}({arguments}, {_BASES}, {task})")


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments.

    Integers, floats, views and other calls, alone or in tuples, reach the code when it runs. Any other argument,
    and all the settings, are compiled in.
    """

    function: Callable[..., None]
    arguments: tuple[Any, ...]
    settings: tuple[tuple[str, Any], ...]

    def views(self) -> list[View]:
        leaves = list(_leaves(self.arguments))
        inner = [view for leaf in leaves if isinstance(leaf, Call) for view in leaf.views()]
        return [leaf for leaf in leaves if isinstance(leaf, View)] + inner

    def record(self, link: Callable[[Call], tuple[int, int]]) -> list[int]:
        """The arguments as words, once every buffer has its place."""
        words: list[int] = []
        for leaf in _leaves(self.arguments):
            if isinstance(leaf, View):
                buffer = leaf.buffer
                words += [buffer.region, leaf.start, buffer.start, buffer.end, *leaf.shape, *leaf.strides]
            elif isinstance(leaf, Call):
                words += link(leaf)
            elif isinstance(leaf, float):
                words += struct.unpack("q", struct.pack("d", leaf))
            elif type(leaf) is int:
                words.append(leaf)
        return words

    def address(self, target: Target) -> int:
        """Of the machine code, which is loaded or compiled on first use."""
        variant = self.function, _mapped(_type_of, self.arguments), self.settings, target
        with _LOCK:
            if variant not in _LOADED:
                _LOADED[variant] = _load(*variant)
            return _LOADED[variant][0]


def kernel(function: Callable[..., None]) -> Callable[..., Call]:
    """Declares a kernel. Its first parameter is the number of a task, and its keyword-only ones are settings."""

    @wraps(function)
    def call(*arguments: Any, **settings: Any) -> Call:
        return Call(function, arguments, tuple(settings.items()))

    return call


def _leaves(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for item in arguments:
        if isinstance(item, tuple):
            yield from _leaves(item)
        else:
            yield item


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple) or isinstance(value, _ViewType):
        return convert(value)
    return getattr(value, "_make", tuple)([_mapped(convert, item) for item in value])


def _type_of(leaf: Any) -> Any:
    if isinstance(leaf, View):
        *outer, inner = leaf.strides
        is_constant = leaf.buffer.region == Region.CONSTANTS
        is_shared = is_constant and not any(outer)  # such as a bias, which is the same for every pixel
        known = 1 if leaf.shape[-1] == 1 else inner if inner in (0, 1) else None
        return _ViewType(_ELEMENTS[leaf.dtype.char], (*[0 if is_shared else None] * len(outer), known), is_constant)
    return float if isinstance(leaf, float) else type(leaf) if type(leaf) in (int, Call) else leaf


def _assembly(function: Callable[..., None], types: Any, settings: Any, target: Target) -> str:
    record, bases = (Pointer(address, "i64", unchanging=True) for address in (Value(ADDRESS, "%record"), _BASES))
    words = (record[place] for place in count())

    def argument(kind: Any) -> Any:
        if isinstance(kind, _ViewType):
            base = bases[next(words)]
            start, low, high = (base + next(words) for _ in range(3))
            shape = tuple(next(words) for _ in kind.strides)
            strides = tuple(word if known is None else known for known, word in zip(kind.strides, words))
            pointer = replace(Pointer.at(start, kind.element), bounds=(low, high), unchanging=kind.unchanging)
            return Strided(pointer, shape, strides)
        if kind is Call:
            return Linked(next(words), next(words))
        if kind is float:
            return next(words).bits_as("double").to("float")
        return next(words) if kind is int else kind

    text = Function(target)
    token = FUNCTION.set(text)
    try:
        function(Value(INT, "%task"), *_mapped(argument, types), **dict(settings))
        leave(Status.DONE)
    finally:
        FUNCTION.reset(token)
    attributes = 'nounwind "no-builtins" "min-legal-vector-width"="512"'
    head = f"define i64 @kernel(ptr %record, ptr %bases, i64 %task) {attributes} {{"
    return "\n".join([*text.declarations, head, *text.stack, *text.body, "unreachable", "}"])


def _machine(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    family = binding.Target.from_triple(binding.get_process_triple())
    return family.create_target_machine(cpu=target.name, features=target.features, opt=2, jit=True)


def _compile(assembly: str, machine: Any) -> bytes:
    module = binding.parse_assembly(assembly)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False  # the kernels do their own
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _load(function: Callable[..., None], types: Any, settings: Any, target: Target) -> tuple[int, Any]:
    """The address of a kernel's code, and the object that keeps it in memory."""
    key = _sources(), llvmlite.__version__, function.__module__, function.__name__, types, settings, target
    name = f"{function.__name__}-{sha256(repr(key).encode()).hexdigest()[:32]}.kernel"
    machine, code = _machine(target), _read_cached(name)
    if code is None:
        _announce()
        code = _compile(_assembly(function, types, settings, target), machine)
        _write_cached(name, code)
    linker = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    linker.add_object_file(binding.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return linker.get_function_address("kernel"), linker


@cache
def _announce() -> None:
    logging.getLogger("nn.engine").warning(
        "nn: compiling kernels for this processor, which takes a few seconds. They are kept for later runs."
    )


@cache
def _sources() -> str:
    return sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()


def _cache_folders() -> list[Path]:
    """Where Numba would look, in its order."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "torch7-nn")]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__", Path(users, "torch7-nn")]


def _read_cached(name: str) -> bytes | None:
    """A file holds a digest and then the code, so that one that is damaged or half written is never run."""
    for folder in _cache_folders():
        with suppress(OSError):
            content = (folder / name).read_bytes()
            if sha256(content[32:]).digest() == content[:32]:
                return content[32:]
    return None


def _write_cached(name: str, code: bytes) -> None:
    for folder in _cache_folders():
        with suppress(OSError):  # such as a read-only or full disk
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(sha256(code).digest() + code)
            return
