"""Layers that change the size of maps without parameters: upsampling and padding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from nn import ops
from nn.core import register
from nn.core.conventions import converted, default, expect_rank, lua_text
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import expect_whole, number
from nn.modules.windowed.base import MapLayer, Restore
from nn.ops import Array, Shape
from nn.ops.resample import pad_gradient, pixel_shuffle_gradient, resize_linear_gradient, upsample_nearest_gradient
from nn.ops.shape import PadMode
from nn.torch import LongStorage

__all__ = [
    "PixelShuffle",
    "SpatialReflectionPadding",
    "SpatialReplicationPadding",
    "SpatialUpSamplingBilinear",
    "SpatialUpSamplingNearest",
    "SpatialZeroPadding",
    "UpSampling",
    "VolumetricReplicationPadding",
]

Widths = list[tuple[int, int]]


class Resizing(MapLayer):
    """Enlarges by a whole `scale_factor`, or interpolates to the sizes in a table."""

    size_fields: ClassVar[tuple[str, ...]] = ("oheight", "owidth")
    scratch_fields = ("_input", "_gradOutput")
    odepth: int
    oheight: int
    owidth: int

    def __init__(self, params: int | Mapping[str, int]) -> None:
        super().__init__()
        if not isinstance(params, Mapping):
            self.scale_factor = params
            self._scale()
        elif self.is_linear() and "oheight" in params and "owidth" in params:
            vars(self).update({name: params[name] for name in self.size_fields if name in params})
        else:
            sizes = " or a table with oheight and owidth" if self.is_linear() else ""
            raise ArgumentError(f"{self.label()} needs a scale factor{sizes}, got {params}")
        self.inputSize, self.outputSize = (LongStorage(2 + len(self.size_fields)) for _ in range(2))

    def is_linear(self) -> bool:
        return True

    def _scale(self) -> int:
        scale = self.whole("scale_factor")
        if scale < 1 or scale != self.scale_factor:
            raise ArgumentError(f"scale_factor must be a whole number from 1, got {lua_text(self.scale_factor)}")
        return scale

    def _output_size(self, size: Shape) -> Shape:
        if "scale_factor" in self:
            return tuple(length * self._scale() for length in size)
        wanted = tuple(map(self.whole, self.size_fields[-len(size) :]))
        if min(wanted) < 1:
            raise ArgumentError(f"the output's sizes must be positive, got {ops.describe(wanted)}")
        return wanted

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        if self.is_linear():
            return restore(ops.resize_linear(x, self._output_size(x.shape[2:])))
        return restore(ops.upsample_nearest(x, self._scale()))

    def gradient(self, x: Array, grad: Array) -> Array:
        x, grad = self.maps(x)[0], self.maps(grad)[0]
        if self.is_linear():
            return resize_linear_gradient(grad, x.shape[2:])
        return upsample_nearest_gradient(grad, self._scale())

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "inputSize", "outputSize")


@register
class SpatialUpSamplingNearest(Resizing):
    """Enlarges maps by repeating each pixel.

    Shape: [batch x] planes x H x W -> [batch x] planes x (scale H) x (scale W).

    Args:
        scale: A whole factor. Its field is `scale_factor`.
    """

    def __init__(self, scale: int) -> None:
        super().__init__(scale)

    def is_linear(self) -> bool:
        return False


@register
class SpatialUpSamplingBilinear(Resizing):
    """Resizes maps by bilinear interpolation, with the corner pixels of input and output aligned.

    Shape: [batch x] planes x H x W -> [batch x] planes x oH x oW.

    Args:
        params: A whole factor for H and W, or the sizes as {"oheight": oH, "owidth": oW}.
    """

    scales_gaps: bool | None = None
    """Whether, as until October 2016, the factor multiplies the gaps between pixels and not their number."""

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if "scale_factor" in self and "inputSize" in self and "outputSize" in self and not self.scales_gaps:
            size, enlarged = (self[name].totable()[2:] for name in ("inputSize", "outputSize"))
            used = min(size, default=0) > 1  # before the first forward they hold garbage
            with_gaps = [(length - 1) * self.scale_factor + 1 for length in size]
            if used and self.scale_factor != 1 and enlarged == with_gaps:
                self.scales_gaps = True
                yield "its last output shows that a size n becomes (n - 1) * scale_factor + 1"

    def _output_size(self, size: Shape) -> Shape:
        if self.scales_gaps:
            return tuple((length - 1) * self._scale() + 1 for length in size)
        return super()._output_size(size)

    def __str__(self) -> str:
        names = ["scale_factor"] if "scale_factor" in self else self.size_fields
        return f"{self.typename()}({', '.join(str(self.whole(name)) for name in names)})"


@register
class UpSampling(Resizing):
    """Enlarges a batch of images or of volumes, by repeating elements or by interpolating with aligned corners.

    Shape: batch x planes x [T x] H x W -> batch x planes x [oT x] oH x oW.

    Args:
        params: A whole factor for each axis. To interpolate, it may be the sizes as {"oheight": oH, "owidth": oW}, with
            "odepth" for oT.
        mode: "linear", "bilinear" or "trilinear" interpolates, and any other repeats the nearest element.
    """

    size_fields = ("odepth", "oheight", "owidth")

    def __init__(self, params: int | Mapping[str, int], mode: str | None = "nearest") -> None:
        self.mode = "linear" if mode in ("linear", "bilinear", "trilinear") else "nearest"
        super().__init__(params)

    def is_linear(self) -> bool:
        return self.mode != "nearest"

    def maps(self, x: Array) -> tuple[Array, Restore]:
        expect_rank(x, 4, 5)
        return x, lambda y: y

    def __str__(self) -> str:
        sizes = "x".join(str(self.whole(name)) for name in self.size_fields if name in self)
        return f"{self.typename()}({f'{self._scale()}x' if 'scale_factor' in self else sizes}, {lua_text(self.mode)})"


@register
class PixelShuffle(MapLayer):
    """Spreads each group of r^2 planes over the r x r blocks of one larger plane (Shi et al., 2016).

    Shape: [batch x] (planes r^2) x H x W -> [batch x] planes x (r H) x (r W).

    Args:
        upscaleFactor: The factor r.
    """

    scratch_fields = ("_intermediateShape", "_outShape", "_shuffleIn", "_shuffleOut")

    def __init__(self, upscaleFactor: int) -> None:
        super().__init__()
        self.upscaleFactor = number(self, "upscaleFactor", upscaleFactor)
        self.upscaleFactorSquared = self.upscaleFactor**2

    def compute(self, x: Array) -> Array:
        (x, restore), factor = self.maps(x), self.whole("upscaleFactor")
        if factor < 1:
            raise ArgumentError(f"upscaleFactor must be positive, got {factor}")
        if ops.example(x.shape[1]) % factor**2:
            raise ShapeError(f"expected a multiple of {factor**2} input planes, got {ops.example(x.shape[1])}")
        return restore(ops.pixel_shuffle(x, factor))

    def gradient(self, x: Array, grad: Array) -> Array:
        return pixel_shuffle_gradient(self.maps(grad)[0], self.whole("upscaleFactor"))


class MapPadding(MapLayer):
    """Adds a border on each side, or crops where its width is negative. Widths default to the left one."""

    border: ClassVar[PadMode]
    sides: ClassVar[tuple[tuple[str, str], ...]]
    """For each axis, the fields that hold the width before and the width after."""

    def _widths(self, x: Array) -> tuple[Widths, Widths]:
        """What is added on each side of each axis of a batch, and what is then cropped."""
        widths = [(0, 0), (0, 0), *[(self.whole(before), self.whole(after)) for before, after in self.sides]]
        added = [(max(before, 0), max(after, 0)) for before, after in widths]
        cropped = [(max(-before, 0), max(-after, 0)) for before, after in widths]
        for length, more, less in zip(map(ops.example, x.shape), added, cropped):
            left = length - sum(less) + (0 if self.border == "constant" else sum(more))
            if left < 1 or (self.border == "reflect" and max(more) >= length):
                raise ShapeError(f"a map of {ops.describe(x.shape[2:])} is too small for {self}")
        return added, cropped

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        added, cropped = self._widths(x)
        x = ops.pad(x, added, self.border)
        for axis, (before, after) in enumerate(cropped):
            if before or after:
                x = ops.narrow(x, axis, before, x.shape[axis] - before - after)
        return restore(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        added, cropped = self._widths(self.maps(x)[0])
        return pad_gradient(ops.pad(self.maps(grad)[0], cropped), added, self.border)


class SpatialPadding(MapPadding):
    sides = (("pad_t", "pad_b"), ("pad_l", "pad_r"))

    def __init__(
        self, pad_l: int, pad_r: int | None = None, pad_t: int | None = None, pad_b: int | None = None
    ) -> None:
        super().__init__()
        self.pad_l = pad_l
        self.pad_r, self.pad_t, self.pad_b = (default(width, pad_l) for width in (pad_r, pad_t, pad_b))

    def __str__(self) -> str:
        widths = ", ".join(f"{side}={self.whole('pad_' + side)}" for side in "lrtb")
        return f"{self.typename()}({widths})"


@register
class SpatialZeroPadding(SpatialPadding):
    """Surrounds each map with zeros.

    Shape: [batch x] planes x H x W -> [batch x] planes x (pad_t + H + pad_b) x (pad_l + W + pad_r).

    Args:
        pad_l, pad_r, pad_t, pad_b: The border's width on the left, right, top and bottom. Each defaults to pad_l, and a
            negative one crops.
    """

    border = "constant"

    def read(self, input: Any) -> Array:
        expect_whole(self, *self.sides[0], *self.sides[1])
        return converted(self._type, [self.untyped(input)])[0]


@register
class SpatialReflectionPadding(SpatialPadding):
    """Surrounds each map with its mirror image, in which the edge is not repeated.

    Shape: [batch x] planes x H x W -> [batch x] planes x (pad_t + H + pad_b) x (pad_l + W + pad_r).

    Args:
        pad_l, pad_r, pad_t, pad_b: The border's width on the left, right, top and bottom. Each defaults to pad_l, and a
            negative one crops.
    """

    border = "reflect"


@register
class SpatialReplicationPadding(SpatialPadding):
    """Surrounds each map with copies of its edge.

    Shape: [batch x] planes x H x W -> [batch x] planes x (pad_t + H + pad_b) x (pad_l + W + pad_r).

    Args:
        pad_l, pad_r, pad_t, pad_b: The border's width on the left, right, top and bottom. Each defaults to pad_l, and a
            negative one crops.
    """

    border = "edge"


@register
class VolumetricReplicationPadding(MapPadding):
    """Surrounds each volume with copies of its faces.

    Shape: [batch x] planes x T x H x W -> [batch x] planes x (pfront + T + pback) x (ptop + H + pbottom) x (pleft + W +
        pright).

    Args:
        pleft, pright, ptop, pbottom, pfront, pback: The border's width on each side. Each defaults to pleft, and a
            negative one crops.
    """

    axes = "THW"
    border = "edge"
    sides = (("pfront", "pback"), ("ptop", "pbottom"), ("pleft", "pright"))

    def __init__(
        self,
        pleft: int,
        pright: int | None = None,
        ptop: int | None = None,
        pbottom: int | None = None,
        pfront: int | None = None,
        pback: int | None = None,
    ) -> None:
        super().__init__()
        self.pleft = pleft
        self.pright, self.ptop, self.pbottom, self.pfront, self.pback = (
            default(width, pleft) for width in (pright, ptop, pbottom, pfront, pback)
        )

    def __str__(self) -> str:
        widths = ", ".join(f"{name[1:]}={self.whole(name)}" for pair in reversed(self.sides) for name in pair)
        return f"{self.typename()}({widths})"
