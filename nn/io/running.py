"""Runs a model on input from a file, which may lack the batch axis or the element type that the model needs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nn.core import Module
from nn.core.nested import leaves, mapped
from nn.core.recording import record
from nn.errors import DeviceError, Error, UnsupportedError
from nn.io.networks import dtype_of


@dataclass
class Fitted:
    """A model's output, and the input as the model got it."""

    input: Any
    output: Any


def predict_fitted(
    model: Module,
    input: Any,
    *,
    add_batch: bool | None = None,
    is_image: bool = False,
    keep_training: Collection[str] = (),
) -> Fitted:
    """`predict` on the first form of the input that the model accepts. If there is none, the first error is raised.

    Unless `add_batch` decides, arrays are tried as they are and then as a batch of one, and an image the other way
    round. A batch axis that was added is taken off the output again.
    """
    batch_first = add_batch is None and is_image and not _mixes_samples(model, input)
    errors = []
    for batched in (batch_first, not batch_first) if add_batch is None else (add_batch,):
        for form in _forms(model, _repeated(input, 1) if batched else input):
            try:
                output = model.predict(form, keep_training=keep_training)
            except (DeviceError, UnsupportedError):
                raise
            except Error as error:
                errors.append(error)
            else:
                if not batched or add_batch or _is_batch(output, 1) or not _mixes_samples(model, input):
                    return Fitted(form, mapped(_only_sample, output) if batched else output)
    raise errors[0]


def _forms(model: Module, input: Any) -> Iterator[Any]:
    """The input itself, then with whole numbers in the model's type, and with named arrays as a list."""
    forms = [input]
    if any(isinstance(leaf, np.ndarray) and leaf.dtype.kind != "f" for leaf in leaves(input)):
        dtype = dtype_of(model)
        forms.append(mapped(lambda leaf: leaf.astype(dtype) if isinstance(leaf, np.ndarray) else leaf, input))
    yield from forms
    if isinstance(input, dict):
        yield from (list(map(form.get, input)) for form in forms)


def _repeated(input: Any, count: int) -> Any:
    return mapped(lambda x: np.broadcast_to(x, (count, *x.shape)) if isinstance(x, np.ndarray) else x, input)


def _is_batch(output: Any, count: int) -> bool:
    return all(leaf.shape[:1] == (count,) for leaf in leaves(output) if hasattr(leaf, "shape"))


def _only_sample(leaf: Any) -> Any:
    return leaf[0] if isinstance(leaf, np.ndarray) and leaf.ndim > 1 and len(leaf) == 1 else leaf


def _mixes_samples(model: Module, sample: Any) -> bool:
    """Whether the model takes a batch axis for something else, as one written for single samples may."""
    try:
        return not _is_batch(record(model, _repeated(sample, 2)).output, 2)
    except Error:
        return False
