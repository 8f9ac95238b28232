"""A report's rows for what a reference holds, before any comparison."""

from __future__ import annotations

from nn.testing.modules import dotted
from nn.testing.reference import Call, Reference
from nn.testing.report import Row
from nn.testing.values import shape_of


def layer_row(call: Call) -> Row:
    return Row(
        "layer",
        dotted(call.keys),
        call.typename.removeprefix("nn."),
        shape_of(call.output),
        name=call.name,
        call=call.turn + 1,
    )


def skipped_gradients(reference: Reference, reason: str) -> list[Row]:
    """A row that owns up to leaving out the reference's gradients, if it has any."""
    has_any = reference.gradInput is not None or bool(reference.gradParameters)
    return [Row("gradient", "", "gradients", "", "unchecked", note=reason)] * has_any


def skipped_rows(reference: Reference, reason: str) -> list[Row]:
    """Rows for all that the reference holds beyond the forward pass."""
    fields = [Row("state", "", str(key), "", "unchecked", note=reason) for key in reference.state]
    return skipped_gradients(reference, reason) + fields
