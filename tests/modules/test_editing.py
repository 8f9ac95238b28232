"""A loaded model is edited as in Lua."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import assert_close

X = np.random.default_rng(0).normal(size=(4, 3))


@pytest.fixture
def net():
    built = nn.Sequential().add(nn.Linear(3, 3)).add(nn.Tanh()).add(nn.Linear(3, 2))
    return nn.torch.deserialize(nn.torch.serialize(built))


def affine(layer, x):
    return x @ layer.weight.numpy().T + layer.bias.numpy()


def assert_computes(net, expected):
    assert_close(net.forward(X), expected, 1e-12)
    assert_close(net.predict(X), expected, 1e-12)


def test_each_layers_output_can_be_read(net):
    net.forward(X)
    assert_close(net.get(2).output, np.tanh(affine(net.get(1), X)), 1e-12)
    assert net.output is net.get(3).output


def test_remove_and_insert(net):
    first, _, last = net
    net.predict(X)
    assert_computes(net.remove(), np.tanh(affine(first, X)))
    assert_computes(net.insert(nn.Abs(), 1), np.tanh(affine(first, abs(X))))
    assert_computes(net.remove(3).insert(last), affine(last, affine(first, abs(X))))
    assert net.backward(X, np.ones((4, 2))) is net.get(1).gradInput


def test_replace_and_set_fields(net):
    net = net.replace(lambda module: nn.LeakyReLU(0.1) if isinstance(module, nn.Tanh) else module)
    net.get(2).negval, net.get(3).bias = 0.5, np.zeros(2)
    hidden = affine(net.get(1), X)
    assert_computes(net, np.maximum(hidden, hidden / 2) @ net.get(3).weight.numpy().T)


@pytest.mark.parametrize(
    "edit", [lambda net: net.get(4), lambda net: net.remove(0), lambda net: net.insert(nn.Abs(), 5)]
)
def test_a_position_outside_changes_nothing(net, edit):
    with pytest.raises(nn.RangeError):
        edit(net)
    assert net.size() == 3


def test_shared_weights_survive_a_file_and_gather_both_gradients():
    layer = nn.Linear(3, 3, False)
    built = nn.Sequential().add(layer).add(layer.clone("weight", "gradWeight"))
    net = nn.torch.deserialize(nn.torch.serialize(built))
    weights, gradients = net.getParameters()
    w = weights.numpy().reshape(3, 3)
    w *= 2
    assert_computes(net, X @ w.T @ w.T)
    gradients.zero()
    net.backward(X, X)
    assert_close(gradients, (X.T @ X @ w.T + w.T @ X.T @ X).ravel(), 1e-12)


def test_replace_reaches_the_converter_of_convert():
    model, x = nn.Convert("bhw", "bf"), np.ones((2, 3, 4))
    model.forward(x)
    model.replace(lambda module: nn.Identity() if isinstance(module, nn.Reshape) else module)
    assert model.forward(x).shape == x.shape


def test_a_graph_refuses_a_callback_that_gives_no_module():
    node = nn.Tanh()()
    with pytest.raises(nn.TypeMismatchError, match="must return a module"):
        nn.gModule([node], [node]).replace(lambda module: None if isinstance(module, nn.gModule) else module)


def test_flatten_table_keeps_its_output_until_the_input_changes():
    module, x = nn.FlattenTable(), nn.torch.ones(1)
    output = module.forward([x, [x]])
    assert module.forward([x, [x]]) is output
    assert module.forward([[x], x]) is not output
