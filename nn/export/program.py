"""A model as both exporters take it: a graph, names for what goes in and out, and the terms on which it holds."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nn import ops
from nn.contrib.recurrent import ExplicitState
from nn.core import Module
from nn.core.nested import as_tensors, is_table, keyed_leaves, leaves, mapped, summary, tensors
from nn.core.recording import Recording, carries_state, record
from nn.errors import ArgumentError, Error, ExportError, TypeMismatchError, UnsupportedError
from nn.export.names import Names, identifier, word
from nn.export.sizes import Guard, guards_for, is_static, split_constant
from nn.ops.sizes import DataSize
from nn.trace import Dimension, Graph, Placeholder, Size
from nn.trace.size import Terms, terms_of

_AXES = {
    2: ("batch",),
    4: ("batch", "channels", "height", "width"),
    5: ("batch", "channels", "depth", "height", "width"),
}
_MOVES = ("reshape", "transpose", "narrow", "select", "cast", "expand", "flip", "concat", "stack", "maximum", "where")
_FORGETS = (
    "a class of the model's own carries state from one call to the next; "
    "the export starts every call from the state that the model has now"
)
_MOST_ASSUMPTIONS = 8


@dataclass(frozen=True)
class Port:
    """An input or an output. `keys` lead to it in Lua's tables."""

    keys: tuple[Any, ...]
    value: Placeholder

    def name(self, stem: str) -> str:
        """`input`, `input_1`, `input_2_mask`; with a stem of one letter, `x`, `x1`, `x2_mask` and `mask`."""
        joined = "_".join(map(word, self.keys))
        if len(stem) > 1:
            return f"{stem}_{joined}" if joined else stem
        return stem + joined if joined[:1].isdigit() else identifier(joined, stem)


class Program:
    """A model, recorded in evaluate mode with its sizes left symbolic."""

    def __init__(
        self,
        model: Module,
        example: Any,
        keep_training: Collection[str] = (),
        explicit_state: bool = False,
        dynamic: bool = True,
        input_names: Sequence[str] = (),
        output_names: Sequence[str] = (),
    ) -> None:
        if not isinstance(model, Module):
            raise TypeMismatchError(f"expected a module to export, got {summary(model)}")
        if not tensors(as_tensors(example)):
            raise TypeMismatchError(f"the example must be an array, or a list or dict of them, got {summary(example)}")
        state = ExplicitState(model).initial_state(example) if explicit_state else []
        self.has_state = bool(leaves(state))
        if self.has_state:
            random = np.random.default_rng(0)  # zeros would pass a check of an export that ignored its state
            state = mapped(lambda x: random.uniform(-1, 1, x.shape).astype(x.dtype), state)
            model, example = ExplicitState(model), [example, state]
        self.model, self.example, self.keep_training = model, as_tensors(example), keep_training
        self.dynamic = dynamic
        self.recording = recorded(model, self.example, keep_training, dynamic)
        self.graph: Graph = self.recording.graph
        if carries_state(model, self.example, keep_training):
            warnings.warn(_FORGETS, stacklevel=3)
        self.inputs = [port for port in self._ports(self.recording.input) if _is_tensor(port.value)]
        self.outputs = self._ports(self.recording.output)
        if not self.outputs or not all(_is_tensor(port.value) for port in self.outputs):
            raise ExportError(
                f"only tensors can be an export's outputs, and the model gives {summary(self.recording.output)}"
            )
        self.axis_names = self._axis_names()
        self.input_names = _checked_names(input_names, self.inputs, "input")
        self.output_names = _checked_names(output_names, self.outputs, "output")
        if len({*self.input_names, *self.output_names}) < len(self.input_names + self.output_names):
            raise ArgumentError("every input and output needs a name of its own")

    def _ports(self, value: Any) -> list[Port]:
        own, state = value if self.has_state else (value, [])
        parts = [(("state", number), leaf) for number, leaf in enumerate(leaves(state), 1)]
        return [Port(keys, leaf) for keys, leaf in [*keyed_leaves(own), *parts]]

    def _axis_names(self) -> dict[Dimension, str]:
        """What each dimension most likely is, by its use in a recurrence or else by the rank of its input."""
        sequences = [node.arguments["x"] for node in self.graph.nodes if "scan" in node.op.name]
        roles = {terms_of(size): role for x in sequences for size, role in zip(x.shape, ("time", "batch"))}
        names, ids, found = Names(), self.index_counts(), {}
        for port in sorted(self.inputs, key=lambda port: port.value.ndim == 1):  # a vector tells nothing
            usual = _AXES.get(port.value.ndim, ())
            if port.value.ndim == 3:
                usual = ("batch", "time") if is_static(port.value.shape[2]) else ("channels", "height", "width")
            if port.value.ndim == 2 and port.value in ids:
                usual = ("batch", "time")
            for axis, size in enumerate(port.value.shape):
                if isinstance(size, Size) and (dimension := size.dimensions().pop()) not in found:
                    name = roles.get(size.terms, usual[axis] if axis < len(usual) else f"dim{axis}")
                    found[dimension] = names.unique(name)
        return found

    def axis_name(self, size: Any) -> int | str | None:
        """A static size, the name of an input's dimension, or None for a size that is computed from those."""
        if not isinstance(size, Size):
            return None if isinstance(size, DataSize) else int(size)
        return next((name for d, name in self.axis_names.items() if size.terms == (((d,), 1),)), None)

    def pinned(self, number: int) -> dict[int, int]:
        """The sizes of an input's axes that might differ for the model, but not for its export."""
        shape = self.inputs[number].value.shape
        return {axis: shape[axis] for owner, axis in sorted(self.recording.pinned) if owner == number}

    @cached_property
    def guards(self) -> list[Guard]:
        """What the export has to check of its input's sizes, since it could otherwise give a wrong result."""
        return guards_for(self.model, self.example, self.recording, self.keep_training, self.index_counts())

    def index_counts(self) -> dict[Placeholder, int]:
        """The inputs that hold 1-based ids, each with the largest that it may hold."""
        uses, counts = self.graph.consumers(), {}
        for port in self.inputs:
            reached, limits = [port.value], []
            for value in reached:
                for node in uses[value]:
                    if node.op.name == "zero_based":
                        limits.append(ops.example(node.arguments["count"]))
                    elif node.op.name in _MOVES and node.outputs[0] not in reached:
                        reached.append(node.outputs[0])
            if limits:
                counts[port.value] = min(limits)
        return counts

    def describe(self, port: Port) -> str:
        """Such as "float32, (batch, 3, height, width)"."""
        sizes = [self.axis_name(size) for size in port.value.shape]
        text = f"{port.value.dtype}, ({', '.join('*' if size is None else str(size) for size in sizes)})"
        count = self.index_counts().get(port.value) if port in self.inputs else None
        return text if count is None else f"{text}, 1-based ids from 1 to {count}"

    def notes(self, input_names: list[str]) -> list[str]:
        """Sentences on what the export takes for granted."""
        found = ["Inputs keep Lua's meaning: token ids, labels and indices count from 1."]
        if is_table(self.example) or is_table(self.recording.output):
            found.append("Lua's nested tables are flattened: integer keys first, then strings sorted.")
        if self.has_state:
            found.append(
                "The recurrent state comes last, in and out. Start from zeros, and pass it on from call to call."
            )
        for number, name in enumerate(input_names):
            found += [
                f"Axis {axis} of {name} is pinned to {size}, because its size decided the path through the model."
                for axis, size in self.pinned(number).items()
            ]
        if not all(_is_tensor(leaf) for _, leaf in keyed_leaves(self.recording.input)):
            found.append("The entries of the input that are not tensors are fixed at the example's values.")
        if required := [guard.text(input_names) for guard in self.guards if not guard.is_declared]:
            found.append(f"These sizes are tied, and other input is refused: {' and '.join(required)}.")
        if assumed := self._assumed():
            found.append(
                f"Assumes {' and '.join(assumed)}. Otherwise Torch7 takes another path, as when it drops an axis of 1."
            )
        found += [f"{group} stays in training mode, whatever mode the model is in." for group in self.keep_training]
        return found

    def summary(self) -> list[str]:
        """A line on each input and output, and then the notes."""
        input_names, output_names = self.port_names()
        ports = zip([*input_names, *output_names], [*self.inputs, *self.outputs])
        return [*[f"{name}: {self.describe(port)}" for name, port in ports], *self.notes(input_names)]

    def port_names(self) -> tuple[list[str], list[str]]:
        """The user's names, and for the rest `input`, or in a table `input_1` and so on, and the same for output."""
        names = Names([*self.input_names, *self.output_names])
        inputs = [names.unique(port.name("input")) for port in self.inputs[len(self.input_names) :]]
        outputs = [names.unique(port.name("output")) for port in self.outputs[len(self.output_names) :]]
        return self.input_names + inputs, self.output_names + outputs

    def _assumed(self) -> list[str]:
        found = []
        for size in self.recording.assumptions.nonzero.values():
            if len({factor > 0 for _, factor in size.terms}) > 1:  # or else it cannot be zero
                terms, constant = split_constant(size if size.terms[0][1] > 0 else -size)
                found.append(f"{self._text(terms)} != {-constant}")
        found = sorted(set(found), key=lambda text: (len(text), text))
        more = len(found) - _MOST_ASSUMPTIONS
        return found[:_MOST_ASSUMPTIONS] + [f"{more} more of the kind"] * (more > 0)

    def _text(self, terms: Terms) -> str:
        def atom_text(atom: Any) -> str:
            if isinstance(atom, Dimension):
                return self.axis_names[atom]
            parts = [self._text(atom.dividend), self._text(atom.divisor)]
            return f"({' // '.join(f'({part})' if ' ' in part else part for part in parts)})"

        products = [[str(factor)] * (factor != 1 or not atoms) + list(map(atom_text, atoms)) for atoms, factor in terms]
        return " + ".join(map(" * ".join, products)).replace("+ -", "- ")


def _checked_names(names: Sequence[str], ports: list[Port], role: str) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) and name and name.isprintable() for name in names):
        raise ArgumentError(f"{role}_names is a list of names, got {names!r}")
    if len(names) > len(ports):
        raise ArgumentError(f"there are {len(names)} {role} names, and the model has {len(ports)} to name")
    return names


def recorded(model: Module, example: Any, keep_training: Collection[str], dynamic: bool) -> Recording:
    try:
        return record(model, example, dynamic=dynamic, keep_training=keep_training)
    except UnsupportedError as error:
        refused = ExportError(error.message)
        refused.path, refused.advice = error.path, error.advice
        raise refused from error


def output_shapes(model: Module, input: Any, keep_training: Collection[str]) -> list[tuple[int, ...]]:
    """The shapes of the model's flat output, or none if it rejects the input."""
    try:
        return [value.shape for value in record(model, input, keep_training=keep_training).graph.outputs]
    except Error:
        return []


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Placeholder)
