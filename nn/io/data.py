"""A model's inputs and outputs as files: .npy, .npz, .t7 and images."""

from __future__ import annotations

import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from nn.core.nested import is_table, keyed_leaves, leaves, map_tensors, summary, tensors
from nn.errors import ArgumentError, FormatError, ShapeError
from nn.io.images import IMAGE_SUFFIXES, ImageFormat
from nn.io.networks import holders_in, kind_of_value
from nn.io.serialization import load, save
from nn.t7.files import replacing
from nn.t7.paths import excerpt
from nn.t7.traverse import walk
from nn.torch import Storage, Tensor
from nn.torch.layout import is_array

SUFFIXES = (".npy", ".npz", ".t7", *IMAGE_SUFFIXES)
_LONGEST_KEY = 200
_LEAST_LIMIT, _MOST_REPEATS = 2**24, 1000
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
    held = [place.value for place in holders_in(value)]
    if not (isinstance(value, Tensor) or all(map(is_table, held))):
        found = next(item for item in held if not is_table(item))
        raise ArgumentError(
            f"{path} holds {kind_of_value(found)}, and an input is a tensor or a table of them. "
            "Check the order of the arguments"
        )
    refuse_expansion(tensors(value), value)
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
        key: int | str = first
        if number := re.fullmatch(r"(arr_)?([0-9]{1,9})", first):
            key = int(number[2]) + 1 if number[1] else int(number[2])
        groups.setdefault(key, {})[rest] = array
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
    with replacing(path) as draft:
        if suffix == ".npy":
            with draft.open("wb") as file:  # NumPy would write to a real file by itself, and can miss a full disk
                np.save(SimpleNamespace(write=file.write), value, allow_pickle=False)
        elif suffix == ".npz":
            write_npz(named_arrays(keyed_leaves(value), "output"), draft)
        else:
            (images or ImageFormat()).write(draft, np.asarray(value))


def write_npz(arrays: Mapping[str, Any], path: Path) -> None:
    """`numpy.savez` would take an entry called "file" or "allow_pickle" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def named_arrays(keyed: Iterable[tuple[Sequence[Any], Any]], nameless: str) -> dict[str, Any]:
    """Each array under its keys, joined by dots. The names are distinct, and safe as names of files in an archive."""
    named: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for keys, array in keyed:
        name = stem = ".".join(map(_safe_key, keys)) or nameless
        while name in named or name == "__metadata__":  # which safetensors reserves
            counts[stem] += 1
            name = f"{stem}{'_' if stem[-1].isdigit() else ''}{counts[stem] + 1}"
        named[name] = array
    return named


def _safe_key(key: Any) -> str:
    text = str(key) if isinstance(key, (str, int, float)) else "object"
    return re.sub(r"[^\w-]", "_", text)[:_LONGEST_KEY] or "_"


def refuse_expansion(arrays: Iterable[Any], source: Any) -> None:
    """Refuses to write out views that repeat the few elements which `source` holds a great many times."""
    values: list[Any] = [value.storage() if isinstance(value, Tensor) else value for value in walk(source)]
    stored = sum(storage.size() for storage in {value for value in values if isinstance(value, Storage)})
    stored += sum(value.size for value in values if is_array(value))
    expanded = sum(prod(array.shape) for array in arrays)
    if expanded > max(_LEAST_LIMIT, _MOST_REPEATS * stored):
        raise ArgumentError(
            f"the tensors repeat {stored:,} stored elements to make {expanded:,}, and the limit is "
            f"{_LEAST_LIMIT:,} elements or {_MOST_REPEATS:,} times those stored. Pick a part with --key, "
            "or if you mean it, clone the expanded tensors in Python first"
        )
