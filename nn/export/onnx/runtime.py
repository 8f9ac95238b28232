"""Runs a written file on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from nn.export.original import Arrays
from nn.testing.ports import onnx_session


def load_onnx(path: Path) -> Callable[[Arrays], Arrays]:
    """The model as a function from its flat inputs to its flat outputs."""
    session = onnx_session(str(path))
    names = [port.name for port in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays))))
