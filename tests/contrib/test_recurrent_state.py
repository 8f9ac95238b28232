"""Carrying state on, in a model or outside it. Two halves of a sequence must give what the whole gives."""

import numpy as np
import pytest

import nn
from nn.contrib.recurrent import torch_rnn
from nn.core.recording import record
from nn.trace import Size
from tests.support.models import chain, randn

X = randn(6, 2, 3)  # time first
HEAD, TAIL = X[:4], X[4:]


def plain(transfer=None):
    return nn.Recurrent(3, nn.Linear(3, 3), nn.Linear(3, 3), transfer)


def summing():
    paths = chain(nn.Linear(3, 3), nn.Identity(), into=nn.ParallelTable)
    return nn.Recurrence(chain(paths, nn.CAddTable()), 3, 1)


def time_first(layer):
    layer.remember_states = True
    return chain(nn.Transpose([1, 2]), layer, nn.Transpose([1, 2]))


SCANNED = {
    "FastLSTM": lambda: nn.Sequencer(nn.FastLSTM(3, 4, p=0.2)),
    "stack": lambda: nn.Sequencer(chain(nn.GRU(3, 3).maskZero(1), nn.Dropout(), plain(), nn.LogSoftMax())),
    "peepholes": lambda: nn.Sequencer(nn.LSTM(3, 4).maskZero(1)),
    "Recurrent": lambda: nn.Sequencer(plain(nn.ReLU())),
    "Seq": lambda: chain(nn.SeqLSTM(3, 4), nn.SeqGRU(4, 2), nn.Sequencer(nn.Linear(2, 2))),
    "torch-rnn": lambda: chain(time_first(torch_rnn.LSTM(3, 4)), time_first(nn.VanillaRNN(4, 2))),
    "cudnn": lambda: nn.cudnn.LSTM(3, 4, 2, rememberStates=True),
}
UNROLLED = {"Recurrence": lambda: nn.Sequencer(chain(summing(), nn.LSTM(3, 3), plain()))}
MODELS = SCANNED | UNROLLED


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]().evaluate().remember()


def close(got, want):
    np.testing.assert_allclose(got, want, atol=1e-12)


def reset(model):
    model.forget().apply(lambda module: getattr(module, "resetStates", bool)())


def test_predict_starts_from_the_remembered_state_and_leaves_it(model):
    whole = np.array(model.clone().forward(X))
    fresh = model.predict(TAIL)
    close(model.forward(HEAD), whole[:4])
    for twin in model, nn.torch.deserialize(nn.torch.serialize(model)):
        close(twin.predict(TAIL), whole[4:])
        close(twin.predict(TAIL), whole[4:])
        close(twin.forward(TAIL), whole[4:])
    reset(model)
    close(model.predict(TAIL), fresh)
    close(model.forward(TAIL), fresh)


@pytest.mark.parametrize("run", ["predict", "forward"])
def test_explicit_state(model, run):
    whole, stepper = np.array(model.clone().forward(X)), nn.ExplicitState(model)
    state = stepper.initial_state(X)
    assert not any(part.any() for layer in state for part in layer)
    for time in range(0, 6, 2):
        output, state = getattr(stepper, run)([X[time : time + 2], state])
        close(output, whole[time : time + 2])


def test_initial_state_is_the_remembered_one(model):
    model.forward(HEAD)
    stepper, expected = nn.ExplicitState(model), model.predict(TAIL)
    state = stepper.initial_state(TAIL)
    reset(model)
    close(stepper.predict([TAIL, state])[0], expected)


@pytest.mark.parametrize("name", MODELS)
def test_time_and_batch_stay_symbols_where_they_can(name):
    stepper = nn.ExplicitState(MODELS[name]())
    for recording in (
        record(stepper.get(1), X, dynamic=True),
        record(stepper, [X, stepper.initial_state(X)], dynamic=True),
    ):
        time, batch, _ = recording.graph.outputs[0].shape
        assert isinstance(batch, Size)
        assert isinstance(time, Size) == (name in SCANNED)


def test_a_graph_cell_without_a_batch_is_not_taken_for_a_standard_one(monkeypatch):
    monkeypatch.setattr(nn.FastLSTM, "usenngraph", True)
    model = nn.Sequencer(nn.FastLSTM(3, 4))
    close(model.predict(X[:, 0]), model.forward(X[:, 0]))


def test_an_edited_cell_is_not_taken_for_a_standard_one():
    model = nn.Sequencer(nn.FastLSTM(3, 4))
    model.forward(X)
    model.replace(lambda module: nn.ReLU() if isinstance(module, nn.Tanh) else module)
    close(model.predict(X), model.forward(X))
    assert model.output.min() >= 0


@pytest.mark.parametrize("build", [lambda: nn.Sequencer(nn.GRU(3, 4)), lambda: nn.SeqLSTM(3, 4)])
@pytest.mark.parametrize("remember", ["both", "train", "eval", "neither"])
@pytest.mark.parametrize("mode", ["training", "evaluate"])
def test_remember_depends_on_the_mode(build, remember, mode):
    model = getattr(build(), mode)().remember(remember)
    fresh, whole = model.predict(TAIL), model.predict(X)
    model.forward(HEAD)
    expected = whole[4:] if remember == "both" or mode.startswith(remember) else fresh
    close(model.predict(TAIL), expected)
    close(model.forward(TAIL), expected)
    model.training() if mode == "evaluate" else model.evaluate()
    close(model.forward(TAIL), fresh)


def test_a_bare_module_goes_back_through_the_steps_as_a_sequencer_does():
    step = nn.LSTM(3, 3)
    sequencer = nn.Sequencer(step.clone())
    close([np.array(step.forward(x)) for x in X], sequencer.forward(X))
    close([np.array(step.backward(x, x)) for x in X[::-1]][::-1], sequencer.backward(X, X))
    close(step.getParameters()[1], sequencer.getParameters()[1])
    with pytest.raises(nn.Error, match="LSTM: has no step left"):
        step.backward(X[0], X[0])


def test_a_recurrent_module_inside_a_recurrence_has_the_true_gradient():
    model = nn.Sequencer(nn.Recurrence(chain(nn.CAddTable(), nn.GRU(3, 3), nn.Tanh()), 3, 1))
    weights, gradients = model.getParameters()
    model.backward(X, model.forward(X).clone().fill(1))
    direction, start = randn(len(weights)), np.array(weights)

    def total(step):
        weights.copy(start + step * direction)
        return model.predict(X).sum()

    assert np.vdot(gradients, direction) == pytest.approx((total(1e-6) - total(-1e-6)) / 2e-6)


def test_only_rho_steps_are_kept():
    step = nn.GRU(3, 3, 2)
    for x in [*X, *X]:
        step.forward(x)
    assert len(step.sharedClones) == len(step.outputs) == 3
    step.backward(X[5], X[5]), step.backward(X[4], X[4])
    with pytest.raises(nn.Error, match="step"):
        step.backward(X[3], X[3])


def test_loaded_steps_follow_the_flat_parameters():
    model = nn.Sequencer(chain(nn.FastLSTM(3, 3), plain()))
    model.forward(X)
    for module in model.module.sharedClones[2].get(2).initialModule, model.module.module.get(1).sharedClones[2]:
        for linear in module.findModules("nn.Linear")[0]:  # as Lua saves them
            linear.weight = linear.weight.new().set(linear.weight)
    loaded = nn.torch.deserialize(nn.torch.serialize(model))
    loaded.getParameters()[0].mul(2)
    close(loaded.forward(X), loaded.clone().evaluate().forward(X))
    close(loaded.forward(X), loaded.predict(X))


def test_an_encoder_hands_its_state_to_a_decoder():
    whole = nn.Sequencer(nn.FastLSTM(3, 3))
    encoder, decoder = whole.clone(), whole.clone().remember()
    encoder.forward(HEAD)
    decoder.module.setHiddenState(0, encoder.module.getHiddenState(4))
    close(decoder.forward(TAIL), whole.forward(X).numpy()[4:])
    decoder.backward(TAIL, TAIL)
    encoder.module.setGradHiddenState(4, decoder.module.getGradHiddenState(0))
    close(encoder.backward(HEAD, HEAD), whole.backward(X, X).numpy()[:4])


def test_a_whole_sequence_encoder_hands_its_state_to_a_decoder():
    whole = nn.SeqLSTM(3, 3)
    encoder, decoder = whole.clone(), whole.clone()
    decoder.userPrevOutput, decoder.userPrevCell = encoder.forward(HEAD)[4], encoder.cell[4]
    close(decoder.forward(TAIL), whole.forward(X).numpy()[4:])
    decoder.backward(TAIL, TAIL)
    encoder.gradPrevOutput, encoder.userNextGradCell = decoder.userGradPrevOutput, decoder.userGradPrevCell
    close(encoder.backward(HEAD, HEAD), whole.backward(X, X).numpy()[:4])
    close(encoder.gradWeight + decoder.gradWeight, whole.gradWeight)


@pytest.mark.parametrize("run", ["predict", "forward"])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "cudnn"])
def test_a_remembered_state_is_not_broadcast(name, run):
    model = MODELS[name]().evaluate().remember()
    model.forward(X[:, :1])
    with pytest.raises(nn.ShapeError):
        getattr(model, run)(X)


def test_files_from_2015():
    linear, repeater = nn.Linear(3, 3), nn.Repeater(plain(), 2)
    sequencer, expected = nn.Sequencer(linear), repeater.predict(X[0])
    sequencer.module, sequencer.modules, sequencer._remember = linear, [linear], True
    repeater.nStep, repeater.rnn, repeater.rho, repeater.module = 2, repeater.module, None, None
    sequencer, repeater = nn.torch.deserialize(nn.torch.serialize([sequencer, repeater]))
    close(sequencer.forward(X), X @ linear.weight.numpy().T + linear.bias.numpy())
    assert not sequencer.hasMemory() and sequencer.evaluate().hasMemory()
    close(repeater.forward(X[0]), expected)


def test_errors_name_the_layer_at_any_step():
    model = nn.Sequencer(chain(nn.Tanh(), nn.Linear(3, 3)))
    with pytest.raises(nn.ShapeError, match=r"Sequencer\[1\] > Recursor\[1\] > Sequential\[2\] > Linear: expected 3"):
        model.forward([np.ones(3), np.ones(4)])
    with pytest.raises(nn.RangeError, match="index 5"):
        nn.LookupTableMaskZero(4, 2).forward(np.array([0, 5]))
    with pytest.raises(nn.ArgumentError, match="remember takes one of"):
        model.remember("always")
    with pytest.raises(nn.ShapeError, match="an entry for each of 1 layers"):
        nn.ExplicitState(nn.SeqGRU(3, 3)).predict([X, []])
