"""What a backward pass sees after a later in-place layer has overwritten a layer's input or its output.

Torch7 takes some terms of a gradient from the tensors as they are by then, and others from the forward pass's buffers.
"""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer
from nn.core.nested import leaves, map_tensors
from nn.ops import Array
from nn.torch import Tensor


class Buffered(Layer):
    """A layer whose `gradient` gets the input as it is now, and asks `seen` for the terms that Lua keeps."""

    remembers_input = True

    def backward_arrays(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return self.read(input), super().backward_arrays(input, gradOutput)[1]

    def seen(self, x: Any) -> Any:
        """The array or arrays that the last forward pass saw, or `x` if that pass had another kind of input."""
        before = map_tensors(lambda tensor: tensor.array, self._last_input)
        return before if before is not None and _forms(before) == _forms(x) else x


def _forms(arrays: Any) -> list[Any]:
    return [(array.shape, array.dtype, ops.device_of(array)) for array in leaves(arrays) if hasattr(array, "shape")]


def last_output(layer: Layer, x: Any, like: Array) -> Array:
    """The layer's `output` as it is now, in the shape of `like`. Without one that fits, it is computed from `x`."""
    output = layer.output
    fits = isinstance(output, Tensor) and output.nElement() == like.size and output.dtype == like.dtype
    return (output.array if fits else layer.compute(x)).reshape(like.shape)
