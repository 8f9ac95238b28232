"""torch/image, with the same pixels as Lua.

An image is a tensor or an array of [channels x] height x width, from 0 to 1, or to 255 in bytes. A result is a new
tensor of the same type. As in Lua, a tensor before the other arguments receives the result instead.
"""

from nn.image.colour import hsl2rgb, hsv2rgb, lab2rgb, rgb2hsl, rgb2hsv, rgb2lab, rgb2y, rgb2yuv, yuv2rgb
from nn.image.files import compressJPG, compressPNG, decompress, load, save
from nn.image.filters import convolve, gaussian, gaussian1D
from nn.image.geometry import crop, hflip, rotate, translate, vflip, warp
from nn.image.scaling import scale

__all__ = [
    "compressJPG", "compressPNG", "convolve", "crop", "decompress", "gaussian", "gaussian1D", "hflip", "hsl2rgb",
    "hsv2rgb", "lab2rgb", "load", "rgb2hsl", "rgb2hsv", "rgb2lab", "rgb2y", "rgb2yuv", "rotate", "save", "scale",
    "translate", "vflip", "warp", "yuv2rgb",
]  # fmt: skip
