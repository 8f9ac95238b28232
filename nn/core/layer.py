"""Modules that say what they mean once, as a function on arrays."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar, TypeVar

from nn import ops
from nn.core.buffers import aliased, stored
from nn.core.calls import RUN
from nn.core.conventions import scaled
from nn.core.module import Module
from nn.core.nested import (
    TABLES,
    entries,
    entry,
    expect_tensor,
    is_table,
    map_tensors,
    mapped,
    sequence,
    summary,
    table_like,
    tensors,
)
from nn.errors import DeviceError, Error, ShapeError, TypeMismatchError, UnsupportedError
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor
from nn.torch.types import kind_named
from nn.trace import Cell

L = TypeVar("L", bound="Layer")


class Layer(Module):
    """A module written against `nn.ops`, which makes it run on the CPU and the GPU, fuse, and export.

    A subclass writes `compute`, and for training `gradient` and `parameter_gradients`. This class keeps
    `output` and `gradInput`, checks types and the size of `gradOutput`, and works in place if `inplace` is set.

    Shape: whatever the subclass takes -> whatever it gives.
    """

    __slots__ = ("_input_shape", "_last_input", "_output_rank")  # not fields
    _input_shape: Any
    _output_rank: Any
    _last_input: Any

    optional_gradInput: ClassVar[bool] = False
    """Whether, as in Lua's Linear, a `gradInput` of nil means that none is wanted."""
    shaped_gradOutput: ClassVar[bool] = False
    """Whether `gradOutput` needs the output's sizes, other than those of 1, and not just its number of elements."""
    remembers_input: ClassVar[bool] = False
    """Whether Lua goes backward from buffers of the forward pass, and so ignores later changes to the input."""

    inplace: bool | None = None

    def __new__(cls: type[L], *_: Any, **__: Any) -> L:
        layer = super().__new__(cls)
        layer._input_shape = layer._output_rank = layer._last_input = None
        return layer

    def compute(self, x: Any) -> Any:
        """The output for `x`. It may only call `nn.ops` and arithmetic, and never writes to an array."""
        raise UnsupportedError("has no forward pass: define `compute`")

    def gradient(self, x: Any, grad: Any) -> Any:
        """The gradient for `x`. It is never recorded, so it may use `ops.namespace(x)` freely."""
        raise UnsupportedError("has no backward pass: define `gradient`")

    def parameter_gradients(self, x: Any, grad: Any) -> Mapping[str, Array]:
        """The gradient for each parameter, by the parameter's name."""
        raise UnsupportedError("has parameters but no backward pass for them: define `parameter_gradients`")

    # What a subclass may use

    def read(self, input: Any) -> Any:
        """The input as `compute` takes it. A layer that takes a table or indices replaces this."""
        return self.typed(input)

    def typed(self, tensor: Any) -> Array:
        """The array of a tensor that must have this layer's type."""
        if isinstance(tensor, Tensor) and tensor.shape and tensor.kind.tensor_name == self._type:
            return tensor.array
        array = self.untyped(tensor)
        if self._type is None:
            return array
        kind, run = kind_named(self._type), RUN.get()
        if tensor.device != kind.device:
            mend = "input.cuda()" if kind.device == "cuda" else "model.cuda()"
            raise DeviceError(f"expected a {self._type}, got a {tensor.type()}; move it with {mend}")
        if run and run.casts_input and tensor.kind.is_floating and kind.is_floating:
            return ops.cast(array, kind.dtype)
        raise TypeMismatchError(
            f"expected a {self._type}, got a {tensor.type()}; cast the input to {kind.dtype}"
            + (f", or the model with model.type('{tensor.type()}')" if tensor.kind.is_floating else "")
        )

    @staticmethod
    def untyped(tensor: Any) -> Array:
        """The array of a tensor of any type."""
        return expect_tensor(tensor).array

    def array(self, name: str, shape: ops.Shape | None = None) -> Array:
        """The array of a field, or None if that is nil. It is given `shape`, which keeps NumPy from broadcasting it."""
        tensor = getattr(self, name)
        if tensor is None:
            return None
        if shape is None or tensor.shape == shape:
            return tensor.array
        if tensor.nElement() != prod(shape):
            raise ShapeError(f"expected {name} to be {ops.describe(shape)}, got {ops.describe(tensor.shape)}")
        return ops.reshape(tensor.array, shape)

    def keep(self, name: str, array: Array) -> None:
        """Keeps an array in one of the `kept_fields`. It must not also be the output."""
        setattr(self, name, stored(getattr(self, name, None), array))

    def recall(self, name: str, shape: ops.Shape | None = None) -> Array:
        """What the forward pass left in a field, which must have as many elements as `shape`."""
        tensor = getattr(self, name, None)
        if not isinstance(tensor, Tensor) or not tensor.shape:
            raise Error(f"{name} is empty: call forward first")
        try:
            return tensor.array if shape is None else ops.shaped_like(tensor.array, shape)
        except ShapeError:
            raise ShapeError(f"{name} is from another input: call forward on this one first") from None

    def add_gradient(self, name: str, gradient: Array, scale: float | None = 1) -> None:
        """Adds `scale` times an array with as many elements to a parameter's gradient."""
        total = self.gradient_of(name).writable()
        total += scaled(gradient, scale).reshape(total.shape)

    def output_shape(self, input: Any, x: Any) -> Any:
        """A tensor, array or table of them with the shape that `gradOutput` must have."""
        is_current = _shapes(input) == self._input_shape and any(_shapes(self.output))
        if not (is_current or self.kept_fields or self.inplace):
            return self.compute(x)  # Lua's stateless layers go backward without going forward first
        if isinstance(self.output, Tensor) and self._output_rank and self.output.dim() > self._output_rank:
            return self.output.array[0]  # a batch norm has since made a batch of it
        return self.output

    # The protocol

    def updateOutput(self, input: Any) -> Any:
        result = self.compute(self.read(input))
        if self.remembers_input and RECORDER.get() is None:
            self._last_input = map_tensors(Tensor.snapshot, input)
        shapes = _shapes(input)
        if shapes != self._input_shape:
            self._input_shape, self._output_rank = shapes, getattr(result, "ndim", None)
            self.output, self.gradInput = _reusable(self.output), _reusable(self.gradInput)
        output = (_overwritten if self.inplace else stored)(self.output, result, input)
        if output is not self.output:
            self.output = output
        if self.inplace and not output.isContiguous():
            self._check_repeats(input, output)
        return output

    def _check_repeats(self, input: Any, output: Tensor) -> None:
        """Lua overwrites an element once for each place where it shows. That is harmless only for ReLU's like."""
        repeats = not isinstance(output, Cell) and any(n > 1 and not step for n, step in zip(*output.layout()[2:]))
        if repeats and not output.equal(self.compute(self.read(input))):
            raise ShapeError(
                "cannot work in place on a tensor whose elements repeat, as Replicate's do; "
                "unset `inplace`, or put a Contiguous before this layer"
            )

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        if self.gradInput is None and self.optional_gradInput:
            return None
        x, grad = self.backward_arrays(input, gradOutput)
        result = self.gradient(x, grad)
        if isinstance(input, Tensor) and getattr(result, "shape", input.shape) != input.shape:
            result = ops.shaped_like(result, input.shape)
        if self.inplace and isinstance(gradOutput, Tensor):
            self.gradInput = _overwritten(self.gradInput, result.reshape(gradOutput.shape), gradOutput)
        else:
            self.gradInput = stored(self.gradInput, result, [gradOutput, input])
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        parameters = self.own_parameters()
        if not parameters:
            return
        for name, gradient in self.parameter_gradients(*self.backward_arrays(input, gradOutput)).items():
            if name in parameters:
                self.add_gradient(name, gradient, scale)

    def clearState(self: L) -> L:
        self._last_input = None
        return super().clearState()

    def backward_arrays(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        """The arguments of `gradient`: the input's arrays, and those of `gradOutput` in the output's shape."""
        x = self.read(input)
        if self._last_input is not None and _forms(self._last_input) == _forms(input):
            x = self.read(self._last_input)
        return x, self._matched(gradOutput, self.output_shape(input, x))

    def _matched(self, gradOutput: Any, output: Any) -> Any:
        if isinstance(output, TABLES):
            return table_like(output, [(k, self._matched(entry(gradOutput, k), v)) for k, v in entries(output)])
        if not output.shape:
            raise Error("output is empty: call forward first")
        fits = isinstance(gradOutput, Tensor) and gradOutput.nElement() == prod(output.shape)
        if fits and self.shaped_gradOutput and gradOutput.shape != output.shape:
            fits = [size for size in gradOutput.shape if size != 1] == [size for size in output.shape if size != 1]
        if not fits:
            raise ShapeError(f"expected a gradOutput of {summary(output)}, got {summary(gradOutput)}")
        return self.typed(gradOutput).reshape(output.shape)


class TableLayer(Layer):
    """A layer that takes a list of tensors: the first `arity` of them, or all if that is None.

    Shape: {tensor, ...} -> whatever the subclass gives.
    """

    arity: ClassVar[int | None] = None

    def __init__(self) -> None:
        super().__init__()
        self.gradInput = []

    def read(self, input: Any) -> Any:
        return [self.typed(item) for item in sequence(input, self.arity or 1)[: self.arity]]


class ViewLayer(Layer):
    """A layer whose output shares its input's memory. It writes `arrange`, on tensors, in place of `compute`.

    Shape: a tensor -> a view of it, or a table of views.
    """

    def arrange(self, input: Tensor) -> Any:
        """A view of the input, or a table of views, made with the tensor's own methods."""
        raise NotImplementedError

    def read(self, input: Any) -> Any:
        return self.untyped(input)

    def typed(self, tensor: Any) -> Array:
        return self.untyped(tensor)

    def output_shape(self, input: Any, x: Any) -> Any:
        return self.arrange(input)

    def updateOutput(self, input: Any) -> Any:
        self.output = aliased(None if is_table(self.output) else self.output, self.arrange(expect_tensor(input)))
        return self.output


def _shapes(input: Any) -> Any:
    if isinstance(input, Cell):
        return tuple(map(ops.example, input.shape))  # a comparison of symbols would tie the export to it
    return mapped(_shapes, input) if isinstance(input, TABLES) else getattr(input, "shape", ())


def _forms(input: Any) -> list[Any]:
    return [(tensor.kind, tensor.shape) for tensor in tensors(input)]


def _reusable(buffer: Any) -> Any:
    """A saved buffer may be anything, such as a view whose elements repeat."""
    if all(tensor.isContiguous() for tensor in tensors(buffer)):
        return buffer
    return map_tensors(Tensor.new, buffer)


def _overwritten(old: Any, result: Array, target: Any) -> Tensor:
    """Writes the result over the target, the first entry if that is a table, and returns a view of it."""
    target = entry(target, 1) if is_table(target) else target
    target.assign(result)
    view: Tensor = aliased(old, target) if target.dtype == result.dtype else stored(old, result)
    return view
