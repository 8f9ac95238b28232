"""The coarse operations that every forward pass is written in.

Given NumPy or CuPy arrays, an op computes. While a model is recorded it adds a node to a graph instead, from
which `predict` and the exports are made. `x`, `a` and `b` are arrays, or in arithmetic numbers too. Axes and indices
count from 0, a negative axis counts from the end, and no op writes to its arguments.

The names here are for ports of other classes, and stay. The kernels of backward passes are private to their files.
"""

from nn.ops.activation import (
    clip,
    elu,
    glu,
    hard_shrink,
    hard_tanh,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    prelu,
    relu,
    sigmoid,
    soft_shrink,
    softmax,
    softplus,
    softsign,
    tanh_shrink,
)
from nn.ops.backend import Array, Device, device_of, namespace, to_device
from nn.ops.conv import conv, conv_transpose
from nn.ops.dispatch import composite
from nn.ops.elementwise import (
    absolute,
    add,
    cast,
    cos,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    sign,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from nn.ops.extremes import extreme
from nn.ops.indexing import gather, masked, one_hot, scatter, scatter_add, segment_sum, take, zero_based
from nn.ops.linalg import linear, matmul
from nn.ops.markers import embedding, instance_norm, scale_gradient
from nn.ops.normalize import batch_norm, channel_moments, local_response_norm, other_axes, vector_norm
from nn.ops.pool import avg_pool, max_pool, max_unpool
from nn.ops.random import bernoulli, draw_masks_on_gpu, dropout, normal, uniform
from nn.ops.reduce import reduce_max, reduce_max_bp, reduce_mean, reduce_min, reduce_sum, top_indices
from nn.ops.regions import adaptive_avg_pool, adaptive_max_pool, fractional_max_pool
from nn.ops.resample import pixel_shuffle, resize_linear, upsample_nearest
from nn.ops.shape import (
    along_channels,
    arange,
    concat,
    expand,
    flip,
    full,
    full_like,
    narrow,
    pad,
    reshape,
    select,
    shaped_like,
    stack,
    swap_axes,
    transpose,
    unsqueeze,
)
from nn.ops.sizes import Shape, describe, example, replaced, same_shape, same_size
from nn.ops.window import Window

__all__ = [
    "Array", "Device", "Shape", "Window", "absolute", "adaptive_avg_pool", "adaptive_max_pool", "add", "along_channels",
    "arange", "avg_pool", "batch_norm", "bernoulli", "cast", "channel_moments", "clip", "composite", "concat", "conv",
    "conv_transpose", "cos", "describe", "device_of", "divide", "draw_masks_on_gpu", "dropout", "elu", "embedding",
    "equal", "example", "exp", "expand", "extreme", "flip", "floor", "fractional_max_pool", "full", "full_like",
    "gather", "glu", "greater", "greater_equal", "hard_shrink", "hard_tanh", "instance_norm", "leaky_relu", "linear",
    "local_response_norm", "log", "log_sigmoid", "log_softmax", "logical_and", "logical_not", "logical_or", "masked",
    "matmul", "max_pool", "max_unpool", "maximum", "minimum", "multiply", "namespace", "narrow", "negative", "normal",
    "one_hot", "other_axes", "pad", "pixel_shuffle", "power", "prelu", "reduce_max", "reduce_max_bp", "reduce_mean",
    "reduce_min", "reduce_sum", "relu", "replaced", "reshape", "resize_linear", "same_shape", "same_size",
    "scale_gradient", "scatter", "scatter_add", "segment_sum", "select", "shaped_like", "sigmoid", "sign", "sin",
    "soft_shrink", "softmax", "softplus", "softsign", "sqrt", "stack", "subtract", "swap_axes", "take", "tanh",
    "tanh_shrink", "to_device", "top_indices", "transpose", "uniform", "unsqueeze", "upsample_nearest", "vector_norm",
    "where", "zero_based",
]  # fmt: skip
