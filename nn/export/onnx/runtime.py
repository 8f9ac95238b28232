"""Runs a written file on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nn.errors import Error, ExportError
from nn.testing.ports import onnx_session


def load_onnx(path: Path) -> Callable[[list[Any]], list[Any]]:
    """The model as a function from its flat inputs to its flat outputs."""
    with _as_refusal():
        session = onnx_session(str(path))

    def run(arrays: list[Any]) -> list[Any]:
        with _as_refusal():
            return list(session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays)}))

    return run


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # the runtime's errors have no base of their own
        mend = ". It lacks many operators in double, so convert to float" * ("NOT_IMPLEMENTED" in str(error))
        raise ExportError(f"ONNX Runtime cannot run the export: {error}{mend}") from error
