"""Models that resemble a pattern that `predict` fuses or reorders, but mean something else."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import assert_close
from tests.support.models import branches, chain, randn


def norm():
    layer = nn.BatchNormalization(4)
    layer.running_mean.normal(), layer.running_var.uniform(0.5, 2), layer.bias.normal()
    return layer


def prelu():
    layer = nn.PReLU(4)
    layer.weight.normal()
    return layer


def assert_predicts(model, x):
    assert_close(model.predict(x), np.array(model.clone().evaluate().forward(x.copy())), 1e-12)
    assert model.explain(x).path != "forward"


@pytest.mark.parametrize("follower", [norm, prelu, nn.ReLU])
@pytest.mark.parametrize("order", [1, -1])
def test_a_second_reader_gets_a_layers_own_output(follower, order):
    readers = [follower(), nn.Tanh()][::order]
    assert_predicts(chain(nn.Linear(3, 4), branches(*readers), nn.JoinTable(2)), randn(5, 3))


@pytest.mark.parametrize("follower", [norm, prelu])
def test_one_layer_before_two_different_followers(follower):
    shared = nn.Linear(3, 4)
    model = chain(branches(chain(shared, follower()), chain(shared, follower())), nn.JoinTable(2))
    assert_predicts(model, randn(5, 3))


@pytest.mark.parametrize("layer", [nn.SoftMax, nn.LogSoftMax, prelu, norm])
def test_a_layer_that_works_along_an_axis_stays_between_its_views(layer):
    assert_predicts(chain(nn.View(6, 4), layer(), nn.View(2, 12)), randn(2, 12))
