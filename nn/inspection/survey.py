"""Makes the report on a file: its tables, and the layers of each network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nn.core import Criterion, Module, TorchObject, UnknownModule
from nn.core.calls import running
from nn.core.copies import borrowed_copy
from nn.core.module import named_modules
from nn.core.nested import entries, input_shape_of, is_table, map_shapes
from nn.core.objects import StoredMethod
from nn.core.recording import record
from nn.core.unknown import children_that_run
from nn.errors import ArgumentError, Error, FormatError, printable
from nn.graph import gModule
from nn.inspection.report import Edge, Entry, Layer, Network, Obstacle, Report, Upgrade
from nn.inspection.wiring import wires
from nn.io.networks import (
    HOLDERS,
    check_nesting,
    dtype_of,
    find_networks,
    holders_in,
    members,
    path_of,
    pick_network,
    refusing_damage,
    typename,
)
from nn.io.serialization import read
from nn.ops import describe
from nn.t7 import Record
from nn.t7.parser import Contents
from nn.t7.paths import excerpt, step
from nn.t7.source import Readable
from nn.t7.traverse import Place, places
from nn.torch import Storage, Tensor
from nn.torch.types import KINDS_BY_CLASS, Kind, default_kind

# The tree of tables is a sketch. Networks and unknown classes are found at any depth.
_FEW_ENTRIES, _MOST_ENTRIES, _MOST_DEPTH, _MOST_LINES = 5, 60, 6, 500
_FORWARD_METHODS = ("forward", "updateOutput", "evaluate")


class Survey(NamedTuple):
    """A report, with what it was made from."""

    report: Report
    modules: list[list[TorchObject]]
    """For each network, the module of each of its layers."""
    obstacles: dict[TorchObject, str]
    """Why each module that cannot run cannot."""
    contents: Contents


def inspect(filename: Readable, *, key: str | None = None, input_shapes: Sequence[Any] = (), **options: Any) -> Report:
    """What a file holds and whether it can run, as `t7 inspect` shows it. The weights stay on disk where they can.

    Args:
        filename: A path, the bytes of a file, or a file opened with "rb".
        key: Picks one network, such as `protos.rnn`.
        input_shapes: A shape for each of the network's inputs, to add the shape of each layer's output.
        **options: Those of `nn.load`.
    """
    return surveyed(filename, key, input_shapes, options).report


def surveyed(filename: Readable, key: str | None, input_shapes: Sequence[Any], options: dict[str, Any]) -> Survey:
    loaded = read(filename, **{"mmap": True, **options})
    root, document = loaded.value, loaded.document
    found = {id(place.value): place for place in holders_in(root)}
    networks = list(find_networks(root).values()) if key is None and not input_shapes else [pick_network(root, key)]
    objects = [place for place in found.values() if isinstance(place.value, (TorchObject, Record))]
    is_binary = document.encoding.mode == "binary"
    listings = [list(_layers(found[id(network)])) for network in networks]
    report = Report(
        file=document.name,
        mode=document.encoding.mode,
        long_size=document.encoding.long_size if is_binary else None,
        byte_order=document.encoding.byte_order if is_binary else None,
        compression=document.compression,
        crlf=document.crlf,
        unread_bytes=document.unread,
        contents=list(_tree(Place(root), {}, document.contents)),
        networks=[_network(listed, document.contents, input_shapes) for listed in listings],
        unsupported=[_obstacle(place, reason) for place in objects if (reason := _needs_lua(place.value))],
        upgrades=[
            Upgrade(path_of(found[id(it)]), typename(it), excerpt(note, 200))
            for it, note in loaded.notes
            if id(it) in found
        ],
    )
    modules = [[module for module, _ in listed] for listed in listings]
    obstacles = {module: _needs_lua(module) or "" for group in modules for module in group if _cannot_forward(module)}
    return Survey(report, modules, obstacles, document.contents)


def _obstacle(place: Place, reason: str) -> Obstacle:
    fields = sorted(excerpt(key) for key, _ in members(place.value) if isinstance(key, str))
    return Obstacle(path_of(place), typename(place.value), reason, fields)


def _tree(place: Place, shown: dict[int, str], contents: Contents) -> Iterator[Entry]:
    value, path, depth = place.value, path_of(place), place.depth
    key = step(place.key).removeprefix(".") if depth else ""
    if id(value) in shown:
        yield Entry(path, depth, key, f"the same as {shown[id(value)] or 'the whole'}")
        return
    yield Entry(path, depth, key, in_words(value, contents))
    if not isinstance(value, HOLDERS):
        return
    shown[id(value)] = path
    if isinstance(value, (Module, Criterion)) or depth == _MOST_DEPTH or len(shown) > _MOST_LINES:
        return
    count = len(value if isinstance(value, (list, dict)) else list(members(value)))
    is_struct = count <= _MOST_ENTRIES and all(isinstance(key, str) for key, _ in members(value))
    pairs = (
        sorted(members(value), key=lambda pair: pair[0]) if is_struct else list(islice(members(value), _FEW_ENTRIES))
    )
    for inner, item in pairs:
        yield from _tree(Place(item, inner, place, depth + 1), shown, contents)
    if count > len(pairs):
        yield Entry(path, depth + 1, "...", f"{count - len(pairs):,} more")


def in_words(value: Any, contents: Contents) -> str:
    if isinstance(value, Tensor):
        kind = contents.saved_on_gpu.get(value, value.kind)
        return f"{kind.tensor_name} of {describe(value.shape)}" if value.shape else f"empty {kind.tensor_name}"
    if isinstance(value, Storage):
        return f"{contents.saved_on_gpu.get(value, value.kind).storage_name} of {value.size()}"
    if isinstance(value, (TorchObject, Record)):
        return typename(value)
    if isinstance(value, (list, dict)):
        name = getattr(value, "lua_name", "table")
        return f"{name} of {len(value):,} {'entry' if len(value) == 1 else 'entries'}"
    if isinstance(value, str):
        return f'"{excerpt(value)}"'
    return "nil" if value is None else str(value).lower() if isinstance(value, bool) else repr(value)


# Networks


def _needs_lua(value: TorchObject | Record) -> str | None:
    """What this object would need Lua for."""
    if isinstance(value, UnknownModule):
        return "unknown class"
    if isinstance(value, Record):
        return "unknown class, kept as data" if value.payload else None
    methods = sorted(name for name, field in vars(value).items() if isinstance(field, StoredMethod))
    return f"a Lua function replaces {', '.join(methods)}" if methods else None


def _cannot_forward(module: TorchObject) -> bool:
    replaced = any(isinstance(vars(module).get(name), StoredMethod) for name in _FORWARD_METHODS)
    return replaced or isinstance(module, UnknownModule)


def _network(listed: list[tuple[Any, Layer]], contents: Contents, input_shapes: Sequence[Any]) -> Network:
    root, top = listed[0]
    modules = list(dict.fromkeys(module for module, _ in listed))
    weights = [tensor for module in modules for tensor in _parameters(module)]
    kind = _saved_kind(modules, weights, contents)
    can_run, failure = False, None
    shapes: dict[int, list[Any]] = {}
    try:
        with refusing_damage():
            check_nesting(root)
            can_run = not any(_cannot_forward(module) for _, module in named_modules(root, children_that_run))
            if can_run:  # then, as Lua counts: without fixed kernels, or weights that are computed from others
                with suppress(Exception):
                    weights = [tensor for tensor in root.parameters()[0] if isinstance(tensor, Tensor)]
            if input_shapes:
                _find_shapes(root, _ones(root, input_shapes), shapes)
    except Error as error:
        can_run, failure = can_run and not isinstance(error, FormatError), printable(str(error).split("\n")[0])
    counts = {tensor.layout(): tensor.nElement() for tensor in weights}
    for module, layer in listed:
        layer.parameters = sum(counts.get(tensor.layout(), 0) for tensor in _parameters(module))
        if calls := shapes.get(id(module)):  # a module that is listed twice ran twice, or is only referred to
            layer.output_shape = calls.pop(0)
    return Network(
        key=top.path,
        typename=typename(root),
        parameters=sum(counts.values()),
        saved_mode=_saved_mode(modules),
        saved_type=kind.tensor_name,
        saved_device=kind.device,
        can_run=can_run,
        layers=[layer for _, layer in listed],
        error=failure,
        edges=list(_edges(listed)),
    )


def _edges(listed: list[tuple[TorchObject, Layer]]) -> Iterator[Edge]:
    inside: dict[str, list[str]] = {}  # the paths of each layer's children, with its `modules` first
    around: list[str] = []
    for _, layer in listed:
        around[layer.depth :] = [layer.path]
        if layer.depth:
            inside.setdefault(around[-2], []).append(layer.path)
    for module, layer in listed:
        paths: dict[int | None, str] = dict(enumerate(inside.pop(layer.path, ()), 1))
        for source, target, part in wires(module) if paths else ():
            yield Edge(layer.path, paths.get(source), paths.get(target), part)


def _layers(root: Place) -> Iterator[tuple[TorchObject, Layer]]:
    """Each module in the order of its container. One that recurs is listed again, without what is inside it."""
    paths: dict[TorchObject, str] = {}
    names: dict[TorchObject, dict[TorchObject, str]] = {}  # of the children of each module that has been entered

    def inside(module: TorchObject) -> list[tuple[Any, Any]]:
        children = [] if module in names else module.children()
        names.setdefault(module, module.child_names() if isinstance(module, gModule) else {})
        return [(("modules", key) if isinstance(key, int) else (key,), child) for key, child in children]

    for place in places(root.value, inside, repeats=True):
        module, label = place.value, ""
        path = path_of(place, root)
        if place.parent:
            name = names[place.parent.value].get(module) or vars(module).get("name")
            label = excerpt(str(place.key[-1])) + (f" {excerpt(name)}" if isinstance(name, str) else "")
        description = typename(module) if module.children() else _description(module)
        yield module, Layer(path, place.depth, label, typename(module), description, paths.get(module))
        paths.setdefault(module, path)


def _description(module: TorchObject) -> str:
    with suppress(Exception):  # the fields that it prints may hold anything
        return excerpt(str(module).split("\n")[0], 120)
    return typename(module)


def _parameters(module: TorchObject) -> list[Tensor]:
    return list(module.own_parameters().values()) if isinstance(module, Module) else []


def _saved_kind(modules: list[TorchObject], weights: list[Tensor], contents: Contents) -> Kind:
    """The type that the file gave the first weight, or failing that the first output."""
    outputs = (vars(module).get("output") for module in modules)
    tensor = next((value for value in (*weights, *outputs) if isinstance(value, Tensor)), None)
    if tensor is None:
        return KINDS_BY_CLASS.get(str(vars(modules[0]).get("_type")), default_kind())
    return contents.saved_on_gpu.get(tensor) or contents.saved_on_gpu.get(tensor.layout()[0], tensor.kind)


def _saved_mode(modules: list[TorchObject]) -> str | None:
    """The mode of the layers on which it bears, or without any, of all."""
    sensitive = [module for module in modules if getattr(type(module), "mode_group", None)]
    flags = {bool(module["train"]) for module in sensitive or modules if "train" in module}
    return None if not flags else "mixed" if len(flags) > 1 else "training" if True in flags else "evaluate"


def shape_of(output: Any) -> Any:
    """A list of sizes, or a table of those, as JSON can hold it."""
    if isinstance(output, dict):
        return {excerpt(str(key)): shape_of(item) for key, item in entries(output)}
    if is_table(output):
        return list(map(shape_of, output))
    return list(map(int, output.shape)) if hasattr(output, "shape") else None


def _find_shapes(network: Module, input: Any, shapes: dict[int, list[Any]]) -> None:
    """Fills in the shape that each call of a module gave, by the module's id, up to any error."""
    with suppress(Error):
        for scope, output in record(network, input).calls:
            shapes.setdefault(id(scope.module), []).append(shape_of(output))
        return
    # Recording needs no weights, but running says how far the input gets, and copes with any module.
    copies: dict[int, Any] = {}
    twin = borrowed_copy(network, copies)
    originals = {id(copy): original for original, copy in copies.items()}

    def observe(module: Any, input: Any, run: Callable[[], Any]) -> Any:
        output = run()
        shapes.setdefault(originals.get(id(module), 0), []).append(shape_of(output))
        return output

    with running(observe, casts_input=True):
        twin.evaluate()
        twin.forward(input)


def _ones(model: Module, shapes: Sequence[Any]) -> Any:
    """An array of the model's type, or for several shapes a list. Ones are also valid as indices."""
    try:
        return map_shapes(lambda shape: np.ones(shape, dtype_of(model)), input_shape_of(shapes))
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"cannot make an input of that shape: {error}") from None
