"""`predict`: a plan for each shape of input, used for as long as the model stays as it was."""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Collection, Iterable
from enum import Enum
from numbers import Number
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from nn.core.calls import UNFORESEEN, running, translated
from nn.core.copies import borrowed_copy
from nn.core.nested import as_tensors, entries, is_table, leaves, map_tensors, mapped, tensors
from nn.core.objects import TorchObject
from nn.core.recording import checked_modes, is_ported, record, set_inference_mode
from nn.engine import Explanation, Plan
from nn.errors import Error, printable
from nn.ops import to_device
from nn.t7.traverse import CONTAINERS, parts, walk
from nn.torch import Storage, Tensor
from nn.torch.types import kind_named
from nn.trace import Placeholder

if TYPE_CHECKING:
    from nn.core.module import Module

_MOST_PLANS = 8
_UNCHANGING = (NoneType, Number, str, bytes, tuple, range, slice, frozenset, Enum, np.generic, np.dtype)
_CODE = (type, FunctionType, BuiltinFunctionType, np.ufunc)
_WATCHED = (*CONTAINERS, Tensor, Storage)
_shape = attrgetter("shape")


class Snapshot:
    """Tells whether a model has changed: a field of a module or its class, a tensor's shape, or a storage."""

    def __init__(self, model: Module) -> None:
        values = list(walk(model))
        self._live = [parts(value) for value in values if isinstance(value, CONTAINERS)]
        classes = {cls for value in values if isinstance(value, TorchObject) for cls in type(value).__mro__[:-1]}
        self._live += map(vars, classes)
        self._copies = [content.copy() for content in self._live]
        self._tensors = [value for value in values if isinstance(value, Tensor)]
        self._shapes = list(map(_shape, self._tensors))
        self._versions: dict[Storage, int] = {}
        self._checksums: dict[Storage, int] = {}
        self.watch(value for value in values if isinstance(value, Storage))

    def watch(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            if storage not in self._versions:
                self._versions[storage] = storage.version
                if storage.exported:  # written to from outside, it would keep its version
                    self._checksums[storage] = _checksum(storage)

    def holds(self) -> bool:
        try:
            if self._live != self._copies or list(map(_shape, self._tensors)) != self._shapes:
                return False
        except (RecursionError, ValueError):  # a replaced value that cannot be compared
            return False
        if [storage.version for storage in self._versions] != list(self._versions.values()):
            return False
        for storage, checksum in list(self._checksums.items()):
            exported = storage.exported
            if _checksum(storage) != checksum:
                return False
            if not exported:
                del self._checksums[storage]
        return True


def _checksum(storage: Storage) -> int:
    return zlib.crc32(to_device(storage.memory(), "cpu"))


_Planned = tuple[Plan, Any] | str
"""A plan and the structure of its output, or the reason why there is none."""


class Predictor:
    """One model's plans."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._plans: dict[Any, _Planned] = {}
        self._shared: WeakValueDictionary[Any, Any] = WeakValueDictionary()
        self._on_gpu = False
        _PREDICTORS.add(self)

    def run(self, model: Module, input: Any, keep_training: tuple[str, ...], explanation: Explanation) -> Any:
        from_host = all(tensor.device == "cpu" for tensor in tensors(input))
        with self._lock:
            self._refresh(model)
            if self._on_gpu and from_host:
                input = map_tensors(lambda tensor: tensor.type(tensor.kind.on("cuda").tensor), input)
            planned = self._planned(model, input, keep_training)
        if isinstance(planned, str):
            explanation.reason = planned
            output = forward_on_copy(model, input, keep_training)
        else:
            plan, structure = planned
            try:
                results = iter(plan.run([tensor.array for tensor in tensors(input)], explanation))
            except (Error, TypeError):
                # For an index out of range or mixed devices, `forward` raises an error that names the layer.
                forward_on_copy(model, input, keep_training)
                raise
            output = mapped(lambda leaf: next(results) if isinstance(leaf, Placeholder) else leaf, structure)
        return mapped(lambda leaf: to_device(leaf, "cpu"), output) if from_host else output

    def _refresh(self, model: Module) -> None:
        if self._snapshot is None or not self._snapshot.holds():
            self._plans.clear()
            self._shared.clear()
            self._on_gpu = kind_named(model.type()).device == "cuda"
            self._snapshot = Snapshot(model)

    def _planned(self, model: Module, input: Any, keep_training: Collection[str]) -> _Planned:
        for leaf in leaves(input):
            if not isinstance(leaf, (Tensor, Storage, *_UNCHANGING)):
                return f"the input holds a value of type {type(leaf).__name__}"
        key = _signature(input), keep_training
        planned = self._plans.pop(key) if key in self._plans else self._plan(model, input, keep_training)
        self._plans[key] = planned
        if len(self._plans) > _MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        return planned

    def _plan(self, model: Module, input: Any, keep_training: Collection[str]) -> _Planned:
        for value in walk(model):
            if _is_opaque(value):
                return f"it holds a {printable(type(value).__name__)}, whose code or contents a plan cannot follow"
        try:
            recording = record(model, input, keep_training=keep_training)
        except Error as error:  # if the input is at fault, running the copy says so
            return f"recording failed: {error}"
        if any(node.op.name == "masked" for node in recording.graph.nodes):
            return "the size of a result depends on the data"
        assert self._snapshot
        self._snapshot.watch(tensor.layout()[0] for tensor in recording.tensors_read)
        return Plan(recording.graph, self._shared), recording.output


def predicted(model: Module, input: Any, keep_training: Collection[str], explanation: Explanation) -> Any:
    predictor = model._predictor = model._predictor or Predictor()
    with running(casts_input=True):
        try:
            return predictor.run(model, as_tensors(input), checked_modes(keep_training), explanation)
        except (Error, RecursionError):
            raise
        except UNFORESEEN as error:
            raise translated(error, model, input) from error


_PREDICTORS: WeakSet[Predictor] = WeakSet()


def _unlock_in_child() -> None:
    """The thread that held a lock does not exist in a forked child."""
    for predictor in _PREDICTORS:
        predictor._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


def _signature(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.kind, value.shape
    if is_table(value):
        return isinstance(value, dict), *[(key, _signature(item)) for key, item in entries(value)]
    return type(value), tuple(value) if isinstance(value, Storage) else value


def _is_opaque(value: Any) -> bool:
    """Whether this is a user's module in Lua's style, whose Python could do what no recording sees, or a value that
    could change unseen.
    """
    if not isinstance(value, TorchObject):
        return not isinstance(value, (*_UNCHANGING, *_CODE, *_WATCHED))
    return is_ported(value)


def forward_on_copy(model: Module, input: Any, keep_training: Collection[str]) -> Any:
    copy = borrowed_copy(model)
    set_inference_mode(copy, keep_training)
    return map_tensors(lambda tensor: tensor.array.copy(), copy.forward(map_tensors(Tensor.clone, input)))
