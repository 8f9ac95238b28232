"""Writes the classes: first each block's `forward`, then its `__init__`.

Blocks that differ only in their layers' arguments are one class, which takes those.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from nn.errors import ArgumentError
from nn.export.names import Names, identifier
from nn.export.pytorch.code import INDENT, WIDTH, Code, Keyword, Layer, call, call_with, code, header, joined, wrapped
from nn.export.pytorch.helpers import HELPERS
from nn.export.pytorch.steps import Step
from nn.trace import Constant, Placeholder

_LONGEST_VARIABLE, _LONGEST_ATTRIBUTE = 20, 26  # so that a line without a call to break always fits
_SHORT_METHOD = 8
_GLOBALS = ("self", "torch", "nn", "load", "load_file", "l", *HELPERS)
_CLASSES = ("F", "NamedTuple", "Output", "Tensor", "ValueError")
_MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr
    forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia named_buffers
    named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_module register_parameter requires_grad_ set_extra_state set_submodule share_memory
    state_dict to to_empty train training xpu zero_grad
"""

# Kinds of step. A wrapper reads well around the step before it, as in F.relu(self.bn(self.conv(x))).
_RECTIFIERS = ("relu", "relu6", "leaky_relu", "prelu", "elu", "threshold")
_WRAPPERS = ("bn", "norm", *_RECTIFIERS, "tanh", "sigmoid", "softmax", "log_softmax")
_VIEWS = ("view", "flat", "ids", "transpose", "state", "zeros", "part")
_ARITHMETIC = ("total", "difference", "product", "ratio", "joined")
_GATES, STATES = ("i", "f", "g", "o"), ("h", "c")


def _short(text: object, fallback: str, length: int = _LONGEST_VARIABLE) -> str:
    return identifier(identifier(text, fallback)[:length], fallback)


def variable_names(wanted: Sequence[str], given: Sequence[str] = ()) -> list[str]:
    """The names that the user has `given`, and then for the rest of `wanted` the nearest that Python takes."""
    for name in given:
        is_reserved = iskeyword(name) or name in (*_GLOBALS, *_CLASSES) or name.startswith("_")
        if is_reserved or not (name.isascii() and name.isidentifier()):
            raise ArgumentError(f"{name!r} cannot name a variable in the PyTorch source; choose another name")
    return [*given, *Names([*_GLOBALS, *given]).each([_short(name, "x") for name in wanted[len(given) :]])]


def block(
    kind: str,
    stem: str,
    steps: Sequence[Step],
    inputs: Mapping[Placeholder, str],
    outputs: Sequence[Placeholder],
    preamble: Sequence[str] = (),
    named_tuple: bool = False,
) -> Layer:
    """A class whose `forward` takes the named `inputs`, runs the `preamble` and `steps`, and gives `outputs`."""
    method = _Method(steps, inputs, outputs, named_tuple)
    parameters = [f"{name}: {_annotation(value)}" for value, name in inputs.items()]
    lines = [*header("forward", parameters, "Output" if named_tuple else _result(outputs)), *preamble, *method.lines()]
    members = tuple((name, member) for member, name in method.attributes.items())
    return Layer(kind, stem, members=members, forward=tuple(lines))


def _annotation(value: Placeholder) -> str:
    return getattr(value, "annotation", "Tensor")


def _result(outputs: Sequence[Placeholder]) -> str:
    kinds = list(map(_annotation, outputs))
    if len(kinds) > 3 and set(kinds) == {"Tensor"}:
        return "tuple[Tensor, ...]"
    return kinds[0] if len(kinds) == 1 else f"tuple[{', '.join(kinds)}]"


def _attributes(steps: Sequence[Step]) -> dict[Layer | Constant, str]:
    stems: dict[Layer | Constant, str] = {}
    for step in steps:
        for member in step.members:
            name, stem = (step.name, member.stem) if isinstance(member, Layer) else (member.name, "constant")
            stems.setdefault(member, _short(name or stem, stem, _LONGEST_ATTRIBUTE))
    return dict(zip(stems, Names(_MODULE_ATTRIBUTES.split()).each(list(stems.values()))))


class _Method:
    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Mapping[Placeholder, str],
        outputs: Sequence[Placeholder],
        named_tuple: bool,
    ) -> None:
        self._is_bare_tuple = len(outputs) > 1 and not named_tuple
        self._return, self._has_several = (
            Step((), call("Output", *outputs) if named_tuple else joined(outputs), "return", ()),
            len(outputs) > 1,
        )
        self.attributes = _attributes([*steps, self._return])
        self._variables = dict(inputs)
        self._hints: dict[Placeholder, str] = {}
        self._nested: dict[Placeholder, Step] = {}
        """The values that have no variable, because their code stands where they are used."""
        self._statements: list[Step] = []
        uses = Counter(value for step in [*steps, self._return] for value in step.inputs)
        for step in [*steps, self._return]:
            self._hints.update(zip(step.targets, step.hints))
            self._add(step, uses)
        self._name_variables()

    def lines(self) -> list[str]:
        texts = [self._text(step) for step in self._statements]
        if self._is_bare_tuple and len(INDENT * 2 + texts[-1]) > WIDTH:
            texts[-1] = f"return ({self._return.code.text(self._resolve)})"
        return [line for text in texts for line in wrapped(text, 2)]

    def _text(self, step: Step) -> str:
        left = "return" if step is self._return else f"{step.left.text(self._resolve)} ="
        return f"{left} {step.code.text(self._resolve)}"

    def _resolve(self, reference: Any) -> Code | str:
        if reference in self.attributes:
            return f"self.{self.attributes[reference]}"
        if reference in self._nested:
            return self._nested[reference].code
        return self._variables.get(reference) or f"{self._hints[reference]}_00"  # at least as long as it will be

    def _within(self, step: Step) -> list[Step]:
        """The step, and those that are nested in it."""
        return [step, *[inner for x in step.inputs if x in self._nested for inner in self._within(self._nested[x])]]

    def _layers(self, step: Step) -> list[Layer]:
        return [member for inner in self._within(step) for member in inner.members if isinstance(member, Layer)]

    # Several steps in one line

    def _add(self, step: Step, uses: Counter[Placeholder]) -> None:
        """Gives the step a line, and moves into it the latest lines that only it needs, where that reads well."""
        wanted = {value for value in step.inputs if uses[value] == 1 and value not in self._variables}
        passed: list[Step] = []
        while wanted:
            inner = self._statements.pop()
            if not (len(inner.targets) == 1 and inner.targets[0] in wanted and self._nest(inner, step, passed)):
                passed.append(inner)
            wanted.difference_update(inner.targets)
        self._statements += [*reversed(passed), step]
        self._improve_hint(step)

    def _nest(self, inner: Step, outer: Step, between: list[Step]) -> bool:
        """Moves a step into another, unless that reads badly, reorders the layers or makes the line too long."""
        if not self._reads_well(inner, outer) or (self._layers(inner) and any(map(self._layers, between))):
            return False
        self._nested[inner.targets[0]] = inner
        if (outer is not self._return or self._has_several) and len(INDENT * 2 + self._text(outer)) > WIDTH:
            del self._nested[inner.targets[0]]
        return inner.targets[0] in self._nested

    def _reads_well(self, inner: Step, outer: Step) -> bool:
        if outer is self._return:
            return not self._has_several or inner.kind == "state"
        if inner.hints[0] in STATES and inner.kind != "state":
            return False
        if inner.scope is outer.scope or inner.kind in _VIEWS:
            return True
        if outer.kind in _WRAPPERS:
            return inner.kind not in ("block", "stage")
        return outer.kind in _ARITHMETIC and (inner.kind in _ARITHMETIC or len(self._layers(inner)) < 2)

    def _improve_hint(self, step: Step) -> None:
        """Names a result after its node, or after its layer: F.relu(self.conv1(x)) is conv1."""
        if not step.targets or step.hints[0] != step.kind:
            return
        if step.name and len(step.targets) == 1:
            self._hints[step.targets[0]] = _short(step.name, "x")
        elif (layers := self._layers(step)) and (step.members or step.kind in _WRAPPERS):
            self._hints[step.targets[0]] = self.attributes[layers[-1]]

    # Variables

    def _name_variables(self) -> None:
        """A value that is soon done with is x, or y while x is still needed. Others get names of their own."""
        lines = list(enumerate(self._statements))
        last_use = {value: line for line, step in lines for inner in self._within(step) for value in inner.inputs}
        busy_until = {name: last_use.get(value, 0) for value, name in self._variables.items()}
        soon, own = _SHORT_METHOD if len(lines) < _SHORT_METHOD else 1, []
        for line, step in lines:
            for value, hint in zip(step.targets, step.hints):
                is_main = value is step.targets[0] and step.hints.count(hint) == 1 and _annotation(value) == "Tensor"
                is_passing = is_main and hint not in STATES and last_use.get(value, 0) <= line + soon
                shared = [hint] if hint in (*_GATES, *STATES) else ["x", "y"] * is_passing
                name = next((name for name in shared if busy_until.get(name, 0) <= line), None)
                if value not in last_use:
                    self._variables[value] = "_"
                elif name and (hint not in STATES or len(lines) < _SHORT_METHOD * 2):
                    self._variables[value], busy_until[name] = name, last_use[value]
                else:
                    own.append(value)
        names = Names([*_GLOBALS, *busy_until, "x", "y"])
        self._variables.update(zip(own, names.each([_short(self._hints[value], "x") for value in own])))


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
        names = Names([model.kind, *_CLASSES, *HELPERS]).each(kinds)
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
