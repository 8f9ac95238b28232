"""The recurrent model of visual attention (Mnih and others, 2014), whose actions are in `nn.contrib.reinforce`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from nn import ops
from nn.contrib.nnx.resampling import SpatialReSampling, interpolated, interpolation_gradient
from nn.contrib.recurrent.rnn.feedback import added
from nn.contrib.recurrent.rnn.sequencers import steps_of
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent, Recursor
from nn.core import Container, Layer, Module, TableLayer, register
from nn.core.buffers import stored
from nn.core.container import indented
from nn.core.conventions import as_batch, expect_size
from nn.core.nested import entry, exactly, map_tensors
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import integer, number
from nn.modules.windowed import SpatialAveragePooling
from nn.ops import Array, Shape
from nn.ops.pool import avg_pool_gradient
from nn.torch import Tensor


@register
class RecurrentAttention(Container):
    """Looks at one input several times: output(t) = rnn({input, action(output(t-1))}), from an output(0) of zeros.

    With `forwardActions` set, each entry is {output, action}. As in Lua, in evaluate mode a later step overwrites the
    entries before it, so only the last is of use there.

    Shape: batch x any -> {batch x hiddenSize, ...}, with nStep entries.

    Args:
        rnn: A recurrent module that takes {input, action}.
        action: A module from the rnn's output to an action, such as where to look next. It learns by `reinforce`.
        nStep: How many times to look.
        hiddenSize: The sizes of one sample of the rnn's output, as a list.
    """

    kept_fields = ("actions", "gradHidden", "_initInput")
    scratch_fields = ("_gradAction",)

    def __init__(self, rnn: Module, action: Module, nStep: int, hiddenSize: Sequence[int]) -> None:
        super().__init__()
        self.modules = [self.checked(rnn), self.checked(action)]
        self._wrap_modules()
        self.nStep, self.hiddenSize = integer(self, "nStep", nStep), list(hiddenSize)
        self.output, self.forwardActions = [], False
        self.gradHidden: list[Any] = []
        self.actions: list[Any] = []

    def _wrap_modules(self) -> None:
        self.modules = [
            module if isinstance(module, AbstractRecurrent) else Recursor(module) for module in self.modules
        ]
        self.rnn, self.action = self.modules

    def children(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.modules, 1))

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        super().replace_children(callback)
        self._wrap_modules()

    def remember(self, remember: str = "both") -> RecurrentAttention:
        return self

    def maxBPTTstep(self, rho: int) -> RecurrentAttention:
        return self

    def updateOutput(self, input: Any) -> Any:
        x = Layer.untyped(input)
        self.forget()
        seen = self._initInput = stored(None, ops.full_like(x, 0, (x.shape[0], *self.hiddenSize)))
        self.output, self.actions = [], []
        for _ in range(int(self.nStep)):
            self.actions.append(self.action.updateOutput(seen))
            output = self.rnn.updateOutput([input, self.actions[-1]])
            seen = [output, self.actions[-1]] if self.forwardActions else output
            self.output.append(seen)
        return self.output

    def _steps_back(self, input: Any, gradOutput: Any) -> Iterator[tuple[int, Any, Any, Any, Any]]:
        """From the last step to the first: its number, the action's input and gradOutput, and the rnn's."""
        seen = [self["_initInput"], *self.output]
        for step, grad in reversed(list(enumerate(steps_of(gradOutput, len(self.actions))))):
            action = self.actions[step]
            zeros = stored(None, map_tensors(lambda tensor: ops.full_like(tensor.array, 0), action))
            grad, grad_action = exactly(grad, 2) if self.forwardActions else (grad, zeros)
            yield step, seen[step], grad_action, [input, action], grad

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradients, through_action = [], None
        self.gradHidden = [None] * len(self.actions)
        for step, seen, grad_action, rnn_input, grad in self._steps_back(input, gradOutput):
            self.gradHidden[step] = stored(None, added(grad, through_action))
            through_action = self.action.updateGradInput(seen, grad_action)
            gradients.append(Layer.untyped(entry(self.rnn.updateGradInput(rnn_input, self.gradHidden[step]), 1)))
        self.gradInput = stored(self.gradInput, reduce(ops.add, gradients), [input, gradOutput])
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        for step, seen, grad_action, rnn_input, _ in self._steps_back(input, gradOutput):
            self.action.accGradParameters(seen, grad_action, scale)
            self.rnn.accGradParameters(rnn_input, entry(self.gradHidden, step + 1), scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.rnn.accUpdateGradParameters(input, gradOutput, lr)

    def __str__(self) -> str:
        action, rnn = (indented(module, "    |    ") for module in (self.action, self.rnn))
        return f"{self.typename()} {{\n  action : {action}\n  rnn     : {rnn}\n}}"


@register
class SpatialGlimpse(TableLayer):
    """Patches of growing size around a place in each image, all shrunk to the first one's size and stacked.

    The input is {images, places}. A place is (y, x), each from -1 to 1, and gets no gradient. Outside, an image is 0.

    Shape: {[batch x] planes x H x W, [batch x] 2} -> [batch x] (depth planes) x height x width.

    Args:
        size: The first patch's side, or its (height, width).
        depth: The number of patches.
        scale: How many times larger each is than the last. At 2 they shrink by averaging, and otherwise by bilinear
            interpolation.
    """

    arity = 2
    scratch_fields = ("_crop", "_pad")

    def __init__(self, size: int | Sequence[int], depth: int | None = 3, scale: float | None = 2) -> None:
        super().__init__()
        self.height, self.width = (
            integer(self, "size", n) for n in (size if isinstance(size, Sequence) else [size] * 2)
        )
        self.depth, self.scale = integer(self, "depth", depth, 3), number(self, "scale", scale, 2)
        if min(self.height, self.width, self.depth) < 1 or self.scale < 1:
            raise ArgumentError(f"{self.label()} needs a size, a depth and a scale of at least 1")
        self.gradInput = [Tensor(), Tensor()]
        resampling = SpatialReSampling(owidth=self.width, oheight=self.height)
        self.module = SpatialAveragePooling(2, 2, 2, 2) if self.scale == 2 else resampling  # only Lua runs it
        self.modules = [self.module]

    def children(self) -> list[tuple[Any, Any]]:
        return []

    def upgrade(self) -> Iterator[str]:
        if "height" not in self:  # until 2016 a glimpse was square
            self.height = self.width = self["size"]
        yield from super().upgrade()

    def _patch_sizes(self) -> list[Shape]:
        sizes: list[Shape] = [(int(self.height), int(self.width))]
        while len(sizes) < self.depth:
            sizes.append(tuple(int(side * self.scale) for side in sizes[-1]))
        return sizes

    def _pooling(self, size: Shape) -> ops.Window | None:
        """The blocks whose means shrink a patch, unless it is interpolated."""
        factors = size[0] // int(self.height), size[1] // int(self.width)
        return ops.Window(factors, factors, (0, 0)) if isinstance(self.module, SpatialAveragePooling) else None

    def _lines(self, images: Array, places: Array, axis: int, side: int) -> Array:
        """A patch's rows or columns in the padded images, as batch x 1 x side x 1 or batch x 1 x 1 x side."""
        room = images.shape[axis] + 2 * _margin(side) - side
        if ops.example(room) < 0:
            raise ShapeError(f"an image of {ops.describe(images.shape[2:])} is too small for a glimpse")
        share = (ops.cast(ops.narrow(places, 1, axis - 2, 1), "float64") + 1) / 2  # Lua's numbers are doubles
        first = ops.cast(ops.clip(share, 0, 1) * room, "int64")
        lines = first + ops.arange(side, "int64", ops.device_of(images))
        return ops.reshape(lines, ops.replaced((images.shape[0], 1, 1, 1), axis, side))

    def _batches(self, x: list[Array]) -> tuple[Array, Array]:
        images, places = as_batch(x[0], 3)[0], as_batch(x[1], 1)[0]
        expect_size(places.shape[0], images.shape[0], "places")
        expect_size(places.shape[1], 2, "coordinates")
        return images, places

    def compute(self, x: list[Array]) -> Array:
        (images, places), sizes, patches = self._batches(x), self._patch_sizes(), []
        for size in sizes:
            patch = ops.pad(images, [(0, 0), (0, 0), *[(_margin(side),) * 2 for side in size]])
            for axis, side in enumerate(size, 2):
                lines = ops.expand(self._lines(images, places, axis, side), ops.replaced(patch.shape, axis, side))
                patch = ops.gather(patch, lines, axis)
            if size != sizes[0]:
                window = self._pooling(size)
                patch = ops.avg_pool(patch, window) if window else interpolated(patch, sizes[0])
            patches.append(patch)
        return as_batch(x[0], 3)[1](ops.concat(patches, 1))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        (images, places), sizes, total = self._batches(x), self._patch_sizes(), 0
        for size, patch in zip(sizes, grad.reshape(len(images), len(sizes), -1, *sizes[0]).swapaxes(0, 1)):
            if size != sizes[0]:
                window = self._pooling(size)
                patch = avg_pool_gradient(patch, window, size) if window else interpolation_gradient(patch, size)
            for axis, side in enumerate(size, 2):
                lines, length = ops.expand(self._lines(images, places, axis, side), patch.shape), images.shape[axis]
                patch = ops.narrow(
                    ops.scatter(patch, lines, axis, length + 2 * _margin(side)), axis, _margin(side), length
                )
            total = total + patch
        return [ops.reshape(total, x[0].shape), ops.full_like(x[1], 0)]


def _margin(side: int) -> int:
    """The zeros around an image that let a patch of this side be centred on its edge."""
    return (side - 1) // 2
