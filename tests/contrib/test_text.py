"""Sampling gives the text that Torch7 drew from the same checkpoint and seed."""

import runpy
import sys
from functools import partial

import pytest

import nn
from nn.contrib.recurrent import char_rnn
from tests.cases.recorded import FIXTURES

CHECKPOINTS = ["char_rnn.t7", "torch_rnn.t7"]


def sampler(checkpoint):
    return checkpoint["model"].sample if "model" in checkpoint else partial(char_rnn.sample, checkpoint)


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["sample_text.py", *map(str, arguments)])
    runpy.run_path(str(FIXTURES.parent / "examples" / "sample_text.py"), run_name="__main__")


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_samples(name):
    checkpoint = nn.load(FIXTURES / name)
    assert len(checkpoint["samples"]) == 3
    for lua in checkpoint["samples"]:
        nn.torch.manualSeed(lua["seed"])
        assert sampler(checkpoint)(lua["length"], lua["start_text"], lua["temperature"]) == lua["text"]


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_example(name, monkeypatch, capsys):
    run_example(monkeypatch, FIXTURES / name, "--start", "the old", "--temperature", 0, "--length", 38)
    assert capsys.readouterr().out == "the old nets speak again at the café.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lenet.t7"], "expected a char-rnn checkpoint"),
        (["char_rnn.t7", "--start", "Q"], "'Q' is not in the model's vocabulary"),
        (["torch_rnn.t7", "--temperature", "-1"], "must be 0 or more"),
    ],
)
def test_example_refuses(arguments, message, monkeypatch):
    with pytest.raises(SystemExit, match=message):
        run_example(monkeypatch, FIXTURES / arguments[0], *arguments[1:])


def test_a_vocabulary_of_characters():
    model = nn.LanguageModel(idx_to_token=["a", "é"], model_type="rnn", wordvec_size=2, rnn_size=2, num_layers=1)
    assert model.encode_string("éa").totable() == [2, 1]
    assert model.decode_string(model.encode_string("éa")) == "éa"
    with pytest.raises(nn.RangeError, match=r"token 0 is outside 1\.\.2"):
        model.decode_string(nn.torch.LongTensor([0]))
