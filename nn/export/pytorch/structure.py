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
from typing import NamedTuple

from nn.export.names import word
from nn.export.pytorch.classes import signature
from nn.export.pytorch.code import Layer, call
from nn.export.pytorch.forward import block, short_name, variable_names
from nn.export.pytorch.steps import Step, Variable, layer_name
from nn.ops import example
from nn.trace import Constant, Placeholder, Scope

_MOST_INPUTS, _MOST_OUTPUTS = 6, 4
_TABLES = ("ConcatTable", "ParallelTable")
_FORKS = (*_TABLES, "Concat", "DepthConcat", "Parallel")
_GENERIC = (*_FORKS, "Sequential", "gModule")


class _Group(NamedTuple):
    """The steps of one call of a module."""

    scope: Scope | None
    items: list[_Group | Step]
    steps: list[Step]


def structured(steps: list[Step], outputs: Sequence[Placeholder]) -> list[Step]:
    """The steps of the outermost `forward`."""
    chains = {step: step.scope.chain()[1:] if step.scope else [] for step in steps}
    root = _grouped(None, steps, chains, 0)
    while len(root.items) == 1 and isinstance(root.items[0], _Group):
        root = root.items[0]
    return _Outliner(root, outputs).contents(root)


def _grouped(scope: Scope | None, steps: list[Step], chains: dict[Step, list[Scope]], depth: int) -> _Group:
    items: list[_Group | Step] = []
    for inner, run in groupby(steps, lambda step: next(iter(chains[step][depth:]), None)):
        inside = list(run)
        items += [_grouped(inner, inside, chains, depth + 1)] if inner else inside
    return _Group(scope, items, steps)


def _tensors(steps: Sequence[Step]) -> tuple[Constant, ...]:
    members = [member for step in steps for member in step.members]
    return tuple(
        x for member in members for x in (member.tensors().values() if isinstance(member, Layer) else [member])
    )


def _class_name(scope: Scope | None) -> str:
    return type(scope.module).__name__ if scope else "Sequential"


def _described(steps: list[Step], meeting: Step, inputs: list[Placeholder]) -> str:
    """A name for the class of a block whose branches last meet in `meeting`."""
    if sum(value.dtype.kind == "f" for value in inputs) > 1 or meeting.hints[0] not in ("total", "joined"):
        return "Block"
    if meeting.hints[0] == "joined":
        return "ConcatBlock"
    if inputs[0] in meeting.inputs:
        return "ResidualBlock"
    before, after = (prod(map(example, value.shape[2:])) for value in (inputs[0], meeting.targets[0]))
    if after > before:
        return "UpsamplingBlock"
    return "DownsamplingBlock" if any(step.hints[0] == "pool" for step in steps) else "ProjectionBlock"


def _with_shortcut_named(steps: list[Step]) -> list[Step]:
    """Of two branches that start from one value, the one with fewer weights is the shortcut."""
    holders = sorted((step for step in steps if _tensors([step])), key=lambda step: -len(_tensors([step])))
    if len(holders) < 2 or holders[0].hints != ("branch",) or len(_tensors(holders[:1])) == len(_tensors(holders[1:2])):
        return steps
    twin = next((step for step in holders[1:] if step.inputs == holders[0].inputs and not step.name), None)
    return [replace(step, name="shortcut") if step is twin else step for step in steps]


class _Outliner:
    def __init__(self, root: _Group, outputs: Sequence[Placeholder]) -> None:
        self._steps = root.steps
        self._hints = {value: hint for step in root.steps for value, hint in zip(step.targets, step.hints)}
        self._last_use = {value: step.places[0] for step in root.steps for value in step.inputs}
        self._last_use.update(dict.fromkeys(outputs, len(root.steps)))
        self._users: dict[Constant, set[int]] = defaultdict(set)
        for step in root.steps:
            for tensor in _tensors([step]):
                self._users[tensor].update(step.places)
        self._twins: dict[tuple[Constant, ...], set[int]] = defaultdict(set)
        """Where groups run that use just these tensors: one module that runs twice, or its clones."""
        pending = [item for item in root.items if isinstance(item, _Group)]
        for group in pending:
            self._twins[_tensors(group.steps)].update(step.places[0] for step in group.steps)
            pending += [item for item in group.items if isinstance(item, _Group)]

    def contents(self, group: _Group) -> list[Step]:
        steps: list[Step] = []
        for item in group.items:
            steps += self._outlined(item) if isinstance(item, _Group) else [item]
        return self._with_repeats_outlined(steps)

    def _outlined(self, group: _Group) -> list[Step]:
        steps = self.contents(group)
        whole = self._sequential(steps, group.scope) or self._block(steps, group.scope)
        if len(steps) == 1:
            steps[0].name = steps[0].name or layer_name(group.scope)
        return [whole] if whole else steps

    def _with_repeats_outlined(self, steps: list[Step]) -> list[Step]:
        """Finds the blocks that have no container of their own, if some of them are alike."""
        runs = list(self._runs(steps))
        blocks = [self._block(run, None) if len(runs) > 1 else None for run in runs]
        counts = Counter(signature(step.layer) for step in blocks if step and step.layer)
        if max(counts.values(), default=0) < 2:
            return steps
        return [step for run, whole in zip(runs, blocks) for step in ([whole] if whole else run)]

    def _runs(self, steps: list[Step]) -> Iterator[list[Step]]:
        """Cuts the steps wherever only one value goes on."""
        alive, start = set(self._ends(steps)[0]), 0
        for end, step in enumerate(steps, 1):
            alive = {value for value in (*alive, *step.targets) if self._last_use.get(value, 0) >= step.places.stop}
            if len(alive) == 1 or end == len(steps):
                yield steps[start:end]
                start = end

    def _ends(self, steps: list[Step]) -> tuple[list[Placeholder], list[Placeholder]]:
        """The values that the steps take from outside, and those that they hand on."""
        made = dict.fromkeys(value for step in steps for value in step.targets)
        taken = dict.fromkeys(value for step in steps for value in step.inputs if value not in made)
        return list(taken), [value for value in made if self._last_use.get(value, 0) >= steps[-1].places.stop]

    def _own_their_tensors(self, steps: list[Step]) -> bool:
        places = range(steps[0].places.start, steps[-1].places.stop)
        tensors = _tensors(self._steps[places.start : places.stop])
        allowed = self._twins[tensors].union(places)
        return all(self._users[tensor] <= allowed for tensor in tensors)

    def _sequential(self, steps: list[Step], scope: Scope | None) -> Step | None:
        layers = [step.layer for step in steps if step.layer and not (step.name and step.members)]
        if len(layers) < max(len(steps), 2) or not all(b.inputs == list(a.targets) for a, b in pairwise(steps)):
            return None
        inputs, outputs = self._ends(steps)
        tensors = _tensors(steps)
        if (
            len(inputs) != 1
            or len(outputs) != 1
            or len(set(tensors)) < len(tensors)
            or not self._own_their_tensors(steps)
        ):
            return None
        if not tensors and not all(layer.forward or "Pad" in layer.kind or "Pool" in layer.kind for layer in layers):
            return None
        around = _class_name(scope and scope.parent)
        stem = "branch" if around in _FORKS else "stage" if any(layer.forward for layer in layers) else "layers"
        members = tuple((str(place), layer) for place, layer in enumerate(layers))
        return self._call(Layer("nn.Sequential", stem, members=members), steps, scope, inputs, outputs)

    def _block(self, steps: list[Step], scope: Scope | None) -> Step | None:
        meetings = [step for step in steps if len({x for x in step.inputs if x.dtype.kind == "f"}) > 1]
        kind = _class_name(scope)
        if len(steps) < (2 if any(step.members for step in steps) else 4) or not meetings or kind in _TABLES:
            return None
        inputs, outputs = self._ends(steps)
        if not 0 < len(inputs) <= _MOST_INPUTS or len(outputs) > _MOST_OUTPUTS or not self._own_their_tensors(steps):
            return None
        outputs.sort(key=lambda value: (value.dtype.kind != "f", isinstance(value, Variable)))
        if kind in _GENERIC:
            kind = _described(steps, meetings[-1], inputs)
        if kind != "Block" and meetings[-1].hints == ("total",):
            steps = _with_shortcut_named(steps)
        stem = short_name(kind, "block") if not kind.endswith("Block") else "block"
        hints = [self._hints.get(value, "x") for value in inputs]
        names = variable_names([hint if hint in ("indices", "size", "length", "h", "c") else "x" for hint in hints])
        layer = block(word(kind), stem, steps, dict(zip(inputs, names)), outputs)
        return self._call(layer, steps, scope, inputs, outputs)

    def _call(
        self,
        layer: Layer,
        steps: list[Step],
        scope: Scope | None,
        inputs: list[Placeholder],
        outputs: list[Placeholder],
    ) -> Step:
        return Step(
            tuple(outputs),
            call("{}", layer, *inputs),
            (layer.stem, *[self._hints[value] for value in outputs[1:]]),
            layer if len(inputs) == len(outputs) == 1 else None,
            scope,
            layer_name(scope),
            places=range(steps[0].places.start, steps[-1].places.stop),
        )
