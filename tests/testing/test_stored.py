"""Models against the activations that Torch7 left in them."""

import numpy as np
import pytest

import nn
from nn.testing import stored, verify
from tests.cases.recorded import recorded_case
from tests.support.models import branches, chain, randn
from tests.testing.captures import layer, model, notes, statuses


@pytest.mark.parametrize(("name", "first"), [("lenet", ["1", "2"]), ("resnet", ["1"]), ("graph", ["1", "8"])])
def test_all_but_the_first_layers_are_checked(name, first):
    report = verify(model(name))
    assert report
    assert notes(report) == dict.fromkeys(first, stored.NO_INPUT)
    assert "in what could be checked" in str(report)


@pytest.mark.parametrize(
    ("name", "path", "blamed"),
    [
        ("lenet", "8", ["8"]),
        ("lenet", "10", ["10"]),
        ("lenet", "4", ["4", "5"]),  # the ReLU overwrote its output
        ("resnet", "6.1.2", ["6.1.2"]),
        ("resnet", "5.1.1.5", ["5.1.1.5", "5.2", "5.3"]),
        ("graph", "6", ["6", "7", "10", "13"]),  # only a reused module's last output is stored
    ],
)
def test_planted_fault(name, path, blamed):
    net = model(name)
    layer(net, path).weight.mul(1.1)
    assert [row.path for row in verify(net).rows if row.failed] == blamed


def test_layer_that_refuses_its_stored_input_fails():
    net = model("lenet")
    net.get(8).weight = nn.torch.FloatTensor(48, 191)
    assert "191" in verify(net).first_divergence.problem


def test_file_saved_after_a_training_step():
    report = verify(model("checkpoint"), key="nets.generator")
    assert notes(report) == {"1": stored.NO_INPUT, "5": stored.RANDOM} | dict.fromkeys("236", stored.UPDATED)
    assert "No layer with weights could be checked" in str(report)


def test_one_wrong_layer_is_not_taken_for_a_training_step():
    net = model("lenet")
    for module in net.modules:
        module.gradInput = nn.torch.FloatTensor(3)
    net.get(8).weight.mul(1.1)
    assert verify(net).first_divergence.path == "8"


def test_softmax_that_ran_with_the_approximate_exponential():
    net = chain(nn.Linear(4, 5), nn.Tanh(), nn.LogSoftMax())
    net.forward(randn(3, 4))
    x = net.get(2).output.array
    gap = x.max(1, keepdims=True) - x
    terms = np.polyval([1.0172526e-5, 0.00032552083, 0.0078125, 0.125, 1], gap) ** -8  # TH's THExpMinusApprox
    net.get(3).output.assign(-gap - np.log(terms.sum(1, keepdims=True)))
    assert notes(verify(net)) == {"1": stored.NO_INPUT, "3": stored.APPROXIMATE}
    net.get(3).output.add(1e-3)
    assert verify(net).first_divergence.path == "3"


def test_mode_that_was_changed_before_saving_is_found():
    report = verify(model("resnet").training())
    assert "evaluate mode" in report.conditions
    assert list(notes(report)) == ["1"]


def test_cleared_layer_is_checked_through_the_next():
    net = model("lenet")
    net.get(8).clearState()
    net.get(11).clearState()
    report = verify(net)
    assert (report.rows[7].status, report.rows[7].note) == ("ok", "through 9")
    assert notes(report)["11"] == stored.CLEARED


@pytest.mark.parametrize("net", [model("resnet").clearState(), nn.Sequential(), nn.MSECriterion()])
def test_nothing_to_compare_is_an_error(net):
    with pytest.raises(nn.ArgumentError, match="compared"):
        verify(net)


def test_later_cast_to_double_keeps_the_tolerance_of_float():
    assert verify(model("resnet").double()).tolerance.relative == 1e-4


def test_output_that_a_loss_masked():
    net = model("lenet")
    net.output.numpy()[0, :4] = 0
    assert notes(verify(net))["11"] == stored.MASKED
    net.output.numpy()[0, 5] += 1
    assert not verify(net)


def test_unknown_class_is_passed_over_by_name():
    net = nn.load(nn.torch.serialize(model("lenet")).replace(b"nn.Tanh", b"my.Tanh"))
    report = verify(net)
    assert notes(report)["9"] == stored.NEEDS_LUA
    assert statuses(report)["10"] == "ok"


def test_recurrent_layer_is_not_replayed_from_the_wrong_state():
    case = recorded_case("zoo/torchrnn-LSTM-remembering-1")
    net = nn.Sequential().add(nn.Identity()).add(case.load()).add(nn.Tanh()).type(case.ref["type"])
    net.forward(np.copy(case.ref["input"]))
    assert notes(verify(net)) == {"1": stored.NO_INPUT, "2": stored.STATEFUL}


def test_layer_whose_output_is_dropped_is_not_checked_through_another():
    net = chain(nn.Tanh(), branches(nn.Linear(3, 2), nn.Linear(3, 2)), nn.SelectTable(1), nn.Tanh())
    net.forward(randn(4, 3))
    layer(net, "2.2").clearState()
    assert statuses(verify(net))["2.2"] == "unchecked"
