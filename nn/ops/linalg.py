"""Matrix products."""

from __future__ import annotations

import numpy as np

from nn.errors import ShapeError
from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Spec, op
from nn.ops.sizes import broadcast, describe, same_size
from nn.ops.threads import for_each, pool_size, shares

WORTH_A_THREAD = 1 << 21  # multiplications


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """a @ b. A large one runs on our own threads, since those of BLAS would go on spinning through the next layer."""
    work = a.size * b.shape[-1]
    if work < 2 * WORTH_A_THREAD or not isinstance(a, np.ndarray) or min(a.ndim, b.ndim) < 2 or pool_size() == 1:
        return a @ b if out is None else namespace(a).matmul(a, b, out=out)
    if out is None:
        out = np.empty(_product(a, b).shape, np.result_type(a, b))
    parts, (rows, columns) = min(pool_size(), work // WORTH_A_THREAD), out.shape[-2:]
    if rows >= columns:  # each thread repacks the operand that is not cut, so that is the smaller one
        for_each(lambda part: np.matmul(a[..., part, :], b, out=out[..., part, :]), shares(rows, parts))
    else:
        for_each(lambda part: np.matmul(a, b[..., part], out=out[..., part]), shares(columns, parts))
    return out


def _product(a: Array, b: Array) -> Spec:
    if min(a.ndim, b.ndim) < 2 or not same_size(a.shape[-1], b.shape[-2]):
        raise ShapeError(f"cannot multiply matrices of {describe(a.shape)} and {describe(b.shape)}")
    return Spec((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


@op(_product)
def matmul(a: Array, b: Array) -> Array:
    """The product over the last two axes; the others broadcast."""
    _product(a, b)
    return product(a, b)


@op(lambda x, weight, bias: Spec((*x.shape[:-1], weight.shape[0])))
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """x weight^T + bias, over the last axis of `x`.

    Args:
        weight: outputs x inputs.
        bias: One number for each output channel, or None.
    """
    if x.ndim > 2:
        return linear(x.reshape(-1, x.shape[-1]), weight, bias).reshape(*x.shape[:-1], len(weight))
    y = x.dot(weight.T) if x.size * len(weight) < WORTH_A_THREAD else product(x, weight.T)
    if bias is not None:
        y += bias
    return y
