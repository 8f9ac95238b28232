"""`to_pytorch_optimizer` takes the steps that Torch7 took."""

import numpy as np
import pytest

import nn
from nn.export import to_pytorch_optimizer
from tests.optim.runs import DATA, EXPECTED, NAMES, saved

torch = pytest.importorskip("torch")

REFUSED = [name for name in NAMES if name.startswith(("nag", "lbfgs", "cg")) or name == "rprop-3"]
INPUT, TARGET = torch.from_numpy(DATA["input"]), torch.from_numpy(DATA["target"])


def exported(run):
    net = nn.export.to_pytorch(run["model"], DATA["input"])
    return net, to_pytorch_optimizer(net, run["method"], run["config"], run.get("state"))


def train(net, optimizer, steps, *, by_closure=False):
    def closure():
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(net(INPUT), TARGET)
        loss.backward()
        return loss.item()

    return [optimizer.step(closure) if by_closure else (closure(), optimizer.step())[0] for _ in range(steps)]


def assert_follows(losses, weights, lua):
    np.testing.assert_allclose(losses, lua["losses"], rtol=0, atol=1e-6)
    flat = torch.cat([weight.detach().ravel() for weight in weights])
    np.testing.assert_allclose(flat, lua["weights"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("when", "then"), [("start", "first"), ("halfway", "second")])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in REFUSED])
def test_steps_match_luas(name, when, then):
    run = saved(name, when)
    before = nn.torch.serialize(run)
    net, optimizer = exported(run)
    assert type(optimizer).__module__.startswith("torch.optim")
    losses = train(net, optimizer, run["calls"], by_closure=when == "start")
    assert_follows(losses, net.parameters(), EXPECTED["runs"][name][then])
    assert nn.torch.serialize(run) == before


@pytest.mark.parametrize("name", ["sgd-4", "sgd-5", "adam-2"])
def test_a_state_dict_holds_the_corrections(name, tmp_path):
    net, optimizer = exported(saved(name, "halfway"))
    losses = train(net, optimizer, 3)
    torch.save(optimizer.state_dict(), tmp_path / "state.pth")
    run = saved(name, "start")
    optimizer = to_pytorch_optimizer(net, run["method"], run["config"])
    optimizer.load_state_dict(torch.load(tmp_path / "state.pth"))
    assert_follows(losses + train(net, optimizer, 5), net.parameters(), EXPECTED["runs"][name]["second"])


def test_a_scheduler_sees_the_plain_rate():
    net, optimizer = exported(saved("adam-2", "halfway"))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(2):
        train(net, optimizer, 1)
        scheduler.step()
    assert (optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["eps"]) == (0.05 / 4, 0.01)


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(("-2", "-4", "-5")) and name not in REFUSED])
def test_a_module_of_ones_own(name):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.last, self.middle, self.first = (torch.nn.Linear(*sizes) for sizes in [(4, 2), (4, 4), (3, 4)])

        def forward(self, x):
            return self.last(self.middle(self.first(x).tanh()))

    run = saved(name, "halfway")
    net = nn.export.load_into(Net().double(), run["model"], DATA["input"])
    optimizer = to_pytorch_optimizer(net, getattr(nn.optim, run["method"]), run["config"], run.get("state"))
    losses = train(net, optimizer, run["calls"])
    weights = [*net.first.parameters(), *net.middle.parameters(), *net.last.parameters()]
    assert_follows(losses, weights, EXPECTED["runs"][name]["second"])


@pytest.mark.parametrize("name", ["nag-1", "lbfgs-1", "cg-1", "rprop-3"])
def test_what_has_no_equal_is_refused_by_name(name):
    with pytest.raises(nn.ExportError, match=f"^{name[:-2]} "):
        exported(saved(name, "start"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "cmaes"}, "'cmaes' is not among"),
        ({"method": "adamax"}, "not adamax's"),
        ({"method": "rmsprop"}, "not rmsprop's"),
        ({"method": "sgd"}, "not sgd's"),
        ({"state": {"t": 1, "m": np.ones(3), "v": np.ones(3)}}, "46 parameters"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(nn.Error, match=message):
        exported(saved("adam-1", "halfway") | change)
