"""The steps by the calls of the modules that made them, and what each stretch of steps shares with the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from nn.export.pytorch.code import Layer
from nn.export.pytorch.forward import STATES
from nn.export.pytorch.steps import Step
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
