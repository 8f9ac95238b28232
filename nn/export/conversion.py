"""From a file to a checked export of it, in one call."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nn.core import Module
from nn.core.copies import borrowed_copy
from nn.errors import ArgumentError
from nn.export.checks import Check, MismatchError, Target, checked
from nn.export.examples import cast, example_for
from nn.export.files import staged
from nn.export.onnx.runtime import load_onnx
from nn.export.onnx.writer import write_onnx
from nn.export.program import Program
from nn.export.weights import FORMATS, write_weights
from nn.io.loading import load
from nn.io.networks import pick_network, value_at
from nn.torch.types import kind_named

_TARGETS = {".onnx": Target(write_onnx, load_onnx)}
SUFFIXES = (*_TARGETS, *FORMATS)


@dataclass
class Conversion:
    """What `convert` wrote, how close that came to the original, and what its user should know."""

    files: list[Path] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert(
    source: Any,
    path: str | os.PathLike[str],
    example: Any = None,
    *,
    input_shapes: Sequence[Sequence[int]] = (),
    key: str | None = None,
    keep_training: Collection[str] = (),
    explicit_state: bool = False,
    dynamic: bool = True,
    dtype: Any = None,
    positional: bool = False,
    tolerance: float | None = None,
) -> Conversion:
    """Writes a .t7 file, or what was loaded from one, in the format that the suffix of `path` names, and checks it.

    The formats are .onnx, .py (PyTorch), .t7 (stock Torch7), and for weights alone .safetensors, .npz and .pth.
    A model is run against the original on `example`, or on random input of `input_shapes` or of an inferred shape,
    and at a second shape. If it differs, this raises MismatchError and leaves `path` as it was.

    `dtype` is "float32" or "float64". ONNX gets the first by default, and the others keep the model's own.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ArgumentError(f"cannot tell what to write to {path}: end its name in one of {', '.join(SUFFIXES)}")
    if example is not None and input_shapes:
        raise ArgumentError("give either an input or its shape, not both")
    if positional and suffix not in FORMATS:
        raise ArgumentError(f"positional names are for files of weights: {', '.join(FORMATS)}")
    if dtype not in (None, "float32", "float64", np.float32, np.float64):
        raise ArgumentError(f"dtype must be float32 or float64, got {dtype!r}")
    if isinstance(source, (str, os.PathLike)):
        if path.exists() and path.samefile(source):
            raise ArgumentError(f"{path} is the original, and would be overwritten; choose another output")
        source = load(source)
    result = Conversion()
    with staged(path) as draft:
        if suffix in FORMATS:
            value = pick_network(source, key) if positional else value_at(source, key or "")
            result.notes.append(_checked_weights(value, draft, positional, dtype))
        else:
            original = pick_network(source, key)
            model = _in_type(original, dtype or ("float32" if suffix == ".onnx" else None), result.notes)
            if example is None:
                example = example_for(model, input_shapes, keep_training)
            example = cast(example, kind_named(model.type()).dtype)
            program = Program(model, example, keep_training, explicit_state, dynamic)
            _TARGETS[suffix].write(program, draft)
            result.checks = checked(program, original, draft, _TARGETS[suffix], tolerance)
            result.notes += program.summary()
        result.files = sorted((path.with_name(file.name) for file in draft.parent.iterdir()), key=path.__ne__)
    return result


def _in_type(model: Module, dtype: Any, notes: list[str]) -> Module:
    own = kind_named(model.type()).dtype
    if dtype is None or own == dtype:
        return model
    notes.append(f"The model is {own}, and its export {np.dtype(dtype)}.")
    return borrowed_copy(model).type("torch.FloatTensor" if np.dtype(dtype) == np.float32 else "torch.DoubleTensor")


def _checked_weights(value: Any, path: Path, positional: bool, dtype: Any) -> str:
    weights = write_weights(value, path, positional, dtype)
    found = FORMATS[path.suffix.lower()].read(path)
    for name, array in weights.items():
        if name not in found or found[name].dtype != array.dtype or not np.array_equal(found[name], array, True):
            raise MismatchError(f"{name} does not read back as it was written")
    return f"{len(weights):,} tensors with {sum(x.size for x in weights.values()):,} elements, read back unchanged."
