"""Where PyTorch 0.4's modules depart from Lua's: the names of some fields, and counting from 0."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from nn.core import Criterion, Module
from nn.core.component import Component
from nn.torch import Tensor
from nn.torch.types import is_number

# PyTorch's name for a field, by class and by Lua's name.
RENAMED = {
    "ReLU": {"val": "value"},
    "Threshold": {"val": "value"},
    "Unsqueeze": {"pos": "dim"},
    "SpatialAdaptiveMaxPooling": {"H": "h", "W": "w"},
    **{name: {"lambda": "lambd"} for name in ("HardShrink", "SoftShrink", "GradientReversal")},
}
# The fields that hold a position, under Lua's names. Where they are a constructor's first arguments, in that order.
POSITIONS = {
    **dict.fromkeys(("Concat", "DepthConcat", "Index", "JoinTable", "SplitTable"), ("dimension",)),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), ("dimension",)),
    **dict.fromkeys(("MixtureTable", "Replicate", "Squeeze"), ("dim",)),
    **dict.fromkeys(("Narrow", "Select"), ("dimension", "index")),
    **dict.fromkeys(("SpatialConvolutionMap", "SpatialFullConvolutionMap"), ("connTable",)),
    "LookupTable": ("paddingValue",),
    "NarrowTable": ("offset",),
    "Padding": ("dim", "index"),
    "Parallel": ("inputDimension", "outputDimension"),
    "SelectTable": ("index",),
    "Transpose": ("permutations",),
    "Unsqueeze": ("pos",),
}


class _BeforeFirst(int):
    """Lua's 0, as in `SelectTable(0)`, which must not come back as the last position."""


def shifted(value: Any, step: int, name: str = "") -> Any:
    """A position that counts from 1 as one from 0, for a step of -1, or the reverse. From the end, both count alike."""
    if isinstance(value, (list, tuple)):
        return [shifted(item, step) for item in value]
    if is_number(value):
        if value == 0 and step < 0:
            return _BeforeFirst(-1)
        return value + step if value >= 0 or name == "paddingValue" or isinstance(value, _BeforeFirst) else value
    return value + step if hasattr(value, "shape") else value


def _in_input(input: Tensor, *rest: Any) -> tuple[Any, ...]:
    return input + 1, *rest


def _in_second_input(input: list[Tensor], *rest: Any) -> tuple[Any, ...]:
    return [input[0], input[1] + 1], *rest


def _in_target(input: Any, target: Any) -> tuple[Any, ...]:
    return input, target + 1


# The classes that are given indices when they run, each with what turns those into Lua's.
_INDICES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "nn.LookupTable": _in_input,
    "nn.Index": _in_second_input,
    **{
        f"nn.{name}Criterion": _in_target
        for name in ("ClassNLL", "ClassSimplex", "CrossEntropy", "MultiLabelMargin", "MultiMargin", "SpatialClassNLL")
    },
}


def count_from_zero(component: Any) -> None:
    """Makes the modules and criteria in one take indices from 0, by changing their classes."""
    parts = component.listModules() if isinstance(component, Module) else [component]
    for part in parts:
        if isinstance(part, Component) and part.typename() in _INDICES and not hasattr(part, "_counts_from_zero"):
            cls: type = type(part)
            part.__class__ = _from_zero(cls)
        elif isinstance(part, Criterion):
            for criterion in getattr(part, "criterions", ()):
                count_from_zero(criterion)


@cache
def _from_zero(cls: Any) -> Any:
    def method(name: str) -> Callable[..., Any]:
        return lambda self, *arguments: getattr(cls, name)(self, *_INDICES[cls.lua_name](*arguments))

    methods = {name: method(name) for name in ("updateOutput", "updateGradInput", "accGradParameters")}
    subclass: Any = type(cls.__name__, (cls,), {**methods, "_counts_from_zero": True})
    subclass.lua_name = cls.lua_name
    return subclass
