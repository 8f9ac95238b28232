"""A recorded graph as PyTorch source, and as the module that this source makes.

`rewrites` prepares the graph. The table, in `tensors` and `layers`, turns each node into `steps` of `code`.
`structure` gathers those into blocks, `classes` writes each block, and `source` the whole file.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from nn.core import Module
from nn.export.program import Program
from nn.export.pytorch.origins import ORIGINS, Origin
from nn.export.pytorch.source import Source, write_pytorch
from nn.export.pytorch.training import training_gaps
from nn.t7.files import replacing


def to_pytorch(
    model: Module,
    example: Any,
    *,
    keep_training: Collection[str] = (),
    explicit_state: bool = False,
    dynamic: bool = True,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
) -> Any:
    """`model` as a trainable torch.nn.Module in evaluation mode, with a copy of the weights.

    The module's docstring describes its inputs and outputs.
    A layer that Torch7 trains in a way that PyTorch's does not gives a warning.

    Args:
        model: The network. It does not change.
        example: An input: an array, or a list or dict of them. Only its shapes and types are used.
        keep_training: "batch_norm" and "dropout", to leave those layers in training mode.
        explicit_state: Whether the recurrent state becomes further inputs and outputs.
        dynamic: Whether sizes may differ from the example's, where the model lets them.
        input_names, output_names: Names for the first inputs and outputs, in the order of the flattened tables.
    """
    program = Program(model, example, keep_training, explicit_state, dynamic, input_names, output_names)
    module = Source(program).module()
    record = partial(Program, keep_training=keep_training, explicit_state=explicit_state, dynamic=dynamic)
    ORIGINS[module] = Origin(record, model, example)
    for gap in training_gaps(program.model, program.recording.parameter_readers):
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
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
) -> None:
    """Writes the source of `to_pytorch`'s module to a .py file, and its weights to a .safetensors file beside it.

    Args:
        model: The network. It does not change.
        example: An input: an array, or a list or dict of them. Only its shapes and types are used.
        path: The .py file to write.
        keep_training: "batch_norm" and "dropout", to leave those layers in training mode.
        explicit_state: Whether the recurrent state becomes further inputs and outputs.
        dynamic: Whether sizes may differ from the example's, where the model lets them.
        input_names, output_names: Names for the first inputs and outputs, in the order of the flattened tables.
    """
    with replacing(path) as draft:
        write_pytorch(Program(model, example, keep_training, explicit_state, dynamic, input_names, output_names), draft)
