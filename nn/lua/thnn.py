"""The C kernels of torch/nn that projects call from their own classes, each computed by the built-in class."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nn import catalogue
from nn.core import Criterion
from nn.core.objects import attribute_name
from nn.errors import ArgumentError
from nn.torch import Tensor

_WINDOW = "kW kH dW dH padW padH"
# The fields that a class's kernels take after their tensors, and for a weighted class after its two buffers.
_SETTINGS = {
    "Abs": "",
    "AbsCriterion": "sizeAverage",
    "DistKLDivCriterion": "sizeAverage",
    "ELU": "alpha inplace",
    "HardShrink": "lambda",
    "HardTanh": "min_val max_val inplace",
    "LeakyReLU": "negval inplace",
    "LogSoftMax": "",
    "MSECriterion": "sizeAverage",
    "Sigmoid": "",
    "SmoothL1Criterion": "sizeAverage",
    "SoftMax": "",
    "SoftPlus": "beta threshold",
    "SoftShrink": "lambda",
    "SpatialAveragePooling": f"{_WINDOW} ceil_mode count_include_pad",
    "SpatialConvolutionMM": _WINDOW,
    "SpatialDilatedConvolution": f"{_WINDOW} dilationW dilationH",
    "SpatialFullConvolution": f"{_WINDOW} adjW adjH",
    "SpatialMaxPooling": f"indices {_WINDOW} ceil_mode",
    "SpatialReflectionPadding": "pad_l pad_r pad_t pad_b",
    "SpatialReplicationPadding": "pad_l pad_r pad_t pad_b",
    "SpatialUpSamplingNearest": "scale_factor",
    "Square": "",
    "Tanh": "",
    "Threshold": "threshold val inplace",
}
_BACKWARD_TAKES_OUTPUT = ("ELU", "LogSoftMax", "Sigmoid", "SoftMax", "SoftPlus", "Tanh")
_LABELS = "sizeAverage weights total_weight_tensor ignoreIndex"
_STATISTICS = "running_mean running_var save_mean save_std train"
# The classes whose kernels follow no pattern, with all their arguments.
_IRREGULAR = {
    "BatchNormalization": {
        "updateOutput": f"input output weight bias {_STATISTICS} momentum eps",
        "backward": f"input gradOutput gradInput gradWeight gradBias weight {_STATISTICS} scale eps",
    },
    "ClassNLLCriterion": {
        "updateOutput": f"input target _loss {_LABELS}",
        "updateGradInput": f"input target gradInput {_LABELS}",
    },
    "LookupTable": {"accGradParameters": "input gradOutput gradWeight _ _ _ shouldScaleGradByFreq paddingValue scale"},
    "TemporalConvolution": {
        "updateOutput": "input output weight bias kW dW inputFrameSize outputFrameSize",
        "updateGradInput": "input gradOutput gradInput weight kW dW",
        "accGradParameters": "input gradOutput gradWeight gradBias kW dW scale",
    },
}
_WRITTEN = ("output", "gradInput", "indices", "save_mean", "save_std", "total_weight_tensor")


def run_as(cls: Any, instance: Any, method: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a method of one class on the fields of another's instance, as Lua lets any code do."""
    twin = cls.__new__(cls)
    object.__setattr__(twin, "__dict__", vars(instance))
    result = method(twin, *arguments)
    return instance if result is twin else result


def _signatures(name: str) -> dict[str, str]:
    """The arguments of a class's kernels. An underscore is a buffer of no use here."""
    if name in _IRREGULAR:
        return _IRREGULAR[name]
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
        for name in (*_SETTINGS, *_IRREGULAR)
        for method, names in _signatures(name).items()
    }


def old_kernels() -> dict[str, Callable[..., Any]]:
    """`tensor.nn`, from before 2016, whose functions read the fields of a module."""
    return {
        f"{name}_{method}": partial(_old_kernel, getattr(catalogue, name), method)
        for name in (*_SETTINGS, "TemporalConvolution")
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
    for field, value in given.items():
        vars(module)[attribute_name(cls, field)] = value
    module.divide = True  # Lua's average pooling undoes the division outside its kernel
    if name == "BatchNormalization":
        _describe_batch(module, given["input"])
    elif name == "LookupTable":
        module.weight = module.gradWeight
    elif name == "TemporalConvolution":
        _describe_frames(module)
    elif "Convolution" in name:
        _describe_weight(module, is_transposed="Full" in name)
    others = [given[key] for key in ("target", "gradOutput", "scale") if key in given]
    result = getattr(module, method)(given["input"], *others)
    if isinstance(module, Criterion) and method == "updateOutput":
        given["_loss"][1] = result
    for field in _WRITTEN:
        if given.get(field) is not None and module[field] is not given[field]:
            given[field].set(module[field])


def _describe_batch(module: Any, input: Tensor) -> None:
    """The kernel takes any rank, and leaves out each gradient that it is given no tensor for."""
    module.nDim = input.dim()
    if module.train and input.dim() > 1 and input.nElement() == input.size(2):
        raise ArgumentError("THNN.BatchNormalization cannot train on one value for each feature")
    if "gradWeight" in module or "gradBias" in module:
        features = module.running_mean.nElement()
        module.weight = module.weight or input.new(features).fill(1)
        for field in "bias", "gradWeight", "gradBias":
            module[field] = vars(module).get(field) or input.new(features).zero()


def _describe_frames(module: Any) -> None:
    module.weight, module.bias = module.weight or module.gradWeight, module.bias or module.gradBias
    module.outputFrameSize, module.inputFrameSize = module.weight.size(1), module.weight.size(2) // module.kW


def _describe_weight(module: Any, *, is_transposed: bool) -> None:
    """Sets the fields that a kernel reads off the weight, which it may get as a matrix."""
    weight: Tensor = module.weight or module.gradWeight
    planes = weight.size(1), weight.nElement() // (weight.size(1) * module.kH * module.kW)
    module.nOutputPlane, module.nInputPlane = planes[::-1] if is_transposed else planes
    module.weight = weight.view(*planes, module.kH, module.kW)
    module.bias = module.bias or module.gradBias
