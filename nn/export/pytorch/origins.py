"""Where in Torch7's flat vector of parameters each parameter of a PyTorch module came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nn.core import Module
from nn.errors import ArgumentError
from nn.export.program import Program
from nn.export.pytorch.source import Source
from nn.testing.compare import host_array
from nn.torch import as_tensor


class Origin(NamedTuple):
    """`record(model, example)` gave the program whose weights a module has.

    In a module of the user's own, `taken` gives each parameter's name in that program, and whether it is transposed.
    """

    record: Callable[[Module, Any], Program]
    model: Module
    example: Any
    taken: Mapping[str, tuple[str, bool]] | None = None


_BASE = 2**20  # a position is written as two digits, since float32 holds whole numbers only up to 2**24
ORIGINS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()  # an attribute would end up in the module's pickles


def by_parameter(net: Any, flat: Any) -> dict[str, np.ndarray[Any, Any]]:
    """A vector laid out as `model.getParameters()[0]`, cut and arranged as each of `net.named_parameters()`.

    Parameters that Torch7 does not have, such as the second bias of an LSTM, are left out.
    """
    if not hasattr(net, "named_parameters") or net not in ORIGINS:
        raise ArgumentError("expected the very module that to_pytorch made or load_into filled, and not a copy of it")
    origin, flat = ORIGINS[net], host_array(flat).ravel()
    # Twins whose parameters hold their own positions are exported, so that no rearrangement is written twice.
    high, low = (_exported_with(origin, digits + 1) for digits in np.divmod(np.arange(flat.size), _BASE))
    found = {}
    for name, parameter in net.named_parameters():
        source, transposed = (name, False) if origin.taken is None else origin.taken.get(name, (None, False))
        if source is None or (source in low and not low[source].any()):
            continue
        if source not in low or (low[source] % 1).any() or low[source].min() < 1:
            raise ArgumentError(f"{name} is not one of Torch7's parameters, or the model has changed since its export")
        places = (high[source].astype(np.int64) - 1) * _BASE + low[source].astype(np.int64) - 1
        found[name] = flat[places.T if transposed else places].reshape(parameter.shape)
    return found


def _exported_with(origin: Origin, values: np.ndarray[Any, Any]) -> dict[str, np.ndarray[Any, Any]]:
    """The export's weights, had the model these values as its flat parameters."""
    twin = origin.model.clone()
    flat = twin.flatten(twin.parameters()[0])
    if flat.nElement() != values.size:
        raise ArgumentError(f"the model has {flat.nElement():,} parameters, and the vector {values.size:,} elements")
    flat.copy(as_tensor(values))
    return Source(origin.record(twin, origin.example)).weights()
