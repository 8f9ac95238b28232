"""The kinds of argument that tensor maths takes, as annotations: each recognises a value, checks it and converts it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from nn import ops
from nn.errors import DeviceError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import Abstract, Array
from nn.ops.sizes import Shape, Symbolic, describe
from nn.torch.layout import Layout, as_tensor, is_array, sizes_of
from nn.torch.storage import LongStorage, whole
from nn.torch.types import BOOLEANS, TRACER, is_number


class Role(NamedTuple):
    """`convert` also gets the call's source: its first tensor, which sets the type and owns the dimensions."""

    help: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any, Any], Any]


def is_tensor_like(value: object) -> bool:
    return isinstance(value, Layout) or is_array(value)


def is_scalar(value: object) -> bool:
    """Whether this is a number, or what stands for one in a recording: a size, or a value without dimensions."""
    return is_number(value) or isinstance(value, Symbolic) or (isinstance(value, Abstract) and not value.shape)


def usable(value: Any) -> Layout:
    """A tensor for maths. One that is being recorded has no layout, and raises ExportError unless a tracer is there."""
    tensor = as_tensor(value)
    if tensor._is_recorded and TRACER.get() is None:
        tensor.layout()
    return tensor


def element(value: Any, source: Layout) -> Any:
    """A number in the source's type."""
    if isinstance(value, Symbolic):
        value = ops.multiply(np.ones((), source.dtype), value)
    if isinstance(value, Abstract) and not value.shape:
        return ops.cast(value, source.dtype, source.device)
    number = source.kind.element(value)
    return float(value) if source._is_recorded and source.kind.is_floating else number  # so that an export says 0.1


def _same_type(value: Any, source: Layout) -> Array:
    tensor = usable(value)
    if tensor.kind is not source.kind:
        error = TypeMismatchError if tensor.device == source.device else DeviceError
        raise error(f"expected a {source.kind.tensor_name}, got a {tensor.kind.tensor_name}; convert it with typeAs")
    return tensor.array


def floating(value: Any, source: Layout) -> Array:
    if not source.kind.is_floating:
        raise TypeMismatchError(f"needs a floating type, got a {source.kind.tensor_name}; convert it with double()")
    return _same_type(value, source)


def _paired(array: Array, source: Layout) -> Array:
    if not ops.same_size(array.size, source.nElement()):
        raise ShapeError(
            f"expected as many elements as {describe(source.shape)} has, got {describe(array.shape)}; "
            "Torch7 does not broadcast, so use expandAs"
        )
    return ops.shaped_like(array, source.shape or (0,))


def _operand(value: Any, source: Layout) -> Any:
    return element(value, source) if is_scalar(value) else _paired(_same_type(value, source), source)


def _mask(value: Any, source: Layout) -> Array:
    mask = usable(value)
    if mask.dtype != np.uint8 and mask.kind.name != "Cuda":  # cutorch's comparisons once gave floats
        raise TypeMismatchError(f"a mask must be a torch.ByteTensor, got a {mask.kind.tensor_name}")
    if not isinstance(mask.array, Abstract) and (mask.array > 1).any():
        raise RangeError("a mask may hold only 0 and 1")
    return _paired(ops.cast(mask.array, np.bool_, source.device), source)


def _indices(value: Any, source: Layout) -> Array:
    indices = usable(value)
    if indices.dtype not in (np.int32, np.int64) and indices.kind.name != "Cuda":
        raise TypeMismatchError(f"indices must be a torch.LongTensor, got a {indices.kind.tensor_name}")
    return ops.cast(indices.array, np.int64, source.device)


def _of_rank(rank: int, name: str) -> Role:
    def convert(value: Any, source: Layout) -> Array:
        if len(shape := usable(value).shape) != rank:
            raise ShapeError(f"expected a {name}, got {describe(shape)}")
        return _same_type(value, source)

    return Role(f"A {name}.", is_tensor_like, convert)


def letter(choices: str, help: str) -> Role:
    """An option that is one of some letters."""
    return Role(help, lambda value: isinstance(value, str) and value in list(choices), lambda value, _: value)


def _are_sizes(values: Sequence[Any]) -> bool:
    if len(values) == 1 and isinstance(values[0], (list, tuple, LongStorage)):
        values = list(values[0])
    return all(map(is_scalar, values))


def _sizes(values: Sequence[Any], _: Layout) -> Shape:
    shape = sizes_of(values)
    least = min(map(ops.example, shape), default=0)
    if least < 0:
        raise ShapeError(f"a size cannot be negative, got {describe(shape)}")
    return shape if least else (0,)


def _is_operand(value: object) -> bool:
    return is_scalar(value) or is_tensor_like(value)


def _are_tensors(value: object) -> bool:
    return isinstance(value, (list, tuple)) and len(value) > 0 and all(map(is_tensor_like, value))


SIZES = Role("Numbers, one by one or as a sequence.", _are_sizes, _sizes)
TENSORS = Role("A list of tensors of one type.", _are_tensors, lambda parts, x: [_same_type(part, x) for part in parts])

# Tensors arrive as read-only arrays, and must have the source's type.
Elements = Annotated[Array, Role("A tensor.", is_tensor_like, _same_type)]
Floats = Annotated[Array, Role("A tensor of a floating type.", is_tensor_like, floating)]
Vector = Annotated[Array, _of_rank(1, "vector")]
Matrix = Annotated[Array, _of_rank(2, "matrix")]
Batch = Annotated[Array, _of_rank(3, "batch of matrices")]
Tensors = Annotated[list[Array], TENSORS]

# These have as many elements as the source, in any shape, and arrive in the source's.
Paired = Annotated[Array, Role("A tensor of as many elements.", is_tensor_like, _operand)]
Operand = Annotated[Array, Role("A number, or a tensor of as many elements.", _is_operand, _operand)]
Mask = Annotated[Array, Role("A ByteTensor of as many elements.", is_tensor_like, _mask)]

Indices = Annotated[Array, Role("A LongTensor of positions from 1.", is_tensor_like, _indices)]
Dim = Annotated[int, Role("A dimension, counted from 1 and given by position.", is_number, lambda d, x: x.axis(d))]
"""It arrives counted from 0."""

Real = Annotated[Any, Role("A number.", is_scalar, element)]  # cast to the source's type
Number = Annotated[float, Role("A number.", is_scalar, lambda value, _: value)]
Whole = Annotated[int, Role("An integer.", is_scalar, lambda value, _: int(whole(value)))]
Flag = Annotated[bool, Role("True or False.", lambda value: isinstance(value, BOOLEANS), lambda value, _: value)]
Sizes = Annotated[Shape, SIZES]  # takes all the remaining arguments
