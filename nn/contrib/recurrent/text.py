"""Text to tokens and back, for models whose vocabulary holds characters or single bytes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from nn import ops, torch
from nn.errors import ArgumentError
from nn.ops import Array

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


def joined(tokens: Iterable[str]) -> str:
    """The text of tokens, with bytes put together into characters wherever they are UTF-8."""
    return "".join(tokens).encode(errors=_RAW).decode(errors=_RAW)


def drawn(scores: Array, temperature: float) -> int:
    """A 1-based index, drawn by Torch7's generator from softmax(scores / temperature). At 0 it is the likeliest."""
    if temperature < 0:
        raise ArgumentError(f"the temperature must not be negative, got {temperature}")
    scores = ops.cast(scores, "float64", "cpu")
    if temperature == 0:
        return int(scores.argmax()) + 1
    return int(torch.multinomial(ops.softmax(scores / temperature, 0), 1).array[0])
