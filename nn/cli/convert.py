"""`t7 convert`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nn.cli.console import error_message, progress, say, warn
from nn.cli.options import PATH, Reading, input_shape_option, keep_training_option, protect_inputs, reading_options
from nn.errors import ArgumentError, MissingPackageError
from nn.export.checks import MismatchError
from nn.export.conversion import SUFFIXES, Conversion, convert, files_written
from nn.io.data import is_image, read_inputs
from nn.io.images import ImageFormat
from nn.io.networks import pick_network
from nn.io.running import predict_fitted

_DIFFERS, _UNUSABLE = 1, 2


@click.command(short_help="Convert to ONNX, PyTorch, weights or stock Torch7, and check the result.")
@click.argument("files", metavar="MODEL... OUT", type=PATH, nargs=-1)
@click.option("-o", "--output", type=PATH, metavar="OUT", help="Give OUT this way, in place of the last argument.")
@click.option(
    "--format",
    "--to",
    "suffix",
    type=click.Choice([suffix[1:] for suffix in SUFFIXES]),
    help="What to write into a folder.  [default: onnx]",
)
@click.option(
    "--input",
    "inputs",
    type=PATH,
    multiple=True,
    help="An example input: a .npy, .npz, .t7 or image file. Repeat it for a table of inputs.",
)
@input_shape_option
@keep_training_option
@click.option("--explicit-state", is_flag=True, help="Make the recurrent state further inputs and outputs.")
@click.option("--static", is_flag=True, help="Fix every size at the example's.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="The type to convert to.  [default: float32 for ONNX, and otherwise the model's]",
)
@click.option("--positional", is_flag=True, help="Name weights as convert_torch_to_pytorch did, such as 4.0.1.bias.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="FLOAT",
    help="The error allowed, as a share of the largest output.  [default: 1e-4, or 1e-8 in float64]",
)
@reading_options
def convert_command(
    files: Sequence[Path],
    output: Path | None,
    suffix: str | None,
    inputs: Sequence[Path],
    static: bool,
    reading: Reading,
    **options: Any,
) -> None:
    """Convert MODEL to the format that OUT's suffix names, and check the result against the original.

    \b
    .onnx                    ONNX
    .py                      PyTorch source, beside a .safetensors file
    .safetensors .npz .pth   the weights alone, of any model or data file
    .t7                      a model for Torch7 without other packages

    The input's shape is inferred unless --input or --input-shape gives it. If the results differ, nothing is
    written. With several models, OUT is a folder.
    """
    paths = [*files, output] if output else files
    if len(paths) < 2:
        raise click.UsageError("give a model and what to write, as in `t7 convert model.t7 model.onnx`")
    *models, output = paths
    targets = _targets(models, output, suffix, inputs)

    def converted(model: Path, target: Path) -> Conversion:
        value = reading.file(model).value
        if isinstance(value, str):  # which `convert` would take for a path
            raise ArgumentError("the file holds only a string")
        example = _example(pick_network(value, reading.key), inputs, options["keep_training"]) if inputs else None
        return convert(value, target, example, key=reading.key, dynamic=not static, **options)

    statuses: Counter[int] = Counter()
    for model, target in progress(list(zip(models, targets)), "Converting"):
        try:
            result = converted(model, target)
        except Exception as error:
            differs = isinstance(error, MismatchError)
            if isinstance(error, MissingPackageError) or (len(models) == 1 and not differs):
                raise
            statuses[_DIFFERS if differs else _UNUSABLE] += 1
            warn(f"{model} was not converted: {error_message(error)}")
        else:
            _report(result)
    if len(models) > 1:
        failures = f": {statuses[_DIFFERS]} differed, {statuses[_UNUSABLE]} could not be converted" if statuses else ""
        say(f"Converted {len(models) - statuses.total()} of {len(models)} files{failures}.")
    if statuses:
        raise SystemExit(max(statuses))


def _targets(models: Sequence[Path], output: Path, suffix: str | None, inputs: Sequence[Path]) -> list[Path]:
    """Where each model goes. All is settled before anything is written."""
    is_folder = output.is_dir() or not (output.suffix or output.exists())
    if not is_folder and len(models) > 1:
        raise ArgumentError(f"with several models, OUT must be a folder, and {output} is not")
    if not is_folder and suffix and output.suffix.lower() != f".{suffix}":
        raise ArgumentError(f"--format is for a folder of outputs; {output} names its own format")
    targets = [output / f"{model.stem}.{suffix or 'onnx'}" for model in models] if is_folder else [output]
    [(name, count)] = Counter(target.name.casefold() for target in targets).most_common(1)
    if count > 1:
        raise ArgumentError(f"{count} models would all be written as {name}; convert them one at a time")
    protect_inputs([*models, *inputs], [path for target in targets for path in files_written(target)])
    if not is_folder and output.suffix.lower() == ".t7" and output.exists():  # as from `t7 convert *.t7` without OUT
        raise ArgumentError(f"{output} exists, and may be an original; delete it, or choose another output")
    if is_folder:
        output.mkdir(parents=True, exist_ok=True)
    return targets


def _example(network: Any, inputs: Sequence[Path], keep_training: tuple[str, ...]) -> Any:
    """The input in the form in which `t7 run` would give it to the model."""
    given = read_inputs(inputs, ImageFormat().for_model(network))
    return predict_fitted(network, given, is_image=all(map(is_image, inputs)), keep_training=keep_training).input


def _report(result: Conversion) -> None:
    say(f"Wrote {' and '.join(map(str, result.files))}")
    for line in *result.checks, *result.notes:
        say(f"  {line}")
