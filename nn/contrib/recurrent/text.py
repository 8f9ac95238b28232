"""Text to tokens and back, for models whose vocabulary holds characters or single bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from nn import ops
from nn.errors import ArgumentError, RangeError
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
