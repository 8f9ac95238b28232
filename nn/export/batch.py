"""Converts many files into a folder, and remembers which are done."""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nn._version import __version__
from nn.errors import ArgumentError
from nn.export.checks import MismatchError
from nn.export.conversion import SUFFIXES, Conversion, convert, files_written
from nn.export.weights import FORMATS, SOURCE_HEADING, named_weights
from nn.io.archives import COMPRESSED_SUFFIXES, Paths, Progress, as_paths, files_in, is_checkpoint, run_each
from nn.io.data import checked_suffix, is_image, read_inputs
from nn.io.images import ImageFormat
from nn.io.networks import find_networks, pick_network
from nn.io.running import predict_fitted
from nn.io.serialization import load
from nn.t7.files import discard_drafts, refuse_overwriting, replacing

Status = Literal["converted", "skipped", "data", "differs", "failed"]

_LOAD_OPTIONS = ("lua", "long_size", "byte_order", "allow_trailing", "max_decompressed")
_BLOCK = 1 << 20
_ONE_AT_A_TIME = threading.Lock()  # a check draws from Torch7's random stream, of which a process has one


@dataclass
class Outcome:
    """What became of one file.

    Args:
        source: The file.
        target: Where its conversion belongs.
        status: "converted"; "skipped", as an earlier call converted it; "data", for a file in a folder that holds no
            network to export, nor tensors for a format of weights; "differs", if the check failed; or "failed".
        conversion: What was written and checked, if it was converted.
        error: Why it differs or failed.
    """

    source: Path
    target: Path
    status: Status
    conversion: Conversion | None = None
    error: str | None = None


class _Job(NamedTuple):
    source: Path
    target: Path
    is_named: bool
    obstacle: str | None = None


def convert_many(
    paths: Paths,
    folder: str | Path,
    format: str = "onnx",
    *,
    executor: Executor | None = None,
    progress: Progress[Outcome] | None = None,
    inputs: Paths = (),
    depends_on: Paths = (),
    **options: Any,
) -> list[Outcome]:
    """Converts and checks each file as `convert` does, and gives its outcome, in order. A failure stops no other.

    A file that is named is always converted. One that is found in a folder keeps its subfolder, and is skipped if it
    was converted before with the same options and neither it nor its output has changed since.

    Args:
        paths: Files, and folders to search at any depth for Torch7 files.
        folder: Where to write. It is made if need be.
        format: The outputs' suffix: "onnx", "py", "safetensors", "npz", "pth" or "t7".
        executor: Any `concurrent.futures.Executor` whose workers can reach the files. A process converts one file at
            a time, so threads gain nothing. Without one, they are converted here.
        progress: Called with each outcome as it is done, and the number of files.
        inputs: The files of an example input, as `t7 run` reads them.
        depends_on: Further files, such as your own ports of classes, a change to which means converting again.
        **options: Those of `convert`, and `nn.load`'s `long_size`, `byte_order`, `allow_trailing`,
            `max_decompressed` and, as paths, `lua`.
    """
    folder, inputs = Path(folder), as_paths(inputs)
    jobs = _planned(as_paths(paths), folder, checked_suffix(Path(f"output.{format}"), SUFFIXES))
    lua_paths = as_paths(options.get("lua") or ())
    shared = [*inputs, *as_paths(depends_on), *lua_paths]
    shared = [file for path in shared for file in (sorted(path.rglob("*.lua")) if path.is_dir() else [path])]
    written = [path for job in jobs for path in files_written(job.target)]
    refuse_overwriting([*shared, *(job.source for job in jobs)], written)
    folder.mkdir(parents=True, exist_ok=True)
    recipe = _digest(__version__.encode() + pickle.dumps(sorted(options.items())), shared)
    outcomes = run_each(partial(_outcome, recipe, inputs, options), _failure, jobs, executor, progress)
    discard_drafts(job.target for job in jobs)
    return outcomes


def convert_file(source: Path, target: Path, inputs: Sequence[Path], options: Mapping[str, Any]) -> Conversion:
    """`convert`, with the example in files and with options for reading. See `convert_many`."""
    return _converted(_loaded(source, options), target, inputs, options)


def _loaded(source: Path, options: Mapping[str, Any]) -> Any:
    return load(source, **{name: value for name, value in options.items() if name in _LOAD_OPTIONS})


def _converted(value: Any, target: Path, inputs: Sequence[Path], options: Mapping[str, Any]) -> Conversion:
    if isinstance(value, str):  # which `convert` would take for a path
        raise ArgumentError("the file holds only a string")
    options = {name: option for name, option in options.items() if name not in _LOAD_OPTIONS}
    if inputs:  # in the form in which `t7 run` would give them to the model
        network = pick_network(value, options.get("key"))
        given, of_images = read_inputs(inputs, ImageFormat().for_model(network)), all(map(is_image, inputs))
        fitted = predict_fitted(network, given, is_image=of_images, keep_training=options.get("keep_training", ()))
        options["example"] = fitted.input
    return convert(value, target, **options)


# Where each file goes


def _planned(paths: Sequence[Path], folder: Path, suffix: str) -> list[_Job]:
    jobs = []
    for path in paths:
        jobs += _found_in(path, folder, suffix) if path.is_dir() else [_Job(path, folder / (path.stem + suffix), True)]
    counts = Counter(str(job.target).casefold() for job in jobs)
    for place, job in enumerate(jobs):
        if (count := counts[str(job.target).casefold()]) > 1:
            clash = f"{count} models would all be written as {job.target.name}; convert them one at a time"
            if job.is_named:
                raise ArgumentError(clash)
            jobs[place] = job._replace(obstacle=clash)
    return jobs


def _found_in(archive: Path, folder: Path, suffix: str) -> list[_Job]:
    """The outputs mirror the archive. Where files differ only in their suffixes, they keep those."""
    files, outputs = files_in(archive), folder.resolve()
    if archive.resolve() in outputs.parents or archive.absolute() in folder.absolute().parents:
        files = [file for file in files if outputs not in file.parent.resolve().joinpath(file.name).parents]
    sources = [file.relative_to(archive) for file in files if is_checkpoint(file)]
    if not sources:
        raise ArgumentError(f"{archive} holds no Torch7 file; `t7 inspect` shows what it holds")
    stems = Counter(str(_stem(source)).casefold() for source in sources)
    names = [_stem(source) if stems[str(_stem(source)).casefold()] == 1 else source for source in sources]
    return [_Job(archive / source, folder / f"{name}{suffix}", False) for source, name in zip(sources, names)]


def _stem(path: Path) -> Path:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path).with_suffix("")


# One file, in a worker


def _outcome(recipe: bytes, inputs: Sequence[Path], options: Mapping[str, Any], job: _Job) -> Outcome:
    source, target = job.source, job.target
    if job.obstacle:
        return _failure(job, job.obstacle)
    stamp = target.with_name(f".{target.name}.sha256")
    origin = b"" if job.is_named else _digest(recipe, [source])
    with suppress(OSError):
        if not job.is_named and stamp.read_bytes() == _stamp_of(origin, target):
            return Outcome(source, target, "skipped")
    if not (job.is_named or stamp.exists()) and _may_be_original(target):
        raise ArgumentError(f"{target} exists, and may be an original; delete it, or choose another output")
    with _ONE_AT_A_TIME:
        value = _loaded(source, options)
        if not job.is_named and _has_nothing_for(target.suffix, value):
            return Outcome(source, target, "data")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            conversion = _converted(value, target, inputs, options)
        except MismatchError as error:
            return Outcome(source, target, "differs", error=str(error))
    if not job.is_named:
        with replacing(stamp) as draft:
            draft.write_bytes(_stamp_of(origin, target))
    return Outcome(source, target, "converted", conversion)


def _has_nothing_for(suffix: str, value: Any) -> bool:
    if find_networks(value):
        return False
    return not named_weights(value) if suffix in FORMATS else suffix != ".t7"


def _may_be_original(target: Path) -> bool:
    if target.suffix == ".py" and target.is_file():
        return SOURCE_HEADING.encode() not in target.read_bytes()
    return target.suffix == ".t7" and target.exists()


def _failure(job: _Job, error: str) -> Outcome:
    return Outcome(job.source, job.target, "failed", error=error)


def _stamp_of(origin: bytes, target: Path) -> bytes:
    """Covers contents and not dates: the checkpoints of one run have one size, and often one date."""
    return _digest(origin, filter(Path.exists, files_written(target)))


def _digest(start: bytes, files: Iterable[Path]) -> bytes:
    digest = hashlib.sha256(start)
    for path in files:
        with path.open("rb") as file:
            while block := file.read(_BLOCK):
                digest.update(block)
    return digest.hexdigest().encode()
