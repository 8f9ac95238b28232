"""`t7 run`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from nn.cli.console import progress_bar, say, warn
from nn.cli.options import (
    PATH,
    Reading,
    device_option,
    image_options,
    keep_training_option,
    numbers,
    protect_inputs,
    reading_options,
)
from nn.core import Module
from nn.core.nested import summary
from nn.core.unknown import expect_known_classes
from nn.errors import (
    ArgumentError,
    DeviceError,
    Error,
    MissingPackageError,
    ShapeError,
    UnsupportedError,
    error_message,
)
from nn.io.data import SUFFIXES, is_image, read_inputs, write_output
from nn.io.images import ImageFormat
from nn.io.networks import value_at
from nn.io.running import Job, plan_jobs, predict_fitted
from nn.ops import fast
from nn.ops.backend import Device


@click.command(short_help="Run a model on arrays, images or a folder of them.")
@click.argument("model", type=PATH)
@click.argument("inputs", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, required=True, help="A .npy, .npz, .t7 or image file, or a folder.")
@click.option(
    "--format",
    "suffix",
    type=click.Choice([suffix[1:] for suffix in SUFFIXES]),
    metavar="SUFFIX",
    help="What to write into a folder, such as png.  [default: npy, or npz for a table]",
)
@click.option("--select", metavar="KEY", help="Keep one entry of a table output, such as 2.")
@click.option("--batch/--no-batch", default=None, help="Whether to add a batch axis.  [default: as the model needs]")
@image_options
@click.option(
    "--output-range",
    type=numbers,
    metavar="BLACK,WHITE",
    help="The range of an image output.  [default: undo --std, --mean and --scale]",
)
@click.option("--explain", "explains", is_flag=True, help="Also print which path and which kernels ran.")
@click.option("--profile", "profiles", is_flag=True, help="Also print each layer's time, and whether kernels ran it.")
@keep_training_option
@device_option
@reading_options
def run_command(
    model: Path,
    inputs: Sequence[Path],
    output: Path,
    suffix: str | None,
    select: str | None,
    batch: bool | None,
    images: ImageFormat,
    output_range: tuple[float, ...] | None,
    explains: bool,
    profiles: bool,
    keep_training: tuple[str, ...],
    device: Device,
    reading: Reading,
) -> None:
    """Run MODEL in evaluate mode and write its output.

    An INPUT is a .npy, .npz or .t7 file, or an image. Several make one table, for a model with several inputs.
    If an INPUT is a folder, or the output is, the model runs once for each file.

    \b
    t7 run model.t7 x.npy -o y.npy
    t7 run model.t7 cat.jpg --shorter-side 256 --filter bicubic --crop 224 -o scores.npy
    t7 run model.t7 photos/ -o painted/ --format png
    """
    jobs = plan_jobs(model, inputs, output, suffix)
    read = [model, *(path for job in jobs for path in job.inputs)]
    protect_inputs(read, [path for job in jobs for path in job.possible_outputs()])
    if images != ImageFormat() and not any(is_image(path) for job in jobs for path in (*job.inputs, job.output)):
        raise ArgumentError("--resize, --crop, --channels, --bgr, --scale, --mean and --std apply only to images")
    written_as = images if output_range is None else images.with_range(output_range)
    network = reading.network(model, device)
    images = images.for_model(network)

    explained: set[str] = set()

    def run(job: Job) -> str:
        input = read_inputs(job.inputs, images)
        of_images = all(map(is_image, job.inputs))
        with fast.expecting(len(jobs)), _with_shape_advice(network, input, of_images):
            fitted = predict_fitted(network, input, add_batch=batch, is_image=of_images, keep_training=keep_training)
            if (explains or profiles) and summary(fitted.input) not in explained:
                explained.add(summary(fitted.input))
                report = network.profile if profiles else network.explain
                say(str(report(fitted.input, keep_training=keep_training)))
        result = fitted.output if select is None else value_at(fitted.output, select)
        path = job.output_for(result)
        write_output(path, result, written_as)
        return f"Wrote {path}: an output of {summary(result)}, from an input of {summary(fitted.input)}"

    if jobs[0].output == output:
        say(run(jobs[0]))
        return
    failures = 0
    with progress_bar("Running") as advance:
        for job in jobs:
            try:
                run(job)
            except (DeviceError, MissingPackageError, UnsupportedError):
                raise  # every other file would fail too
            except (Error, OSError) as error:
                failures += 1
                warn(f"{job.inputs[0]} failed: {error_message(error)}")
            advance(len(jobs))
    say(f"Wrote {len(jobs) - failures} of {len(jobs)} outputs to {output}")
    if failures:
        raise ArgumentError(f"{failures} of {len(jobs)} inputs failed")


@contextmanager
def _with_shape_advice(network: Module, input: Any, of_images: bool) -> Iterator[None]:
    """Adds what to try to an error about the input's shape."""
    try:
        yield
    except ShapeError as error:
        expect_known_classes(network)  # or the user would mend the input, only to be refused then
        shape: tuple[int, ...] = getattr(input, "shape", ())
        if of_images:
            error.advice = f"The model got {summary(input)}, channels first. --resize and --channels change that."
        elif len(shape) > 2 and shape[-1] <= 4 < shape[-3]:
            error.advice = "If this is an image, put its channels before its height and width, as Torch7 does."
        raise
