"""The C kernels of torch/nn that projects call from their own classes, each computed by the built-in class."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nn import catalogue
from nn.core import Criterion
from nn.errors import ArgumentError
from nn.torch import Tensor

_WINDOW = "kW kH dW dH padW padH"
# The fields that a class's kernels take after their tensors, and for a weighted class after its two buffers.
_SETTINGS = {
    "Abs": "",
    "AbsCriterion": "sizeAverage",
    "DistKLDivCriterion": "sizeAverage",
    "ELU": "alpha inplace",
    "HardTanh": "min_val max_val inplace",
    "LeakyReLU": "negval inplace",
    "LogSoftMax": "",
    "MSECriterion": "sizeAverage",
    "Sigmoid": "",
    "SmoothL1Criterion": "sizeAverage",
    "SoftMax": "",
    "SoftPlus": "beta threshold",
    "SpatialAveragePooling": f"{_WINDOW} ceil_mode count_include_pad",
    "SpatialConvolutionMM": _WINDOW,
    "SpatialDilatedConvolution": f"{_WINDOW} dilationW dilationH",
    "SpatialFullConvolution": f"{_WINDOW} adjW adjH",
    "SpatialMaxPooling": f"indices {_WINDOW} ceil_mode",
    "SpatialUpSamplingNearest": "scale_factor",
    "Square": "",
    "Tanh": "",
    "Threshold": "threshold val inplace",
}
_BACKWARD_TAKES_OUTPUT = ("ELU", "LogSoftMax", "Sigmoid", "SoftMax", "SoftPlus", "Tanh")


def run_as(cls: Any, instance: Any, method: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a method of one class on the fields of another's instance, as Lua lets any code do."""
    twin = cls.__new__(cls)
    object.__setattr__(twin, "__dict__", vars(instance))
    result = method(twin, *arguments)
    return instance if result is twin else result


def _signatures(name: str) -> dict[str, str]:
    """The arguments of a class's kernels. An underscore is a buffer of no use here."""
    if "Criterion" in name:
        tensors = {"updateOutput": "input target _loss", "updateGradInput": "input target gradInput"}
    elif "Convolution" in name:
        tensors = {
            "updateOutput": "input output weight bias _ _",
            "updateGradInput": "input gradOutput gradInput weight _" + " _" * name.endswith("MM"),
            "accGradParameters": "input gradOutput gradWeight gradBias _ _",
        }
    else:
        output = " output" if name in _BACKWARD_TAKES_OUTPUT else ""
        tensors = {"updateOutput": "input output", "updateGradInput": f"input gradOutput gradInput{output}"}
    scale = {"accGradParameters": "scale"}
    return {method: f"{names} {_SETTINGS[name]} {scale.get(method, '')}" for method, names in tensors.items()}


def kernels() -> dict[str, Callable[..., Any]]:
    """`tensor.THNN`, whose functions take every tensor and setting."""
    return {
        f"{name}_{method}": partial(_kernel, name, method, names.split())
        for name in _SETTINGS
        for method, names in _signatures(name).items()
    }


def old_kernels() -> dict[str, Callable[..., Any]]:
    """`tensor.nn`, from before 2016, whose functions read the fields of a module."""
    return {
        f"{name}_{method}": partial(_old_kernel, getattr(catalogue, name), method)
        for name in _SETTINGS
        for method in _signatures(name)
    }


def _old_kernel(cls: Any, method: str, module: Any, *arguments: Any) -> Any:
    return run_as(cls, module, getattr(cls, method), *arguments)


def _kernel(name: str, method: str, names: list[str], *values: Any) -> None:
    if len(values) != len(names):
        raise ArgumentError(f"THNN.{name}_{method} takes {len(names)} arguments, got {len(values)}")
    given = dict(zip(names, values))
    cls = getattr(catalogue, name)
    module = cls.__new__(cls)
    output = given.get("gradOutput") or given["input"].new()  # going backward, only its sizes count
    vars(module).update(cls.defaults, output=output, gradInput=given["input"].new())
    vars(module).update(given, divide=True)  # Lua's average pooling undoes the division outside its kernel
    if "Convolution" in name:
        _describe_weight(module, is_transposed="Full" in name)
    others = [given[key] for key in ("target", "gradOutput", "scale") if key in given]
    result = getattr(module, method)(given["input"], *others)
    if isinstance(module, Criterion) and method == "updateOutput":
        given["_loss"][1] = result
        return
    for field in "output", "gradInput", "indices":
        if field in given and module[field] is not given[field]:
            given[field].set(module[field])


def _describe_weight(module: Any, *, is_transposed: bool) -> None:
    """Sets the fields that a kernel reads off the weight, which it may get as a matrix."""
    weight: Tensor = module.weight or module.gradWeight
    planes = weight.size(1), weight.nElement() // (weight.size(1) * module.kH * module.kW)
    module.nOutputPlane, module.nInputPlane = planes[::-1] if is_transposed else planes
    module.weight = weight.view(*planes, module.kH, module.kW)
    module.bias = module.bias or module.gradBias
