"""The tensors of a model or a data file, by name, in the formats that other frameworks read. Nothing need run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nn import ops
from nn.core import Module, TorchObject
from nn.errors import ArgumentError
from nn.export.files import staged
from nn.export.names import Names
from nn.graph.node import Node
from nn.io.damage import refusing_damage
from nn.io.data import checked_suffix, write_output
from nn.io.extras import required
from nn.io.networks import check_nesting, kind_of_value
from nn.io.places import HOLDERS, members
from nn.modules.simple import Linear
from nn.torch import Storage, Tensor
from nn.torch.layout import is_array

Weights = dict[str, np.ndarray[Any, Any]]
Keys = tuple[Any, ...]

_LONGEST_KEY = 200
_POSITIONAL_FIELDS = ("weight", "bias", "running_mean", "running_var")
# What Lua's layers commonly keep between calls, for the classes that cannot tell us.
_BUFFERS = re.compile(r"_.*|f?grad[A-Z_].*|output|output_tensor|inShape|outShape|finput|save_mean|save_std")


def named_weights(value: Any, *, positional: bool = False) -> Weights:
    """The tensors in a model, a checkpoint or a data file, as read-only arrays, less gradients and activations.

    A name is the path to the tensor, counting from 1: `protos.rnn.3.weight`. With `positional`, the names in a model
    are those of convert_torch_to_pytorch, which count from 0.
    """
    names = Names(["__metadata__"])  # reserved by safetensors
    found = _by_position(value) if positional else _by_path(value)
    with refusing_damage():
        return {names.unique(".".join(map(_safe, keys)) or "tensor"): array for keys, array in found if array.size}


def _safe(key: Any) -> str:
    """A key as one step of a name, which in a .npz file is also the name of a file."""
    text = str(key) if isinstance(key, (str, int, float)) else "object"
    return re.sub(r"[^\w-]", "_", text)[:_LONGEST_KEY] or "_"


def _array(value: Any) -> np.ndarray[Any, Any]:
    array = value.array if isinstance(value, Tensor) else value.memory() if isinstance(value, Storage) else value
    view = np.asarray(ops.to_device(array, "cpu")).view()
    view.flags.writeable = False
    return view


def _by_path(root: Any, skipped: Iterable[Any] = ()) -> Iterator[tuple[Keys, Any]]:
    """Depth first, so that layers come in their order. A table or a module that recurs is named where it is first."""
    pending: list[tuple[Keys, Any]] = [((), root)]
    seen = set(map(id, skipped))
    while pending:
        keys, value = pending.pop()
        if isinstance(value, (Tensor, Storage)) or is_array(value):
            yield keys, _array(value)
        elif isinstance(value, HOLDERS) and id(value) not in seen:
            seen.add(id(value))
            pending += [((*keys, key), item) for key, item in reversed(_parts(value))]


def _parts(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, Node):  # its module is among the graph's `modules`, and the rest is wiring and activations
        return []
    if not isinstance(holder, TorchObject):
        return list(members(holder))
    transient = holder.transient_fields()
    fields = [
        (name, value)
        for name, value in holder.fields().items()
        # A module's storages hold sizes, as View's does.
        if not (name in transient or _BUFFERS.fullmatch(str(name)) or isinstance(value, (Storage, TorchObject)))
    ]
    return holder.children() + sorted(fields, key=lambda field: field[0] != "weight")


def _by_position(model: Any) -> Iterator[tuple[Keys, Any]]:
    if not isinstance(model, Module):
        raise ArgumentError(f"positional names are for the layers of a network, got {kind_of_value(model)}")
    check_nesting(model)
    pending: list[tuple[Keys, Module]] = [((), model)]
    while pending:
        keys, layer = pending.pop()
        pending += [((*keys, place), child) for place, child in reversed(list(enumerate(layer.modules)))]
        if isinstance(layer, Linear) and keys:
            keys = (*keys, 1)  # the converter put each behind a step that adds a batch axis
        for name in _POSITIONAL_FIELDS:
            if isinstance(tensor := getattr(layer, name, None), Tensor):
                yield (*keys, name), _as_pytorch_has_it(layer, name, _array(tensor))
        for path, array in _by_path(layer, layer.modules):
            if path[0] not in _POSITIONAL_FIELDS:
                yield (*keys, *path), array


def _as_pytorch_has_it(layer: Any, name: str, array: Any) -> Any:
    """SpatialConvolutionMM keeps its filters flat."""
    is_flat = name == "weight" and array.ndim == 2 and "SpatialConvolution" in layer.typename() and "kH" in layer
    return array.reshape(len(array), -1, layer.kH, layer.kW) if is_flat else array


def _write_safetensors(weights: Weights, path: Path) -> None:
    packed = {name: np.ascontiguousarray(array) for name, array in weights.items()}
    required("safetensors.numpy", "Writing .safetensors").save_file(packed, path)


def _read_safetensors(path: Path) -> Any:
    return required("safetensors.numpy", "Reading .safetensors").load_file(path)


def _read_npz(path: Path) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[f"{name}.npy"] for name in archive.files}


def _write_pth(weights: Weights, path: Path) -> None:
    torch = required("torch", "Writing .pth")
    torch.save({name: torch.from_numpy(array.copy()) for name, array in weights.items()}, path)


def _read_pth(path: Path) -> Any:
    return {name: x.numpy() for name, x in required("torch", "Reading .pth").load(path, weights_only=True).items()}


class Format(NamedTuple):
    write: Callable[[Weights, Path], None]
    read: Callable[[Path], Weights]


FORMATS = {
    ".safetensors": Format(_write_safetensors, _read_safetensors),
    ".npz": Format(lambda weights, path: write_output(path, weights), _read_npz),
    ".pth": Format(_write_pth, _read_pth),
    ".pt": Format(_write_pth, _read_pth),
}


def write_weights(value: Any, path: Path, positional: bool, dtype: Any = None) -> Weights:
    write = FORMATS[checked_suffix(path, FORMATS)].write
    weights = named_weights(value, positional=positional)
    if not weights:
        raise ArgumentError(f"there are no tensors to write in {kind_of_value(value)}; `t7 inspect` shows it")
    if dtype is not None:
        weights = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in weights.items()}
    write(weights, path)
    return weights


def to_weights(value: Any, path: str | os.PathLike[str], *, positional: bool = False) -> None:
    """Writes `named_weights(value)` to a .safetensors, .npz or .pth file."""
    with staged(path) as draft:
        write_weights(value, draft, positional)
