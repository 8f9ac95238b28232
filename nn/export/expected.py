"""What a model's first layers say about the shape of its input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nn.contrib.recurrent import Sequencer, TemporalAdapter
from nn.contrib.recurrent.sequences import SequenceLayer
from nn.contrib.recurrent.state import Stateful
from nn.core import Module
from nn.core.nested import entries
from nn.graph import gModule
from nn.modules.containers import Parallel, ParallelTable
from nn.torch import Tensor

BATCH = 2  # Torch7 often drops a batch of one, which would pin the export to it


@dataclass(frozen=True)
class Guess:
    """One tensor's sizes. Those that are free are "depth", "side" or "time"."""

    sizes: tuple[Any, ...]


def expected_by(module: Module) -> Any:
    """A guess or a list of them, from the first layer that cares. None stands for what no layer tells."""
    if (sizes := _sample_for(module)) is not None:
        return Guess((BATCH, *sizes))
    if isinstance(module, gModule) and (found := _expected_by_graph(module)):
        return found
    if isinstance(module, ParallelTable):
        parts = list(map(expected_by, module.modules))
        return parts if any(parts) else None
    children = (child for _, child in module.children() if isinstance(child, Module))
    found = next(filter(None, map(expected_by, children)), None)
    if isinstance(module, Parallel) and module.modules:
        sizes = found.sizes if isinstance(found, Guess) else getattr(module.modules[0].output, "shape", ())
        axis = module.inputDimension - 1
        return Guess((*sizes[:axis], len(module.modules), *sizes[axis:])) if sizes else None
    if isinstance(module, (Sequencer, TemporalAdapter)) and isinstance(found, Guess) and "time" not in found.sizes:
        return Guess(("time", *found.sizes) if isinstance(module, Sequencer) else (BATCH, "time", *found.sizes[1:]))
    return found


def _sample_for(layer: Module) -> tuple[Any, ...] | None:
    """The sizes of one sample, by the fields and the names that Torch7's classes have in common."""
    name, weight = layer.typename(), getattr(layer, "weight", None)
    maps = ("depth", "side", "side") if "Volumetric" in name else ("side", "side")
    if "LookupTable" in name:
        return ("time",)
    if "OneHot" in name:
        return ()
    if "Linear" in name and isinstance(weight, Tensor) and weight.dim() == 2:
        return (weight.shape[1],)
    if "running_mean" in layer:
        return (layer["running_mean"].nElement(), *maps[: getattr(layer, "nDim", 4) - 2])
    if (planes := "nOutput" if "InstanceNorm" in name else "nInputPlane") in layer:
        return (layer[planes], *maps)
    if "inputFrameSize" in layer:
        return ("time", layer["inputFrameSize"])
    for field in ("inputSize", "inputsize", "input_dim") if isinstance(layer, Stateful) else ():
        if field in layer:
            return ("time", layer[field]) if isinstance(layer, SequenceLayer) else (layer[field],)
    return None


def _expected_by_graph(graph: gModule) -> Any:
    if (graph.nInputs or 1) == 1:
        return _expected_after(graph.innode)
    selectors = [node for split in _consumers(graph.innode) for node in [split, *_consumers(split)]]
    found = {node.data.selectindex: _expected_after(node) for node in reversed(selectors) if node.data.selectindex}
    return [found.get(place) for place in range(1, len(found) + 1)] if any(found.values()) else None


def _expected_after(start: Any) -> Any:
    """Follows a node's output for as long as nothing else joins it."""
    reached = [start]
    for node in reached:
        if node.data.module is not None and (found := expected_by(node.data.module)):
            return found
        reached += [user for user in _consumers(node) if len(user.data.mapindex) == 2 and user not in reached]
    return None


def _consumers(node: Any) -> list[Any]:
    return [item for key, item in entries(node.children_) if isinstance(key, int)]
