"""`load` and `save`, and the same on bytes in memory."""

from __future__ import annotations

import io
import os
from typing import IO

import numpy as np

from nn.errors import ArgumentError, ShapeError, TypeMismatchError
from nn.image.colour import rgb2y
from nn.image.decoding import Picture, decoding, pillow
from nn.image.pixels import Pixels, choice, elements, pixels_of
from nn.ops.sizes import describe
from nn.t7.files import FilePath, replacing
from nn.torch import Tensor
from nn.torch.layout import TensorLike
from nn.torch.types import KINDS, default_kind

# By suffix: Pillow's name for the format, and the numbers of channels that it holds.
_WRITTEN = {
    ".png": ("PNG", (1, 3, 4)),
    ".jpg": ("JPEG", (1, 3)),
    ".jpeg": ("JPEG", (1, 3)),
    ".ppm": ("PPM", (3,)),
    ".pgm": ("PPM", (1,)),
}
_QUALITY = 75


def load(filename: FilePath, depth: int | None = None, tensortype: str | None = None) -> Tensor:
    """An image file as channels x height x width. As in Lua, a camera's note on which way is up is ignored.

    Args:
        filename: A JPEG, PNG, PPM or PGM file, or also BMP, GIF, TIFF or WebP.
        depth: 3 for RGB. 1 for grey, which is height x width if the file has colour. By default, the file's channels.
        tensortype: "float" or "double", from 0 to 1, or "byte". By default, the default type.
    """
    with open(os.fspath(filename), "rb") as file:
        return _decoded(file, filename, depth, tensortype)


def decompress(tensor: TensorLike | bytes, depth: int | None = None, tensortype: str | None = None) -> Tensor:
    """As `load`, from a file's content.

    Args:
        tensor: A ByteTensor, or bytes.
        depth, tensortype: As for `load`.
    """
    content = np.frombuffer(tensor, np.uint8) if isinstance(tensor, bytes) else elements(tensor)
    if content.dtype != np.uint8:
        raise TypeMismatchError(f"a file's content is a ByteTensor or bytes, got {content.dtype}")
    return _decoded(io.BytesIO(content.tobytes()), "the tensor", depth, tensortype)


def _decoded(file: IO[bytes], name: object, depth: int | None, tensortype: str | None) -> Tensor:
    if depth not in (None, 1, 3):
        raise ArgumentError(f"depth must be 1, 3 or None, got {depth!r}")
    kind = default_kind()
    if tensortype is not None:
        kind = KINDS[choice("tensortype", tensortype, ("float", "double", "byte")).title()]
    with decoding(name):
        picture = Picture(file, name, upright=False)
        if picture.image.mode == "CMYK" and picture.image.format == "JPEG":  # Lua takes the inks as stored: inverted
            levels = 255 - np.asarray(picture.image).transpose(2, 0, 1)
        else:
            levels = picture.levels(0, picture.image.height)
    is_grey = len(picture.bands) < 3
    if depth is not None:
        levels = levels[:1] if depth == 1 and is_grey else levels[:3]
    elif picture.image.mode != "CMYK" or picture.image.format != "JPEG":
        levels = levels[picture.bands]
    if kind.is_floating:
        image = levels.astype(kind.dtype, order="C")
        image *= 1 / picture.white
    else:
        high = levels // ((picture.white + 1) // 256) if picture.white > 255 else levels * (255 // picture.white)
        image = high.astype(kind.dtype, order="C")
    return rgb2y(image).select(1, 1) if depth == 1 and not is_grey else Tensor.holding(image)


def save(filename: FilePath, tensor: TensorLike) -> None:
    """Writes an image with 8 bits a channel. As in Lua, levels are rounded down, and a JPEG's quality is 75.

    Args:
        filename: Ends in .png, .jpg, .jpeg, .ppm or .pgm.
        tensor: An image of bytes, or one from 0 to 1, outside which it is clipped.
    """
    content = _encoded(tensor, choice("the file's suffix", os.path.splitext(filename)[1].lower(), _WRITTEN))
    with replacing(filename) as draft:
        draft.write_bytes(content)


def compressJPG(tensor: TensorLike, quality: int = _QUALITY) -> Tensor:
    """The content of a JPEG file, as a ByteTensor.

    Args:
        tensor: As for `save`.
        quality: From 0 to 100.
    """
    if not 0 <= quality <= 100:
        raise ArgumentError(f"quality must be from 0 to 100, got {quality}")
    return Tensor.holding(np.frombuffer(_encoded(tensor, ".jpg", int(quality)), np.uint8))


def compressPNG(tensor: TensorLike) -> Tensor:
    """The content of a PNG file, as a ByteTensor.

    Args:
        tensor: As for `save`.
    """
    return Tensor.holding(np.frombuffer(_encoded(tensor, ".png"), np.uint8))


def _encoded(tensor: TensorLike, suffix: str, quality: int = _QUALITY) -> bytes:
    image = pixels_of(tensor)
    planes = image.reshape(-1, *image.shape[-2:])
    format, channels = _WRITTEN[suffix]
    if len(planes) not in channels:
        counts = " or ".join(map(str, channels))
        raise ShapeError(f"a {suffix} file has {counts} channels, first, and the image is {describe(image.shape)}")
    if planes.dtype != np.uint8:
        if np.isnan(planes).any():
            raise ArgumentError("the image holds NaN, which a file cannot show")
        planes = (planes.astype(default_kind().dtype).clip(0, 1) * 255).astype(np.uint8)
    return encoded(planes, format, quality)


def encoded(levels: Pixels, format: str, quality: int) -> bytes:
    """Planes of bytes as a file's content. Pillow would write to a real file by itself, and miss a full disk."""
    content = io.BytesIO()
    image = pillow().fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    image.save(content, format, quality=quality)
    return content.getvalue()
