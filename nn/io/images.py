"""Image files as a model's input and output."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nn.core import Module
from nn.errors import ArgumentError, FormatError, ShapeError
from nn.io.extras import required
from nn.ops import describe

Pixels = np.ndarray[Any, Any]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow would hand some others to outside programs
_LUMA = np.array([0.299, 0.587, 0.114])  # as in Lua's image.rgb2y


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

    def suiting(self, model: Module) -> ImageFormat:
        """With the channels that the model's first layer with weights takes, unless they are set."""
        first = next((module for module in model.listModules() if module.own_parameters()), None)
        planes = getattr(first, "nInputPlane", None)
        return replace(self, channels=planes) if self.channels is None and planes in (1, 3, 4) else self

    def ranging(self, ends: tuple[float, ...]) -> ImageFormat:
        """With black and white at these two values."""
        if len(ends) != 2 or ends[0] == ends[1]:
            raise ArgumentError(f"a range is two different numbers, for black and for white, got {ends}")
        return replace(self, scale=ends[1] - ends[0], mean=(-ends[0],), std=(1,))

    def read(self, path: Path) -> Pixels:
        """The image in doubles, upright. Unless `channels` is set, it has 1 if it is all grey and otherwise 3."""
        planes = _decoded(path)
        colour, alpha = planes[:3], planes[3:]
        is_grey = bool((colour == colour[0]).all())
        channels = self.channels or (1 if is_grey else 3)
        if channels < 3:
            colour = colour[:1] if is_grey else np.tensordot(_LUMA, colour, 1)[None]
        planes = np.concatenate([colour, alpha])[:channels]
        if self.resize:
            planes = np.stack([_resized(plane, self.resize[0], self.resize[-1]) for plane in planes])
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
        _pillow().fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)).save(path, quality=95)

    def _ordered(self, planes: Pixels) -> Pixels:
        return np.concatenate([planes[2::-1], planes[3:]]) if self.bgr and len(planes) >= 3 else planes

    def _statistics(self, channels: int) -> list[Pixels]:
        for name, numbers in ("mean", self.mean), ("std", self.std):
            if len(numbers) not in (1, channels):
                raise ArgumentError(f"{name} has {len(numbers)} numbers, but the image's channels are {channels}")
        return [np.array(numbers, float).reshape(-1, 1, 1) for numbers in (self.mean, self.std)]


def _decoded(path: Path) -> Pixels:
    """Red, green, blue and alpha planes from 0 to 1, however the file stores them."""
    pillow, image_ops = _pillow(), _pillow("ImageOps")
    with path.open("rb") as file:
        try:
            image = image_ops.exif_transpose(pillow.open(file, formats=_FORMATS))
            if image.mode[0] not in "IF":
                levels: Pixels = np.asarray(image.convert("RGBA"), float)
                return levels.transpose(2, 0, 1) / 255
            grey = np.asarray(image, float) / (1 if image.mode == "F" else 65535)  # which `convert` would clip
        except Exception as error:  # each of Pillow's decoders has its own
            cause = "its format is unknown" if isinstance(error, pillow.UnidentifiedImageError) else error
            raise FormatError(f"{path} cannot be read as an image: {cause}") from error
    return np.stack([grey, grey, grey, np.ones_like(grey)])


def _resized(plane: Pixels, width: int, height: int) -> Pixels:
    if plane.shape == (height, width):
        return plane
    image = _pillow()
    return np.asarray(image.fromarray(plane.astype(np.float32)).resize((width, height), image.Resampling.BILINEAR))
