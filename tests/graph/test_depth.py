"""A graph that is far deeper than Python's stack."""

import copy
import pickle

import numpy as np
import pytest

import nn

BLOCKS, RATE = 700, 0.001
GAIN = (1 + RATE) ** BLOCKS


@pytest.fixture(scope="module")
def deep():
    """2,100 nodes in a row, with a shortcut around each two."""
    x = node = nn.Identity()()
    for _ in range(BLOCKS):
        node = nn.CAddTable()([node, nn.MulConstant(RATE)(nn.Identity()(node))])
    return nn.gModule([x], [node])


def test_runs(deep):
    x = np.ones(2)
    np.testing.assert_allclose(deep.forward(x), GAIN)
    np.testing.assert_allclose(deep.backward(x, x), GAIN)
    np.testing.assert_allclose(deep.predict(x), GAIN)


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda graph: copy.deepcopy(graph).float().double(),
        lambda graph: pickle.loads(pickle.dumps(graph)),
        lambda graph: nn.torch.deserialize(nn.torch.serialize(graph)),
    ],
    ids=["clone", "pickle", "save"],
)
def test_copies(deep, duplicate):
    np.testing.assert_allclose(duplicate(deep).forward(np.ones(2)), GAIN)
