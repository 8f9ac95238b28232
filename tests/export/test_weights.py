"""Weights alone, by name."""

import numpy as np
import pytest

import nn
from nn.export import named_weights
from nn.t7 import Record, Table
from tests.cases.recorded import assert_close, recorded_case
from tests.support.models import branches, chain, mlp, randn, siamese


def read(path):
    if path.suffix == ".npz":
        return dict(np.load(path))
    if path.suffix == ".pth":
        return {name: x.numpy() for name, x in pytest.importorskip("torch").load(path, weights_only=True).items()}
    return pytest.importorskip("safetensors.numpy").load_file(path)


@pytest.mark.parametrize(("suffix", "package"), [(".npz", "numpy"), (".pth", "torch"), (".safetensors", "safetensors")])
def test_formats(suffix, package, tmp_path):
    pytest.importorskip(package)
    layer, ids = nn.Linear(2, 3), np.arange(6, dtype="uint8").reshape(2, 3).T
    nn.save(tmp_path / "in.t7", {"net": chain(nn.Tanh(), layer), "file": ids, "epoch": 3})
    nn.export.convert(tmp_path / "in.t7", tmp_path / f"out{suffix}")
    want = {"net.2.weight": np.array(layer.weight), "net.2.bias": np.array(layer.bias), "file": ids}
    assert_close(read(tmp_path / f"out{suffix}"), want, 0)


def test_activations_and_gradients_are_left_out():
    model = chain(nn.SpatialConvolutionMM(1, 2, 2, 2), nn.SpatialBatchNormalization(2), nn.View(-1), nn.Dropout())
    model.backward(x := randn(2, 1, 3, 3), model.forward(x))
    assert set(named_weights(model)) == {"1.weight", "1.bias", "2.weight", "2.bias", "2.running_mean", "2.running_var"}


def test_a_graph_gives_its_parameters_in_order():
    model = recorded_case("graph/lstm-1").load()
    assert_close(list(named_weights(model).values()), list(map(np.array, model.parameters()[0])), 0)


def test_shared_weights_go_under_each_name():
    found = named_weights(siamese())
    assert_close(found["2.3.weight"], found["1.3.weight"], 0)


def test_a_class_that_cannot_run(tmp_path):
    fields = {"weight": randn(2), "gradWeight": randn(2), "output": randn(3), "banks": [randn(4)]}
    nn.save(tmp_path / "in.t7", Record("my.Layer", 1, [Table(fields)]))
    assert_close(named_weights(nn.load(tmp_path / "in.t7")), {"weight": randn(2), "banks.1": randn(4)}, 0)


def test_names_from_a_file_are_safe_and_distinct():
    data = {"../up": randn(1), "__.up": randn(2), "___up": randn(3), "__metadata__": randn(4), "größe": randn(5)}
    data["again"] = data
    assert list(named_weights(data)) == ["___up", "___up2", "___up3", "__metadata__2", "größe"]
    assert list(named_weights(nn.torch.Tensor(2))) == ["tensor"]


def test_positional_names():
    block = chain(branches(chain(nn.ReLU(), nn.SpatialBatchNormalization(4)), nn.Identity()), nn.CAddTable())
    model = chain(nn.SpatialConvolutionMM(3, 4, 5, 2), block, nn.View(4), nn.Linear(4, 2), nn.PReLU())
    assert {name: x.shape for name, x in named_weights(model, positional=True).items()} == {
        "0.weight": (4, 3, 2, 5),
        "0.bias": (4,),
        **{f"1.0.0.1.{name}": (4,) for name in ("weight", "bias", "running_mean", "running_var")},
        "3.1.weight": (2, 4),
        "3.1.bias": (2,),
        "4.weight": (1,),
    }


def test_positional_names_keep_a_containers_own_parameters():
    assert {"0.g", "0.v"} <= set(named_weights(chain(nn.WeightNorm(nn.Linear(2, 3))), positional=True))


def test_nothing_to_write(tmp_path):
    with pytest.raises(nn.ArgumentError, match="no tensors"):
        nn.export.to_weights({"epoch": 3}, tmp_path / "out.npz")
    with pytest.raises(nn.ArgumentError, match=r"\.safetensors"):
        nn.export.to_weights(mlp(), tmp_path / "out.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["nn.BatchNormalization", "my.Normalization"])
def test_a_layers_tensors_come_in_one_order_however_the_file_has_them(name):
    order = ["weight", "bias", "running_mean", "running_var", "alpha", "beta"]
    for fields in order, order[::-1]:
        layer = nn.load(nn.torch.serialize(Record(name, 2, [Table({field: randn(2) for field in fields})])))
        assert list(named_weights(layer)) == order
