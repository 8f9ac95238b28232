"""Files on disk: replaced in one step, and mapped so that storages are read on first use."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nn.errors import FormatError
from nn.torch.storage import Storage
from nn.torch.types import Kind

if TYPE_CHECKING:
    from pathlib import Path

FilePath: TypeAlias = str | os.PathLike[str]

_MAPPED: weakref.WeakSet[MappedFile] = weakref.WeakSet()


class MappedFile:
    """A file that stays open for as long as one of its storages is unread."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._name = name
        self._map = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        self._descriptor = os.dup(descriptor)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._storages: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.status = os.fstat(self._descriptor)
        _MAPPED.add(self)

    def storage(self, kind: Kind, count: int, offset: int, stored: np.dtype[Any]) -> Storage:
        storage = kind.storage.deferred(count, partial(self._copy, kind.dtype, count, offset, stored))
        self._storages.add(storage)
        return storage

    def _copy(self, dtype: np.dtype[Any], count: int, offset: int, stored: np.dtype[Any]) -> np.ndarray[Any, Any]:
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            raise FormatError(f"{self._name} was overwritten after it was mapped; load it again")
        elements = np.frombuffer(self._map, stored, count, offset).astype(dtype)
        if hasattr(mmap, "MADV_DONTNEED"):  # or the weights would count twice against the process
            self._map.madvise(mmap.MADV_DONTNEED)
        return elements

    def release(self) -> None:
        """Reads the storages that are still unread, and closes the file."""
        for storage in list(self._storages):
            storage.memory()
        _MAPPED.discard(self)
        self._map.close()
        self._close()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Gives a temporary path beside `path`, with the same suffix, and renames it if the block succeeds."""
    from pathlib import Path  # only saving needs it, and it is slow to import

    given = Path(path)
    if given.exists() and not given.is_file():  # a device or a pipe must not be replaced; a folder fails to open
        yield given
        return
    target = given.resolve()  # through a link, not over it
    temporary = target.with_name(f".{target.stem[:40]}-{os.urandom(4).hex()}{given.suffix}")
    try:
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            for mapped in list(_MAPPED):  # Windows cannot replace a file that is open
                if os.path.samestat(mapped.status, target.stat()):
                    mapped.release()
        os.replace(temporary, target)
    except OSError as error:
        if error.filename == str(temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        if temporary.exists():
            temporary.unlink()
