"""`verify`: picks the comparison that fits what was given."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from nn.core import Criterion, Module
from nn.core.nested import summary
from nn.errors import ArgumentError, printable
from nn.io import load, pick_network
from nn.io.networks import members, refusing_damage
from nn.t7.paths import key_path
from nn.testing.causes import model_causes
from nn.testing.compare import FLOOR, is_informative
from nn.testing.hooks import Keys
from nn.testing.ports import is_port, port_report
from nn.testing.reference import Reference, Settings, mode_in_words, read_reference
from nn.testing.replay import Replay
from nn.testing.report import Report, omissions
from nn.testing.stored import stored_report


def verify(
    model: Any,
    reference: Any = None,
    *,
    key: str | None = None,
    layers: Mapping[Any, Any] | None = None,
    tolerance: float | None = None,
    floor: float = FLOOR,
    mode: str | None = None,
    single_sample_uses_running_stats: bool | None = None,
) -> Report:
    """Compares a model with what Torch7 computed. The model does not change.

    A difference gives a false report, and nothing to compare raises an error.

    Args:
        model: A module, a criterion, a checkpoint table or the path of one. Or your own port: a PyTorch module, an
            .onnx file, any callable, or a .py file whose `load()` gives one.
        reference: The path of a capture, or a mapping with at least `input` and `output`. Without one, the activations
            that were saved inside the model are replayed.
        key: Picks a network in a checkpoint, such as `protos.rnn`.
        layers: For a port, maps the capture's paths to its own layers, as in `{"2.1": "conv3"}`. Without it, layers
            are paired by their values.
        tolerance: The error allowed, as a share of a tensor's largest element. The default depends on the type.
        floor: A smaller tensor counts as this large.
        mode: "evaluate", "training" or "saved", in place of the reference's.
        single_sample_uses_running_stats: Whether batch norm in training mode uses its running statistics on a batch of
            one, as nn has since August 2017.
    """
    settings = Settings(tolerance, floor, mode, single_sample_uses_running_stats)
    expected = None if reference is None else read_reference(reference)
    is_path = isinstance(model, (str, os.PathLike))
    if is_port(model):
        if expected is None:
            raise ArgumentError("a port needs a reference to be compared with: `t7 capture` makes one")
        if key is not None or single_sample_uses_running_stats is not None:
            raise ArgumentError("key and the batch-of-one rule apply to a Torch7 model, and not to a port")
        report = port_report(model, expected, layers or {}, settings)
    elif layers:
        raise ArgumentError("layers are mapped only for a port. Those of a Torch7 model are all compared")
    else:
        content = load(model) if is_path else model
        network = _network(content, key, expected.model_key if expected else None)
        with refusing_damage():
            report = _replay_report(network, expected, settings) if expected else stored_report(network, settings)
    if expected and report and not is_informative(expected.output, report.tolerance):
        report.notes.append("Torch7's output is empty, all but zero or not finite, so a match with it says little.")
    if is_path:
        report.model = os.fsdecode(model)
    require_comparison(report, "`t7 capture` gives a script that records a reference in Torch7")
    return report


def assert_matches(model: Any, reference: Any = None, **options: Any) -> Report:
    """As `verify`, but a difference raises AssertionError, with the report as its message.

    Args:
        model, reference, **options: As for `verify`.
    """
    __tracebackhide__ = True
    return raise_if_different(verify(model, reference, **options))


def raise_if_different(report: Report) -> Report:
    __tracebackhide__ = True
    if not report:
        raise AssertionError(str(report))
    return report


def _network(content: Any, key: str | None, recorded: Keys | None) -> Any:
    """The module at `key`, or else the one that the reference names, or else the only one."""
    if key is None:
        found = content
        for part in recorded or ():
            found = dict(members(found)).get(part)
        if recorded and not isinstance(found, Module) and not isinstance(content, Module):
            raise ArgumentError(
                f"the reference is of the network at {key_path(recorded)}, and the model has none there"
            )
        content = found if isinstance(found, Module) else content
    return content if key is None and isinstance(content, Criterion) else pick_network(content, key)


def _replay_report(network: Any, reference: Reference, settings: Settings) -> Report:
    replay = Replay(network, reference, settings)
    conditions = [
        f"{replay.kind.dtype} on the GPU" if replay.kind.device == "cuda" else str(replay.kind.dtype),
        mode_in_words(settings.mode or reference.mode),
        f"input {summary(reference.input)}",
    ]
    report = Report(network.typename(), reference.name, replay.tolerance, conditions, replay.rows())
    report.notes = list(reference.notes)
    if not report:
        report.causes = model_causes(replay, report)
    return report


def require_comparison(report: Report, advice: str) -> None:
    if all(row.status == "unchecked" for row in report.rows):
        sentences = [f"nothing in {report.model} can be compared with {report.reference}.", *omissions(report), advice]
        raise ArgumentError(printable(" ".join(sentences)))
