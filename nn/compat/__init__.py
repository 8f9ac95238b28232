"""PyTorch 0.4's `torch.utils.serialization.load_lua` and `torch.legacy.nn`, for programs that were written for them.

Unlike the rest of this package, it counts from 0, and its tensors are PyTorch's.
"""

from __future__ import annotations

from typing import Any

from nn.compat import legacy
from nn.compat.objects import Exchange, T7ReaderException, TorchObject, hashable_uniq_dict
from nn.core import UnknownModule
from nn.errors import printable
from nn.io import load
from nn.t7 import Record
from nn.t7.source import Readable
from nn.t7.traverse import walk

__all__ = ["T7ReaderException", "TorchObject", "hashable_uniq_dict", "legacy", "load_lua"]


def load_lua(
    filename: Readable,
    *,
    unknown_classes: bool = False,
    long_size: int | None = None,
    list_heuristic: bool = True,
    int_heuristic: bool = True,
) -> Any:
    """The value in a .t7 file, as PyTorch 0.4 gave it. Tensors are on the CPU, wherever they were saved.

    Args:
        filename: A path.
        unknown_classes: Whether an object of a class that this package cannot run loads, as a `TorchObject`.
        long_size: The bytes in a long, 4 or 8. By default it is detected.
        list_heuristic: Whether a table whose keys are 1 to n becomes a list. Inside an object it always does.
        int_heuristic: Whether a whole number becomes an int. Inside an object it always does.
    """
    value = load(filename, long_size=long_size)
    for part in () if unknown_classes else walk(value):
        if isinstance(part, (Record, UnknownModule)):
            name = printable(part.name if isinstance(part, Record) else part.typename())
            raise T7ReaderException(f"{name} is not a known class. With unknown_classes=True, its fields can be read")
    return Exchange(lists=list_heuristic, ints=int_heuristic).to_legacy(value)
