"""Andrej Karpathy's char-rnn. Its networks are plain graphs of one time step, but for one class."""

from __future__ import annotations

from typing import Any

from nn.core import register
from nn.core.conventions import expect_rank
from nn.modules import simple
from nn.ops import Array
from nn.t7 import Record


@register("OneHot")
class OneHot(simple.OneHot):
    """A vector of indices as rows with a single one. It has no package prefix, and leaves `gradInput` empty."""

    def read(self, input: Any) -> Array:
        expect_rank(self.untyped(input), 1)
        return super().read(input)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self.gradInput

    def to_record(self) -> Record:
        record = super().to_record()
        record.fields.pop("_eye", None)  # an identity matrix, which Lua makes anew
        return record
