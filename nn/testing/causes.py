"""What may explain a difference. Each cause is found by trying it, or by comparing fields, and not guessed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from nn.core import named_modules
from nn.testing.compare import host_array
from nn.testing.hooks import dotted, held_modules
from nn.testing.reference import Call, Settings
from nn.testing.replay import Replay
from nn.testing.report import Report, Row
from nn.torch import Tensor

_BATCH_OF_ONE = (
    "the batch-of-one rule. Since August 2017, Torch7's batch norm in training mode uses its running statistics on "
    "a single sample. Everything matches with that rule {}."
)
_RULE_OPTIONS = {
    True: "on: pass --batch-of-one, or single_sample_uses_running_stats=True",
    False: "off: pass --no-batch-of-one, or single_sample_uses_running_stats=False",
}


def model_causes(replay: Replay, report: Report) -> list[str]:
    def rerun(settings: Settings) -> list[Row]:
        return Replay(replay.model, replay.reference, settings).rows()

    model, settings = replay.prepared(), replay.settings
    modal = [module for _, module in named_modules(model) if getattr(module, "mode_group", None)]
    rules = {m.single_sample_uses_running_stats for m in modal if m.mode_group == "batch_norm" and m.train}
    for rule in rules:
        if _all_match(rerun(replace(settings, single_sample_uses_running_stats=not rule))):
            return [_BATCH_OF_ONE.format(_RULE_OPTIONS[not rule])]
    causes = mode_causes(settings, rerun) if modal else []
    return causes or _field_causes(model, replay, report) or _rounding(report)


def mode_causes(settings: Settings, rerun: Callable[[Settings], list[Row]]) -> list[str]:
    for mode in "evaluate", "training":
        if _all_match(rerun(replace(settings, mode=mode))):
            return [f'the mode. Everything matches in {mode} mode: pass --mode {mode}, or mode="{mode}".']
    return []


def _all_match(rows: list[Row]) -> bool:
    return not any(row.failed for row in rows)


def _field_causes(model: Any, replay: Replay, report: Report) -> list[str]:
    first = report.first_divergence
    path = first.path if first and first.section in ("layer", "output") else None
    calls = (call for call in replay.reference.calls if dotted(call.keys) == path)
    modules = (module for keys, module in held_modules(model) if dotted(keys) == path)
    call, module = next(calls, None), next(modules, None)
    changes = list(_changes(module, call, replay.same_type)) if call and module else []
    return [f"it is not the layer that Torch7 ran: {'; '.join(changes)}."] if changes else []


def _changes(module: Any, call: Call, same_type: bool) -> Iterator[str]:
    fields = module.fields()
    for name, theirs in call.fields.items():
        ours = fields.get(name)
        if isinstance(ours, Tensor) and isinstance(theirs, (int, float)):
            elements = host_array(ours).astype(float)
            rounding = (1e-11 if same_type else 1e-6) * abs(elements).sum()
            if not abs(elements.sum() - theirs) <= rounding:
                yield f"its {name} holds other values"
        elif isinstance(ours, (int, float)) and ours != theirs and (name != "train" or module.mode_group):
            yield f"{name} is {str(ours).lower()}, and was {str(theirs).lower()}"


def _rounding(report: Report) -> list[str]:
    if any(row.status == "differs" for row in report.rows):
        return []
    return ["rounding that grows from layer to layer, since each is right alone. A capture with --type double tells."]
