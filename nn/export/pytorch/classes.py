"""Writes the classes. Blocks that differ only in their layers' arguments are one class, which takes those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nn.export.names import Names
from nn.export.pytorch.code import Code, Keyword, Layer, call, call_with, code, header, wrapped
from nn.export.pytorch.helpers import HELPERS
from nn.trace import Constant

_WIDTHS = ("in_channels", "out_channels", "in_features", "out_features", "num_features", "num_parameters")


def signature(member: Layer | Constant) -> Any:
    """All of a layer but its arguments and the elements of its tensors."""
    if isinstance(member, Constant):
        return member.trainable, member.dtype
    inside = tuple((name, signature(inner)) for name, inner in member.members) if _is_composed(member) else ()
    return member.kind, tuple(name for name, _ in member.arguments), inside, member.forward, tuple(_setup(member))


def _is_composed(layer: Layer) -> bool:
    return bool(layer.forward) or layer.kind == "nn.Sequential"


def _settings(member: Layer | Constant) -> list[tuple[str, Any]]:
    """What `signature` leaves out: the name and the value of each argument, at any depth."""
    if isinstance(member, Constant):
        return [("shape", member.shape)]
    if _is_composed(member):
        return [setting for _, inner in member.members for setting in _settings(inner)]
    return [(name, given.value if isinstance(given, Keyword) else given) for name, given in member.arguments]


def _attribute(path: Sequence[str]) -> str:
    return "self" + "".join(f"[{name}]" if name.isdigit() else f".{name}" for name in path)


def _setup(layer: Layer) -> Iterator[str]:
    """The lines that share and freeze the parameters of a block's layers, less those that inner blocks have."""
    first: dict[Constant, tuple[str, ...]] = {}
    for path, tensor in layer.tensors().items() if layer.forward else ():
        if first.setdefault(tensor, path)[0] != path[0]:
            yield f"{_attribute(path)} = {_attribute(first[tensor])}"
    for name, member in layer.members if layer.forward else ():
        for frozen in member.frozen if isinstance(member, Layer) else ():
            yield f"self.{name}.{frozen}.requires_grad_(False)  # Torch7 has one bias"


class _Parameter(NamedTuple):
    """An argument of a class. It fills the settings at `places`, which differ between its blocks in the same way."""

    name: str
    places: list[int]
    is_width: bool
    default: Any


def _parameters(blocks: list[Layer]) -> list[_Parameter]:
    """Numbers of channels come first. The others are keywords, and the smallest value of each is its default."""
    names = [name for name, _ in _settings(blocks[0])]
    columns = defaultdict(list)
    for place, column in enumerate(zip(*[[value for _, value in _settings(block)] for block in blocks])):
        if len(set(column)) > 1:
            columns[column, names[place] in _WIDTHS or names[place]].append(place)
    widths = [place for place, name in enumerate(names) if name in _WIDTHS]

    def wanted(places: list[int]) -> str:
        if places[0] not in widths:
            return names[places[0]]
        unit = "features" if names[widths[0]] == "in_features" else "channels"
        is_first, is_last = widths[0] in places, widths[-1] in places
        return unit if is_first and is_last else f"{'in' if is_first else 'out' if is_last else 'mid'}_{unit}"

    groups = sorted(columns.values(), key=lambda places: (places[0] not in widths, wanted(places).startswith("out")))
    defaults = {
        places[0]: min(column) if kind is not True and all(isinstance(x, (int, float)) for x in column) else ...
        for (column, kind), places in columns.items()
    }
    return [
        _Parameter(name, places, places[0] in widths, defaults[places[0]])
        for name, places in zip(Names().each(list(map(wanted, groups))), groups)
    ]


def _declarations(parameters: list[_Parameter]) -> list[str]:
    options = [
        p.name if p.default is ... else code(f"{p.name}={{}}", p.default).text() for p in parameters if not p.is_width
    ]
    return [*[p.name for p in parameters if p.is_width], *["*"] * bool(options), *options]


class Classes:
    """The classes of a model, each after those that it uses."""

    def __init__(self, model: Layer, is_double: bool) -> None:
        self._model, self._is_double = model, is_double
        self._blocks: dict[Any, list[Layer]] = {}
        self._collect(model)
        kinds = [blocks[0].kind for blocks in self._blocks.values() if blocks[0] is not model]
        names = Names([model.kind, "F", "Tensor", "ValueError", *HELPERS]).each(kinds)
        self._names = dict(zip(self._blocks, [*names, model.kind]))
        self._parameters = {key: _parameters(blocks) for key, blocks in self._blocks.items()}

    def _collect(self, layer: Layer) -> None:
        for _, member in layer.members:
            if isinstance(member, Layer):
                self._collect(member)
        if layer.forward:
            self._blocks.setdefault(signature(layer), []).append(layer)

    def sources(self, docstring: list[str]) -> list[str]:
        """Each class's source. The docstring is the model's."""
        return [
            self._source(key, docstring if blocks[0] is self._model else []) for key, blocks in self._blocks.items()
        ]

    def _source(self, key: Any, docstring: list[str]) -> str:
        block, parameters = self._blocks[key][0], self._parameters[key]
        values = [value for _, value in _settings(block)]
        for name, places, *_ in parameters:
            for place in places:
                values[place] = code(name)
        rest = iter(values)
        body = [self._assignment(name, member, rest) for name, member in block.members] + list(_setup(block))
        body += ["self.double()"] * (self._is_double and block is self._model and bool(block.tensors()))
        lines = [f"class {self._names[key]}(nn.Module):", *docstring, *[""] * bool(docstring)]
        if body:
            lines += header("__init__", _declarations(parameters), "")
            lines += [line for text in ["super().__init__()", *body] for line in wrapped(text, 2)] + [""]
        return "\n".join([*lines, *block.forward])

    def _assignment(self, name: str, member: Layer | Constant, values: Iterator[Any]) -> str:
        if isinstance(member, Layer):
            return f"self.{name} = {self._construction(member, values).text()}"
        is_default = member.dtype == np.float32 or (self._is_double and member.dtype == np.float64)
        shape = next(values)
        sizes = shape if isinstance(shape, tuple) and shape else [shape]
        zeros = call("torch.zeros", *sizes, dtype=Keyword(None if is_default else member.dtype, None)).text()
        return (
            f"self.{name} = nn.Parameter({zeros})" if member.trainable else f'self.register_buffer("{name}", {zeros})'
        )

    def _construction(self, layer: Any, values: Iterator[Any]) -> Code:
        """The call that makes a layer, with the next of `values` for its settings."""
        if layer.forward:
            key, own = signature(layer), list(islice(values, len(_settings(layer))))
            arguments = {
                name: own[places[0]] if is_width else Keyword(own[places[0]], default)
                for name, places, is_width, default in self._parameters[key]
            }
            return call_with(self._names[key], [], arguments)
        if _is_composed(layer):
            return call(layer.kind, *[self._construction(member, values) for _, member in layer.members])
        arguments = {
            name: given._replace(value=value) if isinstance(given, Keyword) else value
            for (name, given), value in zip(layer.arguments, values)
        }
        return call_with(layer.kind, [], arguments)
