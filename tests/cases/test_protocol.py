"""Every recorded case gives Torch7's numbers, whatever the model has been through."""

import contextlib
import copy
import pickle

import numpy as np

import nn
from nn.torch.types import kind_named
from tests.cases.recorded import is_module, map_arrays, only
from tests.support.waits import assert_no_hidden_waits


def test_protocol(case):
    case.replay(case.load())


@only(lambda case: "construct" in case.ref)
def test_construct(case):
    call = case.ref["construct"]
    args = call["args"] if isinstance(call["args"], dict) else dict(enumerate(call["args"], 1))
    nn.torch.manualSeed(call["seed"])
    model = getattr(nn, call["class"])(*[map_arrays(np.copy, args.get(i + 1)) for i in range(call["count"])])
    case.replay(model.type(case.ref["type"]))
    assert str(model) == case.ref["tostring"]


def test_resave(case):
    case.replay(nn.torch.deserialize(nn.torch.serialize(case.load())))


def test_copies(case):
    model = case.load()
    for twin in model.clone(), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin.equals(model)
        case.replay(twin)
    case.replay(model)


@only(lambda case: case.ref["type"] == "torch.FloatTensor")
def test_cast(case):
    case.replay(case.load().double().float())


@only(is_module)
def test_clear_state(case):
    case.replay(case.load().clearState())


@only(is_module)
def test_after_another_batch_size(case):
    model = case.load()
    with contextlib.suppress(nn.Error):  # the first dimension is not always a batch
        model.forward(map_arrays(lambda x: np.concatenate([x, x]), case.ref["input"]))
    case.replay(model, state=False)


def test_strided_input(case):
    case.replay(case.load(), lambda x: np.stack([x, x], -1)[..., 0])


def to_gpu(case):
    return case.load().type(kind_named(case.ref["type"]).on("cuda").tensor_name)


def test_cupy_stand_in(case, cupy):
    case.replay(to_gpu(case), cupy.asarray)
    assert_no_hidden_waits()
