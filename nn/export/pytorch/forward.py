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

_LONGEST_NAME = 22  # so that a line with two operands always fits
_GLOBALS = ("self", "torch", "nn", "load", "load_file", "l", *HELPERS)
_MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr
    forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia named_buffers
    named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_module register_parameter requires_grad_ set_extra_state set_submodule share_memory
    state_dict to to_empty train training xpu zero_grad
"""
# These read well around the step before them, as in F.relu(self.bn(self.conv(x))).
_WRAPPERS = {
    "bn",
    "norm",
    "relu",
    "relu6",
    "leaky_relu",
    "prelu",
    "rrelu",
    "elu",
    "tanh",
    "sigmoid",
    "softmax",
    "log_softmax",
}
_VIEWS = ("view", "flat", "ids", "transpose", "state")
_GATES = ("i", "f", "g", "o")
_ARITHMETIC = {"total", "difference", "product", "ratio", "joined", "h", "c"}


def short_name(text: object, fallback: str) -> str:
    return identifier(identifier(text, fallback)[:_LONGEST_NAME], fallback)


def variable_names(wanted: Sequence[str]) -> list[str]:
    names = Names(_GLOBALS)
    return [names.unique(short_name(name, "x")) for name in wanted]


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
    lines = [*header("forward", parameters, _result(outputs)), *preamble]
    members = tuple((name, member) for member, name in method.attributes.items())
    return Layer(kind, stem, members=members, forward=(*lines, *method.lines()))


def _annotation(value: Placeholder) -> str:
    return getattr(value, "annotation", "Tensor")


def _result(outputs: Sequence[Placeholder]) -> str:
    kinds = list(map(_annotation, outputs))
    if len(kinds) > 3 and set(kinds) == {"Tensor"}:
        return "tuple[Tensor, ...]"
    return kinds[0] if len(kinds) == 1 else f"tuple[{', '.join(kinds)}]"


class _Method:
    def __init__(
        self, steps: Sequence[Step], inputs: Mapping[Placeholder, str], outputs: Sequence[Placeholder]
    ) -> None:
        self._return = Step((), joined(outputs), ())
        self._has_several = len(outputs) > 1
        steps = [*steps, self._return]
        stems: dict[Layer | Constant, str] = {}
        for step in steps:
            for member in step.members:
                is_layer = isinstance(member, Layer)
                stem = member.stem if isinstance(member, Layer) else short_name(member.name or "", "constant")
                stems.setdefault(member, short_name(step.name, stem) if step.name and is_layer else stem)
        self.attributes = dict(zip(stems, Names(_MODULE_ATTRIBUTES.split()).each(list(stems.values()))))
        self._variables = dict(inputs)
        self._nested: dict[Placeholder, Step] = {}
        self._hints = {value: hint for step in steps for value, hint in zip(step.targets, self._hints_of(step))}
        self._statements = self._nest(steps)
        self._name_variables()

    def _hints_of(self, step: Step) -> tuple[str, ...]:
        layer = next((member for member in step.members if isinstance(member, Layer)), None)
        if step.name or layer:
            first = self.attributes[layer] if layer else short_name(step.name, "x")
            return (first, *step.hints[1:]) if layer or len(step.hints) == 1 else step.hints
        return step.hints

    def _resolve(self, reference: Any) -> Code | str:
        if reference in self.attributes:
            return f"self.{self.attributes[reference]}"
        if reference in self._nested:
            return self._nested[reference].code
        return self._variables.get(reference) or f"{self._hints[reference]}00"  # at least as long as it will be

    # Several steps in one line

    def _nest(self, steps: Sequence[Step]) -> list[Step]:
        """The steps that get a line, once each value that is used once has moved to its use where that reads well."""
        uses = Counter(value for step in steps for value in step.inputs)
        sources = {step.targets[0]: step for step in steps if len(step.targets) == 1}
        for step in steps:
            for value in step.inputs:
                if uses[value] == 1 and value in sources and self._reads_well(sources[value], step):
                    self._nested[value] = sources[value]
                    line = f"{step.left.text(self._resolve):4} = {step.code.text(self._resolve)}"  # or "return "
                    if len(INDENT * 2 + line) > WIDTH and step is not self._return:
                        del self._nested[value]
            if len(step.targets) == 1 and step.hints[0] in _WRAPPERS and not step.name and step.inputs[:1]:
                self._inherit_hint(step)
        return [step for step in steps if not any(value in self._nested for value in step.targets)]

    def _inherit_hint(self, step: Step) -> None:
        """F.relu(self.conv1(x)) is called conv1."""
        inner = self._nested.get(step.inputs[0])
        if inner and (inner.members or inner.hints[0] in _WRAPPERS) and self._hints[step.inputs[0]] not in _WRAPPERS:
            self._hints[step.targets[0]] = self._hints[step.inputs[0]]

    def _reads_well(self, inner: Step, outer: Step) -> bool:
        if outer is self._return:
            return not self._has_several
        if inner.scope is outer.scope or (not inner.members and inner.hints[0] in _VIEWS):
            return True
        if outer.hints[0] in _WRAPPERS:
            return True
        if inner.hints[0] in ("h", "c"):
            return False
        return outer.hints[0] in _ARITHMETIC and not any(
            value in self._nested for value in inner.inputs if inner.members
        )

    def _reads(self, step: Step) -> list[Placeholder]:
        return [read for x in step.inputs for read in (self._reads(self._nested[x]) if x in self._nested else [x])]

    # Variables

    def _name_variables(self) -> None:
        """What the next line alone uses is x, or y while x is still needed. Other values get names of their own."""
        last_use = {value: line for line, step in enumerate(self._statements) for value in self._reads(step)}
        busy_until = {name: last_use.get(value, 0) for value, name in self._variables.items()}
        own = []
        for line, step in enumerate(self._statements):
            for place, value in enumerate(step.targets):
                free = [name for name in "xy" if busy_until.get(name, 0) <= line]
                is_main = (
                    place == 0
                    and step.hints[0] not in ("h", "c")
                    and _annotation(value) == "Tensor"
                    and step.hints.count(step.hints[0]) == 1
                )
                if value not in last_use:
                    self._variables[value] = "_"
                elif (hint := self._hints[value]) in _GATES and busy_until.get(hint, 0) <= line:
                    self._variables[value], busy_until[hint] = hint, last_use[value]
                elif is_main and free and last_use[value] <= line + 1 + (len(self._statements) < 8) * 8:
                    self._variables[value], busy_until[free[0]] = free[0], last_use[value]
                else:
                    own.append(value)
        names = Names([*_GLOBALS, *busy_until, "x", "y"])
        self._variables.update(zip(own, names.each([short_name(self._hints[value], "x") for value in own])))

    def lines(self) -> list[str]:
        *steps, _ = self._statements
        texts = [f"{step.left.text(self._resolve)} = {step.code.text(self._resolve)}" for step in steps]
        results = self._return.code.text(self._resolve)
        is_long_tuple = len(f"{INDENT * 2}return {results}") > WIDTH and self._has_several
        texts.append(f"return ({results})" if is_long_tuple else f"return {results}")
        return [line for text in texts for line in wrapped(text, 2)]
