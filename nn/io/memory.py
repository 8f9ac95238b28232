"""Files in memory: Torch7's MemoryFile, and serialization to a storage."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn.core.copies import borrowed_copy, detached
from nn.errors import ArgumentError, RangeError
from nn.io.serialization import deserialize, read, serialize
from nn.ops.dispatch import RECORDER
from nn.t7.encoding import Mode
from nn.torch import CharStorage, Storage
from nn.torch.storage import whole


def _as_storage(data: bytes | bytearray) -> CharStorage:
    return CharStorage(np.frombuffer(data, np.int8))


def serializeToStorage(object: Any, mode: Mode | None = None) -> CharStorage:
    """As `serialize`, with the bytes in a storage.

    Args:
        object, mode: As for `save`.
    """
    return _as_storage(serialize(object, mode))


def deserializeFromStorage(storage: Storage, mode: Mode | None = None) -> Any:
    """The value that `serializeToStorage` turned into this storage.

    Args:
        storage: A CharStorage.
        mode: As for `load`.
    """
    return deserialize(storage.memory().tobytes(), mode)


class MemoryFile:
    """A file of objects in memory, by which Lua code clones modules. It is in ASCII until `binary` is called.

    Objects that were written by separate calls share nothing when they are read.

    Args:
        *arguments: A CharStorage to start from, as `storage()` gives one, and then "r", "w" or "rw". Both are optional.
    """

    def __init__(self, *arguments: Storage | str) -> None:
        storage = next((argument for argument in arguments if isinstance(argument, Storage)), None)
        self._access = next((argument for argument in arguments if isinstance(argument, str)), "rw")
        if self._access not in ("r", "w", "rw"):
            raise ArgumentError(f'a file\'s mode is "r", "w" or "rw", got {self._access!r}')
        self._data = bytearray(b"" if storage is None else storage.memory().tobytes().removesuffix(b"\0"))
        self._mode: Mode = "ascii"
        self._at = 0
        # While a model is recorded its tensors have no elements to write, so one byte stands for a copy of the object.
        self._recorded: dict[int, Any] = dict(getattr(storage, "_recorded", {}))

    def binary(self) -> MemoryFile:
        """Reads and writes in binary from now on."""
        self._mode = "binary"
        return self

    def ascii(self) -> MemoryFile:
        """Reads and writes in ASCII from now on."""
        self._mode = "ascii"
        return self

    def writeObject(self, object: Any) -> None:
        """Writes `object`, as `save` would, at the current position."""
        self._require("w")
        if RECORDER.get() is None:
            data = serialize(object, self._mode)
        else:
            data, self._recorded[self._at] = b"?", detached(borrowed_copy(object))
        self._data[self._at : self._at + len(data)] = data
        self._at += len(data)

    def readObject(self) -> Any:
        """The object at the current position."""
        self._require("r")
        if self._at in self._recorded:
            self._at += 1
            return detached(borrowed_copy(self._recorded[self._at - 1]))
        loaded = read(bytes(self._data[self._at :]), self._mode, allow_trailing=True)
        self._at = len(self._data) - loaded.document.unread
        return loaded.value

    def storage(self) -> CharStorage:
        """A copy of the file's bytes, and a zero after them."""
        storage = _as_storage(self._data + b"\0")
        vars(storage)["_recorded"] = self._recorded
        return storage

    def position(self) -> int:
        """Where the next byte is read or written, counted from 1."""
        return self._at + 1

    def seek(self, position: int) -> MemoryFile:
        """Goes to `position`, counted from 1."""
        if not 1 <= whole(position) <= len(self._data) + 1:
            raise RangeError(f"position {position} is outside a file of {len(self._data)} bytes")
        self._at = whole(position) - 1
        return self

    def seekEnd(self) -> MemoryFile:
        """Goes past the last byte."""
        return self.seek(len(self._data) + 1)

    def close(self) -> None:
        """Ends all reading and writing."""
        self._access = ""

    def _require(self, access: str) -> None:
        if access not in self._access:
            raise ArgumentError(f"the file is not open for {'reading' if access == 'r' else 'writing'}")
