"""The model's own results, which an export must match."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nn import ops
from nn.core import Module
from nn.core.calls import running
from nn.core.copies import borrowed_copy
from nn.core.nested import as_tensors, map_tensors, tensors
from nn.core.recording import set_inference_mode
from nn.ops.generator import GENERATOR
from nn.torch import Tensor

Arrays = list[np.ndarray[Any, Any]]


def forward(model: Module, input: Any, keep_training: Collection[str]) -> Arrays:
    """The flat output of a copy of the model, in the mode of the exports."""
    twin = borrowed_copy(model)
    set_inference_mode(twin, keep_training)
    with seeded(), running(casts_input=True):
        return host_arrays(twin.forward(map_tensors(Tensor.clone, as_tensors(input))))


def host_arrays(value: Any) -> Arrays:
    return [np.array(ops.to_device(tensor.array, "cpu")) for tensor in tensors(as_tensors(value))]


@contextmanager
def seeded() -> Iterator[None]:
    """Gives the same random numbers each time, and leaves the user's stream where it was."""
    state = GENERATOR.state
    GENERATOR.seed(0)
    try:
        yield
    finally:
        GENERATOR.state = state
