"""Puts a model's weights into a PyTorch module of the user's own.

The model's own export has its weights in PyTorch's layout, so both sides are PyTorch modules. Each is run, and a
layer is paired at the moment when it first uses its weights.
"""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nn.core import Module
from nn.core.nested import summary
from nn.errors import TypeMismatchError
from nn.export.checks import MismatchError
from nn.export.inputs import cast
from nn.export.original import Arrays, forward, host_arrays
from nn.export.program import Program
from nn.export.pytorch.origins import ORIGINS, Origin
from nn.export.pytorch.source import Source
from nn.export.sizes import random_like
from nn.io.extras import required
from nn.io.networks import dtype_of
from nn.ops import describe
from nn.testing.compare import Tolerance, compare, default_tolerance, is_informative
from nn.testing.pairing import Value, find_equal
from nn.testing.tracing import Operation, arguments_for, as_array, intercepting, torch_tensors

M = TypeVar("M")

_STATISTICS = ("running_mean", "running_var")
_ROLES = ("weight", "bias", *_STATISTICS, "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr", "peepholes")
_NEUTRAL = {"weight": 1, "bias": 0, "bias_ih": 0, "bias_hh": 0}
_SETTINGS = ("eps", "momentum", "stride", "padding", "padding_mode", "output_padding", "dilation", "padding_idx")


def load_into(module: M, model: Module, example: Any, *, tolerance: float | None = None) -> M:
    """Copies a model's weights and running statistics into your own torch.nn.Module, and returns that.

    Layers are paired in the order in which they run, whatever their names. The module must then give the model's
    output in evaluation mode. If it does not, MismatchError names the first layer that differs, and the module is
    left as it was. Differences that the output survives, such as another `eps`, give a warning each.

    Args:
        module: Takes one argument for each tensor of the input. Its mode, type and device stay as they are.
        model: The Torch7 network. It does not change.
        example: An input: an array, or a list or dict of them. Token ids count from 1, as in Lua.
        tolerance: The error allowed, as a share of the largest output. By default 1e-4, or 1e-8 in float64.
    """
    torch = required("torch", "Loading into a PyTorch module")
    if not isinstance(module, torch.nn.Module):
        raise TypeMismatchError(f"expected a torch.nn.Module first and the model second, got {summary(module)}")
    record = partial(Program, dynamic=False)
    program = record(model, cast(example, dtype_of(model)) if isinstance(model, Module) else example)
    input, ids = program.example, program.index_counts()
    if not any(np.ptp(x) for x in host_arrays(input) if x.dtype.kind == "f"):  # zeros would pass with any weights
        input = random_like(input, program.graph.inputs, ids)
    arrays, want = host_arrays(input), forward(model, input, ())
    are_ids = [value in ids and not (x % 1).any() for x, value in zip(arrays, program.graph.inputs)]
    types = [x.dtype for x in want] + [as_array(x.new_zeros(1)).dtype for x in module.parameters()]
    allowed = Tolerance(default_tolerance(*types) if tolerance is None else tolerance)

    def attempt(first_id: int) -> _Transfer:
        given = [x.astype(np.int64) - 1 + first_id if counts else x for x, counts in zip(arrays, are_ids)]
        transfer = _Transfer(program, arrays, allowed)
        transfer.fill(deepcopy(module).eval(), given, want)
        return transfer

    try:
        transfer = attempt(first_id=1)
    except MismatchError:
        if not any(are_ids):
            raise
        transfer = attempt(first_id=0)
        transfer.differences.append("the module counts token ids from 0, and Torch7 from 1")
    if not all(is_informative(x, allowed) for x in want):
        transfer.differences.append("an output is all but zero, or not finite, so the check says little")
    for difference in transfer.differences:  # ahead of the change, since a warning may be set to raise
        warnings.warn(difference, stacklevel=2)
    module.load_state_dict(transfer.filled.state_dict())
    ORIGINS[module] = Origin(record, model, program.example, transfer.taken)
    return module


@dataclass(eq=False)
class _Layer:
    """Tensors that belong together, by role, each with its name in the `state_dict`. A lone one has the role ""."""

    label: str
    module: Any
    tensors: dict[str, tuple[str, Any]] = field(default_factory=dict)
    input: Any = None
    output: Any = None
    shapes_in_torch7: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By name, for the tensors that the export may have reshaped."""

    def fits(self, role: str, tensor: Any) -> bool:
        """Whether the tensor in this role needs no more than reshaping to stand for another."""
        name, values = self.tensors[role]
        return _fits(values, tensor) or self.shapes_in_torch7.get(name) == tensor.shape

    def __str__(self) -> str:
        shapes = ", ".join(f"{role} {describe(x.shape)}".strip() for role, (_, x) in self.tensors.items())
        return f"{self.label} ({shapes})"


def _layers_by_tensor(root: Any) -> dict[Any, _Layer]:
    """Each layer and direction of a recurrent module counts as one, and so does a tensor outside PyTorch's roles."""
    layers: dict[Any, _Layer] = {}
    found: dict[Any, _Layer] = {}
    for path, module in root.named_modules():
        statistics = [pair for pair in module.named_buffers(recurse=False) if pair[0] in _STATISTICS]
        for attribute, tensor in [*module.named_parameters(recurse=False), *statistics]:
            name, role = f"{path}.{attribute}".lstrip("."), re.sub(r"_l\d+(_reverse)?$", "", attribute)
            if role in _ROLES and not any(module.children()):
                blank = _Layer(path or type(module).__name__, module)
                layer = layers.setdefault((path, attribute.removeprefix(role)), blank)
            else:
                layer, role = _Layer(name, None), ""
            layer.tensors[role] = name, tensor
            found.setdefault(tensor, layer)
    return found


class _Transfer:
    """Runs the model's export when it is made, and the user's module in `fill`."""

    def __init__(self, program: Program, arrays: Arrays, tolerance: Tolerance) -> None:
        self.differences: list[str] = []
        self.taken: dict[str, tuple[str, bool]] = {}
        self._tolerance = tolerance
        self._values: dict[int, list[Value]] = defaultdict(list)
        """All that the export computed, by size."""
        self._sources: list[_Layer] = []
        self._faults: dict[Any, str | None] = {}
        """For each tensor that depends on the input, the layer at which it left Torch7's values, if it has."""
        self._latest: tuple[str, list[Any]] = "its start", []
        """The module's latest operation, and the operands that depend on the input."""
        source = Source(program)
        export, self._places, self._shapes = source.module(), source.places(), source.shapes_in_torch7()
        self._run(export, arrays, self._note_source)

    def _run(self, module: Any, arrays: Arrays, meet: Any) -> Any:
        """Calls `meet(operation, layers, data)` in place of each operation, with the layers that it is first to use."""
        waiting, arguments = _layers_by_tensor(module), arguments_for(module, arrays)
        self._waiting, self._faults = waiting, dict.fromkeys(arguments)

        def intercept(operation: Operation) -> Any:
            data = [x for x in operation.tensors if x in self._faults]
            result = None if data else operation.run()
            if not data and not torch_tensors(result):  # asking for a weight's type is no use of it
                return result
            layers = list(dict.fromkeys(waiting[x] for x in operation.tensors if x in waiting))
            for layer in layers:
                layer.input = as_array(data[0]) if data else None
                for _, tensor in layer.tensors.values():
                    waiting.pop(tensor, None)
            return meet(operation, layers, data) if layers or data else result

        with required("torch", "").no_grad(), intercepting(module, intercept):
            return module(*arguments)

    def _note_source(self, operation: Operation, layers: list[_Layer], data: list[Any]) -> Any:
        result = operation.run()
        made = torch_tensors(result) if data else []
        self._faults.update(dict.fromkeys(made))
        arrays = list(map(as_array, made))
        for array in arrays:
            self._values[array.size].append(Value("", array))
        for layer in layers:
            layer.label = self._places[next(iter(layer.tensors.values()))[0]]
            layer.output, layer.shapes_in_torch7 = arrays[0] if arrays else None, self._shapes
        self._sources += layers
        return result

    # The user's module

    def fill(self, module: Any, arrays: Arrays, want: Arrays) -> None:
        """Gives `module` the weights as it runs, and raises MismatchError unless its output is `want`."""
        self.filled = module
        try:
            outputs = torch_tensors(self._run(module, arrays, self._meet_target))
        except MismatchError:
            raise
        except Exception as error:  # PyTorch's, or the module's own
            name, data = self._latest
            raise self._mismatch(f"the module fails on the example at {name}: {error}", data) from error
        if unused := self._unused():
            raise self._mismatch(f"the module has no layer for Torch7's {unused[0]}", outputs)
        got = [as_array(x).squeeze() for x in outputs]
        found = compare(got, [x.squeeze() for x in want], same_type=False)
        if not self._tolerance.allows(found):
            size = found.problem or f"off by {found.relative:.1e}, where {self._tolerance.relative:.1e} is allowed"
            stops_early = "" if any(map(self._faults.get, outputs)) else "; it may lack Torch7's last layers"
            raise self._mismatch(f"the module's output is not the model's ({size}){stops_early}", outputs)
        if idle := list(dict.fromkeys(layer.label for layer in self._waiting.values())):
            self.differences.append(f"these layers did not run, and keep their weights: {', '.join(idle)}")

    def _unused(self) -> list[_Layer]:
        """Torch7's layers that still have weights to give. A bias of zeros need not be taken."""
        return [layer for layer in self._sources if any(x.any() for _, x in layer.tensors.values())]

    def _mismatch(self, message: str, tensors: list[Any]) -> MismatchError:
        fault = next(filter(None, map(self._faults.get, tensors)), None)
        error = MismatchError(f"{fault} is the first layer that differs, and {message}" if fault else message)
        error.advice = "\n".join(self.differences)
        return error

    def _meet_target(self, operation: Operation, layers: list[_Layer], data: list[Any]) -> Any:
        self._latest = operation.name, data
        for layer in layers:
            self._pair(layer, data)
        result = operation.run()
        inherited = next(filter(None, map(self._faults.get, data)), None)
        for tensor in torch_tensors(result) if data else ():
            is_known = find_equal(self._values[tensor.numel()], as_array(tensor), self._tolerance)
            self._faults[tensor] = None if is_known else inherited or operation.name
        return result

    def _pair(self, target: _Layer, data: list[Any]) -> None:
        """Of the layers that fit, the first with the same input: the branches of a block may run in either order."""
        role = "running_mean" if "running_mean" in target.tensors else next(iter(target.tensors))
        fitting = [source for source in self._sources if _offer(source, role, target.tensors[role][1]) is not None]
        if not fitting:
            following = f"Torch7's next is {unused[0]}" if (unused := self._unused()) else "Torch7 has no more weights"
            raise self._mismatch(f"{target} has no counterpart: {following}", data)
        inputs = [Value(str(place), source.input) for place, source in enumerate(fitting) if source.input is not None]
        same = find_equal(inputs, target.input, self._tolerance) if target.input is not None else None
        source = fitting[int(same.name) if same else 0]
        is_lone = "" in source.tensors
        for role, (name, tensor) in target.tensors.items():
            if is_lone:  # such as the CMul and the Add of a layer norm
                source = next((x for x in [source, *self._sources] if _offer(x, role, tensor) == ""), source)
            self._copy(source, target, role, name, tensor, data)
        if source.module is not None and target.module is not None:
            self._compare_settings(source, target)

    def _copy(self, source: _Layer, target: _Layer, role: str, name: str, tensor: Any, data: list[Any]) -> None:
        offered = _offer(source, role, tensor)
        if offered is not None:
            transposed = not source.fits(offered, tensor)
            source_name, values = source.tensors.pop(offered)
            tensor.copy_((values.T if transposed else values).reshape(tensor.shape))
            self.taken[name] = source_name, transposed
        elif role in _NEUTRAL:
            tensor.fill_(_NEUTRAL[role])
            self.differences.append(f"{name} is set to {_NEUTRAL[role]}, since Torch7's {source.label} has none")
        else:
            raise self._mismatch(f"{target.label} has a {role}, and Torch7's {source.label} has none", data)

    def _compare_settings(self, source: _Layer, target: _Layer) -> None:
        for setting in _SETTINGS:
            theirs, ours = (getattr(layer.module, setting, None) for layer in (source, target))
            if theirs != ours and hasattr(source.module, setting) and hasattr(target.module, setting):
                self.differences.append(f"{target.label} has {setting} {ours}, and Torch7's {source.label} {theirs}")
        if "bias" in source.tensors and source.output is not None:
            self._fold_bias(source, target)

    def _fold_bias(self, source: _Layer, target: _Layer) -> None:
        """A bias that the module lacks, as torchvision's convolutions do, goes into the batch norm after it."""
        bias = source.tensors["bias"][1]
        for norm in self._sources:
            if "running_mean" in norm.tensors and bias.any() and np.array_equal(norm.input, source.output):
                norm.tensors["running_mean"][1].sub_(source.tensors.pop("bias")[1])
                norm.input = source.output - as_array(bias).reshape(-1, *[1] * (source.output.ndim - 2))
                self._values[norm.input.size].append(Value("", norm.input))
                self.differences.append(f"{target.label} has no bias, so Torch7's is folded into the next batch norm")
                return


def _offer(source: _Layer, role: str, tensor: Any) -> str | None:
    """The role of the tensor in `source` that can stand for this one. A lone matrix may be transposed."""
    for offered, (_, values) in source.tensors.items():
        if role and offered:
            if offered == role and source.fits(offered, tensor):
                return offered
        elif source.fits(offered, tensor) or (values.dim() == 2 and values.T.shape == tensor.shape):
            return offered
    return None


def _fits(values: Any, tensor: Any) -> bool:
    """Whether the shapes agree but for axes of 1, or as those of a convolution and of the linear layer that it is."""
    ours, theirs = ([size for size in x.shape if size != 1] for x in (values, tensor))
    is_flattened = values.dim() != tensor.dim() and 2 in (values.dim(), tensor.dim()) and ours[:1] == theirs[:1]
    return ours == theirs or (is_flattened and values.numel() == tensor.numel())
