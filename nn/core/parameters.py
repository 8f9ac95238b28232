"""Flat parameters: every tensor becomes a view of one vector."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nn.errors import ShapeError, TypeMismatchError
from nn.ops.backend import Array, namespace_on, strided, to_device
from nn.torch import Storage, Tensor
from nn.torch.layout import span


def flatten(parameters: Sequence[Tensor]) -> Tensor:
    """Moves the tensors' storages, in order of first use and less what no tensor views, into one vector."""
    if not parameters:
        return Tensor()
    kind = parameters[0].kind
    if others := {tensor.type() for tensor in parameters if tensor.kind is not kind}:
        raise TypeMismatchError(f"cannot flatten a {kind.tensor_name} together with a {others.pop()}")
    viewers: dict[Storage, list[Tensor]] = {}
    for tensor in dict.fromkeys(parameters):
        viewers.setdefault(tensor.layout()[0], []).append(tensor)

    pieces, offsets, total = [], {}, 0
    for storage, group in viewers.items():
        piece, places = _compacted(storage, group)
        pieces.append(piece)
        offsets.update({tensor: total + place for tensor, place in zip(group, places)})
        total += len(piece)

    flat = Storage.of(namespace_on(kind.device).concatenate(pieces))
    for tensor, offset in offsets.items():
        tensor.set(flat, offset + 1, *tensor.layout()[2:])
        tensor._tied = True
    vector = kind.tensor(flat)
    vector._tied = True
    return vector


def _compacted(storage: Storage, viewers: list[Tensor]) -> tuple[Array, list[int]]:
    """The elements of a storage that the tensors view, and each tensor's offset among them."""
    layouts = [tensor.layout()[1:] for tensor in viewers]
    used = np.zeros(storage.size(), bool)
    for offset, shape, strides in layouts:
        if shape:
            strided(used, offset, shape, strides)[...] = True
    if used.all():
        return storage.memory(), [offset for offset, _, _ in layouts]
    if not all(used[offset : offset + span(shape, strides)].all() for offset, shape, strides in layouts):
        raise ShapeError("cannot flatten a parameter that skips over elements which no other uses")
    places = [int(np.count_nonzero(used[:offset])) for offset, _, _ in layouts]
    return storage.memory()[to_device(used, storage.kind.device)], places
