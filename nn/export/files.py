"""Writing files so that a failure leaves nothing behind, and importing the packages that exports need."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nn.errors import ArgumentError, missing_package

_EXTRAS = {"onnx": "onnx", "onnxruntime": "onnx", "torch": "pytorch", "safetensors": "pytorch"}


def required(module: str, purpose: str) -> Any:
    """An optional module, or an error that says how to install it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_package(package, _EXTRAS[package], purpose) from error


@contextmanager
def staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path of the same name in a folder of its own. If the block succeeds, the files there move beside `path`."""
    path = Path(path)
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    with TemporaryDirectory(prefix=".t7-", dir=path.parent) as folder:
        yield Path(folder, path.name)
        written = sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name)
        for file in written:
            if (path.parent / file.name).is_dir():
                raise ArgumentError(f"cannot write {path.parent / file.name}: it is a folder")
        for file in written:
            os.replace(file, path.parent / file.name)
