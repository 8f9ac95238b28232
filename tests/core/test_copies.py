"""Sharing, cloning, casting, pickling and comparing."""

import copy
import multiprocessing
import pickle
from collections import defaultdict, deque, namedtuple
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
from nn import torch
from tests.support.models import Scale, chain, mlp, randn, siamese, values

COPIERS = {"clone": nn.Module.clone, "deepcopy": copy.deepcopy, "pickle": lambda m: pickle.loads(pickle.dumps(m))}
every_copier = pytest.mark.parametrize("copier", COPIERS.values(), ids=COPIERS)
Pair = namedtuple("Pair", "first second")


def towers_share(model):
    left, right = (tower.parameters() for tower in model.modules)
    return all(a.isSetTo(b) for mine, theirs in zip(left, right) for a, b in zip(mine, theirs, strict=True))


def test_share_only_what_is_named():
    first, second = mlp(), mlp()
    assert second.share(first, "bias") is second
    first.getParameters()  # as in Lua, this moves `first` to new memory, away from `second`
    second.share(first, "bias")
    first.get(1).bias.fill(7)
    assert values(second.get(1).bias) == [7] * 4
    assert not second.get(1).weight.equal(first.get(1).weight)
    with pytest.raises(nn.Error, match="cannot share bias"):
        nn.Linear(2, 2).share(nn.Linear(2, 2, False), "bias")


def test_a_clone_shares_only_what_is_named():
    layer = nn.Linear(2, 2)
    twin, bias = layer.clone("weight"), values(layer.bias)
    layer.weight.fill(1)
    layer.bias.fill(1)
    assert values([twin.weight, twin.bias]) == [[[1, 1], [1, 1]], bias]


@every_copier
def test_a_copy_keeps_sharing_within_and_none_with_the_original(copier):
    model = siamese()
    flat = model.getParameters()[0]
    model.predict([randn(3), randn(3)])
    twin = copier(model)
    assert twin.equals(model) and twin != model and towers_share(twin)
    before = values(twin.parameters()[0])
    flat.numpy()[...] = 0
    assert values(twin.parameters()[0]) == before


@every_copier
def test_a_module_used_twice_stays_one(copier):
    layer = nn.Linear(2, 2)
    twin = copier(chain(layer, layer))
    assert twin.get(1) is twin.get(2) is not layer


@every_copier
def test_python_values_in_fields_are_copied_too(copier):
    layer = Scale(2)
    layer.options, layer.recent, layer.masks = SimpleNamespace(rate=1), deque([1]), [np.ones(2)]
    layer.counts, layer.pair = defaultdict(int), Pair(layer.weight, 1)
    twin = copier(layer)
    twin.options.rate = twin.recent[0] = twin.masks[0][0] = 5
    assert (layer.options.rate, layer.recent[0], layer.masks[0][0]) == (1, 1, 1)
    assert twin.counts["new"] == 0
    assert twin.pair.first is twin.weight


def test_a_bound_method_in_a_field_follows_the_clone():
    layer = Scale(2)
    layer.step = layer.updateOutput
    twin = layer.clone()
    assert twin.step.__self__ is twin


def test_flat_parameters_copied_with_their_model_stay_its_own():
    model = mlp()
    for copier in COPIERS["deepcopy"], COPIERS["pickle"]:
        flat, twin = copier((model.getParameters()[0], model))
        flat.fill(3)
        assert values(twin.get(3).bias) == [3, 3]


def test_a_model_travels_to_a_worker_process():
    model, x = chain(mlp(), Scale(2)), randn(5, 3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_allclose(pool.submit(model.predict, x).result(), model.forward(x))
        with pytest.raises(nn.ShapeError, match=r"Sequential\[1\] > Linear: expected 3"):
            pool.submit(model.forward, randn(4)).result()


def test_a_cast_keeps_sharing_and_flat_parameters():
    model = siamese()
    want = model.getParameters()[0].numpy().astype("f4")
    assert model.float() is model
    assert {module.type() for module in model.listModules()} == {"torch.FloatTensor"}
    assert towers_share(model)
    assert {w.storage() for w in model.parameters()[0]} == {model.get(1).get(1).weight.storage()}
    assert model.get(1).get(1).weight.storage().totable() == want.tolist()


def test_separate_casts_share_through_a_tensor_cache():
    first, cache = mlp(), {}
    flat = first.getParameters()[0]
    second, third = first.clone("weight"), first.clone("weight")
    first.float(cache), second.type("torch.FloatTensor", cache), third.float()
    nn.utils.recursiveType(flat, "torch.FloatTensor", cache).fill(2)
    assert [model.get(1).weight[1][1] == 2 for model in (first, second, third)] == [True, True, False]


def test_a_cast_reaches_into_tuples_and_leaves_them_tuples():
    layer = Scale(2)
    layer.sizes, layer.pair = (2, 3), Pair((layer.weight,), [nn.Linear(1, 1)])
    layer.again = layer.pair
    layer.float()
    assert layer.sizes == (2, 3)
    assert layer.pair.first[0] is layer.again.first[0] is layer.weight
    assert layer.pair.second[0].type() == "torch.FloatTensor"


def test_a_subclass_may_override_type_as_in_lua():
    class Indexed(Scale):
        def type(self, type=None, tensorCache=None):
            kept, self.indices = self.indices, None
            result = super().type(type, tensorCache)
            self.indices = kept
            return result

    layer = Indexed(2)
    layer.indices = torch.LongTensor([1])
    chain(layer).float()
    assert (layer.indices.type(), layer.weight.type()) == ("torch.LongTensor", "torch.FloatTensor")


def test_a_cast_to_no_type_changes_nothing():
    model = mlp()
    with pytest.raises(nn.ArgumentError, match="not a tensor type"):
        model.type("float")
    assert model.type() == "torch.DoubleTensor"


def test_equals_ignores_what_running_leaves_behind():
    model = chain(mlp(), nn.Dropout(), nn.Max(2))
    model.get(1).get(1).weight[1][1] = np.nan
    twin = model.clone()
    model.backward(randn(5, 3), model.forward(randn(5, 3)))
    assert model.equals(twin) and twin.equals(model)
    assert torch.deserialize(torch.serialize(model)).equals(twin)
    assert len({model, twin}) == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: m.get(1).weight.mul(1 + 1e-15),
        lambda m: m.get(1).weight.resize(3, 4),
        lambda m: m.get(1).noBias(),
        lambda m: m.float(),
        lambda m: m.remove(),
        lambda m: m.remove(2).insert(nn.Sigmoid(), 2),
        lambda m: setattr(m.get(4), "dimension", 2),
        lambda m: setattr(m.get(4), "dimension", torch.Tensor([1, 1])),
        lambda m: setattr(m.get(4), "nInputDims", 1),
        lambda m: m.masks[0].fill(2),
    ],
)
def test_equals_sees_class_settings_and_parameters(edit):
    model = mlp().add(nn.Max(1))
    model.masks = [np.ones(2)]
    twin = model.clone()
    assert model.equals(twin)
    edit(twin)
    assert not model.equals(twin) and not twin.equals(model)


def test_equals_takes_anything():
    assert not any(nn.Max(1).equals(other) for other in (None, 1, nn.Min(1), [nn.Max(1)], np.ones(2)))
