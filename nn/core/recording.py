"""Records a model as a graph of ops, by running its own forward pass on a stand-in made of cells."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from nn.core.calls import running
from nn.core.nested import as_tensors, leaves, map_tensors, mapped, tensors
from nn.core.objects import TorchObject
from nn.errors import ArgumentError, Error
from nn.t7.traverse import copy_graph, walk
from nn.torch import Storage, Tensor
from nn.trace import Assumptions, Cell, Constant, Dimension, Graph, Placeholder, Recorder, Scope, Size, recording
from nn.trace.ported import Tracer, assembled, depends_on, tracing
from nn.trace.size import size_of

if TYPE_CHECKING:
    from nn.core.module import Module

MODE_GROUPS = ("batch_norm", "dropout")
Axis = tuple[int, int]
"""The 0-based number of an input, in the order of `nested.leaves`, and of one of its axes."""


@dataclass
class Recording:
    """A model's graph for one structure of input.

    `input` and `output` are the model's tables with placeholders for tensors. `calls` lists each module that ran,
    with its output in that form.
    """

    graph: Graph
    input: Any
    output: Any
    calls: list[tuple[Scope, Any]]
    tensors_read: set[Tensor]
    assumptions: Assumptions
    parameter_readers: Collection[Any] = ()
    """The modules whose Lua took a parameter's value as a plain number, which no training can change."""
    pinned: frozenset[Axis] = frozenset()
    """The dimensions that are static because their size decided the path."""
    unchecked: frozenset[Axis] = frozenset()
    """The dimensions at which another size could be broadcast, where the model would refuse it or go another way."""


def checked_modes(keep_training: Collection[str]) -> tuple[str, ...]:
    if not isinstance(keep_training, Collection) or not all(name in MODE_GROUPS for name in keep_training):
        raise ArgumentError(f"keep_training is a list that may hold {MODE_GROUPS}, got {keep_training!r}")
    return tuple(keep_training)


def set_inference_mode(model: Module, keep_training: Collection[str]) -> None:
    """Puts a copy of a model in the mode that `predict` and the exports use."""
    modules: list[Any] = [value for value in walk(model) if hasattr(type(value), "prepare_inference")]
    for module in modules:
        module.prepare_inference()
    model.evaluate()
    for module in modules if checked_modes(keep_training) else ():
        if module.mode_group in keep_training:
            module.train = True


def record(model: Module, example: Any, *, dynamic: bool = False, keep_training: Collection[str] = ()) -> Recording:
    """Records `model` in evaluate mode, without changing it. Only the shapes and types of `example` are used.

    With `dynamic`, each dimension of the input is a symbol unless the model needs it to be what it is.
    """
    example = as_tensors(example)
    every_axis = [(i, axis) for i, tensor in enumerate(tensors(example)) for axis in range(tensor.dim())]
    symbols = {axis: axis for axis in every_axis} if dynamic else {}
    pinned: set[Axis] = set()
    unchecked: set[Axis] = set()
    while True:
        result = _record_once(model, example, symbols, keep_training)
        learned = result.assumptions
        pinned |= {axis for axis, symbol in symbols.items() if symbol in _axes(learned.pinned - learned.fixed)}
        paired = [size.dimensions() for pair in learned.unchecked.values() for size in pair if isinstance(size, Size)]
        unchecked |= {axis for axis, symbol in symbols.items() if any(symbol in _axes(part) for part in paired)}
        static = _axes(learned.pinned | learned.fixed)
        if not (static or learned.equal):
            result.pinned, result.unchecked = frozenset(pinned), frozenset(unchecked)
            if any(map(is_ported, walk(model))):
                _assemble_buffers(result)
            return result
        symbols = {axis: symbol for axis, symbol in symbols.items() if symbol not in static}
        for pair in learned.equal:
            first, second = (symbols.get((dimension.input, dimension.axis)) for dimension in pair)
            if first and second:
                symbols = {k: min(first, second) if v in (first, second) else v for k, v in symbols.items()}


def is_ported(value: Any) -> bool:
    """Whether this is a module whose forward pass a user wrote as in Lua, with tensor methods, or in Lua itself."""
    return isinstance(value, TorchObject) and overrides(value, "forward", "updateOutput")


def overrides(module: TorchObject, *names: str) -> bool:
    """Whether one of the named methods comes from outside this package."""
    methods = [getattr(module, name, None) for name in names]
    return any(method and not getattr(method, "__module__", "").startswith("nn.") for method in methods)


def _assemble_buffers(result: Recording) -> None:
    result.graph = assembled(result.graph)
    outputs = iter(result.graph.outputs)
    result.output = mapped(lambda leaf: next(outputs) if isinstance(leaf, Placeholder) else leaf, result.output)


def carries_state(model: Module, example: Any, keep_training: Collection[str] = ()) -> bool:
    """Whether a ported class lets one call's input reach the output of the next."""
    if not any(map(is_ported, walk(model))):
        return False
    try:
        graph = _record_once(model, example, {}, keep_training, passes=2).graph
    except Error:  # the first call was recorded, so it left behind what stops the second
        return True
    return depends_on(graph, graph.inputs[: len(graph.inputs) // 2])


def _parameter_storages(model: Module) -> set[Storage]:
    found: list[Tensor] = []
    for module in walk(copy_graph(model, lambda value: value)):  # `parameters` makes the gradients that are missing
        if hasattr(type(module), "own_parameters"):
            listed = module.parameters()[0] if overrides(module, "parameters") else module.own_parameters()
            found += tensors(listed)
    return {tensor.layout()[0] for tensor in found}


def _axes(dimensions: set[Dimension]) -> set[Axis]:
    return {(dimension.input, dimension.axis) for dimension in dimensions}


def _record_once(
    model: Module, example: Any, symbols: Mapping[Axis, Axis], keep_training: Collection[str], passes: int = 1
) -> Recording:
    recorder, assumptions = Recorder(), Assumptions()
    tracer = Tracer(recorder, _parameter_storages(model)) if any(map(is_ported, walk(model))) else None
    calls: list[tuple[Scope, Any]] = []
    copies: dict[int, Any] = {}
    stand_in = copy_graph(model, partial(_stand_in, earlier={} if tracer else None), copies)
    originals = {id(copies[id(value)]): value for value in walk(model) if isinstance(value, TorchObject)}
    open_modules: list[Any] = []
    keys: dict[tuple[int, int], Any] = {}

    def placeholder(tensor: Tensor) -> Placeholder:
        number = len(recorder.graph.inputs)
        shape = [
            size_of({(Dimension(*symbols[number, axis], size, assumptions),): 1}) if (number, axis) in symbols else size
            for axis, size in enumerate(tensor.shape or (0,))
        ]
        recorder.graph.inputs.append(Placeholder(tuple(shape), tensor.dtype, tensor.device))
        return recorder.graph.inputs[-1]

    def key_in(parent: Any, module: Any) -> Any:
        if (id(parent), id(module)) not in keys:  # listed once, since a graph may have thousands
            keys.update({(id(parent), id(child)): key for key, child in reversed(parent.children())})
        return keys.get((id(parent), id(module)))

    def observe(module: Any, input: Any, run: Callable[[], Any]) -> Any:
        key = key_in(open_modules[-1], module) if open_modules else None
        scope = recorder.scope = Scope(originals.get(id(module), module), key, recorder.scope)
        open_modules.append(module)
        try:
            with tracing(tracer if tracer and is_ported(module) else None):
                output = run()
            calls.append((scope, map_tensors(lambda tensor: tensor.array, output)))
            return output
        finally:
            open_modules.pop()
            recorder.scope = scope.parent

    with recording(recorder), tracing(tracer), running(observe, casts_input=True):
        set_inference_mode(stand_in, keep_training)
        for earlier_passes in range(passes):
            if earlier_passes:
                _forget_built_in_state(stand_in)
            input = map_tensors(placeholder, example)
            result = stand_in.forward(mapped(lambda x: Cell.holding(x) if isinstance(x, Placeholder) else x, input))
        output = map_tensors(lambda tensor: _as_placeholder(tensor.array), result)
    recorder.graph.outputs = [leaf for leaf in leaves(output) if isinstance(leaf, Placeholder)]
    _name_constants(recorder, originals.values())
    for constant in recorder.constants.values() if tracer else ():
        constant.trainable = tracer is not None and tracer.is_parameter(constant)
    readers = tracer.parameter_readers if tracer else ()
    return Recording(recorder.graph.pruned(), input, output, calls, recorder.read, assumptions, readers)


def _forget_built_in_state(model: Module) -> None:
    """The recurrent layers' state is no obstacle, since the exports know of it."""
    for module in walk(model):
        if getattr(getattr(type(module), "forget", None), "__module__", "").startswith("nn.contrib"):
            module.forget()


def _stand_in(value: Any, earlier: dict[Storage, list[Any]] | None) -> Any:
    if isinstance(value, Tensor):
        return Cell.standing_for(value, earlier)
    return value.borrowed() if isinstance(value, Storage) else value


def _as_placeholder(array: Any) -> Placeholder:
    return array if isinstance(array, Placeholder) else Constant(array)


def _name_constants(recorder: Recorder, modules: Collection[TorchObject]) -> None:
    for module in modules:
        for name, value in vars(module).items():
            constant = recorder.constants.get(value.layout()) if isinstance(value, Tensor) else None
            if constant is not None and not constant.trainable:
                trainable = name in getattr(module, "parameter_names", ())
                if trainable or constant.name is None:
                    constant.name, constant.trainable = str(name), trainable
