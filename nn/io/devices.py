"""Moves what a file holds to the GPU, with each tensor's element type and all sharing kept."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from nn.core.casting import Component, cast_tensor
from nn.t7.traverse import copy_graph, walk
from nn.torch import Storage, Tensor
from nn.torch.types import KINDS_BY_CLASS


def on_gpu(root: Any, saved_on_gpu: Collection[Any], memo: dict[int, Any]) -> Any:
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
