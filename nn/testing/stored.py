"""A model against the activations that Torch7 left inside it, from the last time that it ran.

The input was not saved, so the model runs on `UNKNOWN` until some layer's stored output takes its place. From there
each layer is compared with its stored output, which is then handed on. Where that was overwritten or cleared, the
layer's own result is handed on, and the next comparison answers for both layers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nn.contrib.recurrent.rnn.sequencers import AbstractSequencer
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent
from nn.contrib.recurrent.state import Remembering
from nn.core import Container, Module, ViewLayer
from nn.core.buffers import emptied
from nn.core.nested import leaves, map_tensors, tensors
from nn.errors import ArgumentError, DeviceError, Error, UnsupportedError
from nn.graph import gModule
from nn.modules.transfer import LogSoftMax, SoftMax
from nn.ops.generator import seeded, stream_position
from nn.testing.compare import (
    Difference,
    Tolerance,
    compare,
    converted,
    default_tolerance,
    host_array,
    magnitude,
    reshaped_like,
    shape_of,
)
from nn.testing.hooks import CallKey, Frame, dotted, force_output, forward_hook, held_modules, kind_of_model
from nn.testing.reference import Settings, mode_in_words
from nn.testing.report import Report, Row, assign_status
from nn.torch import Storage, Tensor
from nn.torch.types import KINDS

UNKNOWN = "unknown"

NO_INPUT = "its input was not stored"
CLEARED = "its output was cleared"
OVERWRITTEN = "its output was overwritten in place, or by a later call"
MASKED = "parts of it are zeros, as when a loss masks the output in place"
APPROXIMATE = "it is off by as much as the approximate exponential that nn used until 2016"
NEEDS_LUA = "it needs Lua code that has no port"
RANDOM = "it is random"
STATEFUL = "it is recurrent, and its earlier state is gone"
UPDATED = "its weights seem updated since"

_SAMPLE = 200
_APPROXIMATION = Tolerance(1e-4)


def stored_report(model: Any, settings: Settings) -> Report:
    if not isinstance(model, Module):
        raise ArgumentError("a criterion keeps no input, so it needs a reference to be compared with")
    usual = default_tolerance(_precision(model))
    tolerance = Tolerance(usual if settings.tolerance is None else settings.tolerance, settings.floor)
    # A model is often put in another mode between its last run and being saved.
    is_modal = any(getattr(module, "mode_group", None) for _, module in held_modules(model))
    modes = [settings.mode] if settings.mode else ["saved", "evaluate", "training"] if is_modal else ["saved"]
    tries = []
    for mode in modes:
        tries.append((mode, _StoredRun.of(model, replace(settings, mode=mode), tolerance)))
        if all(row.status == "ok" or row.note == NO_INPUT for row in tries[-1][1].rows):
            break
    mode, walk = min(tries, key=lambda pair: pair[1].rank())
    walk.excuse_updates()
    conditions = [str(walk.kind.dtype), mode_in_words(mode)]
    report = Report(model.typename(), "its stored activations", tolerance, conditions, walk.rows)
    weighted = [step.row for step in walk.steps if _has_weights(step.module)]
    if not report:
        report.notes = ["A layer that was edited or trained after the model last ran differs too. A capture tells."]
    elif weighted and all(row.status == "unchecked" for row in weighted):
        report.notes = ["No layer with weights could be checked, so this says little. A capture checks them all."]
    return report


@dataclass
class _Step:
    """A layer, and its row."""

    row: Row
    module: Any


@dataclass
class _StoredRun:
    """One run of a copy of the model."""

    model: Any
    tolerance: Tolerance
    overwritten: Collection[CallKey]
    steps: list[_Step] = field(default_factory=list)
    groups: list[list[_Step]] = field(default_factory=list)
    """The layers that each comparison answers for."""
    waiting: dict[Storage, list[_Step]] = field(default_factory=dict)
    """The layers that have not been compared yet, by the memory that holds what they led to."""
    outputs: dict[CallKey, dict[Storage, int]] = field(default_factory=dict)
    """The storages of each call's output, with their versions at the time."""
    last_calls: dict[Any, CallKey] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kind = kind_of_model(self.model, KINDS["Float"])
        modules = [module for _, module in held_modules(self.model)]
        self.stored = {module: self._copied(getattr(module, "output", None)) for module in modules}
        self.trained = {module for module in modules if _has_weights(module) and _storages(module.gradInput)}
        self.last = {module for module in modules if getattr(module, "output", None) is self.model.output}
        for module in modules:
            if isinstance(module, (ViewLayer, Container)):  # or pointing it at a tensor again would count as a write
                module.output = emptied(module.output)

    @property
    def rows(self) -> list[Row]:
        return [step.row for step in self.steps]

    @classmethod
    def of(cls, model: Any, settings: Settings, tolerance: Tolerance) -> _StoredRun:
        """Runs twice, because only a whole run shows which outputs are overwritten later."""
        scout = cls(settings.applied(model, "saved"), tolerance, ()).run()
        lost = {place for place, seen in scout.outputs.items() if any(s.version != v for s, v in seen.items())}
        lost |= scout.outputs.keys() - set(scout.last_calls.values())
        return cls(settings.applied(model, "saved"), tolerance, lost).run()

    def run(self) -> _StoredRun:
        with seeded(0), forward_hook(self._visit):
            self.model.forward(UNKNOWN)
        listed = {row.path for row in self.rows}  # a row answers for whatever its layer holds
        for keys, module in held_modules(self.model):
            is_listed = any(dotted(keys[:length]) in listed for length in range(len(keys) + 1))
            if not is_listed and module not in self.last_calls and isinstance(module, Module) and not module.modules:
                note = "the module that holds it did not run it"
                self.steps.append(_Step(Row("layer", dotted(keys), module.label(), "", "unchecked", note=note), module))
        assign_status(self.rows, self.tolerance)
        return self

    def rank(self) -> tuple[int, int]:
        return sum(row.failed for row in self.rows), -sum(row.status == "ok" for row in self.rows)

    def excuse_updates(self) -> None:
        """A file saved after a training step holds newer weights than activations, in most layers at once."""
        trained = [group for group in self.groups if any(step.module in self.trained for step in group)]
        exact = Tolerance(self.tolerance.relative / 10)
        unchanged = [group for group in trained if group[-1].row.error and exact.allows(group[-1].row.error)]
        if 2 * len(unchanged) < len(trained):
            for row in (step.row for group in trained for step in group):
                if row.failed and not row.problem:
                    row.status, row.note = "unchecked", UPDATED

    def _copied(self, value: Any) -> Any:
        return converted(value, self.kind.device, self.kind.dtype)

    def _visit(self, frame: Frame, input: Any, run: Callable[[], Any]) -> Any:
        if not all(isinstance(caller, Container) for caller in frame.callers):
            return run()  # the helpers inside a layer need not work as Lua's did
        first_inner, read = len(self.outputs), _storages(input)
        output, obstacle = self._computed(frame, input, run)
        inner = {storage for seen in list(self.outputs.values())[first_inner:] for storage in seen}
        only_hands_on = len(self.outputs) > first_inner and not obstacle and inner.issuperset(_storages(output))
        if not only_hands_on:
            row = Row("layer", dotted(frame.keys), frame.module.label(), "", "unchecked", location=frame.location)
            row.call = frame.turn + 1
            self.steps.append(_Step(row, frame.module))
            group = [*self._waiting_for(inner or _sources(frame.module, read, output)), self.steps[-1]]
            output = self._passed(frame, row, obstacle) if obstacle else self._checked(frame, group, input, output)
        self.last_calls[frame.module] = frame.place
        self.outputs[frame.place] = {storage: storage.version for storage in _storages(output)}
        return output

    def _computed(self, frame: Frame, input: Any, run: Callable[[], Any]) -> tuple[Any, str | None]:
        """The module's output or the error that it raised, or else why it cannot be replayed."""
        module, position = frame.module, stream_position()
        children = module.modules if isinstance(module, Container) else ()
        if _is_recurrent(module):
            return None, STATEFUL
        if _is_unknown(input) and not children:
            return None, NO_INPUT
        if isinstance(module, gModule) and input is UNKNOWN and (module.nInputs or 1) > 1:
            run = partial(module.updateOutput, [UNKNOWN] * (module.nInputs or 1))
        try:
            return run(), RANDOM if position != stream_position() and not children else None
        except DeviceError:
            raise
        except Error as error:
            for child in children:  # each may hold layers that feed one another
                if child not in frame.inner_calls:
                    child.updateOutput(UNKNOWN)
            if isinstance(error, UnsupportedError):
                return None, NEEDS_LUA
            return (None, NO_INPUT) if children else (error, None)

    def _stored(self, frame: Frame, row: Row) -> tuple[Any, str | None]:
        """The stored output, and why it is not this call's, if it is not."""
        stored = self.stored.get(frame.module)
        if not magnitude(stored):
            return stored, CLEARED
        row.shape = shape_of(stored)
        return stored, OVERWRITTEN if frame.place in self.overwritten else None

    def _passed(self, frame: Frame, row: Row, obstacle: str) -> Any:
        """What follows a layer that cannot be replayed: its stored output, if that is sound."""
        module, (stored, lost) = frame.module, self._stored(frame, row)
        row.note = CLEARED if lost == CLEARED and obstacle == NO_INPUT else obstacle
        if lost:
            return map_tensors(lambda _: UNKNOWN, stored) or UNKNOWN
        for tensor in tensors(module.output) if getattr(module, "inplace", False) else ():
            tensor.writable()  # it did not run, but in Lua it wrote here
        return force_output(module, UNKNOWN, module.output, self._copied(stored))

    def _checked(self, frame: Frame, group: list[_Step], input: Any, output: Any) -> Any:
        """Compares the last layer of a group, or leaves that to a later one. Gives what follows it."""
        module, row = frame.module, group[-1].row
        stored, lost = self._stored(frame, row)
        if isinstance(output, Error):
            if lost:
                return self._passed(frame, row, lost)
            self._settle(group, None, Difference(problem=output.message))
            return self._copied(stored)
        if lost:
            row.note = lost
            if lost == OVERWRITTEN or set(_storages(output)).isdisjoint(_storages(input)):
                self.waiting.update(dict.fromkeys(_storages(output), group))
            return output
        stored = reshaped_like(stored, output)  # some containers resize their modules' outputs
        difference = compare(output, stored, self.tolerance.floor, same_type=False)
        differs = not self.tolerance.allows(difference)
        if differs and module in self.last and _is_masked(output, stored, self.tolerance):
            row.note = MASKED
        elif differs and isinstance(module, (SoftMax, LogSoftMax)) and _APPROXIMATION.allows(difference):
            row.note = APPROXIMATE
        else:
            self._settle(group, output, difference)
        return force_output(module, input, output, self._copied(stored))

    def _waiting_for(self, storages: Collection[Storage]) -> list[_Step]:
        steps = {id(step): step for storage in storages for step in self.waiting.get(storage, ())}
        return list(steps.values())

    def _settle(self, group: list[_Step], output: Any, difference: Difference) -> None:
        for step in group:
            if step.row.error is None:
                step.row.status, step.row.error = "ok", difference
                step.row.note = None if step is group[-1] else f"through {group[-1].row.place or 'the model'}"
        self.groups.append(group)
        for storage in _storages(output):
            self.waiting.pop(storage, None)


def _storages(value: Any) -> list[Storage]:
    return [tensor.layout()[0] for tensor in tensors(value) if tensor.shape]


def _sources(layer: Any, read: list[Storage], output: Any) -> list[Storage]:
    """Those of the input's storages that bear on the output. A layer that picks from a table drops the rest."""
    given = _storages(output)
    return given if given and set(given) <= set(read) and not getattr(layer, "inplace", False) else read


def _is_unknown(value: Any) -> bool:
    return any(leaf is UNKNOWN for leaf in leaves(value))


def _is_recurrent(module: Any) -> bool:
    """Whether it starts from the state in which an earlier call ended."""
    parts = [module] if isinstance(module, Container) else [part for _, part in held_modules(module)]
    return any(
        isinstance(part, (AbstractRecurrent, AbstractSequencer))
        or (isinstance(part, Remembering) and part.hasMemory())
        or any(getattr(part, name, None) for name in ("remember_states", "rememberStates"))
        for part in parts
    )


def _has_weights(module: Any) -> bool:
    return isinstance(module, Module) and bool(module.own_parameters())


def _is_masked(output: Any, stored: Any, tolerance: Tolerance) -> bool:
    """Whether the two agree but for zeros in the stored one."""
    if not (isinstance(output, Tensor) and isinstance(stored, Tensor) and output.shape == stored.shape):
        return False
    ours, theirs = host_array(output), host_array(stored)
    return tolerance.allows(compare(np.where(theirs == 0, 0, ours), theirs, tolerance.floor, same_type=False))


def _precision(model: Module) -> str:
    """How exact the activations are. A double may have been cast from a float, or once been saved as short text."""
    outputs = [host_array(x) for x in tensors([getattr(module, "output", None) for _, module in held_modules(model)])]
    sample = np.concatenate([np.zeros(1), *[x.flat[:: 1 + x.size // _SAMPLE] for x in outputs]])
    with np.errstate(over="ignore"):
        is_short = (sample == sample.astype("float32")) | (sample == [float(f"{x:.9g}") for x in sample])
    return "float32" if (is_short | np.isnan(sample)).all() else "float64"
