"""Runs a written file on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from nn.export.original import Arrays
from nn.testing.ports import onnx_session


def load_onnx(path: Path) -> Callable[[Arrays], Arrays]:
    """The model as a function from its flat inputs to its flat outputs."""
    has_external_data = path.with_name(f"{path.name}.data").exists()
    session = onnx_session(str(path) if has_external_data else path.read_bytes())  # it takes no path but UTF-8
    names = [port.name for port in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays))))
