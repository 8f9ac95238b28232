"""The Module protocol: running, training, and the tree of modules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
from nn import torch
from tests.support.models import Scale, branches, chain, mlp, randn, siamese, values

X, GRAD = randn(5, 3), randn(5, 2)


def test_forward_returns_its_reused_output_and_an_export_follows_it():
    layer = nn.MulConstant(2)
    for size in 3, 10_000:  # a large result is adopted, not copied, unless it was exported
        output = layer.forward(np.ones(size))
        exported = np.asarray(output)
        assert layer.forward(np.full(size, 4.0)) is output is layer.output
        assert (exported == 8).all()


def test_backward_accumulates_scaled_gradients_until_they_are_zeroed():
    layer = nn.Linear(3, 2)
    layer.forward(X)
    assert layer.backward(X, GRAD) is layer.gradInput
    layer.backward(X, GRAD, scale=0.5)
    assert_allclose(layer.gradInput, GRAD @ layer.weight.numpy())
    assert_allclose(layer.gradWeight, 1.5 * GRAD.T @ X)
    assert_allclose(layer.gradBias, 1.5 * GRAD.sum(0))
    layer.zeroGradParameters()
    assert not layer.gradWeight.numpy().any() and not layer.gradBias.numpy().any()


@pytest.mark.parametrize("make", [lambda: nn.Linear(3, 3), lambda: nn.CMul(3), lambda: Scale(2)])
@pytest.mark.parametrize("shared", [False, True])
def test_backward_update_is_a_step_of_gradient_descent(make, shared):
    stepped = chain(make(), nn.Tanh(), nn.Linear(3, 2))
    direct = stepped.clone()
    if shared:
        direct.clone("weight", "bias")
    for model in stepped, direct:
        model.forward(X)
    stepped.backward(X, GRAD)
    want = [w.numpy() - 0.1 * g.numpy() for w, g in zip(*stepped.parameters())]
    stepped.updateParameters(0.1)
    assert_allclose(direct.backwardUpdate(X, GRAD, 0.1), stepped.gradInput)
    for model in stepped, direct:
        for weight, expected in zip(model.parameters()[0], want, strict=True):
            assert_allclose(weight, expected)


def test_a_stateless_layer_goes_backward_without_going_forward():
    layer = nn.Linear(3, 2)
    for _ in range(2):
        assert_allclose(layer.backward(X, GRAD), GRAD @ layer.weight.numpy())
        layer.forward(X)
        layer.clearState()


def test_stripped_gradients_are_made_on_first_use():
    layer = nn.Linear(3, 2)
    layer.gradWeight, layer.gradBias = None, torch.Tensor()
    layer.backward(X, GRAD)
    assert_allclose(layer.gradWeight, GRAD.T @ X)
    assert_allclose(layer.gradBias, GRAD.sum(0))


def test_flat_parameters_are_the_layers_own_memory():
    model = mlp()
    want = np.concatenate([w.numpy().ravel() for w in model.parameters()[0]])
    for _ in range(2):
        flat, gradient = model.getParameters()
        assert values(flat) == want.tolist()
    flat.fill(1)
    assert_allclose(model.forward(X), np.repeat(4 * np.tanh(X.sum(1, keepdims=True) + 1) + 1, 2, 1))
    model.backward(X, GRAD)
    assert_allclose(gradient.numpy()[-2:], GRAD.sum(0))


def test_flat_parameters_hold_shared_ones_once():
    model = siamese()
    flat, gradient = model.getParameters()
    assert flat.nElement() == 3 * 4 + 4 + 4 * 2 + 2
    model.forward([X, X])
    model.backward([X, X], [GRAD, GRAD])
    assert_allclose(gradient.numpy()[-2:], 2 * GRAD.sum(0))


def test_flat_parameters_need_gradients_shared_as_the_parameters_are():
    layer = nn.Linear(2, 2)
    with pytest.raises(nn.ShapeError, match="gradients shared too"):
        chain(layer, layer.clone("weight")).getParameters()


def test_flatten_closes_holes_and_keeps_overlaps():
    whole = torch.range(1, 10)
    first, second, third = whole.narrow(1, 2, 4).view(2, 2).t(), whole.narrow(1, 4, 3), whole.narrow(1, 9, 2)
    flat = nn.Module.flatten([third, first, second])
    assert values(flat) == [2, 3, 4, 5, 6, 9, 10]
    flat.mul(-1)
    assert values([first, second, third]) == [[[-2, -4], [-3, -5]], [-4, -5, -6], [-9, -10]]


def test_flatten_refuses_gaps_and_mixed_types():
    with pytest.raises(nn.ShapeError, match="skips over"):
        nn.Module.flatten([torch.Tensor(3, 3).select(2, 1)])
    with pytest.raises(nn.TypeMismatchError, match="FloatTensor"):
        chain(nn.Linear(2, 2), nn.Linear(2, 2).float()).getParameters()


def test_no_parameters():
    assert nn.Tanh().parameters() == ([], [])
    assert [flat.dim() for flat in chain(nn.Tanh()).getParameters()] == [0, 0]


def test_reset_draws_torch7s_numbers_in_order():
    model = mlp()
    torch.manualSeed(3)
    model.reset(0.5)
    torch.manualSeed(3)
    assert values(model.getParameters()[0]) == values(torch.Tensor(26).uniform(-0.5 * 3**0.5, 0.5 * 3**0.5))


def test_modes_reach_every_depth():
    model = chain(branches(chain(nn.Dropout())))
    assert [module.train for module in model.evaluate().listModules()] == [False] * 4
    assert [module.train for module in model.training().listModules()] == [True] * 4


def test_clear_state_empties_buffers_and_spares_the_callers_tensors():
    model, x = chain(nn.Identity(), nn.ReLU(True), nn.Dropout(), nn.Linear(3, 2)), torch.ones(5, 3)
    model.forward(x)
    model.backward(x, GRAD)
    assert model.clearState() is model
    assert {(m.output.dim(), m.gradInput.dim()) for m in model.listModules()} == {(0, 0)}
    assert (model.get(3).noise.dim(), x.shape, model.get(4).gradWeight.shape) == (0, (5, 3), (2, 3))


def test_the_tree_is_walked_in_preorder():
    a, b, c = nn.Tanh(), nn.ReLU(), nn.Tanh()
    inner = branches(a, b)
    model, visited = chain(inner, c, a), []
    model.apply(visited.append)
    assert visited == model.listModules() == [model, inner, a, b, c, a]
    assert model.findModules("nn.Tanh") == ([a, c, a], [inner, model, model])
    assert model.findModules("nn.Sequential") == ([model], [model])
    assert model.findModules("nn.Threshold") == ([], [])


def test_replace():
    model = chain(branches(nn.Dropout(), nn.Abs()), nn.CAddTable())
    assert model.replace(lambda m: nn.Identity() if isinstance(m, nn.Dropout) else m) is model
    assert_allclose(model.forward(X), X + abs(X))
    with pytest.raises(nn.TypeMismatchError, match="must return a module"):
        model.replace(lambda m: None)
    assert_allclose(model.forward(X), X + abs(X))


def test_calling_runs_both_passes():
    output, grad_input = nn.MulConstant(3)(X, X)
    assert values(output) == values(grad_input) == (3 * X).tolist()


def test_fields_by_name():
    layer = nn.HardShrink(2)
    layer["lambda"] += 1
    layer["forward"] = 7
    assert (layer.lambda_, layer["forward"]) == (3, 7)
    assert values(layer.forward(np.array([2.5, 4]))) == [0, 4]
    with pytest.raises(KeyError, match=r"get\(1\)"):
        mlp()[0]


def test_a_subclass_in_luas_style_trains_and_casts():
    model = chain(Scale(3), nn.Linear(3, 2)).float()
    x, grad, weight = X.astype("f4"), GRAD.astype("f4"), model.get(2).weight.numpy()
    assert_allclose(model.forward(x), 3 * x @ weight.T + model.get(2).bias.numpy(), atol=1e-5)
    assert_allclose(model.backward(x, grad), 3 * grad @ weight, atol=1e-5)
    assert_allclose(model.get(1).gradWeight, [np.vdot(x, grad @ weight)], atol=1e-5)
    with pytest.raises(nn.FormatError, match=r"nn\.register"):
        torch.serialize(model)
