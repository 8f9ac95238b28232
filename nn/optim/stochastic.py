"""The optimisers that take one step for each gradient.

They keep Lua's scratch tensors in the state too, since Lua expects those beside the ones that matter.
"""

from __future__ import annotations

from math import sqrt
from typing import Any, TypeAlias

from nn import torch
from nn.errors import ArgumentError
from nn.optim.problem import ADAGRAD_EPSILON, LuaTable, Objective, Problem
from nn.torch import Tensor
from nn.torch.layout import TensorLike

Step: TypeAlias = tuple[Tensor, list[Any]]


def sgd(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of stochastic gradient descent. Returns `x`, and a list with the loss before the step.

    Args:
        opfunc: Takes `x`, and returns the loss and its gradient.
        x: The parameters, which change in place.
        config: `learningRate` (0.001), divided by 1 + steps * `learningRateDecay` (0); `weightDecay` (0); `momentum`
            (0); `dampening` (the momentum); `nesterov`; and `learningRates` and `weightDecays`, one a parameter.
        state: Keeps `evalCounter`, and the momentum as `dfdx`. By default it is `config`.
    """
    problem = Problem("sgd", opfunc, x, config, state)
    x, settings = problem.x, problem.settings
    loss, direction = problem.evaluate(settings.weightDecay)
    if not settings.weightDecay and settings.weightDecays is not None:
        direction.addcmul(problem.vector("weightDecays", settings.weightDecays), x)
    if settings.momentum:
        is_first, velocity = problem.state.get("dfdx") is None, problem.buffer("dfdx")
        velocity.mul(settings.momentum).add(1 if is_first else 1 - settings.dampening, direction)
        direction = direction.add(settings.momentum, velocity) if settings.nesterov else velocity
    direction = _with_own_rates(problem, direction)
    return x.add(-_decayed_rate(problem, "evalCounter"), direction), [loss]


def nag(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of Nesterov's accelerated gradient, which moves by the momentum first. Returns what `sgd` does.

    Args:
        opfunc, x: As for `sgd`.
        config: `learningRate` (0.001), `learningRateDecay` (0), `weightDecay` (0), `momentum` (0.9), `learningRates`.
        state: Keeps `evalCounter`, and the velocity as `dfdx`. By default it is `config`.
    """
    problem = Problem("nag", opfunc, x, config, state)
    x, settings = problem.x, problem.settings
    if settings.momentum <= 0:
        raise ArgumentError(f"nag needs a positive momentum, got {settings.momentum}")
    velocity = problem.buffer("dfdx")
    x.add(settings.momentum, velocity)
    loss, gradient = problem.evaluate(settings.weightDecay)
    direction, rate = _with_own_rates(problem, gradient), _decayed_rate(problem, "evalCounter")
    velocity.mul(settings.momentum).add(-rate, direction)
    return x.add(-rate, direction), [loss]


def _with_own_rates(problem: Problem, direction: Tensor) -> Tensor:
    if problem.settings.learningRates is None:
        return direction
    rates = problem.vector("learningRates", problem.settings.learningRates)
    return problem.buffer("deltaParameters").copy(rates).cmul(direction)


def _decayed_rate(problem: Problem, counter: str) -> float:
    """This step's learning rate. The step is counted."""
    return float(problem.settings.learningRate / (1 + problem.count(counter) * problem.settings.learningRateDecay))


def adam(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of Adam. Unlike PyTorch's, it adds epsilon before it corrects the bias. Returns what `sgd` does.

    Args:
        opfunc, x: As for `sgd`.
        config: `learningRate` (0.001), `learningRateDecay` (0), `beta1` (0.9), `beta2` (0.999), `epsilon` (1e-8),
            `weightDecay` (0).
        state: Keeps the count `t`, and the moments `m` and `v`. By default it is `config`.
    """
    problem = Problem("adam", opfunc, x, config, state)
    settings = problem.settings
    loss, gradient = problem.evaluate(settings.weightDecay)
    mean = problem.buffer("m").mul(settings.beta1).add(1 - settings.beta1, gradient)
    square = problem.buffer("v").mul(settings.beta2).addcmul(1 - settings.beta2, gradient, gradient)
    divisor = problem.buffer("denom").sqrt(square).add(settings.epsilon)
    rate, steps = _decayed_rate(problem, "t"), problem.state["t"]
    size = rate * sqrt(1 - settings.beta2**steps) / (1 - settings.beta1**steps)
    return problem.x.addcdiv(-size, mean, divisor), [loss]


def adamax(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of Adam on the infinity norm. Returns what `sgd` does.

    Args:
        opfunc, x: As for `sgd`.
        config: `learningRate` (0.002), `beta1` (0.9), `beta2` (0.999), `epsilon` (1e-38), `weightDecay` (0).
        state: Keeps the count `t`, the mean `m` and the norm `u`. By default it is `config`.
    """
    problem = Problem("adamax", opfunc, x, config, state)
    settings = problem.settings
    loss, gradient = problem.evaluate(settings.weightDecay)
    mean = problem.buffer("m").mul(settings.beta1).add(1 - settings.beta1, gradient)
    norm = problem.buffer("u").mul(settings.beta2).cmax(torch.abs(gradient).add(settings.epsilon))
    size = settings.learningRate / (1 - settings.beta1 ** (problem.count("t") + 1))
    return problem.x.addcdiv(-size, mean, norm), [loss]


def adadelta(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of Adadelta, which has no learning rate. Returns what `sgd` does.

    Args:
        opfunc, x: As for `sgd`.
        config: `rho` (0.9), `eps` (1e-6), `weightDecay` (0).
        state: Keeps `evalCounter`, and the mean squares `paramVariance` and `accDelta`. By default it is `config`.
    """
    problem = Problem("adadelta", opfunc, x, config, state)
    rho, eps = problem.settings.rho, problem.settings.eps
    loss, gradient = problem.evaluate(problem.settings.weightDecay)
    variance, past = problem.buffer("paramVariance"), problem.buffer("accDelta")
    variance.mul(rho).addcmul(1 - rho, gradient, gradient)
    deviation = problem.buffer("paramStd").add(variance, eps).sqrt()
    delta = problem.buffer("delta").add(past, eps).sqrt().cdiv(deviation).cmul(gradient)
    past.mul(rho).addcmul(1 - rho, delta, delta)
    problem.count("evalCounter")
    return problem.x.csub(delta), [loss]


def adagrad(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of Adagrad. Returns what `sgd` does.

    Args:
        opfunc, x: As for `sgd`.
        config: `learningRate` (0.001), `learningRateDecay` (0), `weightDecay` (0).
        state: Keeps `evalCounter`, and the sum of squares `paramVariance`. By default it is `config`.
    """
    problem = Problem("adagrad", opfunc, x, config, state)
    loss, gradient = problem.evaluate(problem.settings.weightDecay)
    variance = problem.buffer("paramVariance").addcmul(gradient, gradient)
    deviation = problem.buffer("paramStd").sqrt(variance).add(ADAGRAD_EPSILON)
    return problem.x.addcdiv(-_decayed_rate(problem, "evalCounter"), gradient, deviation), [loss]


def rmsprop(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """A step of RMSprop. Returns what `sgd` does.

    Args:
        opfunc, x: As for `sgd`.
        config: `learningRate` (0.01), `alpha` (0.99), `epsilon` (1e-8), `weightDecay` (0), `initialMean` (0).
        state: Keeps the mean square `m`. By default it is `config`.
    """
    problem = Problem("rmsprop", opfunc, x, config, state)
    settings = problem.settings
    loss, gradient = problem.evaluate(settings.weightDecay)
    square = problem.buffer("m", settings.initialMean)
    square.mul(settings.alpha).addcmul(1 - settings.alpha, gradient, gradient)
    divisor = problem.buffer("tmp").sqrt(square).add(settings.epsilon)
    return problem.x.addcdiv(-settings.learningRate, gradient, divisor), [loss]


def asgd(
    opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None
) -> tuple[Tensor, list[Any], Tensor]:
    """A step of averaged SGD. Returns what `sgd` does, and then the average of the parameters.

    Args:
        opfunc, x: As for `sgd`.
        config: The first rate `eta0` (1e-4); the decay `lambda` (1e-4); the power `alpha` (0.75) with which the rate
            falls; and the step `t0` (1e6) at which averaging starts.
        state: Keeps the count `t`, the rates `eta_t` and `mu_t`, and the average `ax`. By default it is `config`.
    """
    problem = Problem("asgd", opfunc, x, config, state)
    x, settings, state = problem.x, problem.settings, problem.state
    rate, share = state.get("eta_t", settings.eta0), state.get("mu_t", 1)
    loss, gradient = problem.evaluate()
    average = problem.buffer("ax")
    x.mul(1 - settings.lambda_ * rate).add(-rate, gradient)
    if share == 1:
        average.copy(x)
    else:
        average.add(share, x - average)
    steps = problem.count("t") + 1
    state["eta_t"] = settings.eta0 / (1 + settings.lambda_ * settings.eta0 * steps) ** settings.alpha
    state["mu_t"] = 1 / max(1, steps - settings.t0)
    return x, [loss], average


def rprop(opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None) -> Step:
    """Steps of resilient backpropagation, which uses only signs. Returns `x`, and the loss before each step.

    Args:
        opfunc, x: As for `sgd`.
        config: The first `stepsize` (0.1), its factors `etaplus` (1.2) and `etaminus` (0.5), its limits `stepsizemin`
            (1e-6) and `stepsizemax` (50), and the number of steps `niter` (1).
        state: Keeps the last gradient `delta`, and each parameter's `stepsize`. By default it is `config`.
    """
    problem = Problem("rprop", opfunc, x, config, state)
    x, settings, losses = problem.x, problem.settings, []
    for _ in range(int(settings.niter)):
        loss, gradient = problem.evaluate()
        if problem.state.get("delta") is None:
            problem.state.pop("stepsize", None)  # the setting, if the config is the state
            problem.state.update({name: torch.ByteTensor(x.shape) for name in ("psign", "nsign", "zsign", "dminmax")})
        last, sizes = problem.buffer("delta"), problem.buffer("stepsize", settings.stepsize)
        agreement = problem.buffer("sign").cmul(gradient, last)
        kept, turned = agreement.gt(0), agreement.lt(0)
        factors = agreement.fill(1).maskedFill(kept, settings.etaplus).maskedFill(turned, settings.etaminus)
        sizes.cmul(factors).clamp(settings.stepsizemin, settings.stepsizemax)
        last.copy(gradient.maskedFill(turned, 0))
        x.addcmul(-1, torch.sign(gradient), sizes)
        losses.append(loss)
    return x, losses
