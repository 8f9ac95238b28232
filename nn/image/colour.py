"""Colour spaces. Each function takes 3 x height x width, and leaves out any further channel."""

from __future__ import annotations

import warnings

import numpy as np

from nn.errors import ShapeError, TypeMismatchError
from nn.image.pixels import Pixels, elements, image_function, stored, working_type
from nn.ops.sizes import describe
from nn.torch.layout import TensorLike

LUMA = (0.299, 0.587, 0.114)
_YUV_FROM_RGB = (LUMA, (-0.14713, -0.28886, 0.436), (0.615, -0.51499, -0.10001))
_RGB_FROM_YUV = ((1, 0, 1.13983), (1, -0.39465, -0.58060), (1, 2.03211, 0))
_XYZ_FROM_RGB = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
_RGB_FROM_XYZ = (
    (3.2404542, -1.5371385, -0.4985314),
    (-0.9692660, 1.8760108, 0.0415560),
    (0.0556434, -0.2040259, 1.0572252),
)
_D65_WHITE = np.array([0.950456, 1, 1.088754])[:, None, None]
_EPSILON, _KAPPA = 216 / 24389, 24389 / 27  # where CIE's cube root gives way to a line, and that line's slope


def _channels(src: TensorLike) -> Pixels:
    image = elements(src)
    if image.ndim != 3 or len(image) not in (3, 4):
        raise ShapeError(f"a colour image is 3 x height x width, got {describe(image.shape)}")
    return image[:3]


def _mixed(matrix: object, image: Pixels) -> Pixels:
    """The matrix times each pixel, in the image's type."""
    first, second, third = np.array(matrix).astype(image.dtype).T[..., None, None]
    mixed: Pixels = first * image[0] + second * image[1] + third * image[2]
    return mixed


@image_function()
def rgb2y(src: TensorLike) -> Pixels:
    """The luminance, as 1 x height x width.

    Args:
        src: An RGB image.
    """
    image = _channels(src)
    return stored(_mixed([LUMA], image.astype(np.float64)), image.dtype)


@image_function()
def rgb2yuv(src: TensorLike) -> Pixels:
    """Luminance and two colour differences.

    Args:
        src: An RGB image of floats or doubles.
    """
    return _mixed(_YUV_FROM_RGB, _for_yuv(src))


@image_function()
def yuv2rgb(src: TensorLike) -> Pixels:
    """The inverse of `rgb2yuv`.

    Args:
        src: A YUV image of floats or doubles.
    """
    return _mixed(_RGB_FROM_YUV, _for_yuv(src))


def _for_yuv(src: TensorLike) -> Pixels:
    image = _channels(src)
    if image.dtype.kind != "f":
        warnings.warn("as in Lua, YUV's weights lose their fractions on integers; convert to float first", stacklevel=4)
    return image


@image_function()
def rgb2lab(src: TensorLike) -> Pixels:
    """CIE L*a*b* under D65, with L from 0 to 100.

    Args:
        src: An sRGB image of floats or doubles.
    """
    image = _for_lab(src)
    rgb = image.astype(np.float64)
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4).astype(image.dtype)
    xyz = _mixed(_XYZ_FROM_RGB, linear.astype(np.float64)) / _D65_WHITE
    x, y, z = np.where(xyz > _EPSILON, np.cbrt(xyz), (_KAPPA * xyz + 16) / 116)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)]).astype(image.dtype)


@image_function()
def lab2rgb(src: TensorLike) -> Pixels:
    """The inverse of `rgb2lab`.

    Args:
        src: An L*a*b* image of floats or doubles.
    """
    lightness, a, b = image = _for_lab(src)
    y = ((lightness + 16) / 116).astype(np.float64)
    roots = np.stack([y + a / 500, y, y - b / 200])
    xyz = np.where(roots**3 > _EPSILON, roots**3, (116 * roots - 16) / _KAPPA) * _D65_WHITE
    linear = _mixed(_RGB_FROM_XYZ, xyz)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055).astype(image.dtype)


def _for_lab(src: TensorLike) -> Pixels:
    image = _channels(src)
    if image.dtype.kind != "f":
        raise TypeMismatchError(f"L*a*b* needs an image of floats or doubles, got {image.dtype}")
    return image


@image_function()
def rgb2hsv(src: TensorLike) -> Pixels:
    """Hue, saturation and value, each from 0 to 1, or to 255 in bytes.

    Args:
        src: An RGB image.
    """
    image = _channels(src)
    rgb = _to_unit(image)
    most, least = rgb.max(0), rgb.min(0)
    return _from_unit([_hue(rgb), np.where(most == least, 0, (most - least) / most), most], image)


@image_function()
def rgb2hsl(src: TensorLike) -> Pixels:
    """Hue, saturation and lightness, each from 0 to 1, or to 255 in bytes.

    Args:
        src: An RGB image.
    """
    image = _channels(src)
    rgb = _to_unit(image)
    most, least = rgb.max(0), rgb.min(0)
    lightness = (most + least) / 2
    saturation = (most - least) / np.where(lightness > 0.5, 2 - most - least, most + least)
    return _from_unit([_hue(rgb), np.where(most == least, 0, saturation), lightness], image)


def _hue(rgb: Pixels) -> Pixels:
    (r, g, b), most, spread = rgb, rgb.max(0), np.ptp(rgb, 0)
    red = (g - b) / spread
    sixths: Pixels = np.select(
        [spread == 0, most == r, most == g],
        [spread, np.where(g < b, red + 6, red), (b - r) / spread + 2],
        (r - g) / spread + 4,
    )
    return sixths / 6


@image_function()
def hsv2rgb(src: TensorLike) -> Pixels:
    """The inverse of `rgb2hsv`.

    Args:
        src: An HSV image.
    """
    image = _channels(src)
    hue, saturation, value = _to_unit(image)
    sector = np.floor(hue.astype(np.float64) * 6).astype(hue.dtype)
    within = hue * 6 - sector
    least = value * (1 - saturation)
    falling, rising = value * (1 - within * saturation), value * (1 - (1 - within) * saturation)
    red = [value, falling, least, least, rising, value]  # by sector; green is two sectors behind, and blue four
    sectors = [np.fmod(sector, 6) == number for number in range(6)]
    return _from_unit([np.select(sectors, red[start:] + red[:start]) for start in (0, 4, 2)], image)


@image_function()
def hsl2rgb(src: TensorLike) -> Pixels:
    """The inverse of `rgb2hsl`.

    Args:
        src: An HSL image.
    """
    image = _channels(src)
    hue, saturation, lightness = _to_unit(image)
    most = np.where(lightness < 0.5, lightness * (1 + saturation), lightness + saturation - lightness * saturation)
    least = 2 * lightness - most
    spread = (most - least).astype(np.float64)

    def channel(shift: float) -> Pixels:
        turn = (hue.astype(np.float64) + shift).astype(hue.dtype)
        turn = np.select([turn < 0, turn > 1], [turn + 1, turn - 1], turn).astype(np.float64)
        rising, falling = least + spread * 6 * turn, least + spread * (2 / 3 - turn) * 6
        cases = [saturation == 0, turn < 1 / 6, turn < 1 / 2, turn < 2 / 3]
        return np.asarray(np.select(cases, [lightness, rising, most, falling], least), hue.dtype)

    return _from_unit([channel(1 / 3), channel(0), channel(-1 / 3)], image)


def _to_unit(image: Pixels) -> Pixels:
    values = image.astype(working_type(image.dtype))
    return values / 255 if image.dtype == np.uint8 else values


def _from_unit(channels: list[Pixels], like: Pixels) -> Pixels:
    values = np.stack(channels)
    return stored(values * 255 if like.dtype == np.uint8 else values, like.dtype)
