"""A recorded graph as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from nn.core import Module
from nn.export.onnx.writer import write_onnx
from nn.export.program import Program
from nn.t7.files import replacing


def to_onnx(
    model: Module,
    example: Any,
    path: str | os.PathLike[str],
    *,
    keep_training: Collection[str] = (),
    explicit_state: bool = False,
    dynamic: bool = True,
    external_data: bool | None = None,
) -> None:
    """Writes `model`, in evaluate mode, as an ONNX file. Only the shapes and types of `example` are used.

    The weights go to `path` + ".data" if `external_data` is set, and by default if they are near 2 GB or more.
    """
    with replacing(path) as draft:
        write_onnx(Program(model, example, keep_training, explicit_state, dynamic), draft, external_data)
