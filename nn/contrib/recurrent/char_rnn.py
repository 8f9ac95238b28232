"""Andrej Karpathy's char-rnn, and the sampling of text that torch-rnn shares with it.

Its networks are plain graphs of one time step, but for one class. A vocabulary holds characters or single bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from nn import ops
from nn.core import register
from nn.core.conventions import expect_rank
from nn.core.nested import entry
from nn.errors import ArgumentError, RangeError
from nn.graph import gModule
from nn.modules import simple
from nn.ops import Array
from nn.t7 import Record

_RAW = "surrogateescape"  # how `nn.load` keeps a byte that is not UTF-8


def encoded(text: str, vocabulary: Mapping[str, int]) -> list[int]:
    """The index of each character, or of each of its bytes if the vocabulary has only those."""
    indices = []
    for character in text:
        tokens = character if character in vocabulary else character.encode(errors=_RAW).decode("ascii", _RAW)
        if not all(token in vocabulary for token in tokens):
            raise ArgumentError(f"{character!r} is not in the model's vocabulary")
        indices += [vocabulary[token] for token in tokens]
    return indices


def decoded(indices: Iterable[int], vocabulary: Mapping[str, int]) -> str:
    """The text of indices, with bytes put together into characters wherever they are UTF-8."""
    tokens = {index: token for token, index in vocabulary.items()}
    try:
        return "".join(tokens[index] for index in indices).encode(errors=_RAW).decode(errors=_RAW)
    except KeyError as error:
        raise RangeError(f"token {error} is outside 1..{len(tokens)}") from None


def _drawn(scores: Array, temperature: float) -> int:
    """A 1-based index, drawn from softmax(scores / temperature) as `torch.multinomial` would. At 0, the likeliest."""
    scores = ops.cast(scores, "float64", "cpu")
    if not np.isfinite(scores.max()):
        raise RangeError("the model's scores are not finite")
    if temperature == 0:
        return int(scores.argmax()) + 1
    bounds = np.exp((scores - scores.max()) / temperature).cumsum()
    return int(bounds.searchsorted(ops.uniform((1,), 0, bounds[-1], "float64", "cpu")[0])) + 1


def sampled(
    feed: Callable[[list[int]], Array], vocabulary: Mapping[str, int], length: int, start_text: str, temperature: float
) -> str:
    """`start_text`, continued to `length` tokens. `feed` shows tokens to the model and gives the next one's scores."""
    if not temperature >= 0:
        raise ArgumentError(f"the temperature must be 0 or more, got {temperature}")
    indices = encoded(start_text, vocabulary)
    unseen = indices[:]
    while len(indices) < length:
        unseen = [_drawn(feed(unseen) if unseen else np.zeros(len(vocabulary)), temperature)]
        indices += unseen
    return decoded(indices, vocabulary)


@register("OneHot")
class OneHot(simple.OneHot):
    """Takes a vector of n 1-based indices to n x outputSize zeros, with a one at each row's index.

    Its Lua name has no package prefix, and it leaves `gradInput` empty.

    Shape: n -> n x outputSize.

    Args:
        outputSize: The largest index.
    """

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
