"""Tensors among Python's arrays and protocols, which Torch7 cannot record."""

import pickle
import re
import sys

import numpy as np
import pytest

import nn
from nn import torch

EXPORTS = [np.asarray, torch.Tensor.numpy]


@pytest.fixture
def x():
    return torch.range(1, 6).view(2, 3)


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_is_a_writable_view(x, export):
    array = export(x.t().narrow(1, 2, 2))
    assert array.tolist() == [[2, 5], [3, 6]]
    array[0, 1] = 50
    x[1, 3] = 30
    assert x.totable() == [[1, 2, 30], [4, 50, 6]]
    assert array.tolist() == [[2, 50], [30, 6]]


def test_numpy_takes_dlpack_without_a_copy(x):
    array = np.from_dlpack(x.t())
    x.mul(2)
    assert array.tolist() == [[2, 8], [4, 10], [6, 12]]


def test_pytorch_shares_memory_both_ways(x):
    pytorch = pytest.importorskip("torch")
    pytorch.from_dlpack(x.t())[2, 0] = 30
    assert x[1, 3] == 30
    theirs = pytorch.zeros(2, 3, requires_grad=True)
    torch.as_tensor(theirs).select(2, 1).fill(7)
    assert theirs.tolist() == [[7, 0, 0], [7, 0, 0]]


def test_growing_leaves_an_export_with_the_old_memory(x):
    row, array = x[1], x.numpy()
    x.resize(3, 3).fill(9)
    assert row.totable() == [9, 9, 9]
    assert array.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_an_array_with_forward_strides_is_wrapped(dtype):
    array = np.zeros((2, 4), dtype)
    torch.as_tensor(array[:, ::2].T)[2].fill(1)
    assert array.tolist() == [[0, 0, 1, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize(
    "array",
    [np.arange(3.0)[::-1], np.broadcast_to(2.0, 3), np.arange(3, dtype=">f8"), np.ones(25, "u1")[1:].view("f8")],
    ids=["reversed", "read-only", "big-endian", "unaligned"],
)
def test_any_other_array_is_copied(array):
    before, tensor = array.tolist(), torch.as_tensor(array)
    assert tensor.totable() == before
    tensor.fill(9)
    assert array.tolist() == before


def test_numpys_functions_count_from_zero(x):
    assert np.sum(x, 1).tolist() == [6, 15]
    assert x.sum(1).totable() == [[5, 7, 9]]


def test_python_protocols(x):
    assert len(x) == 2
    assert [list(row) for row in reversed(x)] == [[4, 5, 6], [1, 2, 3]]
    assert len({x, x, x.clone()}) == 2


def test_a_pickle_keeps_views_on_one_storage(x):
    whole, column = pickle.loads(pickle.dumps([x, x.select(2, 2)]))
    column.zero()
    assert whole.totable() == [[1, 0, 3], [4, 0, 6]]


def test_the_default_type():
    torch.setdefaulttensortype("torch.FloatTensor")
    assert {torch.Tensor(1).type(), torch.randn(1).type(), nn.Linear(1, 1).weight.type()} == {"torch.FloatTensor"}


def test_an_empty_tensor_has_no_dimensions():
    empty = torch.as_tensor(np.zeros((2, 0)))
    assert (empty.dim(), empty.nElement(), empty.numpy().size) == (0, 0, 0)


def test_long_stays_exact():
    values, indices = torch.max(torch.LongTensor([2**62, 2**62 + 1]), 1)
    assert (values[1], indices[1]) == (2**62 + 1, 2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x[0], nn.RangeError, "counts from 1"),
        (lambda x: x.sum(0), nn.RangeError, "counts from 1"),
        (lambda x: x[1:], nn.TypeMismatchError, "narrow"),
        (lambda x: x.add(x[1]), nn.ShapeError, "expandAs"),
        (lambda x: x.add(x.float()), nn.TypeMismatchError, "typeAs"),
        (lambda x: x.cmul(2), nn.ArgumentError, r"expected torch.cmul\("),
        (lambda x: torch.Tensor([[1], [2, 3]]), nn.ArgumentError, "same length"),
        (lambda x: torch.as_tensor(np.zeros(2, complex)), nn.TypeMismatchError, "complex"),
    ],
)
def test_an_error_gives_the_mend_and_changes_nothing(x, call, error, text):
    with pytest.raises(error, match=text):
        call(x)
    assert x.totable() == [[1, 2, 3], [4, 5, 6]]


def test_cuda_says_what_is_missing(x, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(nn.Error, match=r"(?i)cupy"):
        x.cuda()


def test_the_gpu_shares_with_cupy_and_never_with_numpy(cupy):
    array = cupy.zeros(2, "float32")
    tensor = torch.as_tensor(array).fill(3)
    assert (tensor.type(), array.get().tolist()) == ("torch.CudaTensor", [3, 3])
    with pytest.raises(nn.DeviceError, match="float"):
        tensor.numpy()


@pytest.mark.parametrize("size", [float("nan"), float("inf"), "2"])
def test_a_size_must_be_a_finite_number(size):
    with pytest.raises(nn.ArgumentError, match="finite number"):
        torch.Tensor(size, 2)


@pytest.mark.parametrize(
    ("statement", "mend"),
    [("w -= g", "x.csub(y)"), ("w += g", "x.add(y)"), ("w *= 2", "x.mul(y)"), ("w /= 2", "x.div(y)")],
)
@pytest.mark.parametrize("take", [nn.Linear.getParameters, lambda layer: next(zip(*layer.parameters()))])
def test_rebinding_a_models_weights_warns_and_leaves_them(statement, mend, take):
    layer = nn.Linear(2, 2)
    weights, gradient = take(layer)
    before, scope = layer.weight.totable(), {"w": weights, "g": gradient.fill(1)}
    with pytest.warns(UserWarning, match=re.escape(mend)):
        exec(statement, scope)
    assert layer.weight.totable() == before
    assert not scope["w"].equal(weights)


@pytest.mark.filterwarnings("error")
def test_rebinding_is_silent_where_it_works(x):
    layer, old = nn.Linear(2, 1), x
    layer.parameters()
    layer.weight.fill(3)
    layer.weight -= 1
    layer.getParameters()[0][[[1, 2]]] *= 2
    x += 1
    assert layer.weight.totable() == [[4, 4]]
    assert (old[1, 1], x[1, 1]) == (1, 2)


def test_a_storage_views_part_of_another():
    whole = torch.LongStorage([3, 4, 5, 6])
    part = torch.LongStorage(whole, 2, 2)
    part[1], whole[3] = 40, 50
    assert (whole.totable(), part.totable()) == ([3, 40, 50, 6], [40, 50])


def test_a_copy_between_overlapping_views_gives_the_cpus_result_on_the_gpu(cupy):
    def shifted(copy):
        x = torch.range(1, 6).cuda()
        copy(x.narrow(1, 2, 5), x.narrow(1, 1, 5))
        return x.totable()

    assert shifted(lambda target, source: target.copy(source)) == [1, 1, 2, 3, 4, 5]
    assert shifted(lambda target, source: target.assign(source.array)) == [1, 1, 2, 3, 4, 5]
    square = torch.range(1, 4).view(2, 2).cuda()
    assert square.copy(square.t()).totable() == [[1, 3], [2, 4]]
    storage = torch.range(1, 4).cuda().storage()
    torch.CudaStorage(storage, 2).copy(torch.CudaStorage(storage, 1, 3))
    assert storage.totable() == [1, 1, 2, 3]


def test_a_timer_counts_only_while_it_runs(monkeypatch):
    clock = [10.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    timer = torch.Timer()
    for step, seconds in (timer.resume, 1), (timer.stop, 20), (timer.resume, 300):
        step()
        clock[0] += seconds
    assert timer.time()["real"] == 301
    assert timer.reset().time()["real"] == 0
