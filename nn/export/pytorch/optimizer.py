"""A run of torch/optim as a PyTorch optimizer that goes on from the same state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import sqrt
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from nn.errors import ArgumentError, ExportError
from nn.export.pytorch.origins import by_parameter
from nn.io.extras import required
from nn.optim.problem import ADAGRAD_EPSILON, settings_of, table_of

if TYPE_CHECKING:
    import torch

_WITHOUT_EQUAL = {
    "nag": "it takes the gradient after moving by the momentum, which no PyTorch optimizer does",
    "lbfgs": "PyTorch's LBFGS has other rules for stopping, and another line search",
    "cg": "PyTorch has no conjugate gradients",
}
# The methods that carry over, with the tensors that tell their states apart.
_KEPT = {
    "sgd": {"dfdx"},
    "adam": {"m", "v"},
    "adamax": {"m", "u"},
    "adadelta": {"paramVariance", "accDelta", "delta"},
    "adagrad": {"paramVariance"},
    "rmsprop": {"m"},
    "asgd": {"ax"},
    "rprop": {"delta", "stepsize"},
}


@dataclass
class Equal:
    """One of PyTorch's optimizers, set up as one of Lua's."""

    name: str
    options: dict[str, Any]
    vectors: dict[str, str]
    """Lua's name for each tensor of the state, by PyTorch's."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The rest of each parameter's state."""
    initial: dict[str, float] = field(default_factory=dict)
    """What a vector starts as, if not 0."""
    corrections: dict[str, Any] = field(default_factory=dict)
    """Further entries of the parameter group, which `_Corrections` acts on."""


def _equal_of(method: str, lua: SimpleNamespace, state: Mapping[str, Any]) -> Equal:
    steps = state.get("t" if method in ("adam", "adamax", "asgd") else "evalCounter") or 0
    counted = {"step": steps}
    rates = {"lr": getattr(lua, "learningRate", 1), "weight_decay": getattr(lua, "weightDecay", 0)}
    decay = {"lr_decay": getattr(lua, "learningRateDecay", 0), "steps": steps}
    if method == "sgd":
        options = {**rates, "momentum": lua.momentum, "dampening": lua.dampening, "nesterov": bool(lua.nesterov)}
        return Equal("SGD", options, {"momentum_buffer": "dfdx"} if lua.momentum else {}, corrections=decay)
    if method in ("adam", "adamax"):
        options = {**rates, "betas": (float(lua.beta1), float(lua.beta2)), "eps": lua.epsilon}
        if method == "adamax":
            return Equal("Adamax", options, {"exp_avg": "m", "exp_inf": "u"}, counted)
        corrections = {**decay, "eps_before_bias_correction": True}
        return Equal("Adam", options, {"exp_avg": "m", "exp_avg_sq": "v"}, counted, corrections=corrections)
    if method == "adadelta":
        options = {**rates, "rho": lua.rho, "eps": lua.eps}
        return Equal("Adadelta", options, {"square_avg": "paramVariance", "acc_delta": "accDelta"}, counted)
    if method == "adagrad":
        options = {**rates, "lr_decay": lua.learningRateDecay, "eps": ADAGRAD_EPSILON}
        return Equal("Adagrad", options, {"sum": "paramVariance"}, counted)
    if method == "rmsprop":
        options = {**rates, "alpha": lua.alpha, "eps": lua.epsilon}
        return Equal("RMSprop", options, {"square_avg": "m"}, counted, initial={"square_avg": lua.initialMean})
    if method == "asgd":
        options = {"lr": lua.eta0, "lambd": lua.lambda_, "alpha": lua.alpha, "t0": lua.t0}
        numbers = {**counted, "eta": state.get("eta_t", lua.eta0), "mu": state.get("mu_t", 1)}
        return Equal("ASGD", options, {"ax": "ax"}, numbers)
    if lua.niter != 1:
        raise ExportError(f"rprop takes niter = {lua.niter} steps a call, and PyTorch one; set it to 1 and loop")
    limits = lua.stepsizemin, lua.stepsizemax
    options = {"lr": lua.stepsize, "etas": (lua.etaminus, lua.etaplus), "step_sizes": limits}
    return Equal("Rprop", options, {"prev": "delta", "step_size": "stepsize"}, counted, {"step_size": lua.stepsize})


def to_pytorch_optimizer(
    net: torch.nn.Module,
    method: str | Callable[..., Any],
    config: Mapping[str, Any] | None = None,
    state: Mapping[str, Any] | None = None,
) -> torch.optim.Optimizer:
    """An optimizer of `torch.optim` whose next steps are those that Lua would have taken.

    Where Lua's rule differs, as in Adam's epsilon and the decay of the learning rate, hooks on the step make up for
    it. `state_dict()` holds all that they need: load it into an optimizer that this function made.

    Args:
        net: The module from `to_pytorch` or `load_into`, already on its device and in its type.
        method: "sgd", "adam", "adamax", "adadelta", "adagrad", "rmsprop", "asgd" or "rprop", or that function of
            `nn.optim`.
        config, state: Lua's tables, which are left as they are. Without a `state`, `config` holds it.
    """
    method = str(getattr(method, "__name__", method)).removeprefix("optim.")
    if method in _WITHOUT_EQUAL:
        raise ExportError(f"{method} has no equal in PyTorch: {_WITHOUT_EQUAL[method]}. nn.optim.{method} can go on")
    if method not in _KEPT:
        raise ExportError(f"{method!r} is not among the optimisers that carry over: {', '.join(_KEPT)}")
    settings, state = settings_of(method, config), table_of("state", config if state is None else state)
    equal = _equal_of(method, settings, state)
    _expect_state_of(method, state, equal.vectors.values())

    def pieces(flat: Any) -> dict[Any, Any]:
        cut = by_parameter(net, flat)
        return {weight: weight.new_tensor(cut[name]) for name, weight in net.named_parameters() if name in cut}

    vectors = {name: pieces(state[key]) for name, key in equal.vectors.items() if hasattr(state.get(key), "shape")}
    if not vectors and method != "sgd":  # whose momentum starts as the first gradient, in both
        vectors = {name: pieces(np.array(equal.initial.get(name, 0))) for name in equal.vectors}
    weights = list(next(iter(vectors.values())) if vectors else pieces(np.array(0)))

    pytorch = required("torch", "A PyTorch optimizer")
    optimizer: torch.optim.Optimizer = getattr(pytorch.optim, equal.name)(weights, **equal.options)
    for weight in weights if vectors else ():
        numbers = {name: pytorch.tensor(value, dtype=pytorch.float32) for name, value in equal.numbers.items()}
        optimizer.state[weight] = numbers | {name: vector[weight] for name, vector in vectors.items()}

    corrections = equal.corrections
    if method == "sgd" and settings.learningRates is not None:
        corrections["lr_scales"] = list(pieces(settings.learningRates).values())
    if method == "sgd" and settings.weightDecays is not None and not settings.weightDecay:
        corrections["weight_decays"] = list(pieces(settings.weightDecays).values())
    if any(value for name, value in corrections.items() if name != "steps"):
        optimizer.param_groups[0].update(corrections)
        _Corrections(pytorch, optimizer)
    return optimizer


def _expect_state_of(method: str, state: Mapping[str, Any], needed: Iterable[str]) -> None:
    """A file does not say which method made a state, and the wrong one would quietly start afresh."""
    held = {key for keys in _KEPT.values() for key in keys if hasattr(state.get(key), "shape")}
    if held and not set(needed) <= held <= _KEPT[method]:
        raise ArgumentError(
            f"the state is not {method}'s: it has {', '.join(sorted(held))} where {method} keeps "
            f"{', '.join(sorted(_KEPT[method]))}"
        )


class _Corrections:
    """Hooks that turn a step of PyTorch's into Lua's. Between steps, `lr` and `eps` are as a scheduler left them."""

    def __init__(self, pytorch: Any, optimizer: Any) -> None:
        self.pytorch = pytorch
        self.plain: dict[str, float] = {}
        self.starts: list[Any] = []
        optimizer.register_step_pre_hook(self.before)
        optimizer.register_step_post_hook(self.after)

    def before(self, optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        closure = arguments[1] if len(arguments) > 1 else named.get("closure")
        with self.pytorch.enable_grad():
            loss = closure() if closure else None  # now, since the gradients are needed here
        group = optimizer.param_groups[0]
        group.update(self.plain)  # if the last step was interrupted
        self.plain = {name: group[name] for name in ("lr", "eps") if name in group}
        group["lr"] = group["lr"] / (1 + group["steps"] * group["lr_decay"])
        if group.get("eps_before_bias_correction"):
            group["eps"] = group["eps"] / sqrt(1 - group["betas"][1] ** (group["steps"] + 1))
        for weight, decays in zip(group["params"], group.get("weight_decays", ())):
            if weight.grad is not None:
                weight.grad.addcmul_(decays, weight.detach())
        self.starts = [weight.detach().clone() for weight in group["params"]] if "lr_scales" in group else []
        return arguments[:1], {"closure": lambda: loss}

    def after(self, optimizer: Any, *_: Any) -> None:
        group = optimizer.param_groups[0]
        for weight, start, scales in zip(group["params"], self.starts, group.get("lr_scales", ())):
            weight.detach().copy_(start.lerp(weight.detach(), scales))
        group.update(self.plain, steps=group["steps"] + 1)
        self.plain, self.starts = {}, []
