"""What an ONNX file holds besides the right numbers, which tests/cases/test_onnx.py checks."""

import numpy as np
import pytest

import nn
from nn.contrib import cudnn
from nn.export.onnx.operators import TABLE
from nn.ops.dispatch import OPS
from tests.cases.recorded import FIXTURES, assert_close
from tests.support.models import branches, chain, mlp, randn, siamese
from tests.support.runtimes import RUNTIMES, onnx_runtime

onnx = pytest.importorskip("onnx")


def single(*shape):
    return randn(*shape).astype("float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def exported(model, example, path, **options):
    nn.export.to_onnx(model.float(), example, path, **options)
    return onnx.load(path)


def run(path, *arrays):
    return onnx_runtime(path)(*arrays)


def declared(ports):
    return {port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim] for port in ports}


def test_every_primitive_has_an_entry():
    assert {name for name, op in OPS.items() if op.rule} <= set(TABLE.entries)


def test_sizes_stay_dynamic(path):
    model = chain(nn.SpatialConvolution(3, 4, 3, 5), nn.SpatialMaxPooling(2, 2, 2, 2).ceil())
    file = exported(model, single(1, 3, 9, 9), path)
    assert [(opset.domain, opset.version) for opset in file.opset_import] == [("", 17)]
    assert declared(file.graph.input) == {"input": ["batch", 3, "height", "width"]}
    assert [tensor.name for tensor in file.graph.initializer] == ["1.weight", "1.bias"]
    for x in single(4, 3, 12, 7), single(1, 3, 6, 20):
        assert_close(run(path, x), [np.array(model.forward(x))], 1e-5)
    assert declared(exported(model, single(1, 3, 9, 9), path, dynamic=False).graph.input) == {"input": [1, 3, 9, 9]}


def test_a_pinned_size_is_declared_and_explained(path):
    file = exported(chain(nn.SplitTable(1), nn.CAddTable()), single(3, 4), path)
    assert declared(file.graph.input)["input"][0] == 3
    assert "Axis 0 of input is pinned to 3" in file.doc_string


def test_one_sample_of_a_reshape_is_static_since_a_larger_one_is_a_batch(path):
    file = exported(nn.Reshape(6, 4), single(2, 3, 4), path)
    assert list(declared(file.graph.input).values()) == [[2, 3, 4]]


def test_tables_are_flat_and_keep_unused_entries(path):
    example = {"b": single(1), 2: [single(2), single(3)], "a": single(4), 1: single(5)}
    file = exported(branches(nn.SelectTable("b"), nn.SelectTable(2)), example, path)
    assert [port.name for port in file.graph.input] == ["input_1", "input_2_1", "input_2_2", "input_a", "input_b"]
    assert [port.name for port in file.graph.output] == ["output_1", "output_2_1", "output_2_2"]
    assert_close(run(path, *map(single, (5, 2, 3, 4, 1))), [single(1), single(2), single(3)], 0)


def test_max_is_reduce_max(path):
    assert [node.op_type for node in exported(nn.Max(2), single(2, 3, 4), path).graph.node] == ["ReduceMax"]


def test_shared_weights_are_stored_once(path):
    assert len(exported(siamese(), [single(2, 3)] * 2, path).graph.initializer) == 4


def test_ids_count_from_one_and_zero_is_an_error(path):
    table = nn.LookupTable(5, 2)
    assert "1-based ids from 1 to 5" in exported(table, np.array([2, 3]), path).doc_string
    assert_close(run(path, np.array([1, 5])), [table.weight.array[[0, 4]]], 0)
    with pytest.raises(Exception, match="out of data bounds"):
        run(path, np.array([0]))


def test_external_data_is_chosen_by_size(path, monkeypatch):
    monkeypatch.setattr("nn.export.onnx.writer._MOST_INLINE", 10_000)
    model, x = chain(nn.Linear(50, 60), nn.Linear(60, 70)), single(2, 50)
    for _ in range(2):  # the second time over the first
        exported(model, x, path)
    sizes = {file.name: file.stat().st_size for file in path.parent.iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"}
    assert sizes["model.onnx"] < 3000 and sizes["model.onnx.data"] < 40_000
    assert_close(run(path, x), [np.array(model.forward(x))], 1e-5)


def test_explicit_state_carries_a_sequence_on(path):
    model, ids = nn.load(FIXTURES / "torch_rnn.t7")["model"], np.array([[3, 1, 4, 1, 5, 9]])
    model.resetStates()
    file = exported(model, ids, path, explicit_state=True)
    assert "LSTM" in [node.op_type for node in file.graph.node]
    state = [np.zeros((1, shape[1]), "float32") for shape in list(declared(file.graph.input).values())[1:]]
    first, *state = run(path, ids[:, :2], *state)
    rest, *_ = run(path, ids[:, 2:], *state)
    assert_close(np.concatenate([first, rest], 1), np.array(model.evaluate().forward(ids)), 1e-5)


def test_dropout_that_stays_in_training_draws_at_its_rate(path):
    exported(nn.Dropout(0.25), single(2, 2), path, keep_training=["dropout"])
    [y] = run(path, np.ones((200, 200), "float32"))
    assert np.unique(y).tolist() == pytest.approx([0, 4 / 3])
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)


class Sorted(nn.Module):
    def updateOutput(self, input):
        return np.sort(np.asarray(input))


@pytest.mark.parametrize(
    ("model", "example", "place"),
    [
        (chain(mlp(), chain(Sorted())), randn(2, 3), r"Sequential\[2\] > Sequential\[1\] > Sorted"),
        (chain(nn.MaskedSelect(), nn.View(-1, 1)), [randn(3), np.ones(3, "uint8")], r"Sequential\[2\] > View"),
    ],
)
def test_a_refusal_names_the_layer_and_keeps_the_old_file(model, example, place, path):
    path.write_text("old")
    with pytest.raises(nn.ExportError, match=f"^{place}: "):
        nn.export.to_onnx(model, example, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def with_bias(layer):
    layer.bias.uniform(-1, 1)
    return layer


def grouped_deconvolution(inputs, outputs):
    return with_bias(cudnn.SpatialFullConvolution(inputs, outputs, 2, 2, 2, 2, 0, 0, 0, 0, 2))


def peephole_lstm():
    model = nn.Sequencer(nn.LSTM(3, 4))
    model.getParameters()[0].uniform(-1, 1)
    return model


# The obvious form of each of these runs on ONNX Runtime, and gives other numbers on another runtime.
DISPUTED = {
    "adaptive average": (lambda: nn.SpatialAdaptiveAveragePooling(7, 7), [(2, 2, 14, 21)]),
    "peepholes": (peephole_lstm, [(5, 2, 3)]),
    "LRN with a fractional k": (
        lambda: chain(nn.CMul(1, 4, 1, 1), nn.SpatialCrossMapLRN(3, 1, 1, 1.8)),
        [(2, 4, 3, 3)],
    ),
    "LRN of any channels": (lambda: nn.SpatialCrossMapLRN(5, 0.5), [(2, 6, 4, 3)]),
    "bias after a sum": (lambda: chain(nn.Sum(3), nn.Add(3)), [(3, 3, 4)]),
    "bias after a maximum": (lambda: chain(nn.Max(3), nn.Add(3)), [(3, 3, 4)]),
    "Abs of a join": (lambda: chain(nn.JoinTable(1), branches(nn.Abs(), nn.Tanh()), nn.CMulTable()), [(4,), (5,)]),
    "a window of padding": (lambda: nn.SpatialDilatedMaxPooling(2, 2, 1, 1, 1, 0, 2, 1), [(2, 4, 1)]),
    "groups with a bias": (lambda: grouped_deconvolution(4, 4), [(2, 4, 3, 3)]),
    "groups that widen": (lambda: grouped_deconvolution(4, 6), [(2, 4, 3, 3)]),
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", DISPUTED)
def test_runtimes_agree(name, runtime, path):
    make, shapes = DISPUTED[name]
    model, arrays = make().float().evaluate(), [single(*shape) for shape in shapes]
    example = arrays if len(arrays) > 1 else arrays[0]
    exported(model, example, path)
    assert_close(runtime(path)(*arrays), [np.array(model.forward(example))], 1e-5)


def test_a_file_that_computes_sizes_says_what_opencv_4_needs(path):
    pool = nn.SpatialMaxPooling(2, 2)
    model, x = chain(pool, nn.SpatialMaxUnpooling(pool)), single(1, 3, 6, 6)
    assert any("OpenCV 4" in note and "--static" in note for note in nn.export.convert(model, path, x).notes)
    assert "OpenCV" not in str(nn.export.convert(model, path, x, dynamic=False).notes)
    assert "Shape" not in [node.op_type for node in onnx.load(path).graph.node]
    assert "OpenCV" not in str(nn.export.convert(pool, path, x).notes)
    padded = nn.SpatialAveragePooling(3, 3, 1, 1, 1, 1)
    assert "OpenCV 4 gives other numbers" in str(nn.export.convert(padded, path, x).notes)
    assert "OpenCV" not in str(nn.export.convert(padded.setCountExcludePad(), path, x).notes)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_runtime_refuses_input_that_unties_sizes(runtime, path):
    exported(nn.CAddTable(), [single(2, 3)] * 2, path)
    add = runtime(path)
    assert_close(add(single(4, 5), single(4, 5)), [2 * single(4, 5)], 1e-6)
    with pytest.raises(Exception, match=r"(?i)reshape"):
        add(single(2, 3), single(1, 3))
