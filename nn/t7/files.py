"""Files on disk: replaced in one step, and mapped so that storages are read on first use."""

from __future__ import annotations

import errno
import mmap
import os
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nn.errors import ArgumentError, FormatError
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

    def is_stale(self) -> bool:
        now = os.fstat(self._descriptor)
        return (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns)

    def _copy(self, dtype: np.dtype[Any], count: int, offset: int, stored: np.dtype[Any]) -> np.ndarray[Any, Any]:
        if self.is_stale():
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
    """The one way in which files are written: a failure leaves the old ones whole, and nothing else behind.

    It gives a path of the same name in a temporary folder. If the block succeeds, each file in that folder replaces
    its namesake beside `path`. The block must write through Python's files, or a library that reports short writes.
    """
    from pathlib import Path  # only saving needs these, and they are slow to import
    from tempfile import TemporaryDirectory

    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, f"there is no folder {target.parent}", os.fspath(path))
    beside = None if _is_special(target) else os.path.dirname(os.path.realpath(target))
    try:
        with TemporaryDirectory(prefix=_draft_prefix(target), dir=beside) as folder:
            yield Path(folder, target.name)
            with ExitStack() as renames:  # which wait until every file is on disk
                for draft in sorted(Path(folder).iterdir()):
                    renames.enter_context(_installing(draft, target.with_name(draft.name)))
    except OSError as error:
        if error.strerror and (error.filename is None or ".t7-" in str(error.filename)):
            error.filename = os.fspath(path)
        raise


def _draft_prefix(target: Path) -> str:
    return f".t7-{zlib.crc32(os.fsencode(target.name)):08x}-"


def discard_drafts(targets: Iterable[Path]) -> None:
    """Removes the temporary folders for these paths, which a process leaves if it is killed outright."""
    import shutil

    prefixes = {target.with_name(_draft_prefix(target)) for target in targets}
    for folder in {prefix.parent for prefix in prefixes}:
        for draft in folder.glob(".t7-*-*"):
            if draft.with_name(draft.name.rpartition("-")[0] + "-") in prefixes:
                shutil.rmtree(draft, ignore_errors=True)


def _is_special(path: Path) -> bool:
    """Whether it is a device, a pipe or a folder, which a rename must not replace."""
    return path.exists() and not path.is_file()


@contextmanager
def _installing(draft: Path, target: Path) -> Iterator[None]:
    """Does all that can fail for lack of space on entry, and renames the draft on exit."""
    import shutil

    if _is_special(target):
        with draft.open("rb") as source, target.open("wb") as stream:
            shutil.copyfileobj(source, stream)
        yield
        return
    target = target.resolve()  # through a link, not over it
    if target.parent != draft.parent.parent:  # the link may lead to another disk
        with replacing(target) as nearer:
            shutil.copyfile(draft, nearer)
            yield
        return
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, draft)
        for mapped in list(_MAPPED):  # Windows cannot replace a file that is open
            if os.path.samestat(mapped.status, target.stat()) and not mapped.is_stale():
                mapped.release()
    yield
    os.replace(draft, target)


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raises an error if an output is an input, under whatever name."""
    read = {_identity(path) for path in inputs if path.exists()}
    for path in outputs:
        if path.exists() and _identity(path) in read:
            raise ArgumentError(f"{path} is an input, and would be overwritten; choose another output")


def _identity(path: Path) -> Any:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
