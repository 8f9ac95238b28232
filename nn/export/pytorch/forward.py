"""Steps as a class of their own: names for its layers and variables, and the lines of its `forward`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nn.export.names import Names, identifier
from nn.export.pytorch.code import INDENT, WIDTH, Code, Layer, header, joined, wrapped
from nn.export.pytorch.helpers import HELPERS
from nn.export.pytorch.steps import Step
from nn.trace import Constant, Placeholder

_LONGEST_VARIABLE, _LONGEST_ATTRIBUTE = 20, 26  # so that a line without a call to break always fits
_SHORT_METHOD = 8
_GLOBALS = ("self", "torch", "nn", "load", "load_file", "l", *HELPERS)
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


def variable_names(wanted: Sequence[str]) -> list[str]:
    return Names(_GLOBALS).each([_short(name, "x") for name in wanted])


def block(
    kind: str,
    stem: str,
    steps: Sequence[Step],
    inputs: Mapping[Placeholder, str],
    outputs: Sequence[Placeholder],
    preamble: Sequence[str] = (),
) -> Layer:
    """A class whose `forward` takes the named `inputs`, runs the `preamble` and `steps`, and gives `outputs`."""
    method = _Method(steps, inputs, outputs)
    parameters = [f"{name}: {_annotation(value)}" for value, name in inputs.items()]
    lines = [*header("forward", parameters, _result(outputs)), *preamble, *method.lines()]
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
        self, steps: Sequence[Step], inputs: Mapping[Placeholder, str], outputs: Sequence[Placeholder]
    ) -> None:
        self._return, self._has_several = Step((), joined(outputs), "return", ()), len(outputs) > 1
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
        if self._has_several and len(INDENT * 2 + texts[-1]) > WIDTH:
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
