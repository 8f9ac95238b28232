"""Files from other set-ups: cltorch, classes that reuse a name, frozen layers, unknown criteria and plain data."""

import numpy as np
import pytest

import nn
from nn.t7 import Function, Record, Table
from nn.t7.traverse import walk
from tests.cases.recorded import assert_close, recorded_case

X = np.arange(6.0).reshape(2, 3)


def reloaded(value):
    return nn.torch.deserialize(nn.torch.serialize(value))


def test_cltorch_tensors_load_as_float():
    model = nn.Sequential().add(nn.Linear(3, 2)).add(nn.Tanh()).float()
    data = nn.torch.serialize(model)
    for kind in b"Tensor", b"Storage":
        old, new = b"torch.Float" + kind, b"torch.Cl" + kind
        data = data.replace(len(old).to_bytes(4, "little") + old, len(new).to_bytes(4, "little") + new)
    loaded = nn.load(data)
    assert b"Float" not in data
    assert [module.type() for module in loaded.listModules()] == ["torch.FloatTensor"] * 3
    assert_close(loaded.forward(X.astype("float32")), np.array(model.forward(X.astype("float32"))), 0)


@pytest.mark.parametrize("name", ["nn.SpatialDeconvolution", "nn.SpatialConvolution", "nn.gModule", "nn.Sequencer"])
def test_a_layer_that_does_not_fit_its_name_is_an_unknown_class(name):
    own = Record(name, 1, [Table(weight=nn.torch.Tensor([[1, 2]]), output=nn.torch.Tensor(), factor=2)])
    holder = nn.Sequential()
    holder.modules.append(own)
    file = reloaded({"decoder": holder, "again": own, "encoder": nn.Linear(3, 2)})
    assert file["again"] is file["decoder"].get(1)
    assert isinstance(file["again"], nn.UnknownModule)
    assert file["encoder"].predict(X).shape == (2, 2)
    assert nn.export.named_weights(file["decoder"])["1.weight"].tolist() == [[1, 2]]
    assert reloaded(file)["again"].typename() == name
    with pytest.raises(nn.UnsupportedError, match="do not fit the built-in class"):
        file["decoder"].forward(X)


def test_a_frozen_layer_exports_and_is_named(tmp_path):
    pytest.importorskip("torch")
    function = next(value for value in walk(recorded_case("format/closures-1").load()) if isinstance(value, Function))
    model = nn.Sequential().add(nn.Linear(3, 4)).add(nn.Linear(4, 2))
    model.get(2)["parameters"] = function
    result = nn.export.convert(model, tmp_path / "model.py")
    assert any("Linear at 2 had a Lua function in place of parameters" in note for note in result.notes)


@pytest.mark.parametrize("on_the_model", [False, True])
def test_an_unknown_criterion_stops_nothing(on_the_model, tmp_path):
    model, criterion = nn.Sequential().add(nn.Linear(3, 2)), Record("nn.FocalLoss", 1, [Table(output=0, gamma=2)])
    model.criterion = criterion if on_the_model else None
    nn.save(tmp_path / "in.t7", {"model": model, "criterion": criterion})
    assert [network.can_run for network in nn.inspection.inspect(tmp_path / "in.t7").networks] == [True]
    pytest.importorskip("onnxruntime")
    assert nn.export.convert(tmp_path / "in.t7", tmp_path / "out.onnx").checks


def test_lists_of_numbers_become_arrays_only_without_tensors(tmp_path):
    data = [{"xs": [0.5, 1.5], "flags": [True], "name": "a"}, {"xs": [3, 4]}]
    nn.export.convert(data, tmp_path / "data.npz")
    with np.load(tmp_path / "data.npz") as file:
        assert_close(dict(file), {"1.xs": np.array([0.5, 1.5]), "2.xs": np.array([3.0, 4.0])}, 0)
    assert list(nn.export.named_weights({"data": data, "x": nn.torch.Tensor([1])})) == ["x"]


def test_a_flat_rnn_weight_is_split_on_request(tmp_path):
    model = nn.Sequential().add(nn.cudnn.BGRU(2, 3, 1))
    nn.export.convert(model, tmp_path / "model.npz", split_rnn=True)
    with np.load(tmp_path / "model.npz") as file:
        assert_close(dict(file), {f"1.{name}": np.array(x) for name, x in model.get(1).named_weights().items()}, 0)
    assert list(nn.export.named_weights(model)) == ["1.weight"]


def test_a_model_of_mixed_types_converts_to_one(tmp_path):
    pytest.importorskip("onnxruntime")
    model = nn.Sequential().add(nn.SpatialConvolution(1, 1, 1, 1).float()).add(nn.SpatialConvolution(1, 1, 2, 2))
    model._type = None  # as in a file from before that field
    result = nn.export.convert(model, tmp_path / "model.onnx")
    assert "The model is float32 and float64, and its export float32." in result.notes
