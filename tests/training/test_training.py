"""The programs of utils/recorder/training.lua, in Python."""

import numpy as np
import pytest

import nn
from nn import torch
from tests.cases.recorded import FIXTURES, assert_close, read_with_torchfile

RECORDED = read_with_torchfile(FIXTURES / "training.t7")


def test_fifty_steps_follow_luas_loss_curve():
    torch.manualSeed(1)
    net = nn.Sequential()
    net.add(nn.SpatialConvolution(1, 4, 3, 3, 1, 1, 1, 1)).add(nn.SpatialBatchNormalization(4)).add(nn.ReLU(True))
    net.add(nn.SpatialMaxPooling(2, 2)).add(nn.SpatialDropout(0.1)).add(nn.View(36).setNumInputDims(3))
    net.add(nn.Linear(36, 12)).add(nn.BatchNormalization(12)).add(nn.Tanh()).add(nn.Dropout(0.3))
    square = nn.Linear(12, 12)
    net.add(square).add(nn.ELU()).add(square.clone("weight", "bias", "gradWeight", "gradBias")).add(nn.Linear(12, 3))
    criterion = nn.CrossEntropyCriterion()
    weights, gradients = net.getParameters()
    velocity, templates, losses = gradients.clone().zero(), torch.randn(3, 1, 6, 6), []
    for _ in range(50):
        labels = torch.LongTensor(8).random(3)
        images = templates.index(1, labels).add(0.5, torch.randn(8, 1, 6, 6))
        gradients.zero()
        losses.append(criterion.forward(net.forward(images), labels))
        net.backward(images, criterion.backward(net.output, labels), 0.5)
        weights.add(-0.1, velocity.mul(0.9).add(gradients))
    got = {"losses": np.array(losses), "weights": weights, "scores": net.predict(templates)}
    assert_close(got, RECORDED["sgd"], 1e-10)


@pytest.mark.parametrize("order", ["shuffled", "ordered"])
def test_stochastic_gradient(order, capsys):
    torch.manualSeed(2)
    dataset = [(x, np.array([-1.0 if x[1] * x[2] > 0 else 1.0])) for x in torch.randn(20, 2)]
    net = nn.Sequential().add(nn.Linear(2, 5)).add(nn.Tanh()).add(nn.Dropout(0.1)).add(nn.Linear(5, 1))
    trainer, errors, seen = nn.StochasticGradient(net, nn.MSECriterion()), [], []
    trainer.learningRate, trainer.learningRateDecay, trainer.maxIteration = 0.05, 0.1, 6
    trainer.shuffleIndices = order == "shuffled"
    trainer.hookIteration = lambda _, iteration, error: errors.append(error)
    trainer.hookExample = lambda _, example: seen.append(example)
    trainer.train(dataset)
    assert_close({"errors": np.array(errors), "weights": net.getParameters()[0]}, RECORDED[order], 1e-10)
    assert len(seen) == 120
    assert f"# training error = {RECORDED[order]['errors'][-1]:.9f}"[:-1] in capsys.readouterr().out


def test_an_empty_dataset_is_refused():
    with pytest.raises(nn.ArgumentError, match="empty"):
        nn.StochasticGradient(nn.Linear(1, 1), nn.MSECriterion()).train([])


def test_jacobians_are_luas():
    torch.manualSeed(3)
    net, x, jacobian = nn.Sequential().add(nn.Linear(3, 2)).add(nn.Tanh()), torch.randn(2, 3), nn.Jacobian
    weight, gradWeight = net.get(1).weight, net.get(1).gradWeight
    stated = {
        "input": jacobian.backward(net, x),
        "weight": jacobian.backward(net, x, weight, gradWeight),
        "update": jacobian.backwardUpdate(net, x, weight),
    }
    numeric = {
        "input": jacobian.forward(net, x.numpy()),
        "weight": jacobian.forward(net, x, weight),
        "update": jacobian.forwardUpdate(net, x, weight),
    }
    assert_close(stated, RECORDED["jacobian"], 1e-12)
    assert_close(numeric, RECORDED["jacobian"], 1e-8)


class Careless(nn.Linear):
    def gradient(self, x, grad):
        return 2 * super().gradient(x, grad)

    def parameter_gradients(self, x, grad):
        return super().parameter_gradients(x, 2 * grad)


def errors_of(checks, module, x):
    return [
        checks.testJacobian(module, x),
        checks.testJacobianParameters(module, x, module.weight, module.gradWeight),
        checks.testJacobianUpdateParameters(module, x, module.bias),
    ]


def test_the_checks_tell_a_wrong_gradient():
    assert min(errors_of(nn.Jacobian, Careless(3, 2), torch.Tensor(2, 3))) > 0.01


@pytest.mark.parametrize("sparse", [False, True])
def test_the_checks_pass_a_true_gradient(sparse):
    checks, module = (nn.SparseJacobian, nn.SparseLinear(3, 2, True)) if sparse else (nn.Jacobian, nn.Linear(2, 4))
    x = torch.Tensor([[1, 0.5], [2, 0.5], [3, 0.5]])
    updates = checks.testAllUpdate(module, x, "weight", "gradWeight")
    assert len(updates) == 4
    assert max(*errors_of(checks, module, x), *updates.values(), *checks.testIO(module, x)) < 1e-8
