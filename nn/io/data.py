"""A model's inputs and outputs as files: .npy, .npz, .t7 and images."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nn.core.nested import is_table, keyed_leaves, leaves, map_tensors, summary
from nn.errors import ArgumentError, FormatError, ShapeError
from nn.io.images import IMAGE_SUFFIXES, ImageFormat
from nn.io.loading import load
from nn.io.networks import kind_of_value
from nn.io.places import places
from nn.io.saving import save
from nn.t7.files import replacing
from nn.t7.paths import excerpt
from nn.torch import Tensor

SUFFIXES = (".npy", ".npz", ".t7", *IMAGE_SUFFIXES)
_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_inputs(paths: Sequence[Path], images: ImageFormat | None = None) -> Any:
    """One file's array or table of arrays, or for several files a list of those."""
    values = [_read_input(path, images or ImageFormat()) for path in paths]
    return values[0] if len(values) == 1 else values


def _read_input(path: Path, images: ImageFormat) -> Any:
    if is_image(path):
        return images.read(path)
    if path.suffix.lower() in (".npy", ".npz"):
        return _read_numpy(path)
    value = load(path)
    if isinstance(value, dict) and "input" in value and "output" in value:  # a reference, or a capture
        value = value["input"]
    held = [place.value for place in places(value)]
    if not (isinstance(value, Tensor) or all(map(is_table, held))):
        found = next(item for item in held if not is_table(item))
        raise ArgumentError(
            f"{path} holds {kind_of_value(found)}, and an input is a tensor or a table of them. "
            "Check the order of the arguments"
        )
    return map_tensors(Tensor.numpy, value)


def _read_numpy(path: Path) -> Any:
    with path.open("rb") as file:
        if not file.read(6).startswith(_NUMPY_MAGIC):
            raise FormatError(f"{path} is not a NumPy file; write it with numpy.save or numpy.savez")
        file.seek(0)
        try:
            content = np.load(file, allow_pickle=False)
            named = {"": content} if isinstance(content, np.ndarray) else dict(content)
        except Exception as error:  # NumPy passes on those of zipfile, zlib, tokenize and more
            raise FormatError(f"{path} cannot be read as arrays of numbers: {excerpt(str(error), 200)}") from error
    arrays = list(named.values())
    if not arrays or not all(isinstance(a, np.ndarray) and a.dtype.kind in "biuf" and a.size for a in arrays):
        raise FormatError(f"{path} must hold arrays of real numbers, none of them empty")
    return arrays[0] if len(arrays) == 1 else _nested(named, path)


def _nested(named: dict[str, Any], path: Path) -> Any:
    """The table whose entries have these dotted names. NumPy's own arr_0, arr_1 stand for 1, 2."""
    groups: dict[Any, dict[str, Any]] = {}
    for name, array in named.items():
        first, _, rest = name.partition(".")
        number = re.fullmatch(r"(arr_)?([0-9]{1,9})", first)
        groups.setdefault(int(number[2]) + bool(number[1]) if number else first, {})[rest] = array
    if sum(map(len, groups.values())) < len(named) or any("" in group and len(group) > 1 for group in groups.values()):
        raise FormatError(f"{path} names one entry of the input twice")
    table = {key: group[""] if "" in group else _nested(group, path) for key, group in groups.items()}
    return [table[key] for key in sorted(table)] if table.keys() == set(range(1, len(table) + 1)) else table


def checked_suffix(path: Path, known: Collection[str] = SUFFIXES) -> str:
    """The suffix of an output's name, in lower case, which must be one of those `known`."""
    if path.suffix.lower() not in known:
        raise ArgumentError(f"cannot tell what to write to {path.name}: end its name in one of {', '.join(known)}")
    return path.suffix.lower()


def write_output(path: Path, value: Any, images: ImageFormat | None = None) -> None:
    """Writes an array or a table of arrays in the format that the suffix names. A failure leaves the old file."""
    suffix = checked_suffix(path)
    if is_table(value) and suffix not in (".t7", ".npz"):
        arrays = leaves(value)
        if len(arrays) != 1:
            raise ShapeError(
                f"the output is the table {summary(value)}; write it to a .npz or .t7 file, or pick one with --select"
            )
        [value] = arrays
    if suffix == ".t7":
        save(path, value)
        return
    with replacing(path) as temporary:
        if suffix == ".npy":
            with temporary.open("wb") as file:
                np.save(file, value, allow_pickle=False)
        elif suffix == ".npz":
            _write_npz(temporary, value)
        else:
            (images or ImageFormat()).write(temporary, np.asarray(value))


def _write_npz(path: Path, value: Any) -> None:
    """`numpy.savez` would take an entry called "file" or "allow_pickle" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for keys, array in keyed_leaves(value):
            name = ".".join(map(str, keys)) or "output"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
