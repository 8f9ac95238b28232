"""Containers whose modules run side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, zip_longest
from typing import Any, TypeVar

from nn import ops
from nn.core import Container, Layer, Module, register
from nn.core.buffers import refilled, stored
from nn.core.container import indented
from nn.core.conventions import converted, expect_rank
from nn.core.nested import (
    InputShape,
    entries,
    entry,
    expect_tensor,
    is_table,
    map_tensors,
    sequence,
    summary,
    table_like,
)
from nn.errors import ArgumentError, Error, ShapeError
from nn.modules.arguments import flag, integer
from nn.modules.table.structure import joined
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.t7.traverse import copy_graph
from nn.torch import LongStorage, Tensor
from nn.torch.storage import position

__all__ = ["Concat", "ConcatTable", "DepthConcat", "MapTable", "Parallel", "ParallelTable"]

M = TypeVar("M", bound="MapTable")

_SHARED_FIELDS = ("weight", "bias", "gradWeight", "gradBias")


def _added(total: Any, gradient: Any) -> Any:
    """`total`, a tensor or a table of them, after `gradient` is added to it in place. A nil counts as zero."""
    if gradient is None or total is None:
        return map_tensors(Tensor.clone, gradient) if total is None else total
    if is_table(total) and is_table(gradient):
        sums = [(key, _added(entry(total, key), item)) for key, item in entries(gradient)]
        return refilled(total, table_like(total, entries(total) + sums))
    if not (isinstance(total, Tensor) and isinstance(gradient, Tensor)):
        raise ShapeError(f"the branches' gradients differ in structure: {summary(total)} and {summary(gradient)}")
    elements = total.writable()
    elements += ops.shaped_like(gradient.array, elements.shape)
    return total


class Branches(Container):
    """Runs each module on a part of the input and of `gradOutput`. Subclasses split those, and join the results."""

    def expected_input(self, following: InputShape = None) -> InputShape:
        """Branches that each pick from one table declare it together."""
        tables = [part for module in self.modules if isinstance(part := module.expected_input(), list)]
        merged = [next(filter(None, entries), None) for entries in zip_longest(*tables)]
        return merged if any(merged) else super().expected_input(following)

    def inputs(self, input: Any) -> list[Any]:
        """The input of each module."""
        return [input] * len(self.modules)

    def grad_outputs(self, gradOutput: Any, count: int) -> list[Any]:
        """The `gradOutput` of each of the first `count` modules."""
        return sequence(gradOutput, count)

    def join_outputs(self, outputs: list[Any]) -> Any:
        return refilled(self.output, outputs)

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        """The gradient for the input. Each module goes backward as its gradient is taken from `gradients`."""
        total = None
        for gradient in gradients:  # each is used at once, since the next branch may overwrite it
            if total is None and gradient is not None:
                total = stored(self.gradInput, map_tensors(lambda tensor: tensor.array, gradient), [input, gradient])
            else:
                total = _added(total, gradient)
        return total

    def _each(self, method: str, input: Any, gradOutput: Any, *rest: Any) -> Iterator[Any]:
        inputs = self.inputs(input)
        for module, x, grad in zip(self.modules, inputs, self.grad_outputs(gradOutput, len(inputs))):
            yield getattr(module, method)(x, grad, *rest)

    def _backward_by(self, method: str, input: Any, gradOutput: Any, *rest: Any) -> Any:
        self.gradInput = self.join_gradients(input, self._each(method, input, gradOutput, *rest))
        return self.gradInput

    def updateOutput(self, input: Any) -> Any:
        inputs = self.inputs(input)
        self.output = self.join_outputs([module.updateOutput(x) for module, x in zip(self.modules, inputs)])
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self._backward_by("updateGradInput", input, gradOutput)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        list(self._each("accGradParameters", input, gradOutput, scale))

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float = 1) -> None:
        list(self._each("accUpdateGradParameters", input, gradOutput, lr))

    def __str__(self) -> str:
        lines = [f"{self.typename()} {{", "  input"]
        for place, module in enumerate(self.modules, 1):
            arrow, margin = ("   `-> ", "       ") if place == len(self.modules) else ("  |`-> ", "  |    ")
            lines.append(f"  {arrow}({place}): {indented(module, '  ' + margin)}")
        return "\n".join([*lines, "     ... -> output", "}"])


@register
class ConcatTable(Branches):
    """Gives the same input to every module, and lists their outputs: y = {f1(x), f2(x), ...}.

    Shape: what all the modules take -> a table with an entry for each module.
    """

    def __init__(self) -> None:
        super().__init__()
        self.output = []

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        return self._backward_by("backward", input, gradOutput, scale)


@register
class ParallelTable(Branches):
    """Gives each entry of a table to the module at its position: y = {f1(x1), f2(x2), ...}.

    Shape: a table with an entry for each module -> another.
    """

    def __init__(self) -> None:
        super().__init__()
        self.output, self.gradInput = [], []

    def expected_input(self, following: InputShape = None) -> InputShape:
        parts = [module.expected_input() for module in self.modules]
        return parts if any(parts) else following

    def inputs(self, input: Any) -> list[Any]:
        if isinstance(input, Tensor) and input.dim() > 1:  # Lua's input[i] is then a row
            return [input.select(1, place + 1) for place in range(len(self.modules))]
        return sequence(input, len(self.modules))[: len(self.modules)]

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        return refilled(self.gradInput, list(gradients))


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
    """Gives the same input to every module, and joins their outputs.

    Shape: what all the modules take -> their outputs' shape, with the sizes along `dimension` added up.

    Args:
        dimension: Along which the outputs are joined. A batch dimension counts.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = integer(self, "dimension", dimension)
        self.outputSize: LongStorage = LongStorage()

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
    """A Concat that centres smaller outputs in zeros, so that they may differ in the other dimensions too.

    Shape: what all the modules take -> the sum of the outputs' sizes along `dimension`, and the largest along the
        others.

    Args:
        dimension: Along which the outputs are joined. A batch dimension counts.
    """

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
    """Gives the i-th slice of the input to the i-th module, and joins the outputs.

    Shape: a tensor with a slice for each module -> the outputs' shape, with the sizes along `outputDimension` added up.

    Args:
        inputDimension: Along which the input is sliced. The slices lack this dimension.
        outputDimension: Along which the outputs are joined.
    """

    def __init__(self, inputDimension: int, outputDimension: int) -> None:
        super().__init__()
        self.inputDimension = integer(self, "inputDimension", inputDimension)
        self.outputDimension = integer(self, "outputDimension", outputDimension)

    def joined_dimension(self) -> int:
        return self.outputDimension

    def expected_input(self, following: InputShape = None) -> InputShape:
        part = super().expected_input()
        if not isinstance(part, tuple) and self.modules:
            part = getattr(self.modules[0].output, "shape", None)
        if not part:
            return following
        return (*part[: self.inputDimension - 1], len(self.modules), *part[self.inputDimension - 1 :])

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


@register
class MapTable(Branches):
    """Runs a copy of one module on each entry of a table: y = {f(x1), f(x2), ...}. The copies are made on demand.

    Shape: a table of any length -> one of that length.

    Args:
        module: The module f. It may be given later, with `add`.
        shared: Whether the copies share their weight, their bias and the gradients of those.
    """

    defaults = {"shared": True}
    module: Module | None = None

    def __init__(self, module: Module | None = None, shared: bool | None = True) -> None:
        super().__init__()
        self.shared = flag(self, "shared", shared, True)
        self.sharedparams = list(_SHARED_FIELDS)
        self.output, self.gradInput = [], []
        if module is not None:
            self.add(module)

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if "sharedparams" not in self:
            self.sharedparams = list(_SHARED_FIELDS)

    def add(self: M, module: Module) -> M:
        if self.module is not None:
            raise ArgumentError("MapTable holds a single module, and has one already")
        self.module = self.checked(module)
        self.modules[:1] = [module]
        return self

    def resize(self: M, n: int) -> M:
        """Makes or drops copies, so that there are `n` modules."""
        n = integer(self, "n", n)
        self._extend(n)
        del self.modules[n:]
        return self

    def _extend(self, count: int) -> None:
        if self.module is None:
            raise Error("has no module to apply: call add first")
        self.modules[:1] = [self.module]
        self.modules += [self._copy(self.module) for _ in range(count - len(self.modules))]

    def _copy(self, module: Module) -> Any:
        if RECORDER.get() is not None:  # cells have no storage to share, and their clones read the same constants
            return copy_graph(module, lambda value: value.clone() if isinstance(value, Tensor) else value)
        return module.clone(*self.sharedparams) if self.shared else module.clone()

    def inputs(self, input: Any) -> list[Any]:
        items = sequence(input)
        self._extend(len(items))
        return items

    def join_outputs(self, outputs: list[Any]) -> Any:
        return outputs

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        return list(gradients)

    def transient_fields(self) -> tuple[str, ...]:
        return tuple(name for name in super().transient_fields() if name != "shared")  # here it is a setting

    def _owners(self) -> list[Module]:
        """The modules whose parameters are their own."""
        owners: list[Module] = self.modules[:1] if self.shared else self.modules
        return owners

    def zeroGradParameters(self) -> None:
        for module in self._owners():
            module.zeroGradParameters()

    def updateParameters(self, learningRate: float) -> None:
        for module in self._owners():
            module.updateParameters(learningRate)

    def clearState(self: M) -> M:
        del self.modules[1:]
        return super().clearState()

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        if self.shared:  # copies that were replaced one by one would no longer share
            del self.modules[1:]
        super().replace_children(callback)
        self.module = self.modules[0] if self.modules else self.module

    def __str__(self) -> str:
        body = " " if self.module is None else f"\n  {indented(self.module, ' ' * 8)}\n"
        return f"{self.typename()} {{{body}}}"
