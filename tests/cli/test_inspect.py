import json
from functools import reduce

import numpy as np
import pytest

import nn
from nn.inspection import as_text, inspect
from nn.io.networks import value_at
from nn.t7 import Function, Record
from tests.cases.recorded import is_inference, map_arrays, recorded_case, recorded_cases
from tests.cli.running import t7


@pytest.fixture
def saved(tmp_path):
    def save(value):
        nn.save(tmp_path / "file.t7", value)
        return tmp_path / "file.t7"

    return save


def mlp():
    return nn.Sequential().add(nn.Linear(3, 4)).add(nn.Dropout()).add(nn.Linear(4, 2, False))


def test_a_checkpoint(saved):
    path = saved({"protos": {"rnn": mlp().float(), "criterion": nn.MSECriterion()}, "losses": list(range(1000))})
    report = json.loads(t7("inspect", path, "--json", "--input-shape", "5x3"))
    [network] = report["networks"]
    assert (report["mode"], report["long_size"], report["unsupported"]) == ("binary", 8, [])
    assert (network["key"], network["parameters"], network["can_run"]) == ("protos.rnn", 24, True)
    assert (network["saved_mode"], network["saved_type"]) == ("training", "torch.FloatTensor")
    assert [(layer["path"], layer["parameters"], layer["output_shape"]) for layer in network["layers"]] == [
        ("protos.rnn", 0, [5, 2]),
        ("protos.rnn.modules[1]", 16, [5, 4]),
        ("protos.rnn.modules[2]", 0, [5, 4]),
        ("protos.rnn.modules[3]", 8, [5, 2]),
    ]
    text = t7("inspect", path)
    for words in "losses: table of 1,000 entries", "995 more", "nn.Linear(3 -> 4)", "Network protos.rnn can run.":
        assert words in text


def test_shapes_are_torch7s():
    for case in filter(is_inference, recorded_cases(["container", "format"])):
        if isinstance(case.ref["input"], np.ndarray):
            [network] = inspect(case.path, input_shapes=[case.ref["input"].shape]).networks
            assert network.layers[0].output_shape == map_arrays(lambda y: list(y.shape), case.ref["output"]), case


def test_a_shape_that_does_not_fit_is_followed_as_far_as_it_goes(saved):
    path = saved(mlp().add(nn.Linear(9, 1)))
    assert "Sequential[4] > Linear" in t7("inspect", path, "--input-shape", "3", status=2)
    layers = inspect(path, input_shapes=[[3]]).networks[0].layers
    assert [layer.output_shape for layer in layers] == [None, [4], [4], [2], None]


def test_several_networks(saved):
    path = saved({"G": mlp(), "D": nn.CAddTable()})
    assert [network.key for network in inspect(path).networks] == ["G", "D"]
    assert "--key: G, D" in t7("inspect", path, "--input-shape", "3", status=2)
    assert "2x7" in t7("inspect", path, "--key", "D", "--input-shape", "2x7", "--input-shape", "2,7")


def test_shared_parameters_count_once(saved):
    layer = nn.Linear(3, 3)
    [network] = inspect(saved(nn.Sequential().add(layer).add(layer).add(layer.clone("weight")))).networks
    assert network.parameters == 9 + 3 + 3
    assert [layer.same_as for layer in network.layers] == [None, None, "modules[1]", None]


def test_derived_weights_and_fixed_kernels_do_not_count(saved):
    model = nn.Sequential().add(nn.SpatialSubtractiveNormalization()).add(nn.WeightNorm(nn.Linear(3, 2)))
    assert inspect(saved(model)).networks[0].parameters == 6 + 2 + 2


def test_what_cannot_run_is_listed_with_its_path(saved):
    model = mlp()
    model.modules += [Record("their.Layer", 1, [{"setting": 1}]) for _ in range(2)]
    model.get(1)["updateOutput"] = Function(b"code", [])
    path = saved({"model": model, "agent": Record("their.Agent")})
    report = inspect(path)
    assert not report.networks[0].can_run
    assert {found.path: found.typename for found in report.unsupported} == {
        "agent": "their.Agent",
        "model.modules[1]": "nn.Linear",
        "model.modules[4]": "their.Layer",
        "model.modules[5]": "their.Layer",
    }
    assert value_at(nn.load(path), "model.modules[5]")["setting"] == 1
    assert "at model.modules[5]" in t7("inspect", path)


def test_upgrades_are_listed(saved):
    old = nn.SpatialMaxPooling(2, 2)
    del old.padW
    assert "nn.SpatialMaxPooling: padW is missing, so it is 0 (at [1])" in t7("inspect", saved([old]))


def test_the_saved_device_and_encoding(saved, cupy):
    assert "as torch.CudaHalfTensor on the GPU" in t7("inspect", saved(mlp().cudaHalf()))
    assert "4-byte longs" in t7("inspect", recorded_case("format/long4-convnet-1").path)
    assert "ASCII" in t7("inspect", recorded_case("format/ascii-convnet-1").path)


def test_weights_are_not_read(saved, monkeypatch):
    path = saved(mlp())
    monkeypatch.setattr("nn.t7.files.MappedFile._copy", lambda *_: pytest.fail("a storage was read"))
    assert inspect(path, input_shapes=[[3]]).networks[0].layers[0].output_shape == [2]


def test_text_stays_text(saved):
    text = "\x1b[2J\x9b\n[bold]:smile:\u202e"
    model = nn.Sequential().add(nn.Tanh())
    model.get(1).name = text
    model.modules.append(Record(text, 1, [{text: 1}]))
    path = saved({text: model, "note": text})
    for output in t7("inspect", path), t7("inspect", path, "--json"), as_text(inspect(path)):
        assert output.replace("\n", "").isprintable()
        assert "[bold]:smile:" in output
        assert "\n[bold]" not in output


def test_containers_without_end(saved):
    loop = nn.Sequential()
    doubling = reduce(lambda inner, _: nn.Sequential().add(inner).add(inner), range(60), nn.Tanh())
    assert "contains itself" in t7("inspect", saved(loop.add(loop)))
    with pytest.raises(nn.Error, match="contains itself"):
        loop.listModules()
    assert "more than 1,000,000 times" in t7("inspect", saved(doubling))
