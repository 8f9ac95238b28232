"""Tensors and storages as Torch7 prints them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import floor, log10
from typing import NamedTuple

import numpy as np

from nn.ops.backend import Array, to_device

_LINE = 80
_ABRIDGED_ABOVE = 1000


class _Format(NamedTuple):
    """One format for all the numbers of a tensor, which are shown divided by `scale`."""

    width: int
    style: str
    scale: float = 1

    @staticmethod
    def fitting(values: Array) -> _Format:
        sizes = np.abs(values[np.isfinite(values)])
        ends = (sizes.min(), sizes.max()) if sizes.size else (0, 0)
        least, most = (floor(log10(size)) + 1 if size else 1 for size in ends)  # digits before the point
        if sizes.size == values.size and np.all(sizes == np.ceil(sizes)):
            return _Format(11, ".4e") if most > 9 else _Format(most + 1, ".0f")
        if most - least > 4 or most < -300:
            return _Format(12 if max(abs(most), abs(least)) > 99 else 11, ".4e")
        if most > 5 or most < 0:
            return _Format(7, ".4f", 10.0 ** (most - 1))
        return _Format(max(most, 1) + 6, ".4f")

    def row(self, values: Iterable[float]) -> str:
        shown = (value + 0.0 if self.style == ".0f" else value / self.scale for value in values)  # -0 + 0 is 0
        return " ".join(f"{value:{self.width}{self.style}}" for value in shown) + "\n"

    @property
    def heading(self) -> str:
        return "" if self.scale == 1 else f"{self.scale:g} *\n"


def _matrix(matrix: Array, form: _Format, indent: str) -> str:
    columns, per_line = matrix.shape[1], (_LINE - len(indent)) // (form.width + 1)
    blocks = []
    for first in range(0, columns, per_line):
        last = min(first + per_line, columns)
        title = f"Columns {first + 1} to {last}\n{indent}" if per_line < columns else ""
        margin = indent + " " if form.heading else indent
        rows = margin.join(map(form.row, matrix[:, first:last].tolist()))
        blocks.append(title + (form.heading + margin if form.heading else "") + rows)
    return indent + "\n".join(blocks)


def _numbers(array: Array) -> str:
    values = to_device(array, "cpu").astype(np.float64)
    form = _Format.fitting(values)
    if values.ndim == 1:
        return form.heading + "".join(map(form.row, values[:, None].tolist()))
    if values.ndim == 2:
        return _matrix(values, form, "")
    places = (place[::-1] for place in np.ndindex(values.shape[-3::-1]))  # the first index runs fastest
    return "\n".join(
        f"({''.join(f'{i + 1},' for i in place)}.,.) = \n{_matrix(values[place], form, ' ')}" for place in places
    )


def printed(summary: str, count: int, elements: Callable[[], Array], *, abridged: bool) -> str:
    """Lua's `tostring`. If `abridged`, many elements are neither read nor shown, and no line break follows."""
    numbers = "" if not count or (abridged and count > _ABRIDGED_ABOVE) else _numbers(elements())
    return f"{numbers}[{summary}]" + ("" if abridged else "\n")
