"""Folders of checkpoints: which files they hold, and a task for each file, whose failure stops no other."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

from nn.errors import ArgumentError, MissingPackageError, error_message
from nn.t7.files import FilePath

Job = TypeVar("Job")
Row = TypeVar("Row")
Paths: TypeAlias = FilePath | Iterable[FilePath]
Progress: TypeAlias = Callable[[Row, int], object]

_SUFFIXES = (".t7", ".net", ".th")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
# A table or an object with the index 1, in either byte order or in ASCII.
_START = re.compile(rb"[\x03\x04]\0\0\0\x01\0\0\0|\0\0\0[\x03\x04]\0\0\0\x01|[34]\r?\n1\r?\n\d+\r?\n\w")


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, (str, os.PathLike)) else list(map(Path, paths))


def files_in(folder: Path) -> list[Path]:
    """The files at any depth, in order, but for hidden ones, pipes and devices.

    A broken link or a folder that cannot be listed is among them, so that it is reported. A link to a folder is
    followed, unless that lies inside or around one that is searched already.
    """
    found: list[Path] = []
    roots = [folder]
    for root in roots:
        for parent, folders, names in os.walk(root, onerror=lambda error: found.append(Path(error.filename))):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found.extend(Path(parent, name) for name in names if not name.startswith("."))
            for inner in (Path(parent, name) for name in folders):
                if inner.is_symlink() and not any(_overlap(inner.resolve(), other.resolve()) for other in roots):
                    roots.append(inner)
    files = [path for path in found if os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)]
    if not files:
        raise ArgumentError(f"{folder} holds no files")
    return sorted(files)


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def is_checkpoint(path: Path) -> bool:
    """Whether a file that was found in a folder is meant to be one, by its name or its first bytes."""
    name = path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name
    if name.lower().endswith(_SUFFIXES):
        return True
    with suppress(OSError), path.open("rb") as file:
        return bool(_START.match(file.read(32)))
    return True  # it may be, and the attempt will say why it cannot be read


def run_each(
    task: Callable[[Job], Row],
    failed: Callable[[Job, str], Row],
    jobs: Sequence[Job],
    executor: Executor | None,
    progress: Progress[Row] | None,
) -> list[Row]:
    """A row for each job, in their order. `failed` makes that of a job which raised an error or lost its worker."""
    rows: dict[int, Row] = {}
    with closing(_finished(task, failed, jobs, executor)) as finished:
        for index, row in finished:
            rows[index] = row
            if progress:
                progress(row, len(jobs))
    return [rows[index] for index in range(len(jobs))]


def _finished(
    task: Callable[[Job], Row], failed: Callable[[Job, str], Row], jobs: Sequence[Job], executor: Executor | None
) -> Generator[tuple[int, Row], None, None]:
    if executor is None:
        yield from enumerate(_attempt(task, failed, job) for job in jobs)
        return
    futures: dict[Future[Row], int] = {}
    try:
        for index, job in enumerate(jobs):
            try:
                futures[executor.submit(_attempt, task, failed, job)] = index
            except BrokenExecutor as error:
                yield index, failed(job, f"its worker failed: {error}")
        for future in as_completed(futures):
            try:
                row = future.result()
            except MissingPackageError:
                raise
            except Exception as error:  # each kind of executor has its own
                row = failed(jobs[futures[future]], f"its worker failed: {str(error) or type(error).__name__}")
            yield futures[future], row
    finally:
        for future in futures:
            future.cancel()


def _attempt(task: Callable[[Job], Row], failed: Callable[[Job, str], Row], job: Job) -> Row:
    """Runs in the worker. An error comes back as words, since not every error can be pickled."""
    try:
        return task(job)
    except MissingPackageError:
        raise  # every other job would fail too
    except Exception as error:
        return failed(job, error_message(error))
