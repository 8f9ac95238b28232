import numpy as np
import pytest

import nn
from nn.testing import gradcheck
from tests.testing.captures import capture_table, model

X = np.random.default_rng(0).normal(size=(4, 3))


@pytest.mark.parametrize("name", ["lenet", "resnet"])
def test_right_gradients_pass_in_training_mode(name):
    net = model(name).training()
    report = gradcheck(net, capture_table(name)["input"], directions=1)
    assert [row.status for row in report.rows] == ["ok"] * (len(net.parameters()[0]) + 1)
    assert net.equals(model(name).training())


def test_wrong_input_gradient():
    class Wrong(nn.Tanh):
        def gradient(self, x, grad):
            return super().gradient(x, grad) * 1.001

    with pytest.raises(AssertionError, match=r"First divergence: gradInput: relative error 1\.0e-03"):
        gradcheck(Wrong(), X)


def test_one_wrong_element_of_a_parameter_gradient():
    class Wrong(nn.Linear):
        def accGradParameters(self, input, gradOutput, scale=1):
            super().accGradParameters(input, gradOutput, scale)
            self.gradWeight.numpy()[1, 2] = 0

    with pytest.raises(AssertionError, match=r"the gradient at 2 \(Wrong\)"):
        gradcheck(nn.Sequential().add(nn.Linear(3, 30)).add(Wrong(30, 20)), X)


@pytest.mark.parametrize("names", [("weight", "bias"), ("weight", "bias", "gradWeight", "gradBias")])
def test_shared_weights_are_one_parameter(names):
    first = nn.Linear(3, 3)
    assert len(gradcheck(nn.Sequential().add(first).add(nn.Tanh()).add(first.clone(*names)), X).rows) == 3


def test_table_input_and_criterion():
    assert [row.name for row in gradcheck(nn.CMulTable(), [X, X + 1]).rows] == ["input 1", "input 2"]
    assert gradcheck(nn.CrossEntropyCriterion(), X, np.array([1, 3, 2, 2]))


def test_indices_are_not_moved():
    report = gradcheck(nn.LookupTable(5, 2), np.array([2.0, 4.0]))
    assert [row.status for row in report.rows] == ["ok", "unchecked"]
    with pytest.raises(nn.ArgumentError, match="can be compared"):
        gradcheck(nn.Identity(), np.array([2, 4]))


def test_nan_is_a_failure():
    with pytest.raises(AssertionError, match="not finite"):
        gradcheck(nn.Sqrt(), -np.abs(X))
