"""Which files a run reads and writes, settled before anything is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nn.core.nested import is_table
from nn.errors import ArgumentError
from nn.io.data import SUFFIXES, checked_suffix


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
