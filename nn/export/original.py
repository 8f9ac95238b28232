"""The model's own results, which an export must match."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nn.core import Module
from nn.core.calls import running
from nn.core.copies import borrowed_copy
from nn.core.nested import as_tensors, map_tensors, tensors
from nn.core.recording import set_inference_mode
from nn.ops import fast
from nn.ops.generator import seeded
from nn.testing.compare import host_array
from nn.torch import Tensor

Arrays = list[np.ndarray[Any, Any]]

SEED = 0


def forward(model: Module, input: Any, keep_training: Collection[str]) -> Arrays:
    """The flat output of a copy of the model, in the mode of the exports."""
    twin = borrowed_copy(model)
    set_inference_mode(twin, keep_training)
    with seeded(SEED), fast.disabled(), running(casts_input=True):
        return host_arrays(twin.forward(map_tensors(Tensor.clone, as_tensors(input))))


@contextmanager
def unwarned() -> Iterator[None]:
    """For a run on input of our own making, about which a warning would only mislead."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def host_arrays(value: Any) -> Arrays:
    return [np.array(host_array(tensor)) for tensor in tensors(as_tensors(value))]
