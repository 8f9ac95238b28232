"""A reference that is wrong in a single place never matches, wherever that place is."""

import numpy as np
import pytest

import nn
from nn.testing import verify
from tests.support.models import chain, randn
from tests.testing.captures import capture_table, model, statuses


def matches(got, want):
    return verify(nn.Identity(), {"input": got, "output": want}).ok


def failures(report):
    return [(row.section, row.label) for row in report.rows if row.failed]


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
def test_what_is_not_finite_does_not_widen_the_tolerance(odd):
    assert matches(np.array([odd, 1.0]), np.array([odd, 1.0]))
    assert not matches(np.array([odd, 1.0]), np.array([odd, 1.001]))


@pytest.mark.parametrize("place", range(3))
def test_every_entry_of_a_table_counts_at_its_own_scale(place):
    got = [np.ones(2), np.full(2, 1e6), np.ones(2)]
    want = [x * (1 + 1e-6) if number == place else x for number, x in enumerate(got)]
    assert not matches(got, want)


def test_the_floor_is_a_hundredth():
    """With the tolerance of double, 1e-8, it allows an error of 1e-10."""
    assert matches(np.array([0.5e-10]), np.zeros(1))
    assert not matches(np.array([2e-10]), np.zeros(1))


def test_wrong_input_gradient():
    table = capture_table("lenet")
    table["gradInput"] *= 1.01
    assert failures(verify(model("lenet"), table)) == [("gradient", "gradInput")]


@pytest.mark.parametrize(("factor", "status"), [(1, "ok"), (1 + 1e-5, "differs")])
def test_small_gradient_is_not_measured_against_another_layers_large_one(factor, status):
    net, x, grad = chain(nn.Mul(), nn.Mul()), np.ones(1), np.ones(1)
    net.get(1).weight.fill(1e6)
    net.get(2).weight.fill(1)
    gradients = [np.array([1.0 * factor]), np.array([1e6])]  # each is the other layer's weight
    reference = {"input": x, "output": 1e6 * x, "gradOutput": grad, "gradParameters": gradients}
    assert statuses(verify(net, reference), "gradient") == {"2": "ok", "1": status}


@pytest.mark.parametrize(("momentum", "failed"), [(0.1, []), (0.2, [("state", "running_mean")])])
def test_running_statistics_are_compared(momentum, failed):
    x = randn(5, 3)
    output = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
    reference = {"input": x, "output": output, "state": {"running_mean": 0.1 * x.mean(0)}}
    assert failures(verify(nn.BatchNormalization(3, 1e-5, momentum, False), reference)) == failed


def test_stored_zeros_inside_a_model_are_not_taken_for_a_losss_mask():
    net = chain(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    net.forward(randn(4, 3))
    leaky = nn.LeakyReLU(0.1)
    leaky.output = net.get(2).output
    net.modules[1] = leaky
    assert failures(verify(net)) == [("layer", leaky.label())]
