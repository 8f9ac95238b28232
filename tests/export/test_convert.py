"""`nn.export.convert` and `t7 convert`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nn
from nn.cli import main
from nn.export import MismatchError, convert
from nn.export.checks import checked
from nn.export.onnx.operators import TABLE
from nn.export.original import forward
from nn.export.program import Program
from nn.export.pytorch.code import call
from nn.export.pytorch.steps import TABLE as PYTORCH
from tests.cases.recorded import FIXTURES, recorded_case
from tests.support.models import chain, mlp, randn

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nn.save("mlp.t7", mlp())


def t7(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


def listing():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.name != "mlp.t7")


@pytest.mark.parametrize("suffix", [".onnx", ".py", ".t7"])
@pytest.mark.parametrize("name", ["lenet", "graph", "char_rnn", "torch_rnn"])
def test_no_option_is_needed(name, suffix):
    if suffix == ".py":
        pytest.importorskip("torch")
        pytest.importorskip("safetensors")
    result = t7(FIXTURES / f"{name}.t7", f"out{suffix}")
    assert result.exit_code == 0, result.output
    assert result.output.count("Matches the original") == 2
    assert listing() == [f"out{suffix}", *["out.safetensors"] * (suffix == ".py")]


def test_given_input_key_and_state():
    np.save("x.npy", randn(5, 3))
    assert "on 5x3" in t7("mlp.t7", "a.onnx", "--input", "x.npy").output
    assert "on 7x3" in t7("mlp.t7", "a.onnx", "--input-shape", "7x3").output
    assert "float32, (7, 3)" in t7("mlp.t7", "a.onnx", "--input-shape", "7x3", "--static").output
    assert "(batch, 4)" in t7("mlp.t7", "a.onnx", "--key", "modules[3]").output
    assert "output_state_2" in t7(FIXTURES / "torch_rnn.t7", "a.onnx", "--explicit-state").output


def test_layers_that_stay_in_training_are_checked_on_the_same_draws():
    model = chain(nn.Linear(3, 8), nn.Dropout(), nn.BatchNormalization(8))
    state = np.array(nn.torch.getRNGState())
    result = convert(model, "out.onnx", keep_training=["dropout", "batch_norm"])
    assert [check.error < 1e-4 for check in result.checks] == [True, True]
    np.testing.assert_array_equal(nn.torch.getRNGState(), state)


def test_stock_classes():
    result = convert(recorded_case("gpu/cudnn-Tanh-1").path, "out.t7", input_shapes=[(2, 3)])
    assert type(nn.load("out.t7")) is nn.Tanh
    assert len(result.checks) == 2


def test_a_mismatch_leaves_the_old_file(monkeypatch):
    monkeypatch.setitem(TABLE.entries, "tanh", lambda g, x: g.add("Sigmoid", x))
    Path("out.onnx").write_text("old")
    result = t7("mlp.t7", "out.onnx")
    assert result.exit_code == 1 and "differs from the original" in result.output
    assert listing() == ["out.onnx"] and Path("out.onnx").read_text() == "old"


def test_a_fault_that_only_the_second_shape_shows():
    class Averaged(nn.Layer):
        def compute(self, x):
            return x / nn.ops.example(x.shape[0])

    with pytest.raises(MismatchError, match="input of 4x"):
        convert(Averaged(), "out.onnx", randn(2, 3))
    assert not listing()


def test_an_export_that_onnx_runtime_rejects():
    with pytest.raises(nn.ExportError, match=r"ONNX Runtime cannot run the export.*convert to float"):
        convert(nn.SpatialConvolution(1, 1, 2, 2), "out.onnx", dtype="float64")
    assert not listing()


def test_an_export_that_pytorch_rejects(monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("safetensors")
    monkeypatch.setitem(PYTORCH.entries, "tanh", lambda w, x: call("{}.view", x, 7))
    with pytest.raises(nn.ExportError, match="PyTorch cannot run the export"):
        convert("mlp.t7", "out.py")
    assert not listing()


def with_a_tie(fault=0):
    """A model, an input whose first two elements all but tie, and an export that rounds the other way there."""
    pool = nn.SpatialMaxPooling(2, 1, 2, 1)
    model, x = chain(pool, nn.SpatialMaxUnpooling(pool)), np.arange(1.0, 17).reshape(2, 1, 1, 8)
    x[0, 0, 0, :2] = 5 + 1e-12, 5

    def run(input):
        [output] = forward(model, np.asarray(input) * (1 + 1e-12 * (np.arange(8) == 1)), ())
        output.flat[-1] += fault
        return [output]

    return Program(model, x, dynamic=False), model, run


def test_a_near_tie_is_excused_and_owned_up_to():
    [check] = checked(*with_a_tie(), None)
    assert check.error < check.allowed == 1e-8 and "leaves out 2 of 16 elements" in str(check)


@pytest.mark.parametrize(("fault", "tolerance"), [(1e-5, None), (1, None), (np.nan, None), (0, 1e-8)])
def test_a_near_tie_excuses_nothing_else(fault, tolerance):
    with pytest.raises(MismatchError):
        checked(*with_a_tie(fault), tolerance)


def test_an_export_in_a_coarser_type_gets_no_coarser_tolerance():
    model = mlp()
    with pytest.raises(MismatchError):
        checked(Program(model, randn(2, 3)), model, lambda x: [forward(model, x, ())[0].astype("float16")], None)


def test_a_check_that_says_little_says_so():
    assert "says little" in str(convert(chain(mlp(), nn.MulConstant(1e-9)), "out.onnx").checks[0])
    assert [check.remarks for check in convert(mlp(), "out.onnx").checks] == [[], []]


def test_a_size_that_could_not_be_changed_is_named():
    class OnlyFive(nn.Layer):
        def compute(self, x):
            if nn.ops.example(x.shape[1]) != 5:
                raise nn.ShapeError("expected 5 columns")
            return x * 2

    assert convert(OnlyFive(), "out.onnx", randn(2, 5)).checks[-1].remarks == ["No other dim1 could be tried."]


def test_several_files():
    shutil.copy(FIXTURES / "lenet.t7", ".")
    Path("broken.t7").write_text("no")
    result = t7("mlp.t7", "broken.t7", "lenet.t7", "out", "--format", "npz")
    assert result.exit_code == 2
    assert "broken.t7 was not converted" in result.output and "Converted 2 of 3 files" in result.output
    assert listing() == ["broken.t7", "lenet.t7", "out", "out/lenet.npz", "out/mlp.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mlp.t7"], "what to write"),
        (["-o", "out.onnx"], "give a model"),
        (["mlp.t7", "-o", "mlp.t7"], "would be overwritten"),
        (["mlp.t7", "out.h5"], "end its name in one of"),
        (["mlp.t7", "mlp.t7"], "would be overwritten"),
        ([FIXTURES / "lenet.t7", "mlp.t7"], "may be an original"),
        (["mlp.t7", "no/out.onnx"], "there is no folder"),
        (["missing.t7", "out.onnx"], "missing.t7"),
        (["mlp.t7", "mlp.t7", "out.onnx"], "must be a folder"),
        (["mlp.t7", "a/mlp.t7", "out"], "would all be written as mlp.onnx"),
        (["mlp.t7", "out.onnx", "--input-shape", "2x9"], "Sequential[1] > Linear"),
        (["mlp.t7", "out.onnx", "--positional"], "not for .onnx"),
        ([FIXTURES / "checkpoint.t7", "out.onnx"], "--key"),
    ],
)
def test_unusable_input(arguments, message):
    result = t7(*arguments)
    assert result.exit_code == 2 and message in result.output
    assert not listing()


@pytest.mark.parametrize("options", [[], ["--input-shape", "2x3"]])
def test_an_unknown_class_is_named_and_its_weights_still_convert(options):
    model = chain(nn.Tanh())
    model.modules.append(nn.t7.Record("my.Layer", 1, [nn.t7.Table(weight=randn(2))]))
    nn.save("mlp.t7", model)
    result = t7("mlp.t7", "out.onnx", *options)
    assert result.exit_code == 2 and "my.Layer" in result.output and "[2]" in result.output
    assert t7("mlp.t7", "out.npz").exit_code == 0 and listing() == ["out.npz"]


@pytest.mark.parametrize("shapes", [(2, 3), [(2, 0)], [()], ["2x3"]])
def test_malformed_shapes(shapes):
    with pytest.raises(nn.ArgumentError, match="list of shapes"):
        convert("mlp.t7", "out.onnx", input_shapes=shapes)


def test_a_string_in_a_file_is_not_a_path():
    nn.save("text.t7", "mlp.t7")
    assert t7("text.t7", "out.npz").exit_code == 2


def two_ways():
    return nn.ParallelTable().add(mlp()).add(nn.Tanh()), [randn(2, 3), randn(2, 5)]


def test_names_for_onnx():
    nn.save("two.t7", two_ways()[0])
    names = "--input-name", "image:0", "--output-name", "input_2", "--output-name", "hidden"
    assert "image:0: float32" in t7("two.t7", "out.onnx", "--input-shape", "{2x3, 2x5}", *names).output
    graph = pytest.importorskip("onnx").load("out.onnx").graph
    assert [port.name for port in (*graph.input, *graph.output)] == ["image:0", "input_2_2", "input_2", "hidden"]


def test_names_for_pytorch():
    torch, (model, example) = pytest.importorskip("torch"), two_ways()
    names = {"input_names": ["input", "y"], "output_names": ["scores", "x"]}
    result = nn.export.to_pytorch(model, example, **names)(y=torch.tensor(example[1]), input=torch.tensor(example[0]))
    assert result._fields == ("scores", "x")
    np.testing.assert_allclose(result.x.numpy(), np.tanh(example[1]))
    convert(model, "out.py", example, **names)
    assert "def forward(self, input: Tensor, y: Tensor) -> Output:" in Path("out.py").read_text()


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("out.onnx", {"input_names": ["a", "b"]}, "2 input names, and the model has 1"),
        ("out.onnx", {"input_names": ["a"], "output_names": ["a"]}, "a name of its own"),
        ("out.onnx", {"output_names": [""]}, "a list of names"),
        ("out.py", {"input_names": ["torch"]}, "cannot name a variable"),
        ("out.py", {"input_names": ["x): pass #"]}, "cannot name a variable"),
        ("out.npz", {"input_names": ["a"]}, "not for .npz"),
    ],
)
def test_names_that_cannot_be(path, options, message):
    with pytest.raises(nn.ArgumentError, match=message):
        convert("mlp.t7", path, **options)
    assert not listing()
