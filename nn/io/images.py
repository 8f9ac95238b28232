"""Image files as a model's input and output."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from nn.core import Module
from nn.errors import ArgumentError, FormatError, ShapeError
from nn.io.extras import required
from nn.ops import describe

Pixels = np.ndarray[Any, Any]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow would hand some others to outside programs
_LUMA = np.array([0.299, 0.587, 0.114])  # as in Lua's image.rgb2y
_STRIP = 1 << 19  # pixels converted at a time, so that a large photograph never exists as floats
# Pillow keeps only the high byte of 16-bit colour. Decoding a PNG in these raw modes puts the low ones in these bands.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2, 3]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}
_BITS_PER_SAMPLE = 258  # a tag of TIFF


def _pillow(module: str = "Image") -> Any:
    return required(f"PIL.{module}", "Reading and writing images")


@dataclass(frozen=True)
class ImageFormat:
    """How an image becomes a channels x height x width array: the steps, in order. Writing undoes the last four."""

    resize: tuple[int, ...] | None = None
    """The width and the height, or the side of a square."""
    channels: int | None = None
    bgr: bool = False
    scale: float = 1
    """The value of white. Lua's image.load gives 1."""
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    def __post_init__(self) -> None:
        if self.resize and len(self.resize) > 2:
            raise ArgumentError(f"resize is a width and a height, got {describe(self.resize)}")
        if 0 in (self.scale, *self.std) or not np.isfinite([self.scale, *self.mean, *self.std]).all():
            raise ArgumentError("scale, mean and std must be finite, and scale and std cannot be 0")

    def for_model(self, model: Module) -> ImageFormat:
        """With the channels that the model's first layer with weights takes, unless they are set."""
        first = next((module for module in model.listModules() if module.own_parameters()), None)
        planes = getattr(first, "nInputPlane", None)
        return replace(self, channels=planes) if self.channels is None and planes in (1, 3, 4) else self

    def with_range(self, ends: tuple[float, ...]) -> ImageFormat:
        """With black and white at these two values."""
        if len(ends) != 2 or ends[0] == ends[1]:
            raise ArgumentError(f"a range is two different numbers, for black and for white, got {ends}")
        return replace(self, scale=ends[1] - ends[0], mean=(-ends[0],), std=(1,))

    def read(self, path: Path) -> Pixels:
        """The image in doubles, upright. Unless `channels` is set, it has 1 if it is all grey and otherwise 3."""
        planes, is_grey = _decoded(path, self.resize)
        colour, alpha = planes[:3], planes[3:]
        channels = self.channels or (1 if is_grey else 3)
        if channels < 3:
            colour = colour[:1] if is_grey else np.tensordot(_LUMA, colour, 1)[None]
        planes = np.concatenate([colour, alpha])[:channels]
        mean, std = self._statistics(channels)
        normalized: Pixels = (self._ordered(planes) * self.scale - mean) / std
        return normalized

    def write(self, path: Path, array: Pixels) -> None:
        """Writes 8 bits a channel, clipping what lies outside black to white."""
        planes = array[0] if array.ndim == 4 and len(array) == 1 else array[None] if array.ndim == 2 else array
        if planes.ndim != 3 or not 1 <= len(planes) <= 4:
            raise ShapeError(
                f"an output of {describe(array.shape)} is not one image of 1 to 4 channels; write it to a .npy file"
            )
        if np.isnan(planes).any():
            raise ArgumentError("the output holds NaN, which an image cannot show; write it to a .npy file")
        mean, std = self._statistics(len(planes))
        levels = np.rint(np.clip(self._ordered((planes * std + mean) / self.scale), 0, 1) * 255).astype(np.uint8)
        image = _pillow().fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
        encoded = io.BytesIO()  # Pillow would write to a real file by itself, and miss a full disk
        image.save(encoded, _pillow().registered_extensions()[path.suffix.lower()], quality=95)
        path.write_bytes(encoded.getbuffer())

    def _ordered(self, planes: Pixels) -> Pixels:
        return np.concatenate([planes[2::-1], planes[3:]]) if self.bgr and len(planes) >= 3 else planes

    def _statistics(self, channels: int) -> list[Pixels]:
        for name, numbers in ("mean", self.mean), ("std", self.std):
            if len(numbers) not in (1, channels):
                raise ArgumentError(f"{name} has {len(numbers)} numbers, but the image's channels are {channels}")
        return [np.array(numbers, float).reshape(-1, 1, 1) for numbers in (self.mean, self.std)]


def _decoded(path: Path, size: tuple[int, ...] | None) -> tuple[Pixels, bool]:
    """Red, green, blue and alpha planes from 0 to 1, resized if there is a `size`, and whether all pixels are grey."""
    pillow, strips, is_grey = _pillow(), [], True
    with path.open("rb") as file:
        try:
            for strip in _strips(file):
                is_grey = is_grey and bool((strip[1:3] == strip[0]).all())
                strips.append(_resized(strip, size[0], strip.shape[1]) if size else strip)
        except (MemoryError, Warning):
            raise
        except Exception as error:  # each of Pillow's decoders has its own
            cause = "its format is unknown" if isinstance(error, pillow.UnidentifiedImageError) else error
            raise FormatError(f"{path} cannot be read as an image: {cause}") from error
    planes = np.concatenate(strips, 1)
    return _resized(planes, size[0], size[-1]) if size else planes, is_grey


def _strips(file: IO[bytes]) -> Iterator[Pixels]:
    """The four planes of the upright image, some rows at a time, however the file stores them."""
    image, low = _pillow().open(file, formats=_FORMATS), None
    for loss in _losses(image):
        warnings.warn(f"{file.name} {loss}", stacklevel=1)
    if image.format == "PNG" and image.tile[0][3] in _LOW_BYTES:
        raw_mode, low_bands = _LOW_BYTES[image.tile[0][3]]
        low = _pillow().open(file, formats=["PNG"])
        low.tile = [(*low.tile[0][:3], raw_mode)]
        _pillow("ImageOps").exif_transpose(low, in_place=True)
    _pillow("ImageOps").exif_transpose(image, in_place=True)
    rows = max(1, _STRIP // image.width)
    for top in range(0, image.height, rows):
        box = 0, top, image.width, min(top + rows, image.height)
        if image.mode[0] in "IF":  # grey of more than 8 bits, which `convert` would clip
            grey = np.asarray(image.crop(box), float) / (1 if image.mode == "F" else 65535)
            yield np.stack([grey, grey, grey, np.ones_like(grey)])
        elif low is None:
            yield _levels(image.crop(box)) / 255
        else:
            yield (_levels(image.crop(box)) * 256 + _levels(low.crop(box))[low_bands]) / 65535


def _levels(image: Any) -> Pixels:
    return np.asarray(image.convert("RGBA")).transpose(2, 0, 1).astype(float, order="C")


def _losses(image: Any) -> Iterator[str]:
    """What the file holds that will not be read."""
    if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG, with its previews
        yield f"has {image.n_frames} pages or frames, and only the first is read"
    is_deep_tiff = image.format == "TIFF" and np.max(image.tag_v2.get(_BITS_PER_SAMPLE, 1)) > 8
    is_deep_ppm = (
        image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] != "raw" and image.tile[0][3][1] > 255
    )
    if (is_deep_tiff or is_deep_ppm) and image.mode[0] not in "IF":
        yield "has colour of more than 8 bits, and only 8 are read; a PNG or a .npy file keeps them all"


def _resized(planes: Pixels, width: int, height: int) -> Pixels:
    if planes.shape[1:] == (height, width):
        return planes
    pillow = _pillow()
    images = map(pillow.fromarray, planes.astype(np.float32))
    return np.stack([image.resize((width, height), pillow.Resampling.BILINEAR) for image in images])
