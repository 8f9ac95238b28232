"""What every optimiser is given: a function, its parameters, the settings and the state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from nn.errors import ArgumentError, ShapeError, TypeMismatchError
from nn.torch import Tensor, as_tensor
from nn.torch.layout import TensorLike
from nn.torch.types import is_number

Objective: TypeAlias = Callable[[Tensor], Any]
"""Gives the loss and its gradient."""
LuaTable: TypeAlias = MutableMapping[str, Any]

# Each optimiser's settings, with their defaults. None stands for a setting that is no number, or follows another.
_DECAYS = {"learningRateDecay": 0, "weightDecay": 0}
DEFAULTS: dict[str, dict[str, float | None]] = {
    "sgd": {
        "learningRate": 1e-3, **_DECAYS, "momentum": 0, "dampening": None, "nesterov": None, "learningRates": None,
        "weightDecays": None,
    },
    "nag": {"learningRate": 1e-3, **_DECAYS, "momentum": 0.9, "learningRates": None},
    "adam": {"learningRate": 1e-3, **_DECAYS, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "adamax": {"learningRate": 2e-3, "weightDecay": 0, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-38},
    "adadelta": {"rho": 0.9, "eps": 1e-6, "weightDecay": 0},
    "adagrad": {"learningRate": 1e-3, **_DECAYS},
    "rmsprop": {"learningRate": 1e-2, "alpha": 0.99, "epsilon": 1e-8, "weightDecay": 0, "initialMean": 0},
    "asgd": {"eta0": 1e-4, "lambda": 1e-4, "alpha": 0.75, "t0": 1e6},
    "rprop": {"stepsize": 0.1, "etaplus": 1.2, "etaminus": 0.5, "stepsizemax": 50, "stepsizemin": 1e-6, "niter": 1},
    "lbfgs": {
        "maxIter": 20, "maxEval": None, "tolFun": 1e-5, "tolX": 1e-9, "nCorrection": 100, "learningRate": 1,
        "lineSearch": None, "lineSearchOptions": None, "verbose": None,
    },
    "lswolfe": {"c1": 1e-4, "c2": 0.9, "tolX": 1e-9, "maxIter": 20},
    "cg": {"rho": 0.01, "sig": 0.5, "int": 0.1, "ext": 3, "maxIter": 20, "ratio": 100, "maxEval": None},
}  # fmt: skip
ADAGRAD_EPSILON = 1e-10


def table_of(name: str, value: Any) -> Mapping[str, Any]:
    """A table for reading. One that was empty loads from a file as a list."""
    if value is None or (isinstance(value, list) and not value):
        return {}
    if not isinstance(value, Mapping):
        raise TypeMismatchError(f"{name} must be a dict, got {type(value).__name__}")
    return value


def settings_of(method: str, config: Any) -> SimpleNamespace:
    """A method's settings as attributes. As with Lua's `or`, false counts as absent and 0 does not."""
    given, settings = table_of("config", config), SimpleNamespace()
    for name, default in DEFAULTS[method].items():
        value = default if given.get(name) is None or given[name] is False else given[name]
        if method == "rprop" and name == "stepsize" and isinstance(value, Tensor):
            value = default  # a config that is its own state has had it replaced by each parameter's step
        if default is not None and not is_number(value):
            raise TypeMismatchError(f"{method}: {name} must be a number, got {value!r}")
        setattr(settings, "lambda_" if name == "lambda" else name, value)
    if method == "sgd":
        settings.dampening = settings.momentum if settings.dampening is None else settings.dampening
        if settings.nesterov and (settings.momentum <= 0 or settings.dampening != 0):
            raise ArgumentError("nesterov needs a momentum, and a dampening of 0: by default it equals the momentum")
    if "maxEval" in vars(settings) and settings.maxEval is None:
        settings.maxEval = settings.maxIter * 1.25
    return settings


class Problem:
    """One call's arguments. Tensors in the state are given the parameters' type, as when a GPU's run goes on here."""

    def __init__(self, method: str, opfunc: Objective, x: TensorLike, config: Any = None, state: Any = None) -> None:
        self.opfunc, self.x, self.settings = opfunc, as_tensor(x), settings_of(method, config)
        if not self.x.kind.is_floating:
            raise TypeMismatchError(f"the parameters must be floats or doubles, got a {self.x.type()}")
        table: Any = next((table for table in (state, config) if table is not None), {})
        if not isinstance(table, MutableMapping):
            advice = ". An empty table loads from a file as a list; pass {} for it" if table == [] else ""
            raise TypeMismatchError(f"the state must be a dict, got {type(table).__name__}{advice}")
        self.state: LuaTable = table

    def evaluate(self, weight_decay: float = 0) -> tuple[Any, Tensor]:
        """The loss and the function's own gradient tensor, to which the decay is added, as in Lua."""
        result = self.opfunc(self.x)
        if not isinstance(result, (tuple, list)) or len(result) < 2:
            raise TypeMismatchError(f"opfunc must return the loss and its gradient, got {type(result).__name__}")
        gradient = self.vector("the gradient", result[1])
        return result[0], gradient.add(weight_decay, self.x) if weight_decay else gradient

    def vector(self, name: str, value: TensorLike) -> Tensor:
        """A tensor with an element for each parameter."""
        tensor = as_tensor(value)
        if tensor.nElement() != self.x.nElement():
            raise ShapeError(f"{name} has {tensor.nElement()} elements, but there are {self.x.nElement()} parameters")
        return tensor.typeAs(self.x)

    def buffer(self, name: str, initial: float = 0) -> Tensor:
        """A tensor of the state, which is made on first use."""
        kept = self.state.get(name)
        tensor = self.x.new(self.x.shape).fill(initial) if kept is None else self.vector(f"the state's {name}", kept)
        self.state[name] = tensor
        return tensor

    def count(self, name: str) -> int:
        """Advances a counter of the state, and gives what it was."""
        before: int = self.state.get(name) or 0
        self.state[name] = before + 1
        return before
