"""The kinds of use that public programs make of PyTorch 0.4's `load_lua`. Expected outputs are Torch7's."""

import copy
import pickle

import numpy as np
import pytest

import nn
from nn.compat import T7ReaderException, load_lua
from nn.compat import legacy as lnn
from tests.cases.recorded import FIXTURES, assert_close, read_with_torchfile

torch = pytest.importorskip("torch")

LENET = FIXTURES / "lenet.t7"


def captured(name):
    capture = read_with_torchfile(FIXTURES / f"{name}.capture.t7")
    return torch.from_numpy(capture["input"]), capture["output"]


def through_file(value, **options):
    return load_lua(nn.torch.serialize(value), **options)


@pytest.mark.parametrize("name", ["lenet", "resnet", "graph"])
def test_a_model_runs_on_pytorchs_tensors(name):
    model, capture = load_lua(FIXTURES / f"{name}.t7"), read_with_torchfile(FIXTURES / f"{name}.capture.t7")
    x = capture["input"]
    model.evaluate()
    output = model.forward([*map(torch.from_numpy, x)] if isinstance(x, list) else torch.from_numpy(x))
    assert output is model.output
    assert all(isinstance(part, torch.Tensor) for part in (output if isinstance(output, list) else [output]))
    assert_close(
        [part.numpy() for part in output] if isinstance(output, list) else output.numpy(), capture["output"], 1e-4
    )


def test_tables_have_attributes():
    cache = through_file({"model": nn.Linear(2, 2), "mean": 0.5, "img": "cat.jpg", "batch": [np.ones(2), 3], 7: True})
    assert type(cache).__name__ == "hashable_uniq_dict"
    assert (cache.mean, cache["img"], cache.absent, cache[7]) == (0.5, "cat.jpg", None, True)
    assert cache.batch[0].dtype == torch.float64 and type(cache.batch[1]) is int
    assert isinstance(cache.model, lnn.Linear)


def test_the_readers_options():
    value = {"list": [1, 2], "model": nn.Sequential().add(nn.View(4))}
    plain = through_file(value, list_heuristic=False, int_heuristic=False)
    assert plain.list == {1: 1, 2: 2} and type(plain.list[1]) is float
    assert plain.model.modules[0].size == torch.Size([4])
    short = nn.torch.serialize(np.arange(3.0), long_size=4)
    assert load_lua(short, long_size=4).tolist() == load_lua(short).tolist() == [0, 1, 2]


def test_weights_are_copied_out_by_position():
    lua, ours = load_lua(LENET, long_size=8), nn.load(LENET)
    assert len(lua) == lua.size() == len(lua.modules) == len(ours)
    assert lua.get(0) is lua.modules[0] and lua.get(-1) is lua.modules[-1]
    weight = torch.nn.Parameter(lua.get(0).weight.float())
    np.testing.assert_array_equal(weight.detach(), ours.get(1).weight.numpy())
    weights, gradients = lua.parameters()
    assert weights[0] is lua.get(0).weight and gradients[1] is lua.get(0).gradBias
    assert [tuple(weight.shape) for weight in weights] == [weight.shape for weight in ours.parameters()[0]]
    assert "(0): nn.SpatialConvolution" in str(lua) and "input -> (0) -> (1)" in str(lua)


def test_layers_are_told_apart_by_class_and_by_field():
    layers = [nn.SpatialDilatedConvolution(1, 1, 1, 1), nn.BatchNormalization(2, 1e-5, 0.1, False), nn.ReLU()]
    layers += [nn.Linear(2, 2, False), nn.cudnn.SpatialConvolution(2, 2, 1, 1)]
    dilated, norm, relu, linear, cudnn = through_file(layers)
    assert isinstance(dilated, lnn.SpatialConvolution) and "BatchNorm" in str(type(norm))
    assert type(relu).__name__ == "ReLU" and relu.value == 0 and relu.parameters() is None
    assert not hasattr(relu, "weight") and not hasattr(relu, "modules")
    assert linear.bias is None and norm.weight is None
    assert type(cudnn).__name__ == "TorchObject"
    assert cudnn._typename == cudnn.torch_typename() == "cudnn.SpatialConvolution"
    assert cudnn._obj.weight is cudnn["weight"] is cudnn.weight and cudnn.modules is None


def test_the_old_package_comes_with_the_import():
    import torch.legacy.nn as old
    from torch.legacy import nn as same
    from torch.legacy.nn.Sequential import Sequential

    assert old is same is torch.legacy.nn is lnn and Sequential is lnn.Sequential
    assert "nn.Linear.Linear" in str(type(through_file(nn.Linear(2, 2))))


def test_a_write_to_an_objects_table_reaches_the_object():
    layer = through_file(nn.cudnn.SpatialConvolution(1, 1, 1, 1).float())
    layer._obj.weight, layer._obj["bias"] = torch.full((1, 1, 1, 1), 2.0), torch.ones(1)
    for each in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert each.forward(torch.full((1, 1, 1, 1), 3.0)).item() == each._obj.output.item() == 7


def test_weights_are_copied_out_in_order():
    x, want = captured("lenet")
    t = torch.nn
    net = t.Sequential(t.Conv2d(1, 6, 5), t.ReLU(), t.MaxPool2d(2), t.Conv2d(6, 12, 5), t.ReLU(), t.MaxPool2d(2))
    net.extend([t.Flatten(), t.Linear(192, 48), t.Tanh(), t.Linear(48, 10), t.LogSoftmax(1)])
    for source, target in zip(load_lua(LENET).parameters()[0], net.parameters(), strict=True):
        target.data[:] = source
    assert_close(net(x).detach().numpy(), want, 1e-4)


def test_a_weight_is_reshaped_in_place_for_a_new_layer():
    ours, x = nn.SpatialConvolutionMM(3, 2, 3, 3, 1, 1, 1, 1).float(), torch.rand(1, 3, 4, 4)
    loaded, made = through_file(ours), lnn.SpatialConvolution(3, 2, 3, 3, dW=1, dH=1, padW=1, padH=None)
    made.weight, made.bias = loaded.weight.resize_(2, 3, 3, 3), loaded.bias
    weight = torch.tensor(ours.weight.numpy()).view(2, 3, 3, 3)
    assert torch.allclose(made.forward(x), torch.conv2d(x, weight, loaded.bias, padding=1), atol=1e-6)


def test_data_files():
    characters, embeddings = np.arange(6, dtype="uint8").reshape(3, 2), np.float32([[0.5, 1], [2, 3]])
    caption = through_file({"img": "birds/1.jpg", "char": characters, "txt": embeddings})
    assert caption["img"] == caption.img == "birds/1.jpg" and caption.txt[1].tolist() == [2, 3]
    np.testing.assert_array_equal(caption["char"].numpy(), characters, strict=True)
    first, second = (part.numpy() for part in through_file([characters, embeddings]))
    second -= 1
    assert (first.tolist(), second.tolist()) == (characters.tolist(), [[-0.5, 0], [1, 2]])


def test_positions_count_from_zero():
    layers = [nn.Narrow(2, 3, 1), nn.Concat(2), nn.Unsqueeze(1), nn.Transpose([1, 2]), nn.Sum(-1), nn.LookupTable(3, 2)]
    narrow, concat, unsqueeze, transpose, total, lookup = through_file(layers)
    assert (concat.dimension, unsqueeze.dim, total.dimension, lookup.paddingValue) == (1, 0, -1, -1)
    x = torch.rand(3, 4).double()
    assert narrow.forward(x).equal(x.narrow(narrow.dimension, narrow.index, narrow.length))
    narrow.index = 0
    assert narrow.forward(x).equal(x[:, :1])
    assert transpose.forward(x).equal(x.T) and transpose.permutations == [[0, 1]]
    assert lookup.forward(torch.tensor([2, 0])).equal(lookup.weight[[2, 0]])
    assert lnn.JoinTable(1).forward([x.float(), x.float()]).shape == (3, 8)
    assert lnn.ClassNLLCriterion().forward(x.float(), torch.tensor([0, 3, 1])) == pytest.approx(
        -x[[0, 1, 2], [0, 3, 1]].mean().item()
    )


def test_edits_take_effect():
    model = through_file(nn.Sequential().add(nn.View(4)).add(nn.Linear(4, 2)).add(nn.Tanh()).float())
    modules, x = model.modules, torch.rand(2, 2)
    model.modules[0] = lnn.View(1, 4)
    model.remove()
    model.gradInput = None
    linear = model.get(1)
    linear.bias, linear.finput = None, None
    linear.weight.mul_(2)
    assert torch.allclose(model.forward(x), x.view(1, 4) @ linear.weight.T)
    linear.weight.data = torch.ones(2, 4)
    model.insert(lnn.MulConstant(3), 0)
    assert torch.allclose(lnn.Sequential().add(model).forward(x), 3 * x.sum())
    assert model.modules is modules and linear.bias is None and linear.output.shape == (1, 2)
    assert model.findModules(lnn.Linear) == ([linear], [model])
    model.replace(lambda module: lnn.Identity() if module is linear else module)
    assert model.forward(x).equal(3 * x.view(1, 4))
    x.resize_(8, 8)  # the input can still grow


def test_training_follows_autograd():
    shared = nn.Linear(3, 3)
    twin = shared.clone("weight", "bias", "gradWeight", "gradBias")
    model = through_file(nn.Sequential().add(shared).add(nn.Tanh()).add(twin)).type(torch.FloatTensor)
    assert model.type() == "torch.FloatTensor"
    flat, gradient = model.flattenParameters()
    x, leaf = torch.rand(2, 3, requires_grad=True), flat.clone().requires_grad_()
    weight, bias = leaf[:9].view(3, 3), leaf[9:]
    (torch.tanh(x @ weight.T + bias) @ weight.T + bias).sum().backward()
    model.zeroGradParameters()
    model.forward(x)
    assert torch.allclose(model.backward(x, torch.ones(2, 3)), x.grad, atol=1e-6)
    assert torch.allclose(gradient, leaf.grad, atol=1e-6)
    flat.sub_(gradient)
    assert torch.allclose(model.get(2).bias, bias - leaf.grad[9:], atol=1e-6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies(duplicate):
    x, want = captured("lenet")
    original = through_file({"model": nn.load(LENET).evaluate()})
    twin = duplicate(original)
    original.model.get(0).weight.zero_()
    assert_close(twin.model.forward(x).numpy(), want, 1e-4)


def test_unknown_classes():
    fields = nn.t7.Table(weight=nn.torch.ones(2), output=nn.torch.Tensor())
    value = [nn.t7.Record("nn.Mine", 1, [fields]), nn.t7.Record("my.Data", 1, [nn.t7.Table(size=3)])]
    for part in value:
        with pytest.raises(T7ReaderException, match="unknown_classes=True"):
            through_file([part])
    module, data = through_file(value, unknown_classes=True)
    assert (module._typename, module.weight.tolist(), data._typename, data.size) == ("nn.Mine", [1, 1], "my.Data", 3)
    with pytest.raises(nn.UnsupportedError, match=r"nn\.Mine"):
        module.forward(torch.ones(2))


def test_code_that_would_not_run_is_refused():
    with pytest.raises(nn.UnsupportedError, match="cannot be subclassed"):
        type("Mine", (lnn.Module,), {})
    with pytest.raises(nn.UnsupportedError, match="these arguments"):
        lnn.Padding(1, 2)
    model = lnn.Sequential().add(lnn.Tanh())
    model.get(0).updateOutput = lambda x: x
    with pytest.raises(nn.UnsupportedError, match="updateOutput was replaced"):
        model.forward(torch.ones(2))
