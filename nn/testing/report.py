"""The result of a verification."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nn.testing.compare import Difference, Tolerance

Status = Literal["ok", "differs", "inherited", "rounding", "unchecked"]
Section = Literal["layer", "output", "gradient", "state"]


@dataclass
class Row:
    """One comparison.

    `error` is from a run of the whole model, and `alone` from a run on Torch7's own input for this layer. A layer
    that is right alone has "inherited" its error from one that "differs", or else it is "rounding".
    """

    section: Section
    path: str
    """Positions and field names, as in "2.1.3". It is empty for the model as a whole."""
    label: str
    """The class, or the field that was compared."""
    shape: str
    status: Status = "ok"
    error: Difference | None = None
    alone: Difference | None = None
    note: str | None = None
    name: str | None = None
    """A graph node's or a layer's own name."""
    location: str | None = None
    """The path as errors give it: "Sequential[3] > Linear"."""
    call: int = 1
    """Which call at this path it is, for a layer that runs once in each time step."""

    @property
    def place(self) -> str:
        """The path, with any call after the first as in "2.1#3"."""
        return self.path if self.call == 1 else f"{self.path}#{self.call}"

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "unchecked")

    @property
    def problem(self) -> str | None:
        """What is wrong with it, where that is not the size of an error."""
        own = self.alone if self.status == "differs" and self.alone else self.error
        return own.problem if own else None

    @property
    def worst(self) -> float:
        return max([part.relative or 0.0 for part in (self.error, self.alone) if part], default=0.0)


@dataclass
class Report:
    """Rows in the order of computing. It is true if they all match; `str` gives the table that `t7 verify` prints."""

    model: str
    reference: str
    tolerance: Tolerance
    conditions: list[str]
    """How the model was run: its type, its mode, its input."""
    rows: list[Row]
    causes: list[str] = field(default_factory=list)
    """What may explain a failure."""
    notes: list[str] = field(default_factory=list)
    authority: str = "Torch7"

    @property
    def ok(self) -> bool:
        return not any(row.failed for row in self.rows)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def first_divergence(self) -> Row | None:
        """The first row that is wrong in itself, or else the first where rounding has outgrown the tolerance."""
        failed = [row for row in self.rows if row.failed]
        return next((row for row in failed if row.status == "differs"), next(iter(failed), None))

    def to_dict(self) -> dict[str, Any]:
        first = self.first_divergence
        return {"ok": self.ok, "first_divergence": first and asdict(first), **asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page, with a chart of error by depth."""
        from nn.testing.page import page

        return page(self)

    def __str__(self) -> str:
        from nn.testing.text import styled

        return styled(self).plain

    def __repr__(self) -> str:
        return f"<Report: {len(self.rows)} rows, {sum(row.failed for row in self.rows)} failed>"


def judge(rows: list[Row], tolerance: Tolerance) -> list[Row]:
    """Gives each row that was checked its status."""
    fault_seen = False
    for row in rows:
        own = row.alone or row.error
        if row.status == "unchecked" or own is None:
            row.status = "unchecked"
        elif not tolerance.allows(own):
            row.status, fault_seen = "differs", True
        elif row.error and not tolerance.allows(row.error):
            row.status = "inherited" if fault_seen else "rounding"
        else:
            row.status = "ok"
    return rows
