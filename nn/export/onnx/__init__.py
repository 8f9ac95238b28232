"""A recorded graph as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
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
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    external_data: bool | None = None,
) -> None:
    """Writes `model`, in evaluate mode, as an ONNX file.

    Args:
        model: The network. It does not change.
        example: An input: an array, or a list or dict of them. Only its shapes and types are used.
        path: The file to write.
        keep_training: "batch_norm" and "dropout", to leave those layers in training mode.
        explicit_state: Whether the recurrent state becomes further inputs and outputs.
        dynamic: Whether sizes may differ from the example's, where the model lets them.
        input_names, output_names: Names for the first inputs and outputs, in the order of the flattened tables.
        external_data: Whether the weights go to `path` + ".data". By default they do near 2 GB and past it.
    """
    with replacing(path) as draft:
        program = Program(model, example, keep_training, explicit_state, dynamic, input_names, output_names)
        write_onnx(program, draft, external_data)
