"""`t7 convert`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from nn.cli.console import progress_bar, say, warn
from nn.cli.options import (
    PATH,
    Reading,
    input_shape_option,
    jobs_option,
    keep_training_option,
    protect_inputs,
    reading_options,
    user_code,
)
from nn.cli.workers import executor_for
from nn.errors import ArgumentError
from nn.export.batch import Outcome, Status, convert_file, convert_many
from nn.export.checks import MismatchError
from nn.export.conversion import SUFFIXES, Conversion, files_written

_DIFFERS, _UNUSABLE = 1, 2
_NOT_CONVERTED: dict[Status, str] = {
    "skipped": "skipped as already converted",
    "data": "held no network",
    "differs": "differed",
    "failed": "could not be converted",
}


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
@click.option("--input-name", "input_names", metavar="NAME", multiple=True, help="Name the next input of the export.")
@click.option("--output-name", "output_names", metavar="NAME", multiple=True, help="Name its next output.")
@keep_training_option
@click.option("--explicit-state", is_flag=True, help="Make the recurrent state further inputs and outputs.")
@click.option("--static", is_flag=True, help="Fix every size at the example's.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="The type to convert to.  [default: float32 for ONNX, and otherwise the model's]",
)
@click.option("--positional", is_flag=True, help="Name weights as convert_torch_to_pytorch did, such as 4.0.1.bias.")
@click.option("--split-rnn", is_flag=True, help="Write a cudnn RNN's flat weight as matrices with PyTorch's names.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="FLOAT",
    help="The error allowed, as a share of the largest output.  [default: 1e-4, or 1e-8 in float64]",
)
@jobs_option
@reading_options
def convert_command(
    files: Sequence[Path],
    output: Path | None,
    suffix: str | None,
    inputs: Sequence[Path],
    static: bool,
    jobs: int,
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
    written.

    With several models, or a folder of them, OUT is a folder. Converting a folder again skips the files that were
    converted with the same options and have not changed.
    """
    paths = [*files, output] if output else files
    if len(paths) < 2:
        raise click.UsageError("give a model and what to write, as in `t7 convert model.t7 model.onnx`")
    *models, output = paths
    options |= {"dynamic": not static, **asdict(reading)}
    is_many = len(models) > 1 or models[0].is_dir()
    is_folder = output.is_dir() or not (output.suffix or output.exists())
    if is_many and not is_folder:
        raise ArgumentError(f"with several models, OUT must be a folder, and {output} is not")
    if is_many:
        _convert_many(models, output, suffix or "onnx", jobs, inputs=inputs, depends_on=user_code(), **options)
        return
    model = models[0]
    target = output / f"{model.stem}.{suffix or 'onnx'}" if is_folder else output
    if suffix and target.suffix.lower() != f".{suffix}":
        raise ArgumentError(f"--format is for a folder of outputs; {output} names its own format")
    protect_inputs([model, *inputs], files_written(target))
    if is_folder:
        output.mkdir(parents=True, exist_ok=True)
    elif output.suffix.lower() == ".t7" and output.exists():  # as from `t7 convert *.t7` without OUT
        raise ArgumentError(f"{output} exists, and may be an original; delete it, or choose another output")
    try:
        _report(convert_file(model, target, inputs, options))
    except MismatchError as error:
        warn(f"{model} was not converted: {error}")
        raise SystemExit(_DIFFERS) from None


def _convert_many(models: Sequence[Path], folder: Path, suffix: str, jobs: int, **options: Any) -> None:
    def tell(outcome: Outcome, total: int) -> None:
        if outcome.conversion:
            _report(outcome.conversion)
        elif outcome.error:
            cause, _, advice = outcome.error.partition("\n\n")
            if advice and outcome.source not in models:  # pages of it, which a whole archive would repeat
                advice = "Convert it alone for advice."
            warn(f"{outcome.source} was not converted: {cause}\n{advice}".rstrip())
        elif outcome.status == "data":
            say(f"Left out {outcome.source}, which holds no network")
        advance(total)

    with executor_for(models, jobs) as executor, progress_bar("Converting") as advance:
        outcomes = convert_many(models, folder, suffix, executor=executor, progress=tell, **options)
    counts = Counter(outcome.status for outcome in outcomes)
    rest = ", ".join(f"{counts[status]} {words}" for status, words in _NOT_CONVERTED.items() if counts[status])
    say(f"Converted {counts['converted']} of {len(outcomes)} files{f': {rest}' if rest else ''}.")
    if counts["failed"] or counts["differs"]:
        raise SystemExit(_UNUSABLE if counts["failed"] else _DIFFERS)


def _report(result: Conversion) -> None:
    say(f"Wrote {' and '.join(map(str, result.files))}")
    for line in *result.checks, *result.notes:
        say(f"  {line}")
