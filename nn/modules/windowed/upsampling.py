"""Layers that enlarge maps without parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar

from nn import ops
from nn.core import register
from nn.core.conventions import expect_rank, lua_text
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import number
from nn.modules.windowed.base import MapLayer, Restore
from nn.ops import Array, Shape
from nn.ops.resample import pixel_shuffle_gradient, resize_linear_gradient, upsample_nearest_gradient
from nn.torch import LongStorage


class Resizing(MapLayer):
    """Enlarges by a whole `scale_factor`, or interpolates to the sizes in a table."""

    size_fields: ClassVar[tuple[str, ...]] = ("oheight", "owidth")
    scratch_fields = ("_input", "_gradOutput")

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
    """Repeats each pixel `scale` times along both axes."""

    def __init__(self, scale: int) -> None:
        super().__init__(scale)

    def is_linear(self) -> bool:
        return False


@register
class SpatialUpSamplingBilinear(Resizing):
    """Bilinear interpolation with aligned corners. `params` is a scale factor or {"oheight": h, "owidth": w}."""

    scales_gaps: bool | None = None
    """Whether, as until October 2016, the factor multiplies the gaps between pixels and not their number."""

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if "scale_factor" in self and "inputSize" in self and "outputSize" in self and not self.scales_gaps:
            size, enlarged = (self[name].totable()[2:] for name in ("inputSize", "outputSize"))
            used = min(size, default=0) > 1  # before the first forward they hold garbage
            if (
                used
                and self.scale_factor != 1
                and enlarged == [(length - 1) * self.scale_factor + 1 for length in size]
            ):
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
    """Enlarges a batch of images or of volumes. The table of sizes for volumes also has "odepth".

    `mode` "linear", "bilinear" or "trilinear" interpolates, and any other repeats the nearest element.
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
    """Rearranges (planes * r^2) x H x W as planes x rH x rW, where r is `upscaleFactor` (Shi and others, 2016)."""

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
