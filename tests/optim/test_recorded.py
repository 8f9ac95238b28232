"""The optimisers follow Torch7's runs (see utils/recorder/optim.lua)."""

import shutil
import subprocess

import numpy as np
import pytest

import nn
from tests.cases.recorded import FIXTURES
from tests.optim.runs import DATA, EXPECTED, NAMES, assert_same_run, saved, train

# What Lua makes again when it is absent, or needs for nothing.
SCRATCH = {
    "sgd": {"decayParameters"},
    "adamax": {"max"},
    "asgd": {"tmp", "eta0", "lambda", "alpha", "t0"},
    "lbfgs": {"dir_bufs", "stp_bufs", "tmp1", "ro", "al", "lineSearch"},
    "cg": {"df0", "df1", "df2", "df3", "x0", "s"},
}
OVERWRITTEN = {"sign", "psign", "nsign", "zsign", "dminmax"}


def test_every_optimiser_is_recorded():
    assert set(nn.optim.__all__) - {name.split("-")[0] for name in NAMES} == {"ConfusionMatrix", "lswolfe"}


@pytest.mark.parametrize("name", NAMES)
def test_a_run_reaches_luas_weights_and_state(name):
    run, lua = saved(name, "start"), EXPECTED["runs"][name]
    assert_same_run(train(run), lua["first"])
    table = "state" if "state" in run else "config"
    for key, want in lua["halfway"][table].items():
        if key in OVERWRITTEN:
            assert run[table][key].array.dtype == want.dtype and run[table][key].shape == want.shape
        elif key not in SCRATCH.get(run["method"], ()) and not isinstance(want, dict):
            got = np.asarray(run[table][key], float)
            np.testing.assert_allclose(got.ravel(), np.ravel(want), rtol=0, atol=1e-8, err_msg=key)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_that_lua_saved_goes_on(name):
    assert_same_run(train(saved(name, "halfway")), EXPECTED["runs"][name]["second"])


@pytest.mark.parametrize("name", ["sgd-5", "adam-2", "adamax-2", "rprop-2", "lbfgs-2"])
def test_a_state_follows_the_parameters_to_another_type_and_device(name, cupy):
    run = saved(name, "halfway")
    run["model"].cuda()
    result = train(run)
    np.testing.assert_allclose(result["weights"].double().array, EXPECTED["runs"][name]["second"]["weights"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("th"), reason="needs Torch7")
def test_lua_goes_on_from_our_states(tmp_path):
    runs = {name: saved(name, "start") for name in NAMES if not name.startswith("cg")}  # it has no state
    for run in runs.values():
        train(run)
    runs = {name: run for name, run in runs.items() if "lineSearch" not in run["config"]}
    nn.save(tmp_path / "runs.t7", {"data": dict(DATA), "runs": runs})
    subprocess.run(["th", FIXTURES.parent / "utils/recorder/optim.lua", tmp_path / "runs.t7"], check=True)
    for name, run in nn.load(tmp_path / "runs.t7")["runs"].items():
        assert_same_run(run["result"], EXPECTED["runs"][name]["second"])


def test_confusion_matrix():
    lua, texts = EXPECTED["confusion"], []
    for classes in 4, ["cat", "dog", 7, "none"]:
        matrix = nn.optim.ConfusionMatrix(classes)
        texts.append(str(matrix))
        matrix.batchAdd(lua["scores"], lua["targets"])
        matrix.batchAdd(np.array([1, 2]), np.array([[2], [2]]))
        matrix.batchAdd(np.array([[4], [1]]), np.eye(2, 4))
        for sample in (3, 3), (3, 0), (lua["scores"][0], 1), (lua["scores"][1], np.eye(4)[1]):
            matrix.add(*sample)
        texts.append(str(matrix))
    assert texts == lua["texts"]
    for name in "mat", "valids", "unionvalids", "totalValid", "averageValid", "averageUnionValid":
        np.testing.assert_allclose(np.asarray(matrix[name]), lua["matrix"][name], rtol=1e-12)
    for got, want in zip(matrix.farFrr(), lua["rates"], strict=True):
        np.testing.assert_allclose(got.array, want, rtol=1e-12)

    for loaded in (
        nn.load(FIXTURES / "optim.t7.xz")["confusion"]["matrix"],
        nn.torch.deserialize(nn.torch.serialize(matrix)),
    ):
        assert str(loaded) == lua["texts"][-1]
        loaded.zero()
        assert str(loaded) == lua["texts"][-2]
