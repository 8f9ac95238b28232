import bz2
import gzip
import io
import lzma
import struct

import numpy as np
import pytest

import nn
from nn import t7, torch
from nn.t7.reader import read
from tests.cases.recorded import recorded_case, recorded_cases
from tests.t7.spelling import NIL, header, ints, longs, number, storage, string, table, tensor

ASCII_CASES = [case for case in recorded_cases(["format"]) if case.name.startswith("ascii")]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("name", ["ascii-convnet-1", "long4-convnet-1", "closures-1"])
def test_paths_bytes_and_file_objects_compressed_or_not(name, pack, tmp_path):
    case, path = recorded_case(f"format/{name}"), tmp_path / "model"
    path.write_bytes(pack(case.path.read_bytes()))
    with path.open("rb") as buffered, path.open("rb", buffering=0) as raw:
        for source in path, str(path), path.read_bytes(), buffered, raw:
            case.replay(nn.load(source, mmap=True))


@pytest.mark.parametrize("recorded", ASCII_CASES, ids=str)
def test_a_windows_checkout_changes_nothing(recorded):
    data = recorded.path.read_bytes()
    converted = read(data.replace(b"\n", b"\r\n"))
    assert converted.crlf
    assert torch.serialize(converted.contents.value) == torch.serialize(t7.load(data))


def test_big_endian():
    names = [struct.pack(">i", len(name)) + name for name in (b"V 1", b"torch.ShortStorage")]
    document = read(struct.pack(">ii", 4, 1) + b"".join(names) + struct.pack(">qhh", 2, 1, -2))
    assert (document.encoding.byte_order, list(document.contents.value)) == ("big", [1, -2])


@pytest.mark.parametrize("name", ["ascii-tensor-types-1", "long4-storages-1"])
def test_every_tensor_type(name):
    byte, char, short, int_, long, half, sizes, empty, none = recorded_case(f"format/{name}").load().extras
    values = np.array([10, 32, 0, byte[4], 13, 10])
    for got, want, dtype in [
        (byte, values, "uint8"),
        (char, values, "int8"),
        (short, -values, "int16"),
        (int_, values.reshape(2, 3).T, "int32"),
        (long, -values, "int64"),
        (half, values / 8, "float16"),
    ]:
        np.testing.assert_array_equal(got.numpy(), want.astype(dtype), strict=True)
    assert (list(sizes), empty.dim(), none.size()) == (list(values), 0, 0)


@pytest.mark.parametrize(
    ("kind", "code", "on_cpu"), [("Cuda", "f", "Float"), ("CudaHalf", "e", "Float"), ("CudaLong", "q", "Long")]
)
def test_cuda_types(kind, code, on_cpu, cupy):
    data = tensor(1, [2], [1], 2, storage(2, 1, 2, 3, kind=kind.encode(), code=code), kind.encode())
    assert (nn.load(data).type(), nn.load(data).numpy().tolist()) == (f"torch.{on_cpu}Tensor", [2, 3])
    assert torch.serialize(nn.load(data, device="cuda")) == data


def test_a_model_loads_onto_the_gpu(cupy):
    case = recorded_case("format/ascii-convnet-1")
    model = nn.load(case.path, device="cuda")
    assert model.type() == "torch.CudaTensor"
    assert model.get(1).weight.storage() is model.get(6).weight.storage()
    case.replay(model, cupy.asarray)


def test_views_share_their_storage():
    whole, tail = tensor(2, [3], [1], 1, storage(3, 1, 2, 3)), tensor(4, [1], [1], 3, ints(4, 3))
    first, second = nn.load(table(1, number(1), whole, number(2), tail))
    second.fill(9)
    assert first.numpy().tolist() == [1, 2, 9]


def test_a_list_that_holds_itself():
    value = nn.load(table(1, number(1), ints(3, 1)))
    assert isinstance(value, list)
    assert value[0] is value


def test_keys_of_every_type():
    key = table(2, number(1), number(5))
    value = nn.load(table(1, number(1), string(b"one"), ints(5, 1), string(b"true"), key, ints(3, 2)))
    assert (value[1], value[True], len(value)) == ("one", "true", 3)
    as_key = list(value)[2]
    assert value[as_key] is as_key
    assert as_key[1] == 5


@pytest.mark.parametrize(("value", "read"), [(3.0, "3"), (-0.0, "-0.0"), (0.5, "0.5"), (2.0**54, repr(2.0**54))])
def test_whole_numbers_are_ints(value, read):
    assert repr(nn.load(number(value))) == read


def test_strings_keep_their_bytes():
    model = recorded_case("format/ascii-strings-1").load()
    keys = {number: key.encode(errors="surrogateescape") for key, number in model.vocabulary.items()}
    assert keys == {1: b"\n", 2: b" ", 3: b"", 4: b"\0", 5: b"\xff\xfe", 6: "é".encode()}


def test_a_header_without_a_version():
    record = nn.load(ints(4, 1, 4) + b"Blah" + table(2, string(b"a"), number(1)))
    assert (record.name, record.version, record["a"]) == ("Blah", 0, 1)


@pytest.mark.parametrize(("name", "record_type"), [("closures-type6-1", 6), ("closures-type7-1", 7), ("closures-1", 8)])
def test_functions_are_inert_bytes(name, record_type):
    case = recorded_case(f"format/{name}")
    function = case.load().schedule
    assert (function.record_type, function.bytecode[:2], callable(function)) == (record_type, b"\x1bL", False)
    assert torch.serialize(t7.load(case.path)) == case.path.read_bytes()


def test_tds_containers():
    vec = nn.load(header(1, b"tds.Vec") + longs(3) + number(7) + NIL + string(b"x"))
    hash_ = nn.load(header(1, b"tds.Hash") + longs(1) + string(b"k") + number(7))
    for _ in range(2):
        assert (vec, hash_) == ([7, None, "x"], {"k": 7})
        assert [t7.load(torch.serialize(value)).name for value in (vec, hash_)] == ["tds.Vec", "tds.Hash"]
        vec, hash_ = nn.load(torch.serialize([vec, hash_]))


def test_a_users_own_layout():
    data = header(1, b"test.Samples") + ints(2) + struct.pack("<2f", 0.5, 4) + string(b"end")
    with pytest.raises(nn.FormatError, match=r"test\.Samples.*nn\.t7\.layout"):
        nn.load(data)

    @t7.layout("test.Samples")
    def samples(version):
        count = yield "int"
        yield "float", count
        yield "object"

    count, values, end = nn.load(data).payload
    assert (count, list(values), end) == (2, [0.5, 4], "end")
    assert torch.serialize(nn.load(data)) == data


@pytest.mark.parametrize("mode", ["binary", "ascii"])
def test_values_one_after_another(mode):
    file = io.BytesIO(torch.serialize([1], mode) + torch.serialize("two", mode))
    assert [nn.load(file, allow_trailing=True), nn.load(file)] == [[1], "two"]


def text_storage(kind, words):
    name = f"torch.{kind}Storage"
    return f"4\n1\n3\nV 1\n{len(name)}\n{name}\n{len(words)}\n{' '.join(words)}\n".encode()


@pytest.mark.parametrize("padding", [0, 100])
def test_ascii_numbers_one_by_one_and_in_bulk(padding):
    words = ["nan", "-nan", "inf", "-inf", "1.#INF", "-1.#IND", "-0", "4.9406564584124654e-324", "1e+308"]
    want = [np.nan, np.nan, np.inf, -np.inf, np.inf, np.nan, 0, 5e-324, 1e308]
    for word, value in zip(words, want):
        np.testing.assert_array_equal(nn.load(text_storage("Double", [word] + ["1"] * padding))[1], value)
    assert nn.load(text_storage("Long", [str(2**63 - 1)] + ["1"] * padding))[1] == 2**63 - 1
    for kind, word in ("Long", str(2**63)), ("Short", "40000"), ("Int", "-"), ("Float", "1.5x"), ("Float", ""):
        with pytest.raises(nn.FormatError):
            nn.load(text_storage(kind, ["1"] * padding + [word]))


def test_an_ascii_line_longer_than_a_block():
    values = np.random.default_rng(0).normal(size=60_000)
    np.testing.assert_array_equal(nn.load(text_storage("Double", list(map(repr, values.tolist())))).memory(), values)


def test_mapped_weights_are_read_on_first_use(tmp_path):
    path = tmp_path / "mapped.t7"
    nn.save(path, [np.arange(3.0), np.ones(2)])
    first, second = nn.load(path, mmap=True)
    assert first.add(1).numpy().tolist() == [1, 2, 3]
    assert nn.load(path)[0].numpy().tolist() == [0, 1, 2]
    with path.open("ab") as file:
        file.write(b"more")
    for _ in range(2):
        with pytest.raises(nn.FormatError, match="overwritten after it was mapped"):
            second.numpy()


def test_saving_over_a_mapped_file(tmp_path):
    path = tmp_path / "mapped.t7"
    nn.save(path, np.arange(3.0))
    mapped = nn.load(path, mmap=True)
    nn.save(path, "another")
    assert (mapped.numpy().tolist(), nn.load(path)) == ([0, 1, 2], "another")


def test_a_stale_mapping_does_not_stop_a_save(tmp_path):
    path = tmp_path / "mapped.t7"
    nn.save(path, np.arange(3.0))
    stale = nn.load(path, mmap=True)
    path.write_bytes(b"overwritten in place")
    nn.save(path, "another")
    assert nn.load(path) == "another"
    with pytest.raises(nn.FormatError, match="overwritten after it was mapped"):
        stale.numpy()
