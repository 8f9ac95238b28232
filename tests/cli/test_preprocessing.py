"""`t7 run` prepares an image as Lua did (see utils/recorder/examples.lua)."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import FIXTURES, read_with_torchfile
from tests.cli.running import t7

pytest.importorskip("PIL")
EXPECTED = read_with_torchfile(FIXTURES / "examples_expected.t7")
PHOTO = FIXTURES / "photo.jpg"


@pytest.fixture
def identity(tmp_path):
    nn.save(tmp_path / "identity.t7", nn.Identity())
    return tmp_path / "identity.t7"


def test_fb_resnets_preprocessing_is_one_command(tmp_path):
    flags = "--shorter-side 256 --filter bicubic --crop 224 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
    t7("run", FIXTURES / "classifier.t7", PHOTO, *flags.split(), "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), EXPECTED["scores"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("bilinear", "--resize ^15 --crop 13x10 --crop-rounding down"), ("simple", "--resize 13x10 --filter simple")],
)
def test_luas_filters_on_a_photo_read_in_strips(name, flags, identity, tmp_path, monkeypatch):
    monkeypatch.setattr("nn.io.images._STRIP", 10_000)
    t7("run", identity, PHOTO, *flags.split(), "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), EXPECTED["small"][name], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--crop 301", "cannot crop 301x301 from an image of 400x300"),
        ("--resize 8 --shorter-side 8", "either"),
        ("--filter bicubic", "needs --resize"),
        ("--resize ^big", "a size is such as"),
    ],
)
def test_refusals(flags, message, identity, tmp_path):
    assert message in t7("run", identity, PHOTO, *flags.split(), "-o", tmp_path / "y.npy", status=2)
