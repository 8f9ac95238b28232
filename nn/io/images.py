"""Image files as a model's input and output."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil, floor
from pathlib import Path

import numpy as np

from nn.core import Module
from nn.errors import ArgumentError, ShapeError
from nn.image.colour import LUMA
from nn.image.decoding import Picture, decoding, pillow
from nn.image.files import encoded
from nn.image.pixels import Pixels
from nn.image.scaling import scaled, size_from
from nn.ops import describe

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_STRIP = 1 << 19  # pixels converted at a time, so that a large photograph never exists as floats


@dataclass(frozen=True)
class ImageFormat:
    """How an image becomes a channels x height x width array: it is resized, cropped and then normalized.

    Writing undoes `bgr`, `scale`, `mean` and `std`.
    """

    resize: tuple[int, ...] | str | None = None
    """The width and the height, the side of a square, or one of `image.scale`'s sizes, such as "^256"."""
    channels: int | None = None
    bgr: bool = False
    scale: float = 1
    """The value of white. Lua's image.load gives 1."""
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    shorter_side: int | None = None
    """In place of `resize`."""
    filter: str | None = None
    """A mode of `image.scale`, or "pillow", which is the default for a `resize` in numbers."""
    crop: tuple[int, ...] | None = None
    """The size of the centre that is kept after resizing."""
    crop_rounding: str = "up"
    """Where a centre between two pixels goes: "up" as in fb.resnet.torch, or "down" as in `image.crop`."""

    def __post_init__(self) -> None:
        for name, size in ("resize", self.resize), ("crop", self.crop):
            if isinstance(size, str):
                size_from(size, 1, 1)
            elif size and len(size) > 2:
                raise ArgumentError(f"{name} is a width and a height, got {describe(size)}")
        if self.resize and self.shorter_side:
            raise ArgumentError("give either --resize or --shorter-side")
        if self.filter and not (self.resize or self.shorter_side):
            raise ArgumentError("--filter needs --resize or --shorter-side")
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
        planes, is_grey = self._decoded(path)
        planes = self._centre(planes)
        colour, alpha = planes[:3], planes[3:]
        channels = self.channels or (1 if is_grey else 3)
        if channels < 3:
            colour = colour[:1] if is_grey else np.tensordot(LUMA, colour, 1)[None]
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
        path.write_bytes(encoded(levels, pillow().registered_extensions()[path.suffix.lower()], quality=95))

    def _decoded(self, path: Path) -> tuple[Pixels, bool]:
        """The resized red, green, blue and alpha planes from 0 to 1, and whether all pixels are grey."""
        strips, is_grey = [], True
        with path.open("rb") as file, decoding(path):
            picture = Picture(file, path, upright=True)
            width, height = self._size(*picture.image.size)
            rows = max(1, _STRIP // picture.image.width)
            for top in range(0, picture.image.height, rows):
                strip = picture.levels(top, top + rows).astype(float, order="C") / picture.white
                is_grey = is_grey and bool((strip[1:3] == strip[0]).all())
                strips.append(self._resized(strip, width, strip.shape[1]))
        return self._resized(np.concatenate(strips, 1), width, height), is_grey

    def _size(self, width: int, height: int) -> tuple[int, int]:
        if side := self.shorter_side:  # in fb.resnet.torch's order of operations, which can decide the last pixel
            return (side, int(height / width * side)) if width < height else (int(width / height * side), side)
        if isinstance(self.resize, str):
            return size_from(self.resize, width, height)
        return (self.resize[0], self.resize[-1]) if self.resize else (width, height)

    def _resized(self, planes: Pixels, width: int, height: int) -> Pixels:
        if planes.shape[1:] == (height, width):
            return planes
        if self.filter == "pillow" or (self.filter is None and isinstance(self.resize, tuple)):
            return _pillow_resized(planes, width, height)
        return scaled(planes, width, height, self.filter)

    def _centre(self, planes: Pixels) -> Pixels:
        if not self.crop:
            return planes
        (height, width), columns, rows = planes.shape[1:], self.crop[0], self.crop[-1]
        if columns > width or rows > height:
            raise ShapeError(f"cannot crop {columns}x{rows} from an image of {width}x{height}")
        rounded = ceil if self.crop_rounding == "up" else floor
        top, left = rounded((height - rows) / 2), rounded((width - columns) / 2)
        return planes[:, top : top + rows, left : left + columns]

    def _ordered(self, planes: Pixels) -> Pixels:
        return np.concatenate([planes[2::-1], planes[3:]]) if self.bgr and len(planes) >= 3 else planes

    def _statistics(self, channels: int) -> list[Pixels]:
        for name, numbers in ("mean", self.mean), ("std", self.std):
            if len(numbers) not in (1, channels):
                raise ArgumentError(f"{name} has {len(numbers)} numbers, but the image's channels are {channels}")
        return [np.array(numbers, float).reshape(-1, 1, 1) for numbers in (self.mean, self.std)]


def _pillow_resized(planes: Pixels, width: int, height: int) -> Pixels:
    images = map(pillow().fromarray, planes.astype(np.float32))
    return np.stack([image.resize((width, height), pillow().Resampling.BILINEAR) for image in images])
