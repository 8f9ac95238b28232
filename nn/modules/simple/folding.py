"""Notices when a reshape cuts an image into several samples, as it does when a model is given too large an image.

Torch7 runs such a model without a word, and every number that comes out is meaningless.
"""

from __future__ import annotations

import inspect
import warnings
from math import prod

from nn import ops
from nn.core import Module
from nn.core.predict import predicted
from nn.errors import ShapeError
from nn.ops import Shape
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor


def warn_if_folded(layer: Module, before: Shape, after: Shape, *, open_batch: bool) -> None:
    """Warns if the first dimension of `after`, a batch that the layer inferred, has more samples than `before` images.

    Args:
        layer: The running layer.
        before, after: The sizes of its input and output.
        open_batch: Whether the batch was asked for with -1, as it is where a fold is meant.
    """
    images = before[0] if len(before) > 3 else 1
    if len(before) < 3 or len(after) < 2 or after[0] <= images or after[-2:] == before[-2:]:
        return
    sample = prod(after[1:])
    # Whole rows, planes or time steps, or equal parts of a row.
    regular = before[-1] % sample == 0 or any(sample == prod(before[axis:]) for axis in range(len(before)))
    if regular and open_batch:
        return
    callers, predicting = _callers()
    if RECORDER.get() is not None and not predicting:  # a search for the input's size tries many
        return
    if regular and not _follows_maps(callers, before):  # a batch of matrices looks like one image
        return
    folded = "one image" if images == 1 else f"{images} images"
    report = ShapeError(
        f"folds {folded} of {ops.describe(before[1:] if len(before) > 3 else before)} "
        f"into {after[0]} samples of {ops.describe(after[1:])}; the model was probably made for a smaller input"
    )
    for module in callers or [layer]:
        module.locate(report)
    warnings.warn(str(report), stacklevel=2)


def _callers() -> tuple[list[Module], bool]:
    """The running modules, innermost first, and whether `predict` runs them. Only the stack knows either."""
    modules: dict[Module, None] = {}
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not predicted.__code__:
        if frame.f_code.co_name == "updateOutput" and isinstance(module := frame.f_locals.get("self"), Module):
            modules[module] = None
        frame = frame.f_back
    return list(modules), frame is not None


def _follows_maps(callers: list[Module], shape: Shape) -> bool:
    """Whether a spatial layer before the innermost caller gave maps of this shape."""
    for module in callers[-1].listModules() if callers else ():
        if module is callers[0]:
            break
        is_spatial = "Spatial" in module.typename() and isinstance(module.output, Tensor)
        if is_spatial and tuple(map(ops.example, module.output.shape)) == shape:
            return True
    return False
