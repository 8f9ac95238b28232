"""The programs behind `nn.engine.training`: one for each op and shape, whose weights are inputs like any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from nn import ops
from nn.engine import lowering
from nn.engine.builder import Builder
from nn.engine.codegen.target import Target, current_target
from nn.engine.kernels import gradients
from nn.engine.program import NotFinite, Program
from nn.engine.views import Region, View
from nn.ops import Array, Shape, Window
from nn.ops.threads import thread_count
from nn.trace import Placeholder, Recorder, recording


def run(name: str, arrays: Sequence[Array], settings: tuple[Any, ...]) -> list[Array] | None:
    """None if the kernels cannot give the results."""
    program = _program(name, tuple((x.shape, x.dtype) for x in arrays), settings, current_target(), thread_count())
    try:
        return program.run(arrays) if program else None
    except NotFinite:
        return None


@lru_cache(1024)
def _program(name: str, types: Any, settings: Any, target: Target, _threads: int) -> Program | None:
    if name in _GRAPHS:
        recorder = Recorder()
        recorder.graph.inputs = [Placeholder(shape, dtype, "cpu") for shape, dtype in types]
        with recording(recorder):
            result = _GRAPHS[name](settings, *recorder.graph.inputs)
        if result is None:
            return None
        recorder.graph.outputs = [result]
        builder = Builder(lowering.lowered(recorder.graph), target)
        return Program(builder.steps, builder.layouts.outputs, target)
    views = [View.dense(shape, dtype, region=region) for region, (shape, dtype) in enumerate(types, Region.ARRAYS)]
    launches, results = getattr(gradients, name)(*views, *settings)
    for region, result in enumerate(results, Region.ARRAYS + len(views)):
        result.buffer.region = region
    return Program(launches, results, target)


# A forward pass keeps ties, since it cannot know what follows it: a pooling would route its gradient by them.


def _linear(_: tuple[()], x: Placeholder, weight: Placeholder, bias: Placeholder | None = None) -> Any:
    """One operand is read in place and the other is packed in each run, so that is the smaller one."""
    samples, outputs = x.shape[0], weight.shape[0]
    if samples >= outputs:
        return lowering.product("linear", x, weight, bias, (samples, outputs), keeps_ties=True)
    y = lowering.product("linear", weight, x, None, (outputs, samples), keeps_ties=True).T
    return y if bias is None else y + bias


def _conv(settings: tuple[Window, int], x: Placeholder, weight: Placeholder, bias: Placeholder | None = None) -> Any:
    window, groups = settings
    shape = ops.conv(x, weight, None, window, groups).shape
    return lowering.product("conv", x, weight, bias, shape, window, groups, keeps_ties=True)


def _conv_transpose(
    settings: tuple[Window, Shape, int, bool], x: Placeholder, weight: Placeholder, bias: Placeholder | None = None
) -> Any:
    window, extra, groups, keeps_ties = settings
    shape = ops.conv_transpose(x, weight, None, window, extra, groups).shape
    return lowering.product("conv_transpose", x, weight, bias, shape, window, groups, keeps_ties=keeps_ties)


def _weight_gradient(settings: tuple[Window], x: Placeholder, grad: Placeholder) -> Any:
    (window,) = settings
    padded = ops.pad(x, [(0, 0), (0, 0), *zip(window.padding, window.trailing)])
    shape = grad.shape[1], x.shape[1], *window.kernel
    return lowering.recorded("weight_gradient", shape, x=padded, grad=grad, window=window)


_GRAPHS: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "weight_gradient": _weight_gradient,
}
