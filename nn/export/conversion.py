"""From a file to a checked export of it, in one call."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nn.contrib import to_stock
from nn.core import Module, UnknownModule
from nn.core.copies import borrowed_copy
from nn.errors import ArgumentError, Error, FormatError, printable
from nn.export.checks import Check, MismatchError, Target, checked, runner_for
from nn.export.inputs import cast, example_for, other_ranks
from nn.export.onnx.writer import load_onnx, write_onnx
from nn.export.original import forward
from nn.export.program import Program
from nn.export.pytorch.source import load_pytorch, write_pytorch
from nn.export.weights import FORMATS, Weights, named_weights, refuse_breaking_pair, write_weights
from nn.io.data import checked_suffix, refuse_expansion
from nn.io.networks import check_nesting, dtype_of, find_networks, pick_network, refusing_damage, value_at
from nn.io.serialization import load, save
from nn.t7.files import refuse_overwriting, replacing
from nn.t7.traverse import walk
from nn.torch.types import kind_of

_TARGETS = {
    ".onnx": Target("ONNX Runtime", write_onnx, load_onnx),
    ".py": Target("PyTorch", write_pytorch, load_pytorch),
}
SUFFIXES = (*_TARGETS, *FORMATS, ".t7")


@dataclass
class Conversion:
    """What `convert` wrote, how close that came to the original, and what its user should know.

    Args:
        files: The output, and then any file of weights beside it.
        checks: Each input that was tried, with its `error` and the error `allowed`.
        notes: Sentences on the inputs and outputs, and on what the export takes for granted.
    """

    files: list[Path] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert(
    source: Any,
    path: str | os.PathLike[str],
    example: Any = None,
    *,
    input_shapes: Sequence[Any] = (),
    key: str | None = None,
    keep_training: Collection[str] = (),
    explicit_state: bool = False,
    dynamic: bool = True,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dtype: Any = None,
    positional: bool = False,
    split_rnn: bool = False,
    tolerance: float | None = None,
) -> Conversion:
    """Writes a .t7 file, or what was loaded from one, in the format that the suffix of `path` names, and checks it.

    The formats are .onnx, .py (PyTorch), .t7 (stock Torch7), and for weights alone .safetensors, .npz and .pth.
    A model is run against the original on `example`, or on random input of `input_shapes` or of an inferred shape,
    and at a second shape. If it differs, this raises MismatchError and leaves `path` as it was.

    Args:
        source: The path of a .t7 file, or what `nn.load` gave.
        path: The file to write.
        example: An input: an array, or a list or dict of them.
        input_shapes: In place of an example, a shape for each input, such as [(1, 3, 224, 224)]. A list of shapes
            in the place of one is a nested table.
        key: Which network or part of a checkpoint, such as "protos.rnn".
        keep_training: "batch_norm" and "dropout", to leave those layers in training mode.
        explicit_state: Whether the recurrent state becomes further inputs and outputs.
        dynamic: Whether sizes may differ from the example's, where the model lets them.
        input_names, output_names: Names for the first inputs and outputs, in the order of the flattened tables.
        dtype: "float32" or "float64". ONNX gets the first by default, and the others keep the model's own.
        positional: Whether weights get the names of convert_torch_to_pytorch, which count from 0.
        split_rnn: For weights alone, whether a cudnn recurrent layer's flat weight becomes named matrices.
        tolerance: The error allowed, as a share of the largest output. By default 1e-4, or 1e-8 in float64.
    """
    path = Path(path)
    suffix = checked_suffix(path, SUFFIXES)
    for option, given, formats in [
        ("positional", positional, [*FORMATS]),
        ("split RNN", split_rnn, [*FORMATS]),
        ("explicit state", explicit_state, [*_TARGETS]),
        ("of names", input_names or output_names, [*_TARGETS]),
        ("dtype", dtype is not None, [*_TARGETS, *FORMATS]),
    ]:
        if given and suffix not in formats:
            raise ArgumentError(f"the option {option} is for {', '.join(formats)}, and not for {suffix}")
    if example is not None and input_shapes:
        raise ArgumentError("give either an input or its shape, not both")
    if dtype not in (None, "float32", "float64", np.float32, np.float64):
        raise ArgumentError(f"dtype must be float32 or float64, got {dtype!r}")
    if isinstance(source, (str, os.PathLike)):
        refuse_overwriting([Path(source)], files_written(path))
        source = load(source)
    refuse_breaking_pair(path)

    trial = _Trial(example, input_shapes, keep_training, explicit_state, dynamic, input_names, output_names, tolerance)
    with replacing(path) as draft, refusing_damage():
        if suffix in _TARGETS:
            dtype = "float32" if dtype is None and suffix == ".onnx" else dtype  # runtimes lack much in double
            result = _to_program(pick_network(source, key), draft, trial, dtype)
        else:
            value = pick_network(source, key) if positional else value_at(source, key or "")
            if suffix == ".t7":
                result = _to_t7(value, draft, trial)
            else:
                result = _to_weights(value, draft, positional, dtype, split_rnn)
        result.files = sorted((path.with_name(file.name) for file in draft.parent.iterdir()), key=path.__ne__)
    return result


def files_written(path: Path) -> list[Path]:
    """`path`, and the file of weights that a conversion may write beside it."""
    companions = {".py": [path.with_suffix(".safetensors")], ".onnx": [path.with_name(f"{path.name}.data")]}
    return [path, *companions.get(path.suffix.lower(), [])]


class _Trial(NamedTuple):
    """How a model is recorded and checked."""

    example: Any
    input_shapes: Sequence[Any]
    keep_training: Collection[str]
    explicit_state: bool
    dynamic: bool
    input_names: Sequence[str]
    output_names: Sequence[str]
    tolerance: float | None

    def program(self, model: Module) -> Program:
        given = example_for(model, self.input_shapes, self.keep_training) if self.example is None else self.example
        options = self.keep_training, self.explicit_state, self.dynamic, self.input_names, self.output_names
        return Program(model, cast(given, dtype_of(model)), *options)


def _to_program(original: Module, path: Path, trial: _Trial, dtype: Any) -> Conversion:
    refuse_expansion(named_weights(original).values(), original)
    model, notes, target = original, [], _TARGETS[path.suffix.lower()]
    parameters = [tensor for module in original.listModules() for tensor in module.own_parameters().values()]
    types = {dtype_of(original), *(tensor.dtype for tensor in parameters)}
    if dtype is not None and types != {np.dtype(dtype)}:
        model = borrowed_copy(original).type(kind_of(dtype, "cpu").tensor_name)
        notes.append(f"The model is {' and '.join(sorted(map(str, types)))}, and its export {dtype_of(model)}.")
    program = trial.program(model)
    if trial.example is None and not trial.input_shapes:
        notes += other_ranks(model, program.example[0] if program.has_state else program.example, trial.keep_training)
    caveats = target.write(program, path)
    checks = checked(program, original, runner_for(program, path, target), trial.tolerance)
    return Conversion(checks=checks, notes=notes + program.summary() + caveats)


def _to_t7(value: Any, path: Path, trial: _Trial) -> Conversion:
    refuse_expansion(named_weights(value).values(), value)
    networks = find_networks(value)
    for network in networks.values():
        check_nesting(network)
    stock, result = to_stock(value), Conversion()
    save(path, stock.value)
    written = load(path)
    if _count_unknown(written) > _count_unknown(stock.value):
        raise FormatError("a layer does not read back as its class, so its fields may be damaged")
    for lead, counts in ("Replaced by stock classes", stock.replaced), ("Still needs the package of", stock.kept):
        if counts:
            result.notes.append(f"{lead}: {', '.join(f'{printable(name)} ({n})' for name, n in counts.items())}.")
    for key, network in networks.items():
        try:
            program = trial.program(network)
        except Error as error:
            if trial.example is not None or trial.input_shapes:
                raise
            result.notes.append(f"{key or 'The network'} was not run: {error}".partition("\n")[0])
            continue
        run = partial(forward, pick_network(written, key), keep_training=trial.keep_training)
        result.checks += checked(program, network, run, trial.tolerance)
    result.notes.append(_read_back(named_weights(written), named_weights(stock.value)))
    return result


def _count_unknown(value: Any) -> int:
    return sum(isinstance(item, UnknownModule) for item in walk(value))


def _to_weights(value: Any, path: Path, positional: bool, dtype: Any, split_rnn: bool) -> Conversion:
    weights = write_weights(value, path, positional, dtype, split_rnn)
    return Conversion(notes=[_read_back(FORMATS[path.suffix.lower()].read(path), weights)])


def _read_back(found: Weights, weights: Weights) -> str:
    for name, array in weights.items():
        if name not in found or found[name].dtype != array.dtype or not np.array_equal(found[name], array, True):
            raise MismatchError(f"{name} does not read back as it was written")
    return f"Tensors read back unchanged: {len(weights):,}, with {sum(x.size for x in weights.values()):,} elements."
