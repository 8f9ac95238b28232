"""A damaged file loads or is refused in words, by the library and by every command."""

import contextlib
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nn
from nn import torch
from nn.t7.reader import read
from tests.cases.recorded import recorded_case, recorded_cases
from tests.cli.running import t7
from tests.support.models import chain

FILES = [case.path.read_bytes() for case in recorded_cases(["format"])]
WORDS = [bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", b"\3\0\0\0", b"\4\0\0\0", b"\n", b"-", b"9" * 20]
EDITS = st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 4, 50]), st.sampled_from(WORDS) | st.binary(max_size=4))


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.integers(0, len(FILES) - 1), st.lists(EDITS, min_size=1, max_size=3))
def test_damaged_bytes(number, edits):
    data = bytearray(FILES[number])
    for place, removed, inserted in edits:
        start = int(place * len(data))
        data[start : start + removed] = inserted
    with contextlib.suppress(nn.FormatError):
        assert isinstance(torch.serialize(nn.load(data)), bytes)


def with_a_damaged_field(path, rng):
    """The file's plain values, sound as a file, with one entry of one table replaced."""
    contents = read(path).contents
    table = rng.choice([table for table in contents.tables if table])
    wrong = [None, -1, 0, 2.5, np.nan, True, "\x1b[2J", [], [1], {"a": 1}, np.ones((2, 1, 3)), torch.LongStorage(2)]
    table[rng.choice(list(table))] = rng.choice([*wrong, table, contents.value, rng.choice(contents.records)])
    return contents.value


def commands(model, reference, folder):
    yield "inspect", model, "--json"
    yield "inspect", model, "--input-shape", "2x3"
    yield "run", model, reference, "-o", folder / "out.npz"
    yield "verify", model, reference
    yield "verify", model
    yield "convert", model, folder / "out.t7"


@pytest.mark.parametrize("name", ["format/long4-convnet-1", "format/ascii-gModule-1", "core/Maxout-1"])
def test_damaged_fields(name, tmp_path):
    case, rng, model = recorded_case(name), random.Random(name), tmp_path / "damaged.t7"
    for _ in range(8):
        model.write_bytes(torch.serialize(with_a_damaged_field(case.path, rng)))
        for command in commands(model, case.reference_path, tmp_path):
            output = t7(*command, status=(0, 1, 2))
            assert output.replace("\n", "").isprintable()
            assert "Error: unexpected" not in output


def test_damage_that_only_verify_and_convert_meet(tmp_path):
    looped, convolution = chain(nn.Tanh()), nn.SpatialConvolution(1, 1, 1, 1)
    looped.output = []
    looped.output.append(looped.output)
    convolution.nInputPlane = "one"
    with pytest.raises(nn.FormatError, match="contain themselves"):
        nn.testing.verify(looped)
    with pytest.raises(nn.FormatError, match="may be damaged"):
        nn.export.convert(convolution, tmp_path / "out.t7")
    assert not list(tmp_path.iterdir())
