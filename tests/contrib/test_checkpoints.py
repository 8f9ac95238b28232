"""What published files look like, and what their projects' scripts do to them."""

import numpy as np
import pytest

import nn
from nn import cudnn
from nn.core.objects import class_for
from nn.t7 import Record, Table
from nn.t7.traverse import walk
from tests.cases.recorded import assert_close, is_module, only, recorded_case


def is_foreign(case):
    # A recurrent layer's buffers can be its state, and Copy's hold its types.
    plain = is_module(case) and "rnn" not in case.name and "Copy" not in case.name
    return plain and case.group in ("gpu", "legacy", "zoo", "packages")


def edited(case, edit):
    plain = nn.t7.load(case.path)
    for record in [value for value in walk(plain) if isinstance(value, Record)]:
        cls = class_for(record.name, record.fields)
        if cls and issubclass(cls, nn.Module):
            edit(record.fields, cls)
    return nn.load(nn.torch.serialize(plain))


def check_forward(case, model):
    nn.torch.manualSeed(case.ref["seed"])
    assert_close(model.forward(case.input()), case.ref["output"], case.tolerance)


@only(is_foreign)
def test_stripped_buffers(case):
    def strip(fields, cls):
        for name in ("output", "gradInput", "gradWeight", "gradBias", "_type", *cls.kept_fields, *cls.scratch_fields):
            fields.pop(name, None)

    check_forward(case, edited(case, strip))


@only(is_foreign)
def test_garbage_in_buffers(case):
    def spoil(fields, cls):
        for name in ("output", "gradInput", "gradWeight", "gradBias", *cls.kept_fields, *cls.scratch_fields):
            if isinstance(fields.get(name), nn.torch.Tensor):
                other = nn.torch.DoubleTensor if "Float" in case.ref["type"] else nn.torch.FloatTensor
                fields[name] = other(1, 1).fill(float("nan")).expand(3, 2)

    check_forward(case, edited(case, spoil))


def test_pix2pix_normalises_one_image_by_its_own_statistics(monkeypatch):
    monkeypatch.setattr(nn.BatchNormalization, "single_sample_uses_running_stats", True)
    case = recorded_case("gpu/cudnn-SpatialBatchNormalization-single-1")
    output = case.load().predict(case.input(), keep_training=["batch_norm"])
    assert_close(output, case.ref["output"], case.tolerance)


def test_colorization_edits_a_field_inside_a_graph_between_images():
    node = nn.Identity()()
    model = nn.load(nn.torch.serialize({"model": nn.gModule([node], [nn.Replicate(2, 2)(node)])}))["model"]
    assert model.predict(np.ones(3)).shape == (3, 2)
    [replicate] = [node.data.module for node in model.forwardnodes if isinstance(node.data.module, nn.Replicate)]
    replicate.nfeatures = 5
    assert model.predict(np.ones(3)).shape == (3, 5)


def test_dqn_keeps_its_agent_as_data():
    network = nn.Sequential().add(nn.Reshape(4)).add(nn.Rectifier())
    transitions = Record("dqn.TransitionTable", payload=[[7056, 4, 4]])  # its own writer gives a list
    agent = Record("dqn.NeuralQLearner", payload=[Table(network=network, transitions=transitions)])
    agent["preproc"] = Record("nn.Scale", payload=[Table(height=84, width=84)])
    loaded = nn.load(nn.torch.serialize({"agent": agent, "model": network}, "ascii"))
    assert loaded["agent"]["network"] is loaded["model"]
    assert loaded["agent"]["transitions"].fields[1] == 7056
    np.testing.assert_array_equal(loaded["model"].predict(np.array([[-1.0, 2], [3, -4]])), [0, 2, 3, 0])


def test_update_that_an_old_share_stored_is_known_and_a_users_is_not():
    def loaded(source):
        record = nn.t7.load(nn.torch.serialize(nn.Linear(1, 1)))
        record["accUpdateGradParameters"] = nn.t7.Function(b"\x1bLJ\x01\x00 @" + source + b"\x00", Table())
        return nn.load(nn.torch.serialize(record))

    layer, x = loaded(b"/opt/torch/share/lua/5.1/nn/Module.lua"), np.ones(1)
    before = layer.forward(x).array.copy()
    layer.backwardUpdate(x, x, 0.5)
    np.testing.assert_allclose(layer.forward(x), before - 1)
    with pytest.raises(nn.UnsupportedError, match="Lua function"):
        loaded(b"freeze.lua").backwardUpdate(x, x, 0.5)


def test_gen_noise_of_march_2016_is_another_class():
    old = Record("nn.GenNoise", payload=[Table(output=nn.torch.Tensor())])
    assert isinstance(nn.load(nn.torch.serialize(old)), nn.UnknownModule)


def test_data_parallel_table_is_saved_as_cunn_reads_it():
    linear = nn.Linear(3, 2)
    record = nn.t7.load(nn.torch.serialize(nn.DataParallelTable(1).add(linear, 2).add(linear.clone(), 4)))
    assert (record.version, record.payload[0], len(record["modules"])) == (3, {1: 2, 2: 4}, 1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SpatialConvolution", (4, 6, 3, 2, 2, 1, 1, 0)),
        ("SpatialDilatedConvolution", (4, 6, 3, 2, 1, 1, 1, 0, 2, 1)),
        ("SpatialFullConvolution", (4, 6, 3, 2, 2, 2, 1, 0, 1, 1)),
        ("SpatialMaxPooling", (3, 2, 2, 1, 1, 0)),
        ("SpatialAveragePooling", (3, 2, 2, 1, 1, 0)),
        ("SpatialBatchNormalization", (4, 1e-3)),
        ("SpatialCrossMapLRN", (3, 0.5)),
        ("VolumetricConvolution", (2, 3, 2, 3, 1)),
        ("VolumetricMaxPooling", (2, 3, 1, 1, 2, 1)),
        ("VolumetricAveragePooling", (2, 3, 1, 1, 2, 1)),
    ],
)
def test_cudnn_constructors_take_the_arguments_of_nn(name, arguments):
    x, outputs = np.random.default_rng(0).normal(size=(2, 4, 5, 6)), []
    for package in nn, cudnn:
        nn.torch.manualSeed(1)
        outputs.append(getattr(package, name)(*arguments).predict(x))
    np.testing.assert_allclose(*outputs)


def test_cudnn_temporal_convolution_pads_time():
    model = cudnn.TemporalConvolution(1, 1, 3, 1, 1)
    model.weight.fill(1)
    model.bias.zero()
    np.testing.assert_array_equal(model.forward(np.array([[1.0], [2], [4]])), [[3], [7], [6]])


def test_cudnn_groups_must_divide_the_planes():
    assert cudnn.SpatialFullConvolution(4, 6, 3, 3, 1, 1, 0, 0, 0, 0, 2).weight.shape == (4, 3, 3, 3)
    with pytest.raises(nn.ArgumentError, match="multiples of groups"):
        cudnn.SpatialConvolution(4, 6, 3, 3, groups=4)


def test_sizes_may_be_whole_floats_as_in_lua():
    assert nn.AffineGridGeneratorBHWD(6 / 2, 4.0).forward(np.ones((2, 3))).shape == (3, 4, 2)
    assert nn.SpatialNormalization(4 / 2, np.ones((3, 3))).forward(np.ones((2, 4, 4))).shape == (2, 4, 4)


def test_adain_without_its_batch_norm_makes_lua_build_another():
    layer = recorded_case("packages/AdaptiveInstanceNormalization-4").load()
    assert "bn" in layer and layer["batchSize"] == 1
    assert not {"bn", "batchSize"} & set(layer.clearState().fields())
