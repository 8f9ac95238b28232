"""cudnn's recurrent layers against PyTorch's, which compute the same equations on the CPU."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import on_host
from tests.support.models import randn

PYTORCH = {
    "RNNReLU": ("RNN", {"nonlinearity": "relu"}),
    "RNNTanh": ("RNN", {}),
    "LSTM": ("LSTM", {}),
    "GRU": ("GRU", {}),
    "BLSTM": ("LSTM", {"bidirectional": True}),
    "BGRU": ("GRU", {"bidirectional": True}),
}


@pytest.mark.parametrize("name", PYTORCH)
def test_forward_and_backward(name):
    torch = pytest.importorskip("torch")
    kind, options = PYTORCH[name]
    batch_first = name.endswith("GRU")
    ours = getattr(nn.cudnn, name)(4, 3, 2, batch_first)
    theirs = getattr(torch.nn, kind)(4, 3, 2, batch_first=batch_first, **options).double()
    theirs.load_state_dict({key: torch.tensor(piece.numpy()) for key, piece in ours.named_weights().items()})
    parts = ["Hidden", "Cell"][: 1 + (kind == "LSTM")]
    x, first, grad_last = randn(5, 5, 4), *randn(2, len(parts), 2 * ours.numDirections, 5, 3)
    for part, state, grad in zip(parts, first, grad_last):
        ours[f"{part.lower()}Input"], ours[f"grad{part}Output"] = state, grad
    y = ours.forward(x)
    grad_x = ours.backward(x, randn(*y.shape), 0.5)

    x, first = torch.tensor(x, requires_grad=True), torch.tensor(first, requires_grad=True)
    output, last = theirs(x, tuple(first) if kind == "LSTM" else first[0])
    last = torch.stack(last if kind == "LSTM" else [last])
    torch.autograd.backward([output, last], [torch.tensor(randn(*y.shape)), torch.tensor(grad_last)])
    pairs = [(y, output), (grad_x, x.grad)]
    pairs += zip([ours[f"{part.lower()}Output"] for part in parts], last)
    pairs += zip([ours[f"grad{part}Input"] for part in parts], first.grad)
    ours.weight.copy(ours.gradWeight)
    pairs += [(ours.named_weights()[key], 0.5 * parameter.grad) for key, parameter in theirs.named_parameters()]
    for got, want in pairs:
        np.testing.assert_allclose(got, want.detach(), atol=1e-12)


def test_matrices_come_before_biases():
    layer = nn.cudnn.BLSTM(5, 3, 2)
    vectors = [vector for units in (layer.weights(), layer.biases()) for unit in units for vector in unit]
    np.testing.assert_array_equal(np.concatenate(vectors), layer.weight)
    assert [len(vector) for vector in layer.weights()[2]] == [3 * 6] * 4 + [3 * 3] * 4


def test_dropout_between_layers_has_the_true_gradient():
    layer, x, direction = nn.cudnn.GRU(4, 3, 3, False, 0.4), *randn(2, 5, 2, 4)

    def total(input):
        nn.torch.manualSeed(1)
        return layer.forward(input).sum()

    slope = (total(x + 1e-6 * direction) - total(x - 1e-6 * direction)) / 2e-6
    assert total(x) != pytest.approx(layer.predict(x).sum())
    assert np.vdot(layer.backward(x, np.ones((5, 2, 3))), direction) == pytest.approx(slope)


def test_backward_on_cupy_stand_in(cupy):
    layer, x, grad = nn.cudnn.BLSTM(4, 3, 2), randn(5, 2, 4), randn(5, 2, 6)
    twin = layer.clone().cudaDouble()
    layer.forward(x), twin.forward(cupy.asarray(x))
    np.testing.assert_allclose(on_host(twin.backward(cupy.asarray(x), cupy.asarray(grad))), layer.backward(x, grad))
    np.testing.assert_allclose(on_host(twin.gradWeight), layer.gradWeight)


def test_another_batch_size_starts_afresh():
    layer, x = nn.cudnn.LSTM(4, 3, 1, rememberStates=True), randn(5, 2, 4)
    fresh = layer.predict(x[:, :1])
    layer.forward(x)
    np.testing.assert_allclose(layer.forward(x[:, :1]), fresh)


def test_refusals():
    layer, x = nn.cudnn.LSTM(4, 3, 1), randn(5, 2, 4)
    with pytest.raises(nn.UnsupportedError, match="packed"):
        layer.forward([x[0], [1, 1]])
    layer.mode = "CUDNN_GRU"
    with pytest.raises(nn.ShapeError, match="expected a weight of 81 elements, got 108"):
        layer.forward(x)
    layer.inputMode = "CUDNN_SKIP_INPUT"
    with pytest.raises(nn.UnsupportedError, match="CUDNN_SKIP_INPUT"):
        layer.forward(x)
