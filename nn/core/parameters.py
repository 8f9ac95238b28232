"""Flat parameters: every tensor becomes a view of one vector."""

from __future__ import annotations

from collections.abc import Sequence

from nn.errors import ShapeError, TypeMismatchError
from nn.ops.backend import namespace_on, strided
from nn.torch import Storage, Tensor
from nn.torch.layout import span


def flatten(parameters: Sequence[Tensor]) -> Tensor:
    """Moves the tensors' storages, in order of first use and less what no tensor views, into one vector."""
    if not parameters:
        return Tensor()
    kind = parameters[0].kind
    if others := {tensor.type() for tensor in parameters if tensor.kind is not kind}:
        raise TypeMismatchError(f"cannot flatten a {kind.tensor_name} together with a {others.pop()}")
    xp = namespace_on(kind.device)
    viewers: dict[Storage, list[Tensor]] = {}
    for tensor in dict.fromkeys(parameters):
        viewers.setdefault(tensor.layout()[0], []).append(tensor)

    pieces, offsets, total = [], {}, 0
    for storage, group in viewers.items():
        used = xp.zeros(storage.size(), bool)
        for tensor in group:
            if tensor.shape:
                strided(used, *tensor.layout()[1:])[...] = True
        for tensor in group:
            _, offset, shape, strides = tensor.layout()
            if not used[offset : offset + span(shape, strides)].all():
                raise ShapeError("cannot flatten a parameter that skips over elements which no other uses")
            offsets[tensor] = total + int(used[:offset].sum())
        pieces.append(storage.memory() if used.all() else storage.memory()[used])
        total += len(pieces[-1])

    flat = Storage.of(xp.concatenate(pieces))
    for tensor, offset in offsets.items():
        tensor.set(flat, offset + 1, *tensor.layout()[2:])
    return kind.tensor(flat)
