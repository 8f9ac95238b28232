"""Connection tables for SpatialConvolutionMap: a row of (input plane, output plane) for each kernel."""

from __future__ import annotations

import numpy as np

from nn import torch
from nn.errors import ArgumentError
from nn.ops import Array
from nn.torch import Tensor

__all__ = ["full", "oneToOne", "random"]


def _table(sources: Array) -> Tensor:
    """The table in which each output plane reads one row of `sources`."""
    if not sources.size:
        raise ArgumentError("a connection table needs at least one input plane and one output plane")
    targets = np.repeat(np.arange(1, len(sources) + 1), sources.shape[1])
    return Tensor(sources.size, 2).assign(np.stack([sources.ravel(), targets], axis=1))


def full(nin: int, nout: int) -> Tensor:
    """A connection table in which every input plane feeds every output plane.

    Args:
        nin, nout: How many input planes and output planes there are.
    """
    return _table(np.tile(np.arange(1, nin + 1), (max(nout, 0), 1)))


def oneToOne(nfeat: int) -> Tensor:
    """A connection table in which each input plane feeds the output plane of the same number.

    Args:
        nfeat: How many planes there are.
    """
    return _table(np.arange(1, nfeat + 1)[:, None])


def random(nin: int, nout: int, nto: int) -> Tensor:
    """A connection table whose input planes are dealt from a deck, which is shuffled when it runs short.

    Args:
        nin, nout: How many input planes and output planes there are.
        nto: How many input planes feed each output plane.
    """
    if not 1 <= nto <= nin or nout < 1:
        raise ArgumentError(f"cannot connect each of {nout} output planes to {nto} of {nin} input planes")
    hands = nin // nto
    # Lua shuffles after the last hand of a deck even if no other is needed, which moves the random stream on.
    decks = [torch.randperm(nin).array[: hands * nto] for _ in range(nout // hands + 1)]
    return _table(np.concatenate(decks).reshape(-1, nto)[:nout])
