"""Files to modules and data, and back to files that Torch7 can load."""

from __future__ import annotations

import gc
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any

from nn.core.component import Component, cast_tensor
from nn.errors import ArgumentError
from nn.io.building import Notes, build
from nn.ops.backend import Device, namespace_on
from nn.t7 import reader, writer
from nn.t7.encoding import ByteOrder, Encoding, Mode
from nn.t7.files import FilePath
from nn.t7.source import Readable
from nn.t7.traverse import copy_graph, walk
from nn.torch import Storage, Tensor
from nn.torch.types import KINDS_BY_CLASS

if TYPE_CHECKING:
    from nn.lua.project import Paths, Project


@dataclass
class Loaded:
    """What `load` gives, with what was learned on the way: how the file was written, and each upgrade made."""

    value: Any
    document: reader.Document
    notes: Notes


def load(
    filename: Readable,
    mode: str | None = None,
    referenced: bool | None = None,
    *,
    lua: Project | Paths | None = None,
    device: Device = "cpu",
    mmap: bool = False,
    long_size: int | None = None,
    byte_order: ByteOrder | None = None,
    allow_trailing: bool = False,
    max_decompressed: int | None = None,
) -> Any:
    """The module, checkpoint table or data in a .t7 file. Nothing in the file is executed.

    How the file is encoded and compressed is detected, so a path is usually all that is needed.

    Args:
        filename: A path, the bytes of a file, or a file opened with "rb".
        mode: "ascii", "binary", or "b32" or "b64" for binary with that width of longs.
        referenced: Lua's argument, which is never needed.
        lua: A project's folders, in which its own Lua classes are found, and files to run first; or an
            `nn.lua.Project`.
        device: "cuda" puts every tensor on the GPU. On the CPU, Cuda tensors become CPU ones, and CudaHalf Float.
        mmap: Leaves each storage of an uncompressed binary file on disk until it is first used.
        long_size: The bytes in a long: 8, or 4 from Windows and 32-bit machines.
        byte_order: "little" or "big".
        allow_trailing: Accepts bytes after the value, and leaves a file object at the first of them.
        max_decompressed: The limit in bytes, in place of 1 GiB or 100 times the compressed size, whichever is more.
    """
    return read(
        filename,
        mode,
        lua=lua,
        device=device,
        mmap=mmap,
        long_size=long_size,
        byte_order=byte_order,
        allow_trailing=allow_trailing,
        max_decompressed=max_decompressed,
    ).value


def read(
    filename: Readable,
    mode: str | None = None,
    *,
    lua: Project | Paths | None = None,
    device: Device = "cpu",
    **options: Any,
) -> Loaded:
    """As `load`, with the facts about the file."""
    if device not in ("cpu", "cuda"):
        raise ArgumentError(f"device must be 'cpu' or 'cuda', got {device!r}")
    namespace_on(device)  # fails before a long read
    with _with_classes_of(lua), _without_collection():
        document = reader.read(filename, mode, keep_half=device == "cuda", **options)
        value, notes = build(document.contents, document.name)
    if device == "cuda":
        copies: dict[int, Any] = {}
        value = _on_gpu(value, document.contents.saved_on_gpu, copies)
        notes = [(copies.get(id(item), item), note) for item, note in notes]
    return Loaded(value, document, notes)


def _with_classes_of(lua: Project | Paths | None) -> AbstractContextManager[None]:
    if not lua:
        return nullcontext()
    from nn.lua.project import as_project

    return as_project(lua).reading()


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector would search the growing heap again and again, though loading leaves it no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def deserialize(data: bytes, mode: str | None = None, **options: Any) -> Any:
    """The value that `serialize` turned into these bytes.

    Args:
        data: The bytes of a .t7 file.
        mode, **options: As for `load`.
    """
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise ArgumentError(f"deserialize takes bytes, got a {type(data).__name__}; load takes a path")
    return load(data, mode, **options)


def _on_gpu(root: Any, saved_on_gpu: Collection[Any], memo: dict[int, Any]) -> Any:
    """A copy with Cuda tensors. A storage that no tensor views, such as a list of sizes, moves only if it was there."""
    cache: dict[Any, Any] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, Tensor):
            return cast_tensor(value, value.kind.on("cuda"), cache)
        if isinstance(value, Storage):
            key = value, value.kind.on("cuda")
            if key not in cache and value in saved_on_gpu:
                cache[key] = value.type(key[1].storage_name)
            return cache.get(key, value)
        return value

    for value in walk(root):
        if isinstance(value, Tensor):  # first, so that the storages which they view are known
            moved(value)
    copy = copy_graph(root, moved, memo)
    for value in walk(copy):
        if isinstance(value, Component) and isinstance(value._type, str) and value._type in KINDS_BY_CLASS:
            value._type = KINDS_BY_CLASS[value._type].on("cuda").tensor_name
    return copy


def save(
    filename: FilePath | IO[bytes],
    object: Any,
    mode: Mode | None = None,
    referenced: bool | None = None,
    *,
    long_size: int = 8,
    byte_order: ByteOrder = "little",
) -> None:
    """Writes a file that Torch7 loads, as Lua's `torch.save` does. A failure leaves the old file as it was.

    Args:
        filename: A path, or a file opened with "wb".
        object: A module, a tensor, an array, a number, a string, or lists and dicts of those.
        mode: "binary", which is the default, or "ascii".
        referenced: If False, what is shared is written once for each holder.
        long_size: The bytes in a long. Torch7 on Windows and on 32-bit machines needs 4.
        byte_order: "little" or "big".
    """
    if not (isinstance(filename, (str, os.PathLike)) or hasattr(filename, "write")):
        raise ArgumentError(f"save takes the file first and then the object, got a {type(filename).__name__} first")
    encoding = Encoding("binary" if mode is None else mode, long_size, byte_order)
    writer.save(filename, object, encoding, referenced=referenced is not False)


def serialize(object: Any, mode: Mode | None = None, *, long_size: int = 8, byte_order: ByteOrder = "little") -> bytes:
    """The bytes that `save` would write.

    Args:
        object, mode, long_size, byte_order: As for `save`.
    """
    file = BytesIO()
    save(file, object, mode, long_size=long_size, byte_order=byte_order)
    return file.getvalue()
