"""Branches whose outputs are joined into one tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import stored
from nn.core.conventions import converted, expect_rank
from nn.core.nested import expect_tensor, summary
from nn.errors import Error, ShapeError
from nn.modules.arguments import integer
from nn.modules.containers.branches import Branches
from nn.modules.table.joining import joined
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.storage import position


class Joining(Branches):
    """Lays the modules' outputs side by side, and gives each module its own part of `gradOutput`."""

    def joined_dimension(self) -> int:
        raise NotImplementedError

    def join(self, parts: list[Array], axis: int) -> Array:
        return joined(parts, axis)

    def join_outputs(self, outputs: list[Any]) -> Any:
        if not outputs:
            raise Error("has no modules whose outputs it could join")
        parts = converted(self._type, [Layer.untyped(output) for output in outputs])
        axis = position(self.joined_dimension(), parts[0].ndim, "dimension")
        return stored(self.output, self.join(parts, axis), outputs)

    def grad_outputs(self, gradOutput: Any, count: int) -> list[Any]:
        outputs, dimension = [module.output for module in self.modules[:count]], self.joined_dimension()
        if not all(isinstance(output, Tensor) and output.shape for output in outputs):
            raise Error("output is empty: call forward first")
        lengths = [output.size(dimension) for output in outputs]
        if expect_tensor(gradOutput).shape[dimension - 1 : dimension] != (sum(lengths),):
            raise ShapeError(f"expected a gradOutput of {summary(self.output)}, got {summary(gradOutput)}")
        return [gradOutput.narrow(dimension, end - n + 1, n) for end, n in zip(accumulate(lengths), lengths)]


@register
class Concat(Joining):
    """Gives the same input to every module, and joins their outputs along `dimension`."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension, self.outputSize = integer(self, "dimension", dimension), LongStorage()

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if "size" in self:  # the buffer's old name, which hides the method in Lua
            self.outputSize, self["size"] = self["size"], None

    def joined_dimension(self) -> int:
        return self.dimension

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        total = super().join_gradients(input, gradients)
        same_count = isinstance(total, Tensor) and isinstance(input, Tensor) and total.nElement() == input.nElement()
        return total.resizeAs(input) if same_count else total

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        return self._backward_by("backward", input, gradOutput, scale)


def _margins(shape: ops.Shape, whole: ops.Shape, axis: int) -> list[tuple[int, int]]:
    """What centres `shape` in `whole` along all other axes. An odd gap has its larger half last."""
    gaps = [0 if other == axis else large - small for other, (small, large) in enumerate(zip(shape, whole))]
    return [(gap // 2, gap - gap // 2) for gap in gaps]


@register
class DepthConcat(Concat):
    """A Concat that centres smaller outputs in zeros, so that they may differ in the other dimensions too."""

    def join(self, parts: list[Array], axis: int) -> Array:
        for part in parts:
            expect_rank(part, parts[0].ndim)
        whole = tuple(
            0 if other == axis else max(sizes) for other, sizes in enumerate(zip(*[part.shape for part in parts]))
        )
        margins = [_margins(part.shape, whole, axis) for part in parts]
        return ops.concat([ops.pad(x, m) if any(map(any, m)) else x for x, m in zip(parts, margins)], axis)

    def grad_outputs(self, gradOutput: Any, count: int) -> list[Any]:
        windows = []
        for module, window in zip(self.modules, super().grad_outputs(gradOutput, count)):
            if gradOutput.shape != self.output.shape:
                raise ShapeError(f"expected a gradOutput of {summary(self.output)}, got {summary(gradOutput)}")
            for axis, (before, _) in enumerate(_margins(module.output.shape, window.shape, self.dimension - 1)):
                window = window.narrow(axis + 1, before + 1, module.output.shape[axis])
            windows.append(window)
        return windows

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        return super().backward(input, gradOutput)  # DepthConcat.lua does not pass `scale` on


@register
class Parallel(Joining):
    """Gives each slice along `inputDimension` to its own module, and joins the outputs along `outputDimension`."""

    def __init__(self, inputDimension: int, outputDimension: int) -> None:
        super().__init__()
        self.inputDimension = integer(self, "inputDimension", inputDimension)
        self.outputDimension = integer(self, "outputDimension", outputDimension)

    def joined_dimension(self) -> int:
        return self.outputDimension

    def inputs(self, input: Any) -> list[Any]:
        count = int(expect_tensor(input).size(self.inputDimension))
        if count > len(self.modules):
            raise ShapeError(f"expected at most {len(self.modules)} slices, one for each module, got {count}")
        return [input._slice(self.inputDimension, place + 1) for place in range(count)]

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        total = stored(self.gradInput, ops.full_like(Layer.untyped(input), 0), input)
        for place, gradient in enumerate(gradients, 1):
            if gradient is not None:
                total._slice(self.inputDimension, place).copy(gradient)
        return total
