"""Matrix products."""

from __future__ import annotations

from nn.errors import ShapeError
from nn.ops.backend import Array
from nn.ops.dispatch import Spec, op
from nn.ops.sizes import broadcast, describe, same_size


def _product(a: Array, b: Array) -> Spec:
    if min(a.ndim, b.ndim) < 2 or not same_size(a.shape[-1], b.shape[-2]):
        raise ShapeError(f"cannot multiply matrices of {describe(a.shape)} and {describe(b.shape)}")
    return Spec((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


@op(_product)
def matmul(a: Array, b: Array) -> Array:
    """The product over the last two axes; the others broadcast."""
    _product(a, b)
    return a @ b


@op(lambda x, weight, bias: Spec((*x.shape[:-1], weight.shape[0])))
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """x weight^T + bias, over the last axis of `x`."""
    y = x.dot(weight.T) if x.ndim <= 2 else x @ weight.T
    if bias is not None:
        y += bias
    return y
