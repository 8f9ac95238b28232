"""Image files to whole-number levels, through Pillow."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

import numpy as np

from nn.errors import FormatError, missing_package
from nn.image.pixels import Pixels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow would hand some others to outside programs
# Pillow keeps only the high byte of 16-bit colour. Decoding a PNG in these raw modes puts the low ones in these bands.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2, 3]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}
_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # tags of TIFF
_WHITE_IS_ZERO, _SIGNED = 0, 2  # values of the last two


def pillow(module: str = "Image") -> Any:
    try:
        return import_module(f"PIL.{module}")
    except ImportError as error:
        raise missing_package("pillow", "image", "Reading and writing images") from error


class Picture:
    """An open image file. `white` is its highest level, and `bands` says which of the four it stores."""

    def __init__(self, file: IO[bytes], name: object, *, upright: bool) -> None:
        self.image = image = pillow().open(file, formats=_FORMATS)
        for loss in _losses(image):
            warnings.warn(f"{name} {loss}", stacklevel=1)
        raw_mode = image.tile[0][3] if image.format == "PNG" else None
        self._low = None
        if raw_mode in _LOW_BYTES:
            low_mode, self._low_bands = _LOW_BYTES[raw_mode]
            self._low = pillow().open(file, formats=["PNG"])
            self._low.tile = [(*self._low.tile[0][:3], low_mode)]
        if upright:
            for part in filter(None, (self._low, image)):
                pillow("ImageOps").exif_transpose(part, in_place=True)

        self.white = 1 if image.mode == "F" else 65535 if image.mode[0] == "I" or self._low else 255
        # Pillow widens other formats' deep grey to 16 bits, and hands over a TIFF's as it is stored.
        self._is_raw = image.format == "TIFF" and image.mode[0] == "I" and not _is_signed_tiff(image)
        if self._is_raw:
            self.white = 2 ** image.tag_v2[_BITS_PER_SAMPLE][0] - 1
        self.bands = [0] if image.mode[0] in "1LIF" or raw_mode == "LA;16B" else [0, 1, 2]
        if "A" in image.mode:
            self.bands.append(3)

    def levels(self, top: int, bottom: int) -> Pixels:
        """The red, green, blue and alpha planes of some rows, however the file stores them."""
        box = 0, top, self.image.width, min(bottom, self.image.height)
        if self.image.mode[0] in "IF":  # grey of more than 8 bits, which `convert` would clip
            grey = np.asarray(self.image.crop(box))
            if self._is_raw:
                grey = grey.view(np.uint32) if grey.dtype == np.int32 else grey
                grey = self.white - grey if self.image.tag_v2.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey
            return np.stack([grey, grey, grey, np.full_like(grey, self.white)])
        high = _bytes(self.image.crop(box))
        if self._low is None:
            return high
        return high.astype(np.uint16) * 256 + _bytes(self._low.crop(box))[self._low_bands]


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Turns the errors of Pillow's decoders, each of which has its own, into a `FormatError`."""
    unidentified = pillow().UnidentifiedImageError
    try:
        yield
    except (MemoryError, Warning):
        raise
    except Exception as error:
        cause = "its format is unknown" if isinstance(error, unidentified) else error
        raise FormatError(f"{name} cannot be read as an image: {cause}") from error


def _bytes(image: Any) -> Pixels:
    return np.asarray(image.convert("RGBA")).transpose(2, 0, 1)


def _is_signed_tiff(image: Any) -> bool:
    return image.format == "TIFF" and image.mode == "I" and _SIGNED in image.tag_v2.get(_SAMPLE_FORMAT, ())


def _losses(image: Any) -> Iterator[str]:
    """What the file holds that will not be read, or not as from black to white."""
    if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG, with its previews
        yield f"has {image.n_frames} pages or frames, and only the first is read"
    if _is_signed_tiff(image):
        yield "has signed levels, of which none stands for white; they are divided by 65535"
    is_deep_tiff = image.format == "TIFF" and np.max(image.tag_v2.get(_BITS_PER_SAMPLE, 1)) > 8
    is_deep_ppm = (
        image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] != "raw" and image.tile[0][3][1] > 255
    )
    if (is_deep_tiff or is_deep_ppm) and image.mode[0] not in "IF":
        yield "has colour of more than 8 bits, and only 8 are read; a PNG or a .npy file keeps them all"
