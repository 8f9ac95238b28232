"""Andrej Karpathy's char-rnn. Its networks are plain graphs of one time step, but for one class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nn.contrib.recurrent.text import sampled
from nn.core import register
from nn.core.conventions import expect_rank
from nn.core.nested import entry
from nn.errors import ArgumentError
from nn.graph import gModule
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

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "_eye")

    def to_record(self) -> Record:
        record = super().to_record()
        record.fields.pop("_eye", None)  # an identity matrix, which Lua makes anew
        return record


def sample(checkpoint: Mapping[str, Any], length: int = 100, start_text: str = "", temperature: float = 1) -> str:
    """`start_text`, continued to `length` bytes by a checkpoint's network. At `temperature` 0 each is the likeliest."""
    network, vocabulary = entry(entry(checkpoint, "protos"), "rnn"), entry(checkpoint, "vocab")
    size = entry(entry(checkpoint, "opt"), "rnn_size")
    if not (isinstance(network, gModule) and vocabulary and size):
        raise ArgumentError("expected a char-rnn checkpoint, with protos.rnn, vocab and opt.rnn_size")
    state = [np.zeros((1, size))] * (network.input_count() - 1)

    def feed(indices: list[int]) -> Array:
        for index in indices:
            *state[:], scores = network.predict([np.array([index]), *state])
        return scores[0]

    return sampled(feed, vocabulary, length, start_text, temperature)
