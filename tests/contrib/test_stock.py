"""`to_stock` keeps Torch7's outputs, and says what it could not replace."""

import shutil
import subprocess

import numpy as np
import pytest

import nn
from nn import cudnn
from nn.contrib import to_stock
from tests.cases.recorded import assert_close, only, recorded_case, recorded_cases
from tests.support.models import chain

GROUPS = ["gpu", "legacy", "zoo", "packages"]

IN_TORCH7 = """
require 'nngraph'
local function distance(got, want)
   if type(want) == 'number' then return math.abs(got - want) end
   if torch.isTensor(want) then
      assert(got:isSameSizeAs(want))
      return (got - want):abs():max() / math.max(want:clone():abs():max(), 1e-2)
   end
   local worst = 0
   for key, item in pairs(want) do worst = math.max(worst, distance(got[key], item)) end
   return worst
end
for i = 1, #arg, 2 do
   local model, ref = torch.load(arg[i]), torch.load(arg[i + 1])
   torch.manualSeed(ref.seed)
   assert(distance(model:forward(ref.input, ref.target), ref.output) < 1e-4, arg[i])
end
"""


def converted(model):
    copy = to_stock(model)
    assert copy.kept == {}
    return nn.torch.deserialize(nn.torch.serialize(copy.value))


@only(lambda case: case.group in GROUPS)
def test_stock_copy(case):
    copy = to_stock(case.load())
    assert case.group not in ("gpu", "legacy") or copy.kept == {}
    model = nn.torch.deserialize(nn.torch.serialize(copy.value))
    nn.torch.manualSeed(case.ref["seed"])
    arguments = [case.input(), case.ref["target"]] if case.ref.get("criterion") else [case.input()]
    assert_close(model.forward(*arguments), case.ref["output"], case.tolerance)


@pytest.mark.skipif(not shutil.which("th"), reason="needs a real Torch7")
def test_copies_run_in_torch7(tmp_path):
    (tmp_path / "run.lua").write_text(IN_TORCH7)
    paths = []
    for case in recorded_cases(GROUPS):
        copy = to_stock(case.load())
        if not copy.kept and case.name != "old-PReLU-image-1":  # the last nn refuses one image
            paths += [tmp_path / f"{case.group}-{case.name}.t7", case.reference_path]
            nn.save(paths[-2], copy.value)
    run = subprocess.run(["th", tmp_path / "run.lua", *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_checkpoint_keeps_its_tables_and_sharing_and_the_original_is_untouched():
    model = recorded_case("gpu/cudnn-resnet-1").load()
    before, checkpoint = model.clone(), {"model": model, "best": model, "epoch": 3}
    state = nn.torch.getRNGState()
    copy = to_stock(checkpoint)
    assert copy.value["model"] is copy.value["best"]
    assert copy.value["epoch"] == 3
    assert copy.replaced["cudnn.SpatialConvolution"] == 3
    assert b"cudnn." not in nn.torch.serialize(copy.value)
    copy.value["model"].getParameters()[0].zero()
    assert checkpoint["model"] is model
    assert model.equals(before)
    assert nn.torch.getRNGState().equal(state)


def test_a_model_on_the_gpu_comes_back(cupy):
    case = recorded_case("gpu/cudnn-resnet-1")
    model = converted(case.load().cuda())
    assert model.type() == "torch.FloatTensor"
    assert_close(model.forward(case.input()), case.ref["output"], case.tolerance)


def test_graph_nodes_are_replaced():
    node, x = nn.Identity()(), np.random.default_rng(0).normal(size=(2, 4, 5, 5))
    model = nn.gModule([node], [cudnn.Tanh(True)(cudnn.SpatialConvolution(4, 2, 3, 3, groups=2)(node))])
    np.testing.assert_allclose(converted(model).predict(x), model.predict(x))


@pytest.mark.parametrize("shape", [(4,), (3, 4), (1, 4), (3, 4, 2), (2, 3, 4, 2), (1, 3, 1, 1)])
def test_softmax_over_each_sample_at_any_rank(shape):
    x = np.random.default_rng(0).normal(size=shape)
    sample = tuple(range(1 - len(shape) % 2, len(shape)))
    want = np.exp(x) / np.exp(x).sum(sample, keepdims=True)
    np.testing.assert_allclose(converted(cudnn.SoftMax()).forward(x), want)


def test_softmax_after_a_linear_is_just_renamed():
    assert type(converted(chain(nn.Linear(3, 2), cudnn.ReLU(), cudnn.SoftMax())).get(3)) is nn.SoftMax


def test_ceil_mode_keeps_the_window_that_nn_would_drop():
    model, x = cudnn.SpatialAveragePooling(2, 2, 2, 2, 1, 1).ceil(), np.ones((1, 3, 3))
    want = [[[0.25, 0.5, 0], [0.5, 1, 0], [0, 0, 0]]]
    np.testing.assert_array_equal(model.forward(x), want)
    np.testing.assert_array_equal(converted(model).forward(x), want)


def test_a_tanh_in_place_stays_where_a_sibling_sees_it():
    model = chain(nn.Linear(3, 2), nn.ConcatTable().add(cudnn.Tanh(True)).add(nn.Identity()))
    assert to_stock(model).kept == {"cudnn.Tanh": 1}


def test_what_stays_is_counted():
    assert to_stock(recorded_case("zoo/fns-model-1").load()).kept == {"nn.InstanceNormalization": 5}
    assert to_stock([nn.t7.Record("dqn.NeuralQLearner")]).kept == {"dqn.NeuralQLearner": 1}
    old = recorded_case("packages/old-SpatialUpSamplingBilinear-1").load()
    assert to_stock(old).kept == {"nn.SpatialUpSamplingBilinear of an older nn": 1}
