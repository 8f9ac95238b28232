"""A recording means what `forward` means, however the modules alias each other's memory."""

import random

import numpy as np
import pytest

import nn
from nn.core.recording import record
from nn.torch import layout
from tests.cases.recorded import assert_close, map_arrays
from tests.support.models import branches, chain, randn, values

X = np.array([[-1.0, 2], [3, -4]])


def recorded_output(model, x):
    record(model, x)  # `predict` alone would fall back on `forward`
    return values(model.predict(x))


def test_an_in_place_module_changes_what_its_siblings_see():
    model = branches(nn.Identity(), nn.Abs(), nn.ReLU(True), nn.Abs())
    rectified = [[0, 2], [3, 0]]
    assert recorded_output(model, X) == [rectified, [[1, 2], [3, 4]], rectified, rectified]


def test_a_write_to_a_view_reaches_the_whole():
    model = branches(nn.Identity(), chain(nn.SplitTable(2), nn.SelectTable(2), nn.MulConstant(10, True)), nn.View(4))
    assert recorded_output(model, X) == [[[-1, 20], [3, -40]], [20, -40], [-1, 20, 3, -40]]


def test_a_module_used_twice_overwrites_its_output():
    layer = nn.MulConstant(2)
    assert recorded_output(chain(layer, layer, into=nn.ParallelTable), [X, X + 1]) == [[[0, 6], [8, -6]]] * 2


def test_what_cannot_be_expressed_is_refused_and_predict_runs_a_copy():
    model = chain(nn.Replicate(2), nn.ReLU(True))
    with pytest.raises(nn.ExportError, match=r"Sequential\[2\] > ReLU: writes in place"):
        record(model, X)
    assert values(model.predict(X)) == [[[0, 2], [3, 0]]] * 2


class RandomModels:
    """Makes nested models from 4x4 to 4x4, full of in-place, viewing and reused modules."""

    LEAVES = (
        nn.Identity,
        nn.Tanh,
        nn.Contiguous,
        nn.Dropout,
        lambda: nn.ReLU(True),
        lambda: nn.LeakyReLU(0.3, True),
        lambda: nn.AddConstant(0.5, True),
        lambda: nn.MulConstant(-1.5, True),
        lambda: nn.Dropout(0.25, True, True),
        lambda: nn.Linear(4, 4),
        lambda: chain(nn.Linear(4, 4), nn.BatchNormalization(4)),
        lambda: nn.Transpose([1, 2]),
        lambda: chain(nn.View(1, 4, 4), nn.SpatialConvolution(1, 1, 3, 3, 1, 1, 1, 1), nn.View(4, 4)),
        lambda: chain(nn.Max(1), nn.Replicate(4), nn.Contiguous()),
    )

    def __init__(self, seed):
        self.random, self.made = random.Random(seed), []

    def module(self, depth):
        if self.made and self.random.random() < 0.2:
            return self.random.choice(self.made)
        shapes = self.row, self.row, self.merged, self.halves, self.slices
        leaf = depth == 0 or self.random.random() < 0.2
        self.made.append(self.random.choice(self.LEAVES)() if leaf else self.random.choice(shapes)(depth - 1))
        return self.made[-1]

    def several(self, depth):
        return [self.module(depth) for _ in range(self.random.randint(2, 3))]

    def row(self, depth):
        return chain(*self.several(depth))

    def merged(self, depth):
        merges = nn.CAddTable(), nn.CAddTable(True), nn.CSubTable(), nn.CMaxTable(), nn.SelectTable(1)
        return chain(branches(*self.several(depth)), self.random.choice(merges))

    def halves(self, depth):
        dim = self.random.randint(1, 2)
        parts = [chain(self.module(depth), nn.Narrow(dim, at, 2), nn.AddConstant(at, True)) for at in (2, 3)]
        return chain(*parts, into=lambda: nn.Concat(dim))

    def slices(self, depth):
        change = chain(nn.SplitTable(self.random.randint(1, 2)), nn.CAddTable(True), nn.ReLU(True))
        return chain(branches(self.module(depth), change, self.module(depth)), nn.SelectTable(1))


@pytest.mark.parametrize("seed", range(60))
def test_random_models(seed, monkeypatch):
    model, x = branches(*RandomModels(seed).several(3)), randn(4, 4)
    want = map_arrays(np.array, [y.numpy() for y in model.clone().evaluate().forward(x.copy())])
    record(model, x)
    assert_close(model.predict(x), want, 1e-10)
    monkeypatch.setattr(layout, "_SMALL", 0)  # results are adopted, as large ones are
    for _ in range(2):
        assert_close(model.evaluate().forward(x.copy()), want, 1e-10)
    assert_close(model.predict(x), want, 1e-10)  # its buffers now alias each other


def test_a_contiguous_slice_of_repeats_still_shares_their_memory():
    model = chain(nn.Replicate(2), nn.Parallel(1, 1).add(chain(nn.View(-1), nn.MulConstant(2, True))).add(nn.View(-1)))
    assert values(model.predict(X)) == 2 * (2 * X).ravel().tolist()
