"""The tensors of a model or a data file, by name, in the formats that other frameworks read. Nothing need run."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nn import ops
from nn.contrib import cudnn
from nn.core import Module, TorchObject
from nn.errors import ArgumentError
from nn.graph.node import Node
from nn.io.data import checked_suffix, named_arrays, refuse_expansion, write_npz
from nn.io.extras import required
from nn.io.networks import check_nesting, kind_of_value, members, refusing_damage
from nn.modules.simple import Linear
from nn.t7.files import replacing
from nn.t7.traverse import copy_graph, places, walk
from nn.torch import Storage, Tensor
from nn.torch.layout import is_array
from nn.torch.types import is_number

Weights = dict[str, np.ndarray[Any, Any]]
Keys = tuple[Any, ...]

SOURCE_HEADING = "A model converted from Torch7. `load()` gives it with its weights."
_POSITIONAL_FIELDS = ("weight", "bias", "running_mean", "running_var")
# What Lua's layers commonly keep between calls, for the classes that cannot tell us.
_BUFFERS = re.compile(r"_.*|f?grad[A-Z_].*|output|output_tensor|inShape|outShape|finput|save_mean|save_std")


def named_weights(value: Any, *, positional: bool = False, split_rnn: bool = False) -> Weights:
    """The tensors in a model, a checkpoint or a data file, as read-only arrays, less gradients and activations.

    A name is the path to the tensor, counting from 1: `protos.rnn.3.weight`. A layer's tensors come in the order
    weight, bias, running_mean, running_var, and then the others by name. Data without any tensor gives an array for
    each list of numbers.

    Args:
        value: A module, or anything else that `nn.load` gives.
        positional: Whether to use the names of convert_torch_to_pytorch, which count from 0.
        split_rnn: Whether the flat weight of a cudnn recurrent layer becomes matrices under PyTorch's names.
    """
    with refusing_damage():
        value = _with_split_rnns(value) if split_rnn else value
        found = _by_position(value) if positional else _by_path(value)
        if not positional and _is_plain_data(value):
            found = _by_path(_with_arrays(value))
        return named_arrays([(keys, array) for keys, array in found if array.size], "tensor")


def _with_split_rnns(root: Any) -> Any:
    twin = copy_graph(root, lambda leaf: leaf)
    for layer in [value for value in walk(twin) if isinstance(value, cudnn.RNN)]:
        vars(layer).update(layer.named_weights(), weight=None)
    return twin


def _is_plain_data(root: Any) -> bool:
    return not any(isinstance(value, (Tensor, Storage, Module)) or is_array(value) for value in walk(root))


def _with_arrays(root: Any) -> Any:
    """A copy with each list of numbers as an array of doubles, which Lua's numbers are."""
    arrays = {
        id(value): np.array(value, np.float64)
        for value in walk(root)
        if isinstance(value, list) and value and all(map(is_number, value))
    }
    return copy_graph(root, lambda leaf: leaf, arrays)


def _array(value: Any) -> np.ndarray[Any, Any]:
    array = value.array if isinstance(value, Tensor) else value.memory() if isinstance(value, Storage) else value
    view = np.asarray(ops.to_device(array, "cpu")).view()
    view.flags.writeable = False
    return view


def _by_path(root: Any, skipped: Iterable[Any] = ()) -> Iterator[tuple[Keys, Any]]:
    """Depth first, so that layers come in their order. A table or a module that recurs is named where it is first."""
    left_out = set(map(id, skipped))
    for place in places(root, lambda holder: [part for part in _parts(holder) if id(part[1]) not in left_out]):
        if isinstance(place.value, (Tensor, Storage)) or is_array(place.value):
            yield place.keys, _array(place.value)


def _parts(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, Node):  # its module is among the graph's `modules`, and the rest is wiring and activations
        return []
    if not isinstance(holder, TorchObject):
        return _in_usual_order(members(holder))
    transient = holder.transient_fields()
    fields = [
        (name, value)
        for name, value in holder.fields().items()
        # A module's storages hold sizes, as View's does.
        if not (name in transient or _BUFFERS.fullmatch(str(name)) or isinstance(value, (Storage, TorchObject)))
    ]
    return holder.children() + _in_usual_order(sorted(fields, key=lambda field: str(field[0])))


def _in_usual_order(fields: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Weight, bias, running_mean, running_var, and then the rest. A file has them in the order of Lua's hashes."""
    rank = {name: place for place, name in enumerate(_POSITIONAL_FIELDS)}
    return sorted(fields, key=lambda field: rank.get(field[0], len(rank)))


def _by_position(model: Any) -> Iterator[tuple[Keys, Any]]:
    if not isinstance(model, Module):
        raise ArgumentError(f"positional names are for the layers of a network, got {kind_of_value(model)}")
    check_nesting(model)
    for place in places(model, lambda layer: enumerate(layer.modules), repeats=True):
        keys, layer = place.keys, place.value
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


def write_safetensors(weights: Weights, path: Path, fingerprint: str | None = None) -> None:
    """`fingerprint` names the generated source that the weights belong to."""
    safetensors = required("safetensors.numpy", "Writing .safetensors")
    packed = {name: np.asarray(array, order="C") for name, array in weights.items()}
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        safetensors.save_file(packed, path, fingerprint and {"format": "pt", "fingerprint": fingerprint})
    except required("safetensors", "Writing .safetensors").SafetensorError as error:
        raise OSError(errno.EIO, str(error)) from error
    path.chmod(usual_mode)  # safetensors leaves a file readable by its owner alone
    if fingerprint:  # it also orders the metadata at random, and equal models should give equal files
        with path.open("rb+") as file:
            file.seek(file.read(64).index(b'{"f'))
            file.write(f'{{"format":"pt","fingerprint":"{fingerprint}"}}'.encode())


def _read_safetensors(path: Path) -> Any:
    return required("safetensors.numpy", "Reading .safetensors").load_file(path)


def _read_npz(path: Path) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[f"{name}.npy"] for name in archive.files}


def _write_pth(weights: Weights, path: Path) -> None:
    torch = required("torch", "Writing .pth")
    with path.open("wb") as file:
        try:
            torch.save({name: torch.from_numpy(array.copy()) for name, array in weights.items()}, file)
        except RuntimeError as error:  # with which it hides a full disk
            raise error.__context__ or error from None


def _read_pth(path: Path) -> Any:
    return {name: x.numpy() for name, x in required("torch", "Reading .pth").load(path, weights_only=True).items()}


class Format(NamedTuple):
    write: Callable[[Weights, Path], None]
    read: Callable[[Path], Weights]


FORMATS = {
    ".safetensors": Format(write_safetensors, _read_safetensors),
    ".npz": Format(write_npz, _read_npz),
    ".pth": Format(_write_pth, _read_pth),
    ".pt": Format(_write_pth, _read_pth),
}


def write_weights(value: Any, path: Path, positional: bool, dtype: Any = None, split_rnn: bool = False) -> Weights:
    write = FORMATS[checked_suffix(path, FORMATS)].write
    weights = named_weights(value, positional=positional, split_rnn=split_rnn)
    if not weights:
        raise ArgumentError(f"there are no tensors to write in {kind_of_value(value)}; `t7 inspect` shows it")
    if not _is_plain_data(value):
        refuse_expansion(weights.values(), value)
    if dtype is not None:
        weights = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in weights.items()}
    write(weights, path)
    return weights


def refuse_breaking_pair(path: Path) -> None:
    """Generated source needs its .safetensors file as it was written, with the names of its own layers."""
    if path.suffix.lower() != ".safetensors" or not path.exists():
        return
    for source in path.with_suffix(".py"), path.resolve().with_suffix(".py"):
        if source.is_file() and SOURCE_HEADING.encode() in source.read_bytes():
            raise ArgumentError(f"{path} holds the weights that {source} loads; choose another name, or delete it")


def to_weights(value: Any, path: str | os.PathLike[str], *, positional: bool = False, split_rnn: bool = False) -> None:
    """Writes `named_weights(value)` to a .safetensors, .npz or .pth file.

    Args:
        value: A module, or anything else that `nn.load` gives.
        path: The file, whose suffix names the format.
        positional: Whether to use the names of convert_torch_to_pytorch, which count from 0.
        split_rnn: Whether the flat weight of a cudnn recurrent layer becomes matrices under PyTorch's names.
    """
    refuse_breaking_pair(Path(path))
    with replacing(path) as draft:
        write_weights(value, draft, positional, split_rnn=split_rnn)
