"""torchfile, an independent reader, finds in every fixture what `nn.t7.load` finds."""

import lzma
import struct
import sys

import numpy as np
import pytest
import torchfile

import nn
from nn.t7 import Function, Record
from tests.cases.recorded import FIXTURES, only

FILES = sorted([*FIXTURES.glob("*.t7"), *FIXTURES.glob("*.t7.xz")])


@pytest.fixture(autouse=True)
def _deep_recursion():
    """torchfile and the comparison both recurse along a graph's chain of nodes."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield
    sys.setrecursionlimit(limit)


def read(path):
    return torchfile.load(str(path), use_list_heuristic=False, use_int_heuristic=False)


def assert_same_reading(path):
    assert_same(nn.t7.load(path), read(path), path.name, {})


def assert_same(ours, theirs, place, partners):
    """Same values, types and strides at every depth, and the same objects shared."""
    if theirs is None or isinstance(theirs, bool):
        assert ours is theirs, place
    elif isinstance(theirs, float):
        assert type(ours) in (int, float), place
        assert struct.pack("d", ours) == struct.pack("d", theirs), place
    elif isinstance(theirs, bytes):
        assert encoded(ours) == theirs, place
    elif id(theirs) in partners or id(ours) in partners:
        assert partners.get(id(theirs)) is ours, f"{place} is shared in one reading only"
    else:
        partners[id(theirs)], partners[id(ours)] = ours, theirs
        if isinstance(theirs, np.ndarray):
            assert_same_array(ours, theirs, place)
        else:
            for name, our_part, their_part in parts(ours, theirs, place):
                assert_same(our_part, their_part, f"{place}.{name}", partners)


def parts(ours, theirs, place):
    """The pairs of values in a function, an object or a table. Both readers keep the file's order."""
    if isinstance(theirs, torchfile.LuaFunction):
        assert isinstance(ours, Function), place
        return [("bytecode", ours.bytecode, theirs.dumped), ("upvalues", ours.upvalues, theirs.upvalues)]
    if isinstance(theirs, torchfile.TorchObject):
        assert isinstance(ours, Record), place
        assert (encoded(ours.name), ours.version) == (theirs.torch_typename(), theirs._version_number), place
        [fields] = ours.payload
        return [("fields", fields, theirs._obj)]
    assert isinstance(ours, dict), place
    assert len(ours) == len(theirs), place
    pairs = []
    for (key, value), (their_key, their_value) in zip(ours.items(), theirs.items()):
        key = key.value if isinstance(key, nn.t7.BooleanKey) else key
        pairs += [("key", key, their_key), (key if isinstance(key, (str, int)) else "value", value, their_value)]
    return pairs


def assert_same_array(ours, theirs, place):
    array = np.asarray(ours)
    assert array.dtype == theirs.dtype, place
    if theirs.size:
        assert (array.shape, array.strides) == (theirs.shape, theirs.strides), place
    assert array.tobytes() == theirs.tobytes(), place


def encoded(text):
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def test_torchfile(case):
    assert_same_reading(case.path)
    assert_same_reading(case.reference_path)


@only(lambda case: case.waives("torchfile"))
def test_beyond_torchfile(case):
    """A waiver is only for a file that torchfile fails on, or leaves before its end."""
    with case.path.open("rb") as file:
        try:
            torchfile.T7Reader(file, use_list_heuristic=False).read_obj()
            failed = False
        except (torchfile.T7ReaderException, struct.error, TypeError):
            failed = True
        assert failed or file.read()
    assert_same_reading(case.reference_path)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_torchfile_on_the_other_fixtures(path, tmp_path):
    if path.suffix == ".xz":
        packed, path = path, tmp_path / path.stem
        path.write_bytes(lzma.decompress(packed.read_bytes()))
    assert_same_reading(path)
