"""Calls of torch/image give what they gave in Torch7 (see utils/recorder/image_calls.lua)."""

import math
from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import pytest

import nn
from nn import image
from tests.support.fixtures import recording

RECORDED = recording("image.t7.xz")
LINES = defaultdict(list)
for recorded in RECORDED["cases"]:
    LINES[recorded["code"]].append(recorded)


def assert_same_pixels(got, want):
    """Bytes are equal, and others agree to a float's last digits."""
    assert isinstance(got, nn.torch.Tensor)
    assert (got.shape, got.array.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got.array, want, rtol=0, atol=0 if want.dtype == np.uint8 else 1e-6)


@pytest.mark.parametrize("code", LINES)
def test_line(code):
    if "compress" in code:
        pytest.importorskip("PIL")
    python = code.replace("true", "True").replace("false", "False")
    assert any(case["result"] is not False for case in LINES[code])
    for case in LINES[code]:
        before = RECORDED["variables"][case["kind"]]
        scope = {name: nn.torch.as_tensor(np.copy(array, order="K")) for name, array in before.items()}
        if case["result"] is False:
            with pytest.raises(nn.Error):
                eval(python, {"image": image, "math": math}, scope)
            continue
        with pytest.warns(match="YUV") if "yuv" in code and case["kind"] == "Byte" else nullcontext():
            result = eval(python, {"image": image, "math": math}, scope)
        assert_same_pixels(result, case["result"])
        if "(small, x" in code or "(x, x)" in code:
            assert result is scope["small" if "small" in code else "x"]
        elif "gaussian" not in code:
            result.zero()
            assert all(np.array_equal(scope[name].array, array) for name, array in before.items())


@pytest.mark.parametrize("code", [code for code in LINES if code.startswith(("image.scale(x, 29", "image.scale(x, 5"))])
def test_scaling_in_several_blocks(code, monkeypatch):
    monkeypatch.setattr("nn.image.scaling._BLOCK", 40)
    test_line(code)


def test_every_function_is_recorded():
    called = {name for name in image.__all__ if any(f"image.{name}(" in code for code in LINES)}
    assert set(image.__all__) - called == {"load", "save"}


@pytest.mark.parametrize("name", sorted(RECORDED["files"]))
def test_load_and_save(name, tmp_path):
    pytest.importorskip("PIL")
    file = RECORDED["files"][name]
    (tmp_path / "from-lua").write_bytes(file["content"].tobytes())
    image.save(tmp_path / name, file["source"])
    for load in file["loads"]:
        for path in tmp_path / "from-lua", str(tmp_path / name):
            assert_same_pixels(image.load(path, load["depth"] or None, load["type"]), load["result"])
