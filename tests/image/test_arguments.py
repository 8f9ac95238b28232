"""What torch/image's recordings cannot show: arrays, refusals, and files that Lua cannot write."""

import numpy as np
import pytest

import nn
from nn import image

X = np.random.default_rng(0).random((3, 6, 8), np.float32)
LEVELS = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(700, 90), (130, 41)])
def test_an_image_of_many_blocks_is_scaled_as_its_rows_and_columns_are(mode, size):
    large = np.random.default_rng(0).integers(0, 256, (3, 60, 310), np.uint8)
    rows = np.stack([image.scale(row[None], size[0], 1, mode).numpy()[0] for row in large.reshape(-1, 310)])
    planes = [image.scale(plane.T, size[1], size[0], mode).numpy().T for plane in rows.reshape(3, 60, -1)]
    np.testing.assert_array_equal(image.scale(large, *size, mode).numpy(), planes)


def test_arrays_and_names():
    want = image.scale(nn.torch.as_tensor(X), 4, 3, "bicubic")
    assert image.scale(X, width=4, height=3, mode="bicubic").equal(want)
    assert image.scale(X, 4, mode="bicubic").equal(want)
    target = np.zeros((3, 3, 4), np.float32)
    image.scale(target, X, "bicubic")
    np.testing.assert_array_equal(target, want.numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.scale(X[None], 4, 4), "height x width, got 1x3x6x8"),
        (lambda: image.scale(X, "big"), "a size is such as"),
        (lambda: image.scale(X, "*1/0"), "a size is such as"),
        (lambda: image.scale(X, 4, float("nan")), "height must be a finite number"),
        (lambda: image.scale(X, 4, 4, "lanczos"), "'bilinear', 'bicubic', 'simple'"),
        (lambda: image.scale(X[:1].copy(), X), "channels differ"),
        (lambda: image.scale(X.astype(float), X), "destination holds float64"),
        (lambda: image.hflip(X[:1].copy(), X), "cannot receive"),
        (lambda: image.crop(X, "c", 9, 2), "8 wide and 6 high"),
        (lambda: image.crop(X, -1, 0, 2, 2), "cannot crop"),
        (lambda: image.crop(X, "middle", 2, 2), "format must be"),
        (lambda: image.crop(X, 1, 1), "crop takes"),
        (lambda: image.warp(X, X), "2 x height x width"),
        (lambda: image.convolve(X, np.ones((7, 7))), "larger than the image"),
        (lambda: image.rgb2y(X.transpose(1, 2, 0)), "3 x height x width"),
        (lambda: image.gaussian(0), "at least 1"),
        (lambda: image.save("x.gif", X), "suffix must be"),
        (lambda: image.save("x.png", X.transpose(1, 2, 0)), "1 or 3 or 4 channels"),
        (lambda: image.save("x.png", X * np.nan), "NaN"),
        (lambda: image.decompress(b"", 2), "depth must be"),
    ],
)
def test_refusals(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nn.Error, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_kinds_of_file(tmp_path):
    pillow, path = pytest.importorskip("PIL.Image"), tmp_path / "x.png"
    planes = LEVELS.transpose(2, 0, 1)

    pillow.fromarray(LEVELS[..., :2]).save(path)
    np.testing.assert_array_equal(image.load(path, None, "byte").numpy(), planes[:2])
    np.testing.assert_array_equal(image.load(path, 1, "byte").numpy(), planes[:1])

    palette = pillow.fromarray(LEVELS[..., :3]).quantize(16)
    palette.save(path)
    np.testing.assert_array_equal(image.load(path, None, "byte").numpy().transpose(1, 2, 0), palette.convert("RGB"))

    deep = planes[0].astype(np.uint16) * 256 + planes[1]
    pillow.fromarray(deep).save(path)
    np.testing.assert_allclose(image.load(path).numpy()[0], deep / 65535, rtol=1e-15)
    np.testing.assert_array_equal(image.load(path, 1, "byte").numpy(), planes[:1])

    exif = pillow.Exif()
    exif[0x0112] = 6  # a quarter turn, which Lua ignores
    pillow.fromarray(LEVELS[..., :3]).save(path, exif=exif)
    np.testing.assert_array_equal(image.load(path, 3, "byte").numpy(), planes[:3])

    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(nn.FormatError, match=r"x\.png cannot be read as an image"):
        image.load(path)
