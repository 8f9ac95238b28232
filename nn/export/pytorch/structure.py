"""Gives the steps the model's own structure, where that reads well.

A container whose steps are layers in a row becomes an nn.Sequential, and one whose branches meet again becomes a
class. The steps of any other are left to the container around it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from math import prod
from typing import Any, NamedTuple

from nn.export.names import identifier, word
from nn.export.pytorch.classes import STATES, block, signature, variable_names
from nn.export.pytorch.code import Layer, call
from nn.export.pytorch.steps import Step, Variable, layer_name
from nn.ops import example
from nn.trace import Constant, Placeholder, Scope


class Group(NamedTuple):
    """The steps of one call of a module."""

    scope: Scope | None
    items: list[Group | Step]
    steps: list[Step]

    def inner(self) -> Iterator[Group]:
        for item in self.items:
            if isinstance(item, Group):
                yield item
                yield from item.inner()


def grouped(steps: list[Step]) -> Group:
    """The outermost group that is more than a wrapper."""
    chains = {step: step.scope.chain()[1:] if step.scope else [] for step in steps}

    def group(scope: Scope | None, steps: list[Step], depth: int) -> Group:
        runs = [(key, list(run)) for key, run in groupby(steps, lambda step: next(iter(chains[step][depth:]), None))]
        return Group(
            scope, [item for key, run in runs for item in ([group(key, run, depth + 1)] if key else run)], steps
        )

    root = group(None, steps, 0)
    while len(root.items) == 1 and isinstance(root.items[0], Group):
        root = root.items[0]
    return root


def tensors_of(*steps: Step) -> list[Constant]:
    members = [member for step in steps for member in step.members]
    return [x for member in members for x in (member.tensors().values() if isinstance(member, Layer) else [member])]


def places_of(steps: Sequence[Step]) -> range:
    return range(steps[0].places.start, steps[-1].places.stop)


def inputs_of(steps: Sequence[Step]) -> list[Placeholder]:
    made = {value for step in steps for value in step.targets}
    return list(dict.fromkeys(value for step in steps for value in step.inputs if value not in made))


def _pattern(steps: Sequence[Step]) -> Any:
    """All of the steps but which values they run on."""
    numbers: dict[Any, str] = {}

    def numbered(reference: Any) -> str:
        return numbers.setdefault(reference, f"#{len(numbers)}")

    texts = tuple(part.text(numbered) for step in steps for part in (step.code, step.left))
    return texts, tuple(member for step in steps for member in step.members)


class Flow:
    """Knows the twins: groups that do the same with the same weights, such as the time steps of a recurrent cell.

    Twins become one layer that is called several times, so each takes and gives whatever any of them does.
    """

    def __init__(self, root: Group, outputs: Sequence[Placeholder]) -> None:
        self._steps = root.steps
        self.hints = {value: hint for step in root.steps for value, hint in zip(step.targets, step.hints)}
        self._last_use = {value: step.places.start for step in root.steps for value in step.inputs}
        self._last_use.update(dict.fromkeys(outputs, len(root.steps)))
        self._users: dict[Constant, set[int]] = defaultdict(set)
        for step in root.steps:
            for tensor in tensors_of(step):
                self._users[tensor].update(step.places)
        self._twins: dict[range, frozenset[int]] = {}
        self._states: dict[range, dict[Placeholder, str]] = {}
        alike: dict[Any, dict[range, list[Step]]] = defaultdict(dict)
        for group in root.inner():
            if not self.owns_its_tensors(group.steps):
                alike[_pattern(group.steps)][places_of(group.steps)] = group.steps
        for twins in alike.values():
            self._match(twins)

    def _match(self, twins: dict[range, list[Step]]) -> None:
        self._twins.update(dict.fromkeys(twins, frozenset(place for places in twins for place in places)))
        made = [[value for step in steps for value in step.targets] for steps in twins.values()]
        for values in zip(*made):
            if any(self.outlives(value, places) for value, places in zip(values, twins)):
                self._last_use.update(
                    {x: places.stop for x, places in zip(values, twins) if not self.outlives(x, places)}
                )
        carried = {value: self.hints[value] for values in made for value in values if self.hints[value] in STATES}
        names = [carried.get(value, "x") for value in inputs_of([*twins.values()][-1])]
        self._states.update({places: dict(zip(inputs_of(steps), names)) for places, steps in twins.items()})

    def outlives(self, value: Placeholder, places: range) -> bool:
        return self._last_use.get(value, 0) >= places.stop

    def outputs_of(self, steps: Sequence[Step]) -> list[Placeholder]:
        return [value for step in steps for value in step.targets if self.outlives(value, places_of(steps))]

    def has_twins(self, steps: Sequence[Step]) -> bool:
        return len(self._twins.get(places_of(steps), ())) > len(places_of(steps))

    def owns_its_tensors(self, steps: Sequence[Step]) -> bool:
        """Whether nothing but these steps and their twins uses their tensors."""
        places = places_of(steps)
        allowed = self._twins.get(places) or frozenset(places)
        return all(self._users[tensor] <= allowed for tensor in tensors_of(*self._steps[places.start : places.stop]))

    def input_name(self, value: Placeholder, steps: Sequence[Step]) -> str:
        if value.dtype.kind != "f" and self.hints.get(value) in ("indices", "size", "length"):
            return self.hints[value]
        return self._states.get(places_of(steps), {}).get(value, "x")


_MOST_INPUTS, _MOST_OUTPUTS = 6, 4
_TABLES = ("ConcatTable", "ParallelTable")
_FORKS = (*_TABLES, "Concat", "DepthConcat", "Parallel")
_GENERIC = (*_FORKS, "Sequential", "gModule")


def structured(steps: list[Step], outputs: Sequence[Placeholder]) -> list[Step]:
    """The steps of the outermost `forward`."""
    root = grouped(steps)
    return _contents(root, Flow(root, outputs))


def _contents(group: Group, flow: Flow) -> list[Step]:
    steps = [step for item in group.items for step in (_outlined(item, flow) if isinstance(item, Group) else [item])]
    # Blocks that have no container of their own are worth a class if some of them are alike.
    runs = list(_runs(steps, flow))
    blocks = [_block(run, None, flow) for run in runs] if len(runs) > 1 else []
    if max(Counter(signature(step.layer) for step in blocks if step and step.layer).values(), default=0) < 2:
        return steps
    return [step for run, whole in zip(runs, blocks) for step in ([whole] if whole else run)]


def _outlined(group: Group, flow: Flow) -> list[Step]:
    steps = _contents(group, flow)
    if len(steps) == 1:
        return [replace(steps[0], name=steps[0].name or layer_name(group.scope))]
    whole = _sequential(steps, group.scope, flow) or _block(steps, group.scope, flow)
    return [whole] if whole else steps


def _runs(steps: list[Step], flow: Flow) -> Iterator[list[Step]]:
    """Cuts the steps wherever only one value goes on."""
    alive, start = set(inputs_of(steps)), 0
    for end, step in enumerate(steps, 1):
        alive = {value for value in (*alive, *step.targets) if flow.outlives(value, step.places)}
        if len(alive) == 1 or end == len(steps):
            yield steps[start:end]
            start = end


def _sequential(steps: list[Step], scope: Scope | None, flow: Flow) -> Step | None:
    layers = [step.layer for step in steps if step.layer and not (step.name and step.members)]  # names would be lost
    if len(layers) < len(steps) or not all(b.inputs == list(a.targets) for a, b in pairwise(steps)):
        return None
    inputs, outputs, tensors = inputs_of(steps), flow.outputs_of(steps), tensors_of(*steps)
    if len(inputs) != 1 or len(outputs) != 1 or len(set(tensors)) < len(tensors) or not flow.owns_its_tensors(steps):
        return None
    if not tensors and not any(layer.stem == "pad" for layer in layers):  # a padding's sizes may vary between blocks
        return None
    has_blocks = any(layer.forward for layer in layers)
    stem = "branch" if _class_name(scope and scope.parent) in _FORKS else "stage" if has_blocks else "layers"
    members = tuple((str(place), layer) for place, layer in enumerate(layers))
    return _calling(Layer("nn.Sequential", stem, members=members), steps, scope, outputs, flow)


def _block(steps: list[Step], scope: Scope | None, flow: Flow) -> Step | None:
    meetings = [step for step in steps if len(_floats(step.inputs)) > 1]
    if not meetings and flow.has_twins(steps) and len(tensors_of(*steps)) > 2:  # the tower of a siamese network
        meetings = steps[-1:]
    if not meetings or [step.kind for step in meetings] in (["lstm"], ["gru"], ["rnn"]):  # a class already
        return None
    if len(steps) < (2 if any(step.members for step in steps) else 4):
        return None
    inputs, outputs = inputs_of(steps), flow.outputs_of(steps)
    if not 0 < len(inputs) <= _MOST_INPUTS or len(outputs) > _MOST_OUTPUTS or not flow.owns_its_tensors(steps):
        return None
    kind = _kind(steps, meetings[-1], inputs, scope, flow)
    if kind is None:
        return None
    outputs.sort(key=lambda value: (value.dtype.kind != "f", isinstance(value, Variable)))
    names = variable_names([flow.input_name(value, steps) for value in inputs])
    named = _with_shortcut_named(steps, meetings[-1])
    return _calling(block(kind, _stem(kind), named, dict(zip(inputs, names)), outputs), steps, scope, outputs, flow)


def _calling(layer: Layer, steps: list[Step], scope: Scope | None, outputs: list[Placeholder], flow: Flow) -> Step:
    inputs = inputs_of(steps)
    hints = [flow.hints[value] for value in outputs]
    return Step(
        tuple(outputs),
        call("{}", layer, *inputs),
        layer.stem,
        tuple(hints) if layer.stem == "cell" else (layer.stem, *hints[1:]),
        layer if len(inputs) == len(outputs) == 1 else None,
        scope,
        None if layer.stem == "cell" else layer_name(scope),
        places=places_of(steps),
    )


# Names


def _floats(values: Sequence[Placeholder]) -> set[Placeholder]:
    return {value for value in values if value.dtype.kind == "f"}


def _class_name(scope: Scope | None) -> str:
    return word(type(scope.module).__name__) if scope else "Sequential"


def _kind(steps: list[Step], meeting: Step, inputs: list[Placeholder], scope: Scope | None, flow: Flow) -> str | None:
    """A name for the class of a block whose branches last meet in `meeting`, or None if it is only a fragment."""
    own, around = _class_name(scope), _class_name(scope and scope.parent)
    if own not in _GENERIC:
        return own if own[:1].isalpha() else "Block"
    if len(_floats(inputs)) > 1:
        if flow.has_twins(steps) and (own == "gModule" or around not in _GENERIC):
            return f"{around}Cell" if around not in _GENERIC and around[:1].isalpha() else "Cell"
        return "Block" if own == "gModule" else None
    if own in _TABLES:
        return None
    if meeting.kind != "total":
        return "ConcatBlock" if meeting.kind == "joined" else "Block"
    if inputs[0] in meeting.inputs:
        return "ResidualBlock"
    before, after = (prod(map(example, value.shape[2:])) for value in (inputs[0], meeting.targets[0]))
    if after > before:
        return "UpsamplingBlock"
    if any(step.kind == "pool" for step in steps):
        return "DownsamplingBlock"
    return "ProjectionBlock" if sum(inputs[0] in step.inputs for step in steps if step.members) > 1 else "ResidualBlock"


def _stem(kind: str) -> str:
    """What an attribute that holds such a block is called."""
    for ending in "Block", "Cell":
        if kind.endswith(ending):
            return ending.lower()
    return identifier(kind.removeprefix("Spatial"), "block")


def _with_shortcut_named(steps: list[Step], meeting: Step) -> list[Step]:
    """Of two branches that are added, the one with fewer weights is the shortcut."""
    branches = [step for step in steps if step.layer and step.members and step.targets[0] in meeting.inputs]
    if meeting.kind != "total" or len(branches) != 2 or branches[0].inputs != branches[1].inputs:
        return steps
    short, long = sorted(branches, key=lambda step: len(tensors_of(step)))
    if long.kind != "branch" or short.name or len(tensors_of(short)) == len(tensors_of(long)):
        return steps
    return [replace(step, name="shortcut") if step is short else step for step in steps]
