"""Every recorded case gives Torch7's numbers, whatever the model has been through."""

import contextlib
import copy
import pickle

import numpy as np

import nn
from nn.torch.types import kind_named
from tests.cases.recorded import arrays, is_module, map_arrays, only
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


@only(lambda case: is_module(case) and "gradOutput" in case.ref and _is_finite(case))
def test_numeric_gradient(case):
    """Compares each gradient with the slope along one random direction, in double precision."""
    rng = np.random.default_rng(0)
    x, grad = (map_arrays(_widened, case.ref[key]) for key in ("input", "gradOutput"))
    saved = case.load().double()

    def run(step, input_moves=(), parameter_moves=()):
        model, moved = saved.clone(), map_arrays(np.copy, x)
        for array, move in [*zip(arrays(moved), input_moves), *zip(model.parameters()[0], parameter_moves)]:
            np.asarray(array)[...] += (step * move).astype(array.dtype)
        nn.torch.manualSeed(0)
        return model, moved, _dot(model.forward(moved), grad)

    model, given, middle = run(0)
    model.zeroGradParameters()
    grad_input = model.backward(given, map_arrays(np.copy, grad))

    def check(slope, *moves):
        try:
            left, right = ((run(step, *moves)[2] - middle) / step for step in (-1e-6, 1e-6))
        except nn.RangeError:  # the input holds indices
            return
        if abs(left - right) < 1e-3 * (1 + abs(left)):  # or else the case sits on a kink or a tie, on purpose
            assert abs(slope - (left + right) / 2) < 1e-5 * (1 + abs(slope))

    if "gradInput" in case.ref:
        direction = map_arrays(lambda a: rng.normal(size=a.shape) * (a.dtype.kind == "f"), x)
        check(_dot(grad_input, direction), arrays(direction))
    if case.ref.get("gradParameters"):
        weights, gradients = model.parameters()
        # Shared weights move once for each holder, so a gradient is counted once for each storage it lies in.
        moves = [rng.normal(size=weight.shape) for weight in weights]
        shifted = run(1, (), moves)[0].parameters()[0]
        pairs = {_place(g): _dot(g, np.asarray(s) - np.asarray(w)) for g, s, w in zip(gradients, shifted, weights)}
        check(sum(pairs.values()), (), moves)


def _place(tensor):
    return tensor.storage(), tensor.storageOffset()


def _is_finite(case):
    floats = [x for x in arrays([case.ref["input"], case.ref["output"]]) if x.dtype.kind == "f"]
    return bool(floats) and all(np.isfinite(x).all() for x in floats)


def _widened(x):
    return x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)


def _dot(a, b):
    """The inner product of two tensors or tables, over the entries that both have."""
    if isinstance(b, (list, dict)):
        a, b = (t if isinstance(t, dict) else dict(enumerate(t or (), 1)) for t in (a, b))
        return sum(_dot(a[key], b[key]) for key in b if a.get(key) is not None)
    return float(np.vdot(np.asarray(a, float), b)) if isinstance(b, np.ndarray) and np.size(a) else 0
