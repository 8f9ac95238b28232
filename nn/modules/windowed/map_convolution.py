"""Convolutions that connect only some planes, as a table from `nn.tables` says."""

from __future__ import annotations

from math import prod
from typing import Any, TypeVar

import numpy as np

from nn import ops
from nn.core import register
from nn.errors import ShapeError
from nn.modules.windowed.base import Restore
from nn.modules.windowed.convolution import Convolution, FullConvolution
from nn.ops import Array, Shape
from nn.ops.indexing import rounds
from nn.torch import as_tensor

__all__ = ["SpatialConvolutionMap", "SpatialFullConvolutionMap"]

M = TypeVar("M", bound="MapConvolution")


class MapConvolution(Convolution):
    """Has a kernel for each row of `connTable`, and computes with dense filters that are zero elsewhere."""

    def __init__(self, conMatrix: Any, kW: int, kH: int, dW: int | None = 1, dH: int | None = 1) -> None:
        super().__init__()
        self.connTable = as_tensor(conMatrix)
        self.nInputPlane, self.nOutputPlane = map(int, self._table().max(axis=0))
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.make_parameters()

    def _table(self) -> Array:
        shape = self.connTable.shape
        if len(shape) != 2 or shape[1] != 2:
            raise ShapeError(f"expected a connection table of 2 columns, got {ops.describe(shape)}")
        return ops.to_device(self.connTable.constant, "cpu")

    def _connections(self) -> tuple[Array, Array]:
        """The 0-based input plane and output plane of each kernel."""
        sources, targets = self._table().T
        return (
            ops.zero_based(sources, self.nInputPlane, "input plane"),
            ops.zero_based(targets, self.nOutputPlane, "output plane"),
        )

    def grid(self) -> tuple[Shape, tuple[Array, Array]]:
        """The first two sizes of the filters, and each kernel's place along those axes."""
        sources, targets = self._connections()
        return (self.nOutputPlane, self.nInputPlane), (targets, sources)

    def weight_shape(self) -> Shape:
        return (self.connTable.shape[0], *self.each("k"))

    def reset(self: M, stdv: float | None = None) -> M:
        if stdv is not None:
            return super().reset(stdv)
        targets = self._connections()[1]
        fan_in = np.bincount(targets, minlength=self.nOutputPlane) * prod(self.each("k"))
        bounds = 1 / np.sqrt(np.where(fan_in > 0, fan_in, np.inf))
        for name, bound in ("weight", bounds[targets, None, None]), ("bias", bounds):
            if name in self:
                draws = ops.uniform(self[name].shape, 0, 1, np.float64, "cpu")
                self[name].assign(ops.to_device(draws * (2 * bound) - bound, self[name].device))
        return self

    def filters(self) -> Array:
        sizes, places = self.grid()
        kernels = ops.shaped_like(self.weight.array, self.weight_shape())
        kernels = ops.pad(kernels, [(0, 1), (0, 0), (0, 0)])  # the last one is for planes without a connection
        rows = _rows_by_place(np.ravel_multi_index(places, sizes), prod(sizes)).reshape(-1, *sizes)
        return ops.reduce_sum(ops.take(kernels, ops.to_device(rows, ops.device_of(kernels)), 0), 0)

    def as_stored(self, filters: Array, biases: Array) -> dict[str, Array]:
        places = tuple(ops.to_device(place, ops.device_of(filters)) for place in self.grid()[1])
        return super().as_stored(filters[places], biases)

    def operands(self, x: Any) -> tuple[Array, Array, Array | None, Restore]:
        surplus = ops.example(x.shape[0]) - self.nInputPlane
        if x.ndim != 3 or surplus <= 0:
            return super().operands(x)
        return super().operands(ops.narrow(x, 0, 0, self.nInputPlane))  # THNN ignores the surplus planes

    def gradient(self, x: Any, grad: Array) -> Any:
        result = super().gradient(x, grad)
        return ops.pad(result, [(0, wanted - size) for wanted, size in zip(x.shape, result.shape)])


def _rows_by_place(places: Array, count: int) -> Array:
    """For each of `count` places, a column of the rows that name it, filled up with the number of rows."""
    turns = list(rounds(places))
    rows = np.full((len(turns), count), len(places), np.int64)
    for turn, named in enumerate(turns):
        rows[turn, places[named]] = named
    return rows


@register
class SpatialConvolutionMap(MapConvolution):
    """2-D convolution in which each output plane reads only some input planes. The weight is connections x kH x kW.

    Shape: [batch x] nInputPlane x H x W -> [batch x] nOutputPlane x oH x oW, where oW = (W - kW) // dW + 1, and
        likewise oH.

    Args:
        conMatrix: A row (input plane, output plane) for each kernel, as `nn.tables` makes them. Its largest numbers
            give nInputPlane and nOutputPlane.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
    """

    def decayParameters(self, decay: float) -> None:
        for parameter in self.own_parameters().values():
            parameter.add(-decay, parameter)


@register
class SpatialFullConvolutionMap(MapConvolution, FullConvolution):
    """2-D transposed convolution that connects only some planes. The weight is connections x kH x kW.

    Shape: nInputPlane x H x W -> nOutputPlane x oH x oW, where oW = (W - 1) dW + kW, and likewise oH.

    Args:
        conMatrix: A row (input plane, output plane) for each kernel, as `nn.tables` makes them. Its largest numbers
            give nInputPlane and nOutputPlane.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride in the output.
    """

    takes_batch = False

    def read(self, input: Any) -> Any:
        return self.typed(input)

    def grid(self) -> tuple[Shape, tuple[Array, Array]]:
        return (self.nInputPlane, self.nOutputPlane), self._connections()
