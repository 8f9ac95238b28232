import copy
import pickle
from functools import reduce

import numpy as np
import pytest
import torchfile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nn
from nn import torch
from nn.t7.reader import read
from tests.cases.recorded import recorded_case, recorded_cases
from tests.t7.spelling import header, number, string, table

ENCODINGS = [("ascii", 8, "little"), *[("binary", size, order) for size in (8, 4) for order in ("little", "big")]]
TEXT = st.binary(max_size=6).map(lambda data: data.decode(errors="surrogateescape")) | st.text("\n\r 1V", max_size=4)
TENSORS = st.sampled_from(["u1", "i1", "i2", "i4", "f2", "f4", "f8"]).flatmap(
    lambda dtype: arrays.arrays(dtype, arrays.array_shapes(max_dims=3, max_side=4))
) | arrays.arrays("i8", 40, elements=st.integers(-(2**31), 2**31 - 1))
KEYS = TEXT | st.integers(-5, -1) | st.just(0.5)
VALUES = st.recursive(
    st.booleans() | st.floats() | st.integers(-(2**53), 2**53) | TEXT | TENSORS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, min_size=1, max_size=4),
    max_leaves=8,
)


def assert_same(got, want):
    if isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got.numpy(), want, strict=True)
    elif isinstance(want, (list, dict)):
        assert isinstance(got, type(want))
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(got[key], want[key])
    else:
        assert isinstance(got, bool) == isinstance(want, bool)
        np.testing.assert_equal(got, want)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(VALUES, st.sampled_from(ENCODINGS))
def test_round_trip(value, encoding):
    mode, long_size, byte_order = encoding
    assert_same(torch.deserialize(torch.serialize(value, mode, long_size=long_size, byte_order=byte_order)), value)


@pytest.mark.parametrize("name", ["ascii-convnet-1", "ascii-convnet-2", "ascii-gModule-1", "long4-storages-1"])
def test_plain_values_are_written_as_torch7_wrote_them(name):
    path = recorded_case(f"format/{name}").path
    document = read(path)
    mode, long_size = document.encoding.mode, document.encoding.long_size
    assert torch.serialize(document.contents.value, mode, long_size=long_size) == path.read_bytes()


@pytest.mark.parametrize(("mode", "long_size", "byte_order"), ENCODINGS)
def test_models_in_every_encoding(mode, long_size, byte_order):
    for case in recorded_cases(["format"]):
        case.replay(nn.load(torch.serialize(case.load(), mode, long_size=long_size, byte_order=byte_order)))


def test_torchfile_reads_a_model_built_here(tmp_path):
    model = nn.Sequential().add(nn.Linear(3, 2)).add(nn.Max(1, 1)).float()
    nn.save(tmp_path / "model.t7", model)
    read = torchfile.load(str(tmp_path / "model.t7"), use_list_heuristic=False)
    linear, maximum = read.modules[1], read.modules[2]
    assert [item.torch_typename() for item in (read, linear, maximum)] == [b"nn.Sequential", b"nn.Linear", b"nn.Max"]
    assert set(linear._obj) == {b"weight", b"bias", b"gradWeight", b"gradBias", b"output", b"gradInput", b"_type"}
    np.testing.assert_array_equal(linear.weight, model.get(1).weight.numpy(), strict=True)
    assert (maximum.dimension, maximum.nInputDims) == (1, 1)


@pytest.mark.parametrize("referenced", [True, False])
def test_sharing_is_kept_unless_unreferenced(referenced, tmp_path):
    whole, shared = torch.ones(4), [1]
    nn.save(tmp_path / "shared.t7", [whole, whole.narrow(1, 2, 2), shared, shared], "binary", referenced)
    first, part, one, other = nn.load(tmp_path / "shared.t7")
    assert (first.storage() is part.storage(), one is other) == (referenced, referenced)


@pytest.mark.parametrize("field", [b"setting", b"output"])
def test_an_unknown_class_is_written_back_unchanged(field):
    data = header(1, b"their.Class") + table(2, string(field), number(1))
    assert torch.serialize(nn.load(data)) == data


@pytest.mark.parametrize(
    ("value", "cause"),
    [({1, 2}, "Python's set"), (2**53 + 1, "use a LongTensor"), (np.array([2**40]), "4-byte"), ({None: 1}, "key None")],
)
def test_a_failed_save_leaves_the_old_file(value, cause, tmp_path):
    path = tmp_path / "kept.t7"
    nn.save(path, "old")
    with pytest.raises(nn.FormatError, match=rf"cannot save a\[2\].*{cause}"):
        nn.save(path, {"a": [1, value]}, long_size=4)
    assert (nn.load(path), list(tmp_path.iterdir())) == ("old", [path])


def copies(value):
    return nn.load(torch.serialize(value)), copy.deepcopy(value), pickle.loads(pickle.dumps(value))


def test_a_long_graph_meets_no_recursion_limit():
    start = nn.Identity()()
    graph = nn.gModule([start], [reduce(lambda node, _: nn.AddConstant(1)(node), range(600), start)])
    for twin in copies(graph):
        assert twin.float().forward(torch.FloatTensor([0.5]))[1] == 600.5


def test_deep_containers_meet_no_recursion_limit():
    model = reduce(lambda inner, _: nn.Sequential().add(inner), range(1500), nn.Linear(1, 1))
    for twin in copies({"model": model}):
        assert twin["model"].clone().float().listModules()[-1].weight.type() == "torch.FloatTensor"


def test_deep_tables_meet_no_recursion_limit():
    table = nn.load(torch.serialize(reduce(lambda inner, _: {"next": inner}, range(3000), "end")))
    for twin in copies(table):
        assert reduce(lambda outer, _: outer["next"], range(3000), twin) == "end"
