"""A model with unknown classes says what to write, and runs once that is written."""

import ast

import numpy as np
import pytest
from click.testing import CliRunner

import nn
import nn.cli
from nn.core.objects import CLASSES
from nn.t7 import Record, Table

X = np.array([[1.0, -2, 3], [4, 5, -6]])
FORMULAS = ["return x * self.gain.array", "return x[0] - x[1] * self.share_"]
WANT = X * [1, 2, 3] - X / 2


@pytest.fixture(autouse=True)
def _forget_ports():
    known = set(CLASSES)
    yield
    for name in set(CLASSES) - known:
        del CLASSES[name]


def unknown(name, **fields):
    return Record(name, payload=[Table({"output": nn.torch.Tensor(), "gradInput": nn.torch.Tensor(), **fields})])


@pytest.fixture
def path(tmp_path):
    branches, model = nn.ConcatTable(), nn.Sequential()
    branches.modules = [unknown("my.Gain", gain=nn.torch.Tensor([1, 2, 3])), nn.Identity()]
    model.modules = [branches, unknown("Blend", share=0.5, gradInput=[])]
    nn.save(tmp_path / "model.t7", model)
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "model.t7"


def message(action):
    with pytest.raises((nn.UnsupportedError, nn.ExportError)) as raised:
        action()
    return str(raised.value)


def skeleton(text):
    return text[text.index("\nimport nn\n") :]


def filled(path):
    source = skeleton(message(lambda: nn.load(path).forward(X)))
    for formula in FORMULAS:
        source = source.replace("raise NotImplementedError", formula, 1)
    return source


@pytest.mark.parametrize("way", ["forward", "predict", "onnx", "pytorch"])
def test_the_error_lists_every_class(path, way):
    model = nn.load(path)
    if way in ("onnx", "pytorch"):
        pytest.importorskip("onnx" if way == "onnx" else "torch")
    actions = {
        "forward": lambda: model.forward(X),
        "predict": lambda: model.predict(X),
        "onnx": lambda: nn.export.to_onnx(model, X, path.with_suffix(".onnx")),
        "pytorch": lambda: nn.export.to_pytorch(model, X),
    }
    text = message(actions[way])
    assert text.startswith("Sequential[1] > ConcatTable[1] > my.Gain: ")
    assert "my.Gain\n    at modules[1].modules[1]\n    fields: gain=tensor(3)\n" in text
    assert "Blend\n    at modules[2]\n    fields: share_=0.5\n" in text
    assert "class Gain(nn.Layer)" in text
    assert "class Blend(nn.TableLayer)" in text


@pytest.mark.parametrize(("command", "output"), [("run", "y.npy"), ("convert", "model.py")])
def test_commands_show_the_skeleton(path, command, output):
    given = [str(path.with_name("x.npy")), "-o"] if command == "run" else ["--input", str(path.with_name("x.npy"))]
    result = CliRunner().invoke(nn.cli.main, [command, str(path), *given, str(path.with_name(output))])
    assert result.exit_code == 2
    assert "@nn.register('Blend')" in result.output


def test_convert_needs_no_input_to_show_it(path):
    result = CliRunner().invoke(nn.cli.main, ["convert", str(path), str(path.with_name("model.py"))])
    assert result.exit_code == 2
    assert "@nn.register('Blend')" in result.output


def test_the_filled_skeleton_is_a_plugin(path):
    plugin, x, y = (str(path.with_name(name)) for name in ("plugin.py", "x.npy", "y.npy"))
    path.with_name("plugin.py").write_text(filled(path))
    result = CliRunner().invoke(nn.cli.main, ["--plugin", plugin, "run", str(path), x, "-o", y])
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(np.load(y), WANT)
    np.testing.assert_allclose(nn.load(nn.torch.serialize(nn.load(path))).forward(X), WANT)


def test_a_ported_class_exports(path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    exec(filled(path), {})
    nn.export.to_onnx(nn.load(path), X, path.with_suffix(".onnx"))
    session = runtime.InferenceSession(str(path.with_suffix(".onnx")))
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], WANT)


@pytest.mark.parametrize("name", ["a')\nimport os#", "\x1b[2J\u202e", "x.class", "x.", "9", "nn", "caf\udce9"])
def test_names_from_the_file_stay_text(name):
    model = nn.load(nn.torch.serialize(unknown(name, **{name: name})))
    text = message(lambda: model.forward(X))
    assert all(line.isprintable() for line in text.split("\n"))
    _, _, definition = ast.parse(skeleton(text)).body
    assert definition.decorator_list[0].args[0].value == name
    assert definition.name not in ("nn", "ops")
