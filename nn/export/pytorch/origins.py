"""Where in Torch7's flat vector of parameters each parameter of a PyTorch module came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nn.core import Module
from nn.errors import ArgumentError
from nn.export.inputs import cast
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


ORIGINS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()  # an attribute would end up in the module's pickles


def by_parameter(net: Any, flat: Any) -> dict[str, np.ndarray[Any, Any]]:
    """A vector laid out as `model.getParameters()[0]`, cut and arranged as each of `net.named_parameters()`.

    Parameters that Torch7 does not have, such as the second bias of an LSTM, are left out.
    """
    if not hasattr(net, "named_parameters") or net not in ORIGINS:
        raise ArgumentError("expected the very module that to_pytorch made or load_into filled, and not a copy of it")
    origin, flat = ORIGINS[net], host_array(flat).ravel()
    # A twin whose parameters hold their own positions is exported, so that no rearrangement is written twice.
    twin = origin.model.clone().double()
    positions = twin.flatten(twin.parameters()[0])
    if positions.nElement() != flat.size:
        raise ArgumentError(f"the model has {positions.nElement():,} parameters, and the vector {flat.size:,} elements")
    positions.copy(as_tensor(np.arange(1.0, flat.size + 1)))
    exported, found = Source(origin.record(twin, cast(origin.example, np.float64))).weights(), {}
    for name, parameter in net.named_parameters():
        source, transposed = (name, False) if origin.taken is None else origin.taken.get(name, ("", False))
        if source in exported and (places := exported[source]).any():
            if (places % 1).any() or places.min() < 1:
                raise ArgumentError(f"{name} is computed from Torch7's parameters, and is not one of them")
            found[name] = flat[(places.T if transposed else places).astype(np.int64) - 1].reshape(parameter.shape)
    return found
