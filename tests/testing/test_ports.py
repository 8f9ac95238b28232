"""A user's own port of LeNet against Torch7's capture."""

import numpy as np
import pytest
from click.testing import CliRunner

import nn
from nn.cli import main
from nn.testing import verify
from tests.cases.recorded import FIXTURES, recorded_case
from tests.testing.captures import capture, model, statuses

LENET = capture("lenet")


@pytest.fixture
def pytorch_port():
    torch = pytest.importorskip("torch")
    t, relu = torch.nn, torch.nn.ReLU(inplace=True)
    port = t.Sequential(
        *[t.Conv2d(1, 6, 5), relu, t.MaxPool2d(2), t.Conv2d(6, 12, 5), relu, t.MaxPool2d(2), t.Flatten()],
        *[t.Linear(192, 48), t.Tanh(), t.Linear(48, 10), t.LogSoftmax(1), t.Dropout()],
    )
    for ours, theirs in zip(port.parameters(), model("lenet").parameters()[0], strict=True):
        ours.data = torch.tensor(theirs.numpy())
    return port


def test_pytorch_module(pytorch_port):
    report = verify(pytorch_port, LENET, layers={"1": "0", 4: "3", "5": "1#2", "8": "7"})
    assert statuses(report) == dict.fromkeys("1458", "ok")  # each convolution was copied before its ReLU ran
    assert statuses(report, "gradient") == {"": "ok"}
    assert "not mapped, and were not compared: 7" in str(report)
    assert pytorch_port.training


def test_fault_in_a_pytorch_module(pytorch_port):
    pytorch_port[3].weight.data = pytorch_port[3].weight.data.transpose(2, 3)
    assert verify(pytorch_port, LENET, layers={"8": "7", "4": "3", "1": "0"}).first_divergence.path == "4"


def test_layers_and_gradients_need_no_map(pytorch_port):
    report = verify(pytorch_port, LENET)
    assert statuses(report) == {str(place): "ok" for place in range(1, 12)}
    gradients = [(row.name, row.status) for row in report.rows if row.section == "gradient"]
    assert gradients == [*[(name, "ok") for name, _ in pytorch_port.named_parameters()], (None, "ok")]
    assert all(parameter.grad is None for parameter in pytorch_port.parameters())


@pytest.mark.parametrize(
    ("place", "layer", "path"), [(5, "AvgPool2d", "6"), (8, "Softmin", "9"), (10, "Softmax", "11")]
)
def test_the_first_layer_that_differs_needs_no_map(pytorch_port, place, layer, path):
    pytorch_port[place] = getattr(pytest.importorskip("torch").nn, layer)(2 if place == 5 else 1)
    report = verify(pytorch_port, LENET)
    assert report.first_divergence.path == path
    assert statuses(report, "gradient") == {"": "unchecked"}


def test_a_layer_without_a_counterpart_is_no_fault(pytorch_port):
    pytorch_port[1], pytorch_port[2] = pytorch_port[2], pytorch_port[1]  # pooling and ReLU commute
    report = verify(pytorch_port, LENET)
    assert report and "were not compared: 1" in str(report)
    pytorch_port[9].bias.data[0] += 1
    assert verify(pytorch_port, LENET).first_divergence.path == "10"


def test_a_fault_that_only_the_gradients_show(pytorch_port):
    pytorch_port[3].register_forward_hook(lambda layer, x, y: 0.5 * y + 0.5 * y.detach())
    report = verify(pytorch_port, LENET)
    assert set(statuses(report).values()) == {"ok"}
    assert [row.name for row in report.rows if row.failed] == ["0.weight", "0.bias", "3.weight", "3.bias", None]
    assert report.notes[0].startswith("Only gradients differ")


@pytest.mark.parametrize("name", ["zoo/rnn-Sequencer-GRU-1", "zoo/rnn-SeqLSTM-1", "zoo/rnn-Sequencer-LSTM-1"])
def test_gradients_that_pytorch_arranges_otherwise(name):
    pytest.importorskip("torch")
    case = recorded_case(name)
    port, reference = nn.export.to_pytorch(case.load(), case.input()), nn.load(case.reference_path)
    report = verify(port, reference)
    assert len(report.rows) == len(reference["gradParameters"]) + 2
    assert {row.status for row in report.rows} == {"ok"}
    reference["gradParameters"][0].mul(1.1)
    assert verify(port, reference).first_divergence.label == "parameter 1"


BY_HAND = """
import nn, numpy, torch
t = torch.nn
net = t.Sequential(t.Conv2d(1, 6, 5), t.ReLU(), t.MaxPool2d(2), t.Conv2d(6, 12, 5), t.ReLU(), t.MaxPool2d(2))
net.extend([t.Flatten(), t.Linear(192, 48), t.Tanh(), t.Linear(48, 10), last := t.LogSoftmax(1)])
nn.export.load_into(net, nn.load({!r}), numpy.zeros((2, 1, 28, 28)))
"""


def test_a_python_file_from_the_shell(tmp_path):
    pytest.importorskip("torch")
    path, by_hand = tmp_path / "port.py", BY_HAND.format(str(FIXTURES / "lenet.t7"))

    def run(text=None):
        if text is not None:
            path.write_text(text)
        result = CliRunner().invoke(main, ["verify", str(path), str(FIXTURES / "lenet.capture.t7")])
        return result.exit_code, " ".join(result.output.split())

    nn.export.to_pytorch_source(model("lenet"), np.zeros((2, 1, 28, 28), "float32"), path)
    for text, status, message in [
        (None, 0, "Compared 11 layers, the output and 9 gradients"),
        (by_hand, 0, "Matches Torch7."),
        (by_hand + "net[3].bias.data += 1", 1, "First divergence: layer 4"),
        (by_hand + "del net[6]", 2, "failed: RuntimeError"),
        ("x = 1", 2, "must define load()"),
        ("1 / 0", 2, "failed at line 1"),
    ]:
        code, output = run(text)
        assert code == status and message in output


def test_mode_of_a_pytorch_module(pytorch_port):
    assert "--mode evaluate" in verify(pytorch_port, LENET, mode="training").causes[0]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"1": "conv"}, "the port has no layer 'conv'"),
        ({"2": "1"}, "runs '1' 2 times"),
        ({"2": "1#3"}, "there is no '1#3'"),
        ({"2": "1#0"}, "there is no '1#0'"),
    ],
)
def test_bad_name_in_a_pytorch_module(pytorch_port, layers, message):
    with pytest.raises(nn.ArgumentError, match=message):
        verify(pytorch_port, LENET, layers=layers)


def test_onnx_file(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    net, path = model("lenet"), tmp_path / "port.onnx"
    net.get(4).bias.add(0.1)
    nn.export.to_onnx(net, np.zeros((1, 1, 28, 28), "float32"), path)
    first, second = [node.output[0] for node in onnx.load(path).graph.node if node.op_type == "Conv"]
    for port in path, onnx.load(path):
        assert statuses(verify(port, LENET, layers={"1": first, "4": second})) == {"1": "ok", "4": "differs"}
    assert statuses(verify(path, LENET)) == {"1": "ok", "2": "ok", "3": "ok", "4": "differs"}
    with pytest.raises(nn.ArgumentError, match="the ONNX graph has no layer"):
        verify(path, LENET, layers={"1": "nowhere"})
    with pytest.raises(nn.ArgumentError, match="takes 1 inputs, and the reference has 2"):
        verify(path, capture("graph"))
    path.write_bytes(b"not a model")
    with pytest.raises(nn.FormatError, match="cannot be run"):
        verify(path, LENET)


def test_function_with_layers_by_node_name():
    net = model("graph")

    def inner(position):
        return lambda x: (net.forward(x), net.get(position).output)[1]

    assert statuses(verify(net.forward, capture("graph"), layers={"joined": inner(10)})) == {"10": "ok"}
    # The convolution's output is read after the ReLU has overwritten it.
    assert statuses(verify(net.forward, capture("graph"), layers={"conv": inner(3)})) == {"3": "differs"}


@pytest.mark.parametrize("function", [lambda x: None, lambda x: [], lambda x: x, lambda x: np.full((1, 10), np.nan)])
def test_function_that_gives_something_else(function):
    assert verify(function, LENET).first_divergence.problem


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.tanh,), {}, "needs a reference"),
        ((np.tanh, LENET), {"layers": {"12": np.tanh}}, "the reference has no layer '12'"),
        ((np.tanh, LENET), {"layers": {"1": "conv"}}, "a function has no named layers"),
        ((np.tanh, LENET), {"mode": "training"}, "cannot be set"),
        ((model("lenet"), LENET), {"layers": {"1": "1"}}, "only for a port"),
    ],
)
def test_option_that_would_do_nothing(arguments, options, message):
    with pytest.raises(nn.ArgumentError, match=message):
        verify(*arguments, **options)
