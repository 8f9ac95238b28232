"""The runs that utils/recorder/optim.lua recorded, and its training loop."""

import numpy as np

import nn
from tests.cases.recorded import FIXTURES
from tests.support.fixtures import recording

EXPECTED = recording("optim.t7.xz")
DATA = EXPECTED["data"]
NAMES = sorted(EXPECTED["runs"])
_FILE = nn.load(FIXTURES / "optim.t7.xz")


def saved(name, when):
    """A run as Lua saved it at its "start" or "halfway": its method, model, config, state and number of calls."""
    run = nn.torch.deserialize(nn.torch.serialize(_FILE["runs"][name][when]))
    run.update({key: {} for key in ("config", "state") if run.get(key) == []})
    return run


def train(run):
    model, config = run["model"], run["config"]
    weights, gradients = model.getParameters()
    input, target = (nn.torch.as_tensor(DATA[key]).typeAs(weights) for key in ("input", "target"))
    criterion = nn.MSECriterion().type(model.type())

    def feval(x):
        assert x is weights
        gradients.zero()
        loss = criterion.forward(model.forward(input), target)
        model.backward(input, criterion.backward(model.output, target))
        return loss, gradients

    if "lineSearch" in config:
        config["lineSearch"] = nn.optim.lswolfe
    losses = []
    for _ in range(run["calls"]):
        x, found, *third = getattr(nn.optim, run["method"])(feval, weights, config, run.get("state"))
        losses += found
    return {"weights": x, "losses": losses, "third": third[0] if third else None}


def assert_same_run(got, want, tolerance=1e-8):
    for key in "weights", "losses", "third":
        if want.get(key) is not None:
            np.testing.assert_allclose(np.asarray(got[key]), want[key], rtol=0, atol=tolerance, err_msg=key)
