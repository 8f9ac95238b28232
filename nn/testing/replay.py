"""Runs a model as Torch7 ran it, and compares.

With a capture it runs twice. The first run is the model's own. In the second, each module's output is compared and
then replaced by Torch7's, so that every layer gets Torch7's input and answers only for itself.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from nn.core import Container, Criterion, Module
from nn.core.nested import tensors
from nn.core.objects import CLASSES
from nn.errors import DeviceError, Error, MissingPackageError, UnsupportedError
from nn.ops import fast
from nn.ops.generator import seeded, stream_position
from nn.testing.compare import Difference, compare, converted, magnitude, reshaped_like, shape_of
from nn.testing.hooks import CallKey, Frame, Keys, dotted, force_output, forward_hook, kind_of_model, parameter_owners
from nn.testing.reference import Call, Reference, Settings
from nn.testing.report import Row, assign_status
from nn.torch import manualSeed
from nn.torch.types import kind_of

_CANNOT_RUN = (UnsupportedError, DeviceError, MissingPackageError)
"""Errors that say nothing about the numbers."""


@dataclass
class _Pass:
    """What one forward pass left."""

    model: Any
    input: Any
    output: Difference = field(default_factory=Difference)
    layers: dict[CallKey, Difference] = field(default_factory=dict)
    frames: dict[CallKey, Frame] = field(default_factory=dict)
    random: set[CallKey] = field(default_factory=set)
    """The layers that drew their numbers on a GPU in Lua."""


class Replay:
    """One model against one reference."""

    def __init__(self, model: Any, reference: Reference, settings: Settings) -> None:
        self.model, self.reference, self.settings = model, reference, settings
        self.calls = {(call.keys, call.turn): call for call in reference.calls}
        self.folded: set[Keys] = set()
        recorded = "float32" if reference.kind.dtype == "float16" else reference.kind.dtype
        own = kind_of_model(model, kind_of(recorded, "cpu"))
        self.kind = kind_of(recorded, own.device) if reference.cast else own
        self.same_type = self.kind.dtype == recorded
        self.tolerance = settings.tolerance_for(reference, self.kind.dtype)

    def rows(self) -> list[Row]:
        with seeded(self.reference.seed), fast.disabled():
            alone = self._forward(forced=True) if self.calls else None
            if alone and self._fold(alone):
                alone = self._forward(forced=True)
            whole = self._forward(forced=False)
            last = alone or whole
            rows = assign_status(self._forward_rows(whole, alone), self.tolerance)
            obstacle = "the GPU's random numbers cannot be repeated" if last.random else None
            if any(row.failed for row in rows):
                obstacle = "the forward pass differs"
            if obstacle:
                return rows + skipped_rows(self.reference, obstacle)
            # After the forced pass every ReLU and maximum has decided as in Lua, however close the call was.
            return rows + assign_status(self._gradient_rows(last) + self._state_rows(last.model), self.tolerance)

    def _given(self, value: Any) -> Any:
        return converted(value, self.kind.device, None if self.same_type else self.kind.dtype)

    def _compare(self, got: Any, want: Any, floor: float = 0) -> Difference:
        return compare(got, want, max(floor, self.tolerance.floor), same_type=self.same_type)

    # Forward

    def prepared(self) -> Any:
        """A copy of the model, in the mode and of the type that it is run in."""
        model = self.settings.applied(self.model, self.reference.mode)
        return model.type(self.kind.tensor_name) if self.reference.cast else model

    def _forward(self, *, forced: bool) -> _Pass:
        model = self.prepared()
        result = _Pass(model, self._given(self.reference.input))

        def visit(frame: Frame, input: Any, run: Callable[[], Any]) -> Any:
            call = self.calls.get(frame.place)
            if call is None:
                return run()
            result.frames[frame.place] = frame
            position, output = stream_position(), None
            try:
                output = run()
                difference = self._compare(output, call.output)
            except Error as error:
                if not forced or isinstance(error, _CANNOT_RUN):
                    raise
                difference = Difference(problem=error.message)
            result.layers[frame.place] = difference
            drew = not frame.inner_calls and position != stream_position()
            if drew and self.reference.kind.device == "cuda":
                result.random.add(frame.place)
            elif not forced:
                return output
            return force_output(frame.module, input, output, self._given(call.output))

        rest = [self._given(self.reference.target)] if isinstance(model, Criterion) else []
        manualSeed(self.reference.seed)
        try:
            with forward_hook(visit):
                result.output = self._compare(model.forward(result.input, *rest), self.reference.output)
        except _CANNOT_RUN:
            raise
        except Error as error:
            result.output = Difference(problem=str(error))
        return result

    def _fold(self, alone: _Pass) -> bool:
        """Forgets the calls inside each layer that works in another way than Lua's, so that it is compared whole."""
        frames = {keys: frame for (keys, _), frame in alone.frames.items()}
        for keys, _ in self.calls.keys() - alone.frames.keys():
            frame = frames.get(keys[:-1])
            if frame and keys and not (isinstance(frame.module, Container) and frame.inner_calls):
                self.folded.add(frame.keys)
        self.calls = {
            place: call
            for place, call in self.calls.items()
            if self.folded.isdisjoint(call.keys[:length] for length in range(len(call.keys)))
        }
        return bool(self.folded)

    def _forward_rows(self, whole: _Pass, alone: _Pass | None) -> list[Row]:
        label = "loss" if isinstance(self.model, Criterion) else "output"
        output = Row("output", "", label, shape_of(self.reference.output), error=whole.output)
        if alone is None:
            return [output]
        output.alone = alone.output
        rows, pass_through = [], _pass_through_calls(self.calls.values())
        for place, call in self.calls.items():
            row = self._layer_row(place, call, whole, alone)
            if not call.keys:
                output.status, output.alone, output.note = row.status, row.alone, row.note
            elif call not in pass_through or (row.alone and not self.tolerance.allows(row.alone)):
                rows.append(row)
        return [*rows, output]

    def _layer_row(self, place: CallKey, call: Call, whole: _Pass, alone: _Pass) -> Row:
        row = layer_row(call)
        frame = alone.frames.get(place)
        if frame is None:
            row.status, row.note = "unchecked", "the module that holds it did not run it"
        elif place in alone.random:
            row.status, row.note = "unchecked", "its random numbers were drawn on a GPU"
        else:
            row.label, row.location = frame.module.label(), frame.location
            row.error = whole.layers.get(place, Difference(problem="an earlier layer failed"))
            row.alone = alone.layers[place]
            held = len(getattr(frame.module, "modules", None) or ())
            if held and call.size and held != call.size:
                row.alone = Difference(problem=f"holds {held} modules, Torch7's holds {call.size}")
            if not _is_class(frame.module, call.typename):
                row.note = f"Torch7 has {call.typename} here"
            elif call.keys in self.folded:
                row.note = "compared as a whole"
        return row

    # Backward

    def _gradient_rows(self, forward: _Pass) -> list[Row]:
        reference, model = self.reference, forward.model
        row = Row("gradient", "", "gradInput", shape_of(reference.gradInput))
        try:
            if isinstance(model, Criterion) and reference.gradInput is not None:
                gradient = model.backward(forward.input, self._given(reference.target))
            elif isinstance(model, Module) and reference.gradOutput is not None:
                model.zeroGradParameters()
                gradient = model.backward(forward.input, self._given(reference.gradOutput), reference.scale)
            else:
                return skipped_gradients(reference, "the reference has no gradOutput")
        except UnsupportedError as error:
            return skipped_gradients(reference, str(error))
        except _CANNOT_RUN:
            raise
        except Error as error:
            row.error = Difference(problem=str(error))
            return [row]
        row.error = self._compare(gradient, reference.gradInput)
        rows = self._parameter_rows(model) if reference.gradParameters else []
        return rows if reference.gradInput is None else [*rows, row]

    def _parameter_rows(self, model: Module) -> list[Row]:
        """A row for each layer's gradients, from the output backwards, as they are computed."""
        ours, theirs = model.parameters()[1], self.reference.gradParameters
        if len(ours) != len(theirs):
            problem = f"{len(ours)} tensors, Torch7 has {len(theirs)}"
            return [Row("gradient", "", "gradParameters", shape_of(theirs), error=Difference(problem=problem))]
        owners = parameter_owners(model)
        layers: dict[Any, dict[int, tuple[Any, Any]]] = {}
        for got, want in zip(ours, theirs):  # versions of nn keep the same weights in 2 dimensions or in 4
            layers.setdefault(owners.get(id(got), ((), model)), {})[id(got)] = reshaped_like(got, want), want
        rows = []
        for (keys, module), pairs in reversed(layers.items()):
            ours, theirs = map(list, zip(*pairs.values()))
            # A bias before batch norm has a gradient of pure rounding, so a layer's gradients share one scale.
            error = self._compare(ours, theirs, magnitude(theirs))
            rows.append(Row("gradient", dotted(keys), module.label(), shape_of(theirs).strip("{}"), error=error))
        return rows

    def _state_rows(self, model: Any) -> list[Row]:
        return [
            Row("state", "", str(key), shape_of(want), error=self._compare(model.fields().get(key), want))
            for key, want in self.reference.state.items()
        ]


def _pass_through_calls(calls: Collection[Call]) -> set[Call]:
    """The calls of containers that only hand on their modules' outputs, which the capture stores once."""
    seen: set[Any] = set()
    parents = {call.keys[:-1] for call in calls if call.keys}
    found = set()
    for call in calls:
        if call.keys in parents and seen.issuperset(tensors(call.output)):
            found.add(call)
        seen.update(tensors(call.output))
    return found


def _is_class(module: Any, typename: str) -> bool:
    same_name = module.typename().rpartition(".")[2] == typename.rpartition(".")[2]
    return same_name or type(module) in CLASSES.get(typename, ())


def layer_row(call: Call) -> Row:
    return Row(
        "layer",
        dotted(call.keys),
        call.typename.removeprefix("nn."),
        shape_of(call.output),
        name=call.name,
        call=call.turn + 1,
    )


def skipped_gradients(reference: Reference, reason: str) -> list[Row]:
    """A row that owns up to leaving out the reference's gradients, if it has any."""
    has_any = reference.gradInput is not None or bool(reference.gradParameters)
    return [Row("gradient", "", "gradients", "", "unchecked", note=reason)] if has_any else []


def skipped_rows(reference: Reference, reason: str) -> list[Row]:
    """Rows for all that the reference holds beyond the forward pass."""
    fields = [Row("state", "", str(key), "", "unchecked", note=reason) for key in reference.state]
    return skipped_gradients(reference, reason) + fields
