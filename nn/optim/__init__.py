"""torch/optim, with Lua's arguments and state: a run that Lua saved goes on here, and the reverse.

Each optimiser is called as `sgd(opfunc, x, config, state)`. It changes `x` in place, and returns it with a list of
losses. `config` and `state` are dicts, or tables from a file. Without a `state`, `config` holds it.
"""

from nn.optim.confusion import ConfusionMatrix
from nn.optim.line_search import cg, lbfgs, lswolfe
from nn.optim.stochastic import adadelta, adagrad, adam, adamax, asgd, nag, rmsprop, rprop, sgd

__all__ = [
    "ConfusionMatrix", "adadelta", "adagrad", "adam", "adamax", "asgd", "cg", "lbfgs", "lswolfe", "nag", "rmsprop",
    "rprop", "sgd",
]  # fmt: skip
