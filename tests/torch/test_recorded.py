"""Lines of Lua, ported by swapping punctuation, do what they did in Torch7 (see utils/recorder/tensors.lua)."""

import lzma
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torchfile

import nn
from nn import torch
from nn.torch.types import kind_named

PUNCTUATION = {":": ".", "{": "[", "}": "]", "true": "True", "false": "False", "tostring": "str"}


def read_fixture():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tensors.t7")
        path.write_bytes(lzma.decompress((Path(__file__).parents[2] / "fixtures/tensors.t7.xz").read_bytes()))
        return listed(torchfile.load(path, use_list_heuristic=False, use_int_heuristic=False, utf8_decode_strings=True))


def listed(value):
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value) and value:
        return {key: listed(item) for key, item in value.items()}
    return [listed(value[key]) for key in sorted(value)]


RECORDED = read_fixture()
LINES = defaultdict(list)
for recorded in RECORDED["cases"]:
    LINES[recorded["code"]].append(recorded)


def elements(plain):
    return np.array(plain["numbers"]).reshape([int(size) for size in plain["size"]] or [0])


def tensor_of(plain, device):
    return kind_named(plain["class"]).on(device).tensor(elements(plain).tolist())


def run(code, scope):
    for lua, python in PUNCTUATION.items():
        code = code.replace(lua, python)
    statements, _, expression = code.rpartition(";")
    torch.manualSeed(11)
    exec(statements, {"torch": torch}, scope)
    results = eval(expression, {"torch": torch}, scope)
    return list(results) if isinstance(results, tuple) else [results]


def assert_same(got, expected, tolerance):
    if isinstance(expected, list):
        assert len(got) == len(expected)
        for pair in zip(got, expected):
            assert_same(*pair, tolerance)
    elif isinstance(expected, dict):
        assert got.kind.on("cpu") is kind_named(expected["class"])
        assert torch.isStorage(got) == expected["class"].endswith("Storage")
        wanted = elements(expected)
        np.testing.assert_allclose(np.array(got.totable(), float), wanted, tolerance, tolerance / 10 * wanted.any())
        assert np.shape(got.totable()) == wanted.shape
    elif isinstance(expected, (str, bool)):
        assert got == expected
        assert type(got) is type(expected)
    else:
        assert type(got) in (int, float)
        np.testing.assert_allclose(got, expected, tolerance)


def check(line, device):
    before = RECORDED["variables"][line["kind"]]
    scope = {name: tensor_of(plain, device) for name, plain in before.items()}
    if line.get("fails"):
        with pytest.raises(nn.Error):
            run(line["code"], scope)
        return
    tolerance = 1e-5 if line["kind"] == "Float" else 1e-12
    assert_same(run(line["code"], scope), line["results"], tolerance)
    for name, plain in (before | dict(line["changed"])).items():
        assert_same(scope[name], plain, tolerance)
    assert torch.random() == line["next"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", LINES)
def test_on_the_host(code):
    for line in LINES[code]:
        check(line, "cpu")


@pytest.mark.parametrize(
    "code", [code for code in LINES if not any(w in code for w in ("tostring", "torch.type", "isTypeOf", "File"))]
)
def test_on_the_gpu(code, cupy):
    for line in LINES[code]:
        check(line, "cuda")


def test_a_random_state_from_lua_continues_its_stream():
    torch.setRNGState(tensor_of(RECORDED["stream"]["state"], "cpu"))
    assert torch.initialSeed() == 5
    np.testing.assert_allclose(torch.randn(700), RECORDED["stream"]["following"], 1e-12)


def test_our_random_state_has_the_twister_where_lua_has_it():
    torch.manualSeed(5)
    torch.randn(701)
    ours, theirs = torch.getRNGState().totable(), RECORDED["stream"]["state"]["numbers"]
    assert len(ours) == len(theirs)
    assert ours[:-32] == theirs[:-32]  # the rest holds the spare normal number, which we keep in another form
