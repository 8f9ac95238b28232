"""What a recorded forward pass does not show of how Torch7 trains a model."""

from __future__ import annotations

from collections.abc import Callable, Collection
from math import inf
from typing import Any, NamedTuple

from nn.contrib.dpnn import MaskingDropout, SpatialUniformCrop
from nn.contrib.nce import NCEModule
from nn.contrib.recurrent.rnn.layers import LazyDropout, MaskZero
from nn.contrib.recurrent.rnn.steps import NormStabilizer
from nn.contrib.reinforce import CategoricalEntropy, Reinforce
from nn.contrib.style_transfer import NoiseFill, SpatialCircularPadding, TotalVariation
from nn.contrib.w2nn import AuxiliaryLossTable
from nn.core import Module
from nn.core.module import named_modules
from nn.core.objects import StoredMethod
from nn.core.recording import overrides
from nn.export.names import word
from nn.graph import ModuleFromCriterion
from nn.modules import containers, simple, table, transfer
from nn.t7.paths import listed
from nn.t7.traverse import copy_graph
from nn.torch import Tensor
from nn.trace import Constant, Graph


class _Gap(NamedTuple):
    classes: Any
    text: str
    applies: Callable[[Any], Any] = lambda module: True


_MOST_PLACES = 8
_BACKWARD_METHODS = (
    "backward", "backwardUpdate", "updateGradInput", "accGradParameters", "accUpdateGradParameters", "updateParameters",
    "gradient", "parameter_gradients",
)  # fmt: skip
_INEXACT = "Torch7's gradient is not quite the derivative, and PyTorch's is"
_GAPS = (
    _Gap(
        (simple.L1Penalty, TotalVariation, NormStabilizer, CategoricalEntropy),
        "Torch7 adds the gradient of a penalty; add that penalty to your loss",
    ),
    _Gap((simple.WhiteNoise, MaskingDropout), "Torch7 draws noise in training, and this model does not"),
    _Gap(Reinforce, "Torch7 draws actions in training and learns from a reward; see torch.distributions"),
    _Gap(NCEModule, "Torch7 trains it on a sample of the classes, and this model is the whole softmax"),
    _Gap(SpatialUniformCrop, "Torch7 crops at random in training, and this model always crops the centre"),
    _Gap(AuxiliaryLossTable, "Torch7 gives every entry in training, and this model always gives one"),
    _Gap(LazyDropout, "Torch7 shares one mask among steps or samples, and this model does not", lambda m: m.p > 0),
    _Gap(simple.Kmeans, "Torch7 moves the centres by a rule of its own, and this model leaves them"),
    _Gap(simple.IndexLinear, "Torch7 updates it by rules of its own, and this model by its gradient"),
    _Gap(simple.SparseLinear, "Torch7 adds weightDecay; give that to your optimizer", lambda m: m.weightDecay),
    _Gap(
        simple.LookupTable,
        "Torch7 shrinks the stored rows to maxNorm, and this model only its output",
        lambda m: m.maxNorm,
    ),
    _Gap(
        (containers.WeightNorm, simple.LinearWeightNorm),
        "it is in evaluate mode, so this model has its weight and not v and g; call training() first to get those",
        lambda m: m.train is False,
    ),
    _Gap(MaskZero, "Torch7 lets masked rows add to the parameters' gradients, and this model does not"),
    _Gap(ModuleFromCriterion, "Torch7 gives the target no gradient; detach it if it needs none"),
    _Gap((SpatialCircularPadding, NoiseFill), _INEXACT),
    _Gap(simple.Normalize, _INEXACT, lambda m: (m.p < 2 or m.p == inf) and m.eps > 1e-10),
    _Gap(table.PairwiseDistance, _INEXACT, lambda m: 1 < m.norm < 2),
    _Gap(
        Module,
        "this model takes the derivative of its forward pass, whatever its own backward pass computes",
        lambda m: overrides(m, *_BACKWARD_METHODS),
    ),
    _Gap(transfer.ELU, _INEXACT, lambda m: m.alpha < 0),
)


def training_gaps(model: Module, parameter_readers: Collection[Module] = ()) -> list[str]:
    """A sentence for each class in the model that trains differently in PyTorch."""
    found = (
        f"{word(type(module).__name__)} trains differently: {gap.text}."
        for _, module in named_modules(model)
        for gap in _GAPS
        if isinstance(module, gap.classes) and gap.applies(module)
    )
    frozen = (
        f"{word(type(module).__name__)} trains differently: its Lua takes a parameter as a number, which stays fixed."
        for module in parameter_readers
    )
    return [*dict.fromkeys([*found, *frozen]), *_replaced_methods(model)]


def _stored_methods(module: Any) -> list[str]:
    return sorted(name for name, field in vars(module).items() if isinstance(field, StoredMethod))


def _replaced_methods(model: Module) -> list[str]:
    """A sentence for each class whose layers have Lua functions of their own, as scripts gave them to freeze them."""
    places: dict[tuple[str, str], list[str]] = {}
    for keys, module in named_modules(model):
        if methods := _stored_methods(module):
            place = ".".join(word(str(key)) for key in keys) or "the top"
            places.setdefault((word(type(module).__name__), ", ".join(map(word, methods))), []).append(place)
    return [
        f"{name} at {listed(where, _MOST_PLACES)} had a Lua function in place of {methods}, and this model has not. "
        "If that froze it, call requires_grad_(False) on its parameters."
        for (name, methods), where in places.items()
    ]


def freeze_untrained(graph: Graph, model: Module) -> None:
    """Unmarks the weights that the model does not train, such as the kernels inside a local normalisation."""
    twin = copy_graph(model, lambda value: value)  # `parameters` makes the gradients that are missing
    for _, module in named_modules(twin):
        for name in _stored_methods(module):
            del vars(module)[name]
    owned = [tensor for module in twin.listModules() for tensor in module.own_parameters().values()]
    trained = {tensor.layout()[0] for tensor in [*twin.parameters()[0], *owned]}
    for value in (value for node in graph.nodes for value in node.inputs):
        if isinstance(value, Constant) and isinstance(value.source, Tensor):
            value.trainable &= value.source.layout()[0] in trained
