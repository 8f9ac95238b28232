"""The input that `convert` finds for a model, or asks for."""

from itertools import count

import pytest
from click.testing import CliRunner

import nn
from nn.cli import main
from nn.contrib.recurrent import torch_rnn
from nn.core.nested import summary
from nn.export.inputs import example_for
from tests.cases.recorded import arrays, recorded_case
from tests.support.models import branches, chain, randn


def found(model):
    return summary(example_for(model, (), ()))


def each(*modules):
    return chain(*modules, into=nn.ParallelTable)


def siamese_video():
    def tower():
        frame = chain(nn.SpatialZeroPadding(1, 1, 1, 1), nn.SpatialConvolution(2, 3, 3, 3), nn.SpatialMaxPooling(2, 2))
        frame.add(nn.Reshape(1, 12)).add(nn.Linear(12, 4))
        return chain(nn.Sequencer(nn.Recurrent(4, frame, nn.Linear(4, 4))), nn.JoinTable(1), nn.Mean(1))

    return chain(each(tower(), tower()), nn.PairwiseDistance(2))


def video_lstm():
    frames = chain(nn.View(-1, 1, 5, 5), nn.SpatialConvolution(1, 2, 3, 3), nn.View(-1, 3, 18))
    return chain(frames, torch_rnn.LSTM(18, 4), nn.Mean(2))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("nets/lenet-1", [(2, 1, 32, 32)]),
        ("nets/text-classifier-1", [(2, 8)]),
        ("graph/lstm-2", [(2,), (2, 4), (2, 4)]),
        ("zoo/charrnn-gru-1", [(2,), (2, 3)]),
        ("zoo/rnn-Sequencer-GRU-1", [(8, 2, 4)]),
        ("zoo/torchrnn-LSTM-remembering-1", [(3, 8, 2)]),
    ],
)
def test_recorded_models(name, shapes):
    assert [x.shape for x in arrays(example_for(recorded_case(name).load(), (), ()))] == shapes


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Bilinear(3, 5, 2), "{2x3, 2x5}"),
        (lambda: nn.SeqLSTM(3, 4), "8x2x3"),
        (lambda: chain(nn.Transpose([2, 4]), nn.SpatialConvolution(3, 1, 1, 1)), "2x64x64x3"),
        (lambda: chain(nn.SplitTable(1, 2), nn.Sequencer(nn.FastLSTM(3, 4)), nn.SelectTable(-1)), "2x8x3"),
        (lambda: chain(nn.View(1, 9, 7), nn.SpatialConvolution(1, 1, 3, 3)), "2x1x9x7"),
        (lambda: chain(nn.SpatialMaxPooling(2, 2), nn.View(-1).setNumInputDims(3), nn.Linear(196, 2)), "2x1x28x28"),
        (
            lambda: branches(chain(nn.SelectTable(2), nn.Linear(5, 1)), chain(nn.SelectTable(1), nn.Linear(3, 1))),
            "{2x3, 2x5}",
        ),
        (video_lstm, "2x3x1x5x5"),
    ],
)
def test_what_the_layers_declare(make, shape):
    assert found(make()) == shape


def test_a_class_of_ones_own_declares_its_input():
    class Grid(nn.Layer):
        def expected_input(self, following=None):
            return "batch", 5, 7

        def compute(self, x):
            return -x

    assert found(chain(nn.Tanh(), Grid(), nn.Tanh())) == "2x5x7"


def test_saved_activations():
    model = chain(nn.SpatialConvolution(3, 1, 3, 3), nn.View(-1).setNumInputDims(3), nn.Linear(5 * 7, 2))
    model.forward(randn(3, 7, 9))
    assert found(model) == "2x3x7x9"


def test_tables_of_frames():
    model = siamese_video()
    model.forward([[randn(2, 4, 4)] * 3] * 2)
    assert found(model) == "{{2x4x4, 2x4x4, 2x4x4}, {2x4x4, 2x4x4, 2x4x4}}"


def test_when_the_time_is_up_it_asks_and_says_what_it_knows(monkeypatch):
    clock = count()  # a second for each guess
    monkeypatch.setattr("nn.export.inputs.thread_time", clock.__next__)
    model = chain(nn.SpatialConvolution(3, 1, 3, 3), nn.View(-1).setNumInputDims(3), nn.Linear(5 * 7, 2))
    with pytest.raises(nn.ArgumentError, match="--input-shape") as caught:
        found(model)
    assert "declare batch x 3 x height x width" in str(caught.value)
    assert "rejects 2x3x64x64: Sequential[3] > Linear" in str(caught.value)
    assert next(clock) < 20


@pytest.fixture
def convert(tmp_path):
    pytest.importorskip("onnxruntime")

    def run(model, *options):
        nn.save(tmp_path / "model.t7", model)
        return CliRunner().invoke(main, ["convert", str(tmp_path / "model.t7"), str(tmp_path / "out.onnx"), *options])

    return run


def test_a_guessed_rank_is_owned_up_to(convert):
    output = convert(video_lstm()).output
    assert "Another rank fits too: for that, give --input-shape 6x1x5x5" in output
    assert "Warning" not in output  # of the second shape, which is ours and not the user's
    assert "Another rank" not in convert(video_lstm(), "--input-shape", "6x1x5x5").output
    assert "Another rank" not in convert(nn.Bilinear(3, 4, 2)).output


@pytest.mark.parametrize("shapes", [["{{2x4x4, 2x4x4}, {3*2x4x4}}"], ["{2 * 2x4x4}", "{2X4X4,2x4x4,2x4x4}"]])
def test_nested_input_shape(convert, shapes):
    result = convert(siamese_video(), *[f"--input-shape={shape}" for shape in shapes])
    assert "Matches the original on {{2x4x4, 2x4x4}, {2x4x4, 2x4x4, 2x4x4}}" in result.output


@pytest.mark.parametrize("shape", ["{2x3", "{}", "{2x0}", "{2x3, {}}", "{a}", "{2x3}{2x3}", "{-2}", "{1.5}", '{"2"}'])
def test_a_bad_table_of_shapes(convert, shape):
    result = convert(nn.CAddTable(), "--input-shape", shape)
    assert result.exit_code == 2 and ("shape" in result.output or "sizes" in result.output)
