"""Folders of models and their captures, as cases for pytest."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from nn.errors import ArgumentError
from nn.io.extras import required

_ENDINGS = (".capture.t7", ".ref.t7")
_MODEL_SUFFIXES = (".t7", ".net", ".th", ".model", ".dat", ".bin", "")


def find_captures(folder: str | os.PathLike[str]) -> list[tuple[Path, Path]]:
    """Each (model, reference) in a folder, at any depth.

    NAME.capture.t7, NAME.LABEL.capture.t7 and NAME.ref.t7 belong to the NAME.t7 or NAME.net beside them. No
    captures, or a capture without its model, is an error: a test over them would pass by checking nothing.
    """
    found = sorted(path for path in Path(folder).rglob("*.t7") if path.name.endswith(_ENDINGS))
    if not found:
        raise ArgumentError(f"there is no NAME.capture.t7 or NAME.ref.t7 in {Path(folder).absolute()}")
    return [(_model_of(path), path) for path in found]


def parametrize_captures(folder: str | os.PathLike[str]) -> Any:
    """A decorator that runs a pytest test on each pair from `find_captures`, as `model` and `reference`."""
    pytest, pairs = required("pytest", "parametrize_captures"), find_captures(folder)
    names = [reference.relative_to(folder).as_posix().removesuffix(".t7") for _, reference in pairs]
    return pytest.mark.parametrize(("model", "reference"), pairs, ids=names)


def _model_of(reference: Path) -> Path:
    name = reference.name.rsplit(".", 2)[0]
    for stem in name, name.rpartition(".")[0] or name:
        for suffix in _MODEL_SUFFIXES:
            if (path := reference.parent / (stem + suffix)).is_file():
                return path
    raise ArgumentError(f"{reference} has no model beside it: expected {name}.t7")
