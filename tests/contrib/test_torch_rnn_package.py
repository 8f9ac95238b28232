"""What the recorded group `rnn2` does not show of torch/rnn's classes: masks over time, lengths, and rewards."""

from math import lgamma

import numpy as np
import pytest

import nn
from nn.contrib.reinforce import _digamma
from nn.export.program import Program
from tests.cases.recorded import assert_close, recorded_case

X = np.random.default_rng(0).normal(size=(4, 2, 3))
MASK = np.array([[0, 1], [1, 0], [0, 0], [0, 1]], np.uint8)
MASKABLE = [lambda: nn.Sequencer(nn.RecLSTM(3, 2)), lambda: nn.SeqBGRU(3, 2), lambda: nn.Sequencer(nn.LinearRNN(3, 2))]


@pytest.mark.parametrize("build", MASKABLE)
def test_predict_follows_each_new_mask(build):
    model = build().maskZero()
    for mask in MASK, 1 - MASK:
        model.setZeroMask(mask)
        assert np.array_equal(~model.predict(X).any(2), mask)


@pytest.mark.parametrize("build", MASKABLE)
def test_without_a_mask_forward_refuses_and_predict_warns(build):
    model = build()
    plain = model.predict(X)
    with pytest.raises(nn.Error, match="setZeroMask"):
        model.maskZero().forward(X)
    with pytest.warns(UserWarning, match="no step counts as padding"):
        assert_close(model.predict(X), plain, 1e-12)


def test_a_mask_that_is_used_up_is_never_applied_again():
    model = nn.Sequencer(nn.RecGRU(3, 2)).maskZero()
    model.setZeroMask(MASK)
    model.forward(X)
    with pytest.warns(UserWarning, match="padding"):
        assert model.predict(X).all()
    with pytest.raises(nn.Error, match="used up its mask of 4 steps"):
        model.forward(X)


def test_a_mask_of_another_shape_is_refused():
    model = nn.SeqLSTM(3, 2).maskZero()
    model.setZeroMask(MASK.T)
    with pytest.raises(nn.ShapeError, match="zeroMask of 4x2, got 2x4"):
        model.forward(X)


@pytest.mark.parametrize("name", ["Sequencer-RecLSTM-1", "v1-RecGRU-1", "v1-FastLSTM-1", "unmasked-1", "BiSequencer-1"])
def test_an_export_takes_any_length(name):
    case = recorded_case(f"rnn2/{name}")
    program = Program(case.load(), case.input())
    assert not isinstance(program.inputs[0].value.shape[0], int)


def test_the_state_can_be_held_outside():
    stepper = nn.ExplicitState(model := recorded_case("rnn2/Sequencer-RecLSTM-1").load().double())
    first, state = stepper.predict([X[:1], stepper.initial_state(X)])
    assert_close(np.concatenate([first, stepper.predict([X[1:], state])[0]]), model.predict(X), 1e-12)


def test_weights_leave_out_the_steps():
    model = nn.Sequencer(nn.RecLSTM(3, 2)).maskZero()
    model.setZeroMask(MASK)
    model.backward(X, model.forward(X))
    assert list(nn.export.named_weights(model)) == ["1.1.weight", "1.1.bias"]


def test_a_reward_criterion_rewards_its_model():
    model = nn.Sequential().add(nn.ReinforceNormal(0.5))
    scores, baseline = np.array([[1.0, 2], [3, 0]]), np.array([[0.5], [0.25]])
    with pytest.raises(nn.Error, match="has no reward"):
        model.backward(scores, model.forward(scores))
    nn.VRClassReward(model, 2).backward([scores, baseline], np.array([2, 2]))
    advantage = np.array([[2 - 0.5], [0 - 0.25]]) / 2
    assert_close(model.backward(scores, scores), -advantage * (np.asarray(model.output) - scores) / 0.25, 1e-12)


def test_each_step_can_have_its_own_reward():
    model, x = nn.Sequencer(nn.ReinforceBernoulli()), np.full((3, 2, 1), 0.5)
    y, rewards = np.array(model.forward(x)), np.arange(6.0).reshape(3, 2)
    model.reinforce(rewards)
    assert_close(model.backward(x, x), -rewards[..., None] * (y - 0.5) / 0.25, 1e-12)
    with pytest.raises(nn.ShapeError, match="rewards for 4 steps"):
        model.reinforce(np.ones((4, 2)))


def test_gamma_draws_have_its_moments_and_its_score():
    nn.torch.manualSeed(1)
    layer, shape, scale = nn.ReinforceGamma(), np.full((20_000, 1), 3.0), np.full((20_000, 1), 2.0)
    y = np.array(layer.forward([shape, scale]))
    assert (y.mean(), y.var()) == pytest.approx((6, 12), rel=0.05)

    def log_density(k, theta):
        return (k - 1) * np.log(y) - y / theta - lgamma(k) - k * np.log(theta)

    layer.reinforce(np.ones(len(y)))
    steps = (1e-5, 0), (0, 1e-5)
    slopes = [(log_density(3 + a, 2 + b) - log_density(3 - a, 2 - b)) / 2e-5 for a, b in steps]
    assert_close(layer.backward([shape, scale], y), [-slope for slope in slopes], 1e-7)
    assert _digamma(np.array([1.0]))[0] == pytest.approx(-np.euler_gamma, abs=1e-12)
