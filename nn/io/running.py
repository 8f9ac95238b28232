"""Runs a model on files: which are read and written, and the batch axis and element type that an input may lack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nn.core import Module
from nn.core.nested import is_table, leaves, mapped
from nn.core.recording import record
from nn.errors import ArgumentError, DeviceError, Error, UnsupportedError
from nn.io.data import SUFFIXES, checked_suffix
from nn.io.networks import dtype_of


@dataclass
class Job:
    """One run of a model."""

    inputs: list[Path]
    output: Path
    npz_for_table: bool = False

    def possible_outputs(self) -> list[Path]:
        return [self.output, self.output.with_suffix(".npz")] if self.npz_for_table else [self.output]

    def output_for(self, result: Any) -> Path:
        """Where the result goes. Its folder is made if need be."""
        self.output.parent.mkdir(parents=True, exist_ok=True)
        return self.output.with_suffix(".npz") if self.npz_for_table and is_table(result) else self.output


def plan_jobs(model: Path, inputs: Sequence[Path], output: Path, suffix: str | None = None) -> list[Job]:
    """One job if all are files. Otherwise one for each file in the input folders, or with none, for each input."""
    for path in *inputs, model:
        path.stat()  # a missing file is reported before the model is loaded
    if output.is_dir() or not output.suffix or any(path.is_dir() for path in inputs):
        jobs = _into_folder(inputs, output, suffix)
    else:
        own = checked_suffix(output)
        if suffix and own != f".{suffix}":
            raise ArgumentError(f"--format is for a folder of outputs; {output} names its own format")
        jobs = [Job(list(inputs), output)]
    return jobs


def _into_folder(inputs: Sequence[Path], folder: Path, suffix: str | None) -> list[Job]:
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() in SUFFIXES):
        raise ArgumentError(f"each input gives an output, so {folder} must be a folder; --format sets their format")
    groups = _matched(inputs) if any(path.is_dir() for path in inputs) else [(path, [path]) for path in inputs]
    stems = Counter(first.stem.casefold() for first, _ in groups)
    names = [first.stem if stems[first.stem.casefold()] == 1 else first.name for first, _ in groups]
    [(name, count)] = Counter(map(str.casefold, names)).most_common(1)
    if count > 1:
        raise ArgumentError(f"{count} inputs would all be written as {name}; rename them")
    return [Job(files, folder / f"{name}.{suffix or 'npy'}", not suffix) for name, (_, files) in zip(names, groups)]


def _matched(inputs: Sequence[Path]) -> list[tuple[Path, list[Path]]]:
    """Each file in the first folder, with its job's inputs: its namesakes in other folders, and the plain files."""
    folders = {path: _listed(path) for path in inputs if path.is_dir()}
    leader, *others = folders.values()
    stems = [file.stem for file in leader]
    if any([file.stem for file in other] != stems for other in others):
        raise ArgumentError(f"the files in {' and '.join(map(str, folders))} must pair up by name, but for the suffix")
    return [(file, [folders[p][i] if p in folders else p for p in inputs]) for i, file in enumerate(leader)]


def _listed(folder: Path) -> list[Path]:
    files = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    if not files:
        raise ArgumentError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}")
    return sorted(files, key=lambda path: (path.stem, path.suffix))


@dataclass
class Fitted:
    """A model's output, and the input as the model got it."""

    input: Any
    output: Any


def predict_fitted(
    model: Module,
    input: Any,
    *,
    add_batch: bool | None = None,
    is_image: bool = False,
    keep_training: Collection[str] = (),
) -> Fitted:
    """`predict` on the first form of the input that the model accepts. If there is none, the first error is raised.

    Unless `add_batch` decides, arrays are tried as they are and then as a batch of one, and an image the other way
    round. A batch axis that was added is taken off the output again.
    """
    batch_first = add_batch is None and is_image and not _mixes_samples(model, input)
    choices = [batch_first, not batch_first] if add_batch is None else [add_batch]
    errors = []
    for batched in choices:
        for form in _forms(model, _repeated(input, 1) if batched else input):
            try:
                output = model.predict(form, keep_training=keep_training)
            except (DeviceError, UnsupportedError):
                raise
            except Error as error:
                errors.append(error)
            else:
                guessed = batched and add_batch is None
                if not guessed or _is_batch(output, 1) or not _mixes_samples(model, input):
                    return Fitted(form, mapped(_only_sample, output) if batched else output)
    raise errors[0]


def _forms(model: Module, input: Any) -> Iterator[Any]:
    """The input itself, then with whole numbers in the model's type, and with named arrays as a list."""
    forms = [input]
    if any(isinstance(leaf, np.ndarray) and leaf.dtype.kind != "f" for leaf in leaves(input)):
        dtype = dtype_of(model)
        forms.append(mapped(lambda leaf: leaf.astype(dtype) if isinstance(leaf, np.ndarray) else leaf, input))
    yield from forms
    if isinstance(input, dict):
        yield from (list(map(form.get, input)) for form in forms)


def _repeated(input: Any, count: int) -> Any:
    return mapped(lambda x: np.broadcast_to(x, (count, *x.shape)) if isinstance(x, np.ndarray) else x, input)


def _is_batch(output: Any, count: int) -> bool:
    return all(leaf.shape[:1] == (count,) for leaf in leaves(output) if hasattr(leaf, "shape"))


def _only_sample(leaf: Any) -> Any:
    return leaf[0] if isinstance(leaf, np.ndarray) and leaf.ndim > 1 and len(leaf) == 1 else leaf


def _mixes_samples(model: Module, sample: Any) -> bool:
    """Whether the model takes a batch axis for something else, as one written for single samples may."""
    try:
        return not _is_batch(record(model, _repeated(sample, 2)).output, 2)
    except Error:
        return False
