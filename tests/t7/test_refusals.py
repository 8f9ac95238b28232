import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import nn
from nn import torch
from tests.cases.recorded import FIXTURES, recorded_case
from tests.t7.spelling import NIL, header, ints, longs, number, storage, string, table, tensor


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"content")
    return file.getvalue()


def tarred(name):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return file.getvalue()


def npy():
    np.save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


THREE = storage(2, 1, 2, 3)
REFUSALS = {
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html>",
    "plain text": b"404: Not Found",
    "plain text that merely begins": b"1\n2 apples\n",
    "symbolic link": b"../photo/noise0_model.t7",
    "empty": b"",
    "all zeros": bytes(5000),
    "PyTorch zip": zipped("archive/data.pkl"),
    "PyTorch tar": tarred("sys_info"),
    "PyTorch pickle": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "Python pickle": pickle.dumps({"weights": [1]}),
    r"NumPy \.npy": npy(),
    r"NumPy \.npz": zipped("arr_0.npy"),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "zip archive. Unpack": zipped("model.t7"),
    "tar archive. Unpack": gzip.compress(tarred("model.t7")),
    "gzip data is cut off": gzip.compress(THREE)[:-9],
    "gzip data is damaged": gzip.compress(THREE)[:-8] + bytes(8),
    "xz data is damaged": lzma.compress(THREE)[:30] + bytes(90),
    "4 trailing bytes.*allow_trailing": number(1) + NIL,
    "outside its storage of 3": tensor(1, [2, 2], [2, 1], 1, THREE),
    "from element 0, lies outside": tensor(1, [2], [1], 0, THREE),
    r"strides \[-1\].*outside": tensor(1, [2], [-1], 1, THREE),
    "outside its storage of 0": tensor(1, [2], [1], 1, NIL),
    "not followed by its torch.DoubleStorage": tensor(1, [2], [1], 1, THREE, b"Double"),
    "repeated elements": tensor(1, [2**40], [0], 1, THREE),
    "33 dimensions": tensor(1, [1] * 33, [1] * 33, 1, THREE),
    "a table of 2147483647 entries": ints(3, 1, 2**31 - 1),
    "negative count": ints(3, 1, -1),
    "missing from a string": ints(2, 2**31 - 1),
    "negative length": ints(2, -5),
    "storage of 4611686018427387904 elements": header(1, b"torch.FloatStorage") + longs(2**62),
    "key nil": table(1, NIL, number(1)),
    "key nan": table(1, number(float("nan")), number(1)),
    "key a twice": table(1, string(b"a"), number(1), string(b"a"), number(2)),
    "99 is not one of the format's types": table(1, number(1), ints(99)),
    "nn.Linear has missing or damaged fields": header(1, b"nn.Linear") + number(1),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_the_cause_is_named(cause):
    with pytest.raises(nn.FormatError, match=cause):
        nn.load(REFUSALS[cause])


def test_a_pickle_is_never_opened(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    for protocol in range(6):
        with pytest.raises(nn.FormatError, match="pickle"):
            nn.load(pickle.dumps(Touch(), protocol))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mmap", [False, True])
def test_a_cut_names_its_place(mmap, tmp_path):
    data = torch.serialize({"model": [{"weight": np.ones(100)}]})
    (tmp_path / "cut.t7").write_bytes(data[:-30])
    wanted = rf"cut off at byte {len(data) - 30}: at least 30 bytes are missing.* model\[1\]\.weight"
    with pytest.raises(nn.FormatError, match=wanted):
        nn.load(tmp_path / "cut.t7", mmap=mmap)


@pytest.mark.parametrize(("mode", "long_size"), [("binary", 8), ("binary", 4), ("ascii", 8)])
def test_every_cut_is_noticed(mode, long_size):
    data = torch.serialize([nn.Add(2), "end", 123], mode, long_size=long_size)
    for size in range(len(data)):
        with pytest.raises(nn.FormatError, match="cut off" if size > 4 else None):
            nn.load(data[:size])


def test_a_cut_storage_is_not_taken_for_a_whole_one_with_short_longs():
    data = torch.serialize(torch.DoubleStorage([1, 2]), long_size=4)
    with pytest.raises(nn.FormatError, match="long_size=4"):
        nn.load(data)
    assert list(nn.load(data, long_size=4)) == [1, 2]


def test_overrides_are_obeyed():
    path = recorded_case("format/long4-convnet-1").path
    assert nn.load(path, "b32").size() == 6
    for options in {"long_size": 8}, {"mode": "ascii"}, {"byte_order": "big"}:
        with pytest.raises(nn.FormatError):
            nn.load(path, **options)


@pytest.mark.parametrize("mode", ["binary", "ascii"])
def test_the_limit_on_decompressed_size(mode):
    packed = gzip.compress(torch.serialize(np.zeros(5000), mode))
    assert nn.load(packed, max_decompressed=50_000).nElement() == 5000
    with pytest.raises(nn.FormatError, match="limit of 5000 bytes"):
        nn.load(packed, max_decompressed=5000)


def test_the_limit_on_nesting(monkeypatch):
    monkeypatch.setattr("nn.t7.parser.MAX_DEPTH", 50)
    with pytest.raises(nn.FormatError, match="nested past the limit of 50"):
        nn.load(b"".join(ints(3, index, 1) + number(1) for index in range(60)) + number(1))


def test_a_files_text_stays_text_in_a_message():
    with pytest.raises(nn.FormatError) as caught:
        nn.load(table(1, string(b"\x1b[2J\n"), header(2, b"\x1b]0;x\x07") + ints(99)))
    assert str(caught.value).isprintable()


def test_the_class_with_its_own_layout_is_named_and_not_its_misread_data():
    with pytest.raises(nn.FormatError, match=r"\(demo\.Packed\), has its own `write`"):
        nn.load(FIXTURES / "project_models" / "packed-1.t7")
