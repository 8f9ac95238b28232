"""The options that several commands share."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from nn.cli.console import warn
from nn.core import Module
from nn.core.recording import MODE_GROUPS
from nn.image.scaling import MODES
from nn.io.extras import load_plugin
from nn.io.images import ImageFormat
from nn.io.networks import pick_network
from nn.io.serialization import Loaded, read
from nn.ops.backend import Device
from nn.t7.files import refuse_overwriting

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)


def shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[x,\s]\s*", text.strip("()[], ").lower())
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", size) for size in sizes):
        raise click.BadParameter(f"{text!r} is not positive sizes joined by x, such as 32x32")
    return tuple(map(int, sizes))


def nested_shape(text: str) -> Any:
    """A shape, or in braces a table of them, where 3*2x4 stands for three entries of 2x4."""
    if "{" not in text:
        return shape(text)

    def entries(found: re.Match[str]) -> str:
        return ",".join([json.dumps(shape(found[2]))] * int(found[1] or 1))

    lists = re.sub(r"(?:([1-9][0-9]{0,3})\s*\*\s*)?([0-9]+(?:\s*[xX]\s*[0-9]+)*)", entries, text)
    try:
        return json.loads(lists.replace("{", "[").replace("}", "]"))
    except (ValueError, RecursionError):
        raise click.BadParameter(f"{text!r} is not a table of shapes, such as '{{2x3, {{2x4, 2x4}}}}'") from None


def image_size(text: str) -> tuple[int, ...] | str:
    return text if text.startswith(("^", "*")) else shape(text)


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not numbers joined by commas, such as 0.485,0.456,0.406") from None


def load_plugins(context: click.Context, option: click.Parameter | None, paths: Sequence[Path]) -> None:
    context.meta.setdefault("plugins", []).extend(paths)
    for path in paths:
        load_plugin(path)


PLUGIN = click.Option(
    ["--plugin"],
    type=PATH,
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=load_plugins,
    help="Run a Python file of yours that registers classes. May be repeated.",
)


def open_project(context: click.Context, option: click.Parameter | None, paths: Sequence[Path]) -> None:
    """Every file that the command goes on to read is built with the project's classes."""
    context.meta["lua_paths"] = paths
    if paths:
        from nn.lua import Project

        project = context.meta["lua"] = Project(paths)
        context.with_resource(project.reading())

        @context.call_on_close
        def tell() -> None:
            if project.files or not context.meta.get("has_workers"):  # each of which tells of its own
                warn(f"Lua files run: {', '.join(map(str, project.files)) or 'none'}")


LUA = click.Option(
    ["--lua"],
    type=PATH,
    multiple=True,
    expose_value=False,
    callback=open_project,
    help="A project's folder, in which the model's own Lua classes are found, or a Lua file to run. May be repeated.",
)


def user_code() -> list[Path]:
    """What --plugin and --lua named."""
    meta = click.get_current_context().meta
    return [*meta["plugins"], *meta["lua_paths"]]


def protect_inputs(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuses an output that is a file which the command reads: one of the inputs, a plugin or a Lua file."""
    meta = click.get_current_context().meta
    refuse_overwriting([*inputs, *user_code(), *(meta["lua"].files if "lua" in meta else ())], outputs)


def _option_group(name: str, cls: Any, *options: Decorator) -> Decorator:
    """Adds the options, and hands them to the command as one dataclass under `name`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(**given: Any) -> Any:
            values = {field.name: given.pop(field.name) for field in fields(cls)}
            return function(**given, **{name: cls(**{k: v for k, v in values.items() if v is not None})})

        decorated: Callable[..., Any] = call
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


@dataclass(frozen=True)
class Reading:
    """How to open a model's file, and which network in it is meant."""

    key: str | None = None
    long_size: int | None = None
    allow_trailing: bool = False

    def file(self, path: Path, **options: Any) -> Loaded:
        """The whole file. The options are those of `nn.load`."""
        return read(path, long_size=self.long_size, allow_trailing=self.allow_trailing, **options)

    def network(self, path: Path, device: Device = "cpu") -> Module:
        return pick_network(self.file(path, device=device).value, self.key)


reading_options = _option_group(
    "reading",
    Reading,
    click.option("--key", metavar="KEY", help="Which network in a checkpoint table, such as protos.rnn or nets[2]."),
    click.option("--long-size", type=int, metavar="[4|8]", help="The bytes in a long.  [default: detected]"),
    click.option("--allow-trailing", is_flag=True, help="Accept bytes after the file's first value."),
)
"""Gives `reading: Reading`."""

image_options = _option_group(
    "images",
    ImageFormat,
    click.option(
        "--resize",
        type=image_size,
        metavar="WIDTHxHEIGHT",
        help="Images: resize them. One number gives a square. Lua's ^256 and *2/3 work too.",
    ),
    click.option(
        "--shorter-side", type=click.IntRange(1), metavar="N", help="Images: resize them so that the shorter side is N."
    ),
    click.option(
        "--filter",
        type=click.Choice([*MODES, "pillow"]),
        help="Images: resize with this mode of Lua's image.scale, or with Pillow's bilinear filter."
        "  [default: pillow for WIDTHxHEIGHT, otherwise bilinear]",
    ),
    click.option("--crop", type=shape, metavar="WIDTHxHEIGHT", help="Images: keep this much of the centre."),
    click.option(
        "--crop-rounding",
        type=click.Choice(["up", "down"]),
        help="Images: round the crop's corner up as fb.resnet.torch does, or down as image.crop does.  [default: up]",
    ),
    click.option(
        "--channels",
        type=click.IntRange(1, 4),
        metavar="N",
        help="Images: 1 grey, 3 colour, 2 or 4 with alpha.  [default: the first layer's]",
    ),
    click.option("--bgr", is_flag=True, help="Images: put blue first, as models from Caffe expect."),
    click.option("--scale", type=float, help="Images: the value of white, such as 255.  [default: 1]"),
    click.option("--mean", type=numbers, help="Images: subtract this after --scale. One number, or one a channel."),
    click.option("--std", type=numbers, help="Images: divide by this after --mean, such as 0.229,0.224,0.225."),
)
"""Gives `images: ImageFormat`."""

device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True, help="Where to compute."
)

keep_training_option = click.option(
    "--keep-training",
    type=click.Choice(MODE_GROUPS),
    multiple=True,
    help="Run these layers in training mode, as pix2pix needs. May be repeated.",
)

input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    type=nested_shape,
    metavar="SHAPE",
    multiple=True,
    help="The input's sizes, such as 1x3x224x224. Repeat it for a table of inputs. An inner table goes in braces: "
    "'{2x3, 2x5}', or '{16*3x64x64}' for 16 of one shape.",
)

jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Work on this many files at once."
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
