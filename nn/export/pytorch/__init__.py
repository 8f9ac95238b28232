"""A recorded graph as PyTorch source, and as the module that this source makes.

`rewrites` prepares the graph. The table, in `tensors`, `layers` and `maps`, turns each node into `steps` of `code`.
`groups` and `structure` gather those into blocks, `forward` and `classes` write each block, and `source` the
whole file.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nn.core import Module
from nn.errors import ArgumentError
from nn.export.files import required, staged
from nn.export.program import Program
from nn.export.pytorch.running import build_pytorch, load_pytorch
from nn.export.pytorch.source import Source
from nn.export.pytorch.training import training_gaps

__all__ = ["build_pytorch", "load_pytorch", "to_pytorch", "to_pytorch_source", "write_pytorch"]


def to_pytorch(
    model: Module,
    example: Any,
    *,
    keep_training: Collection[str] = (),
    explicit_state: bool = False,
    dynamic: bool = True,
) -> Any:
    """`model` as a trainable torch.nn.Module in evaluation mode, with a copy of the weights.

    Only the shapes and types of `example` are used. The module's docstring describes its inputs and outputs.
    A layer that Torch7 trains in a way that PyTorch's does not gives a warning.
    """
    module = build_pytorch(Program(model, example, keep_training, explicit_state, dynamic))
    for gap in training_gaps(model):
        warnings.warn(gap, stacklevel=2)
    return module


def to_pytorch_source(
    model: Module,
    example: Any,
    path: str | os.PathLike[str],
    *,
    keep_training: Collection[str] = (),
    explicit_state: bool = False,
    dynamic: bool = True,
) -> None:
    """Writes the source of `to_pytorch`'s module to a .py file, and its weights to a .safetensors file beside it."""
    with staged(path) as draft:
        write_pytorch(Program(model, example, keep_training, explicit_state, dynamic), draft)


def write_pytorch(program: Program, path: Path) -> None:
    if path.suffix != ".py":
        raise ArgumentError(f"the name of a file of PyTorch source must end in .py, got {path.name}")
    safetensors, source = required("safetensors.numpy", "Exporting to PyTorch"), Source(program)
    safetensors.save_file(source.weights(), path.with_suffix(".safetensors"), metadata={"format": "pt"})
    path.write_text(source.text(), encoding="utf-8", newline="\n")
