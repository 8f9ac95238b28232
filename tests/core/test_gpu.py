"""Models on the GPU: on the stand-in, and under `pytest -m gpu` on real CuPy."""

import io
import itertools
import pickle
import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import nn
from nn import ops, torch
from nn.cli import main
from tests.cases.recorded import on_host, recorded_case
from tests.support import fake_cupy
from tests.support.fake_cupy import gpu
from tests.support.models import chain, mlp, randn, siamese, values
from utils.benchmark import gpu as benchmark

X, GRAD = randn(5, 3).astype("f4"), randn(5, 2).astype("f4")


def test_predict_answers_on_the_device_of_its_input(cupy):
    model = mlp().float()
    want = model.predict(X)
    model.cuda()
    for x, kind in (X, np.ndarray), (randn(5, 3), np.ndarray), (cupy.asarray(X), cupy.ndarray):
        output = model.predict(x)
        assert isinstance(output, kind)
        assert_allclose(on_host(output), want, atol=1e-6)


def test_sharing_and_flat_parameters_survive_the_trip(cupy):
    model = siamese().cuda()
    flat, gradient = model.getParameters()
    assert (flat.type(), flat.nElement()) == ("torch.CudaTensor", 26)
    x, grad = cupy.asarray(X), cupy.asarray(GRAD)
    model.forward([x, x])
    model.backward([x, x], [grad, grad])
    assert_allclose(on_host(gradient)[-2:], 2 * GRAD.sum(0), atol=1e-5)
    model.predict([x, x])
    flat.fill(0)
    assert values(model.predict([x, x])[1].get()) == [[0, 0]] * 5
    for back in pickle.loads(pickle.dumps(model)).float(), model.double():
        assert len({weight.storage() for weight in back.parameters()[0]}) == 1
        assert back.get(1).get(1).weight.isSetTo(back.get(2).get(1).weight)


def test_max_keeps_its_indices_as_cuda_long(cupy):
    layer, x = nn.Max(2), np.array([[1.0, 5, 5]])
    layer.forward(x)
    assert layer.cuda()._indices.type() == "torch.CudaLongTensor"
    assert values(layer.backward(torch.Tensor(x).cuda(), torch.ones(1).cuda())) == [[0, 1, 0]]
    assert layer.float()._indices.type() == "torch.LongTensor"


def test_a_large_output_is_not_its_inputs_memory(cupy):
    x = cupy.full((100, 100), -1, "f4")
    chain(nn.Dropout(), nn.ReLU(True)).cuda().evaluate().forward(x)
    assert (x.get() == -1).all()


def test_reduce_max(cupy):
    x, axes = cupy.asarray([[1, np.nan, np.nan], [4, 2, 4]]), cupy.asarray([-1])
    np.testing.assert_array_equal(ops.reduce_max(x, axes).get(), [np.nan, 4])
    assert ops.reduce_max_bp(x, cupy.asarray([7.0, 8]), axes).tolist() == [[0, 7, 0], [8, 0, 0]]


def test_index_add_takes_types_that_cupys_own_does_not(cupy):
    indices = torch.CudaLongTensor([2, 2])
    for tensor in torch.CudaLongTensor, torch.CudaCharTensor:
        assert values(tensor([1, -2]).indexAdd(1, indices, tensor([-7, 4]))) == [1, -5]


@pytest.mark.parametrize("export", ["asarray", "from_dlpack"])
def test_cupy_arrays_pass_in_and_out_without_a_copy(cupy, export):
    array = cupy.zeros((2, 3), "f4")
    tensor = torch.as_tensor(array.T)
    tensor[3][1] = 7
    getattr(cupy, export)(tensor)[0, 1] = 8
    assert array.tolist() == [[0, 0, 7], [8, 0, 0]]

    model = chain(nn.Linear(3, 2, False), nn.BatchNormalization(2)).cuda()
    weight = getattr(cupy, export)(model.get(1).weight)
    assert model.predict(X).any()
    weight[...] = 0
    assert not model.predict(X).any()


def test_another_librarys_gpu_array_is_taken_through_dlpack(cupy):
    class Foreign:
        def __dlpack__(self, **options):
            return array.__dlpack__(**options)

        def __dlpack_device__(self):
            return array.__dlpack_device__()

    array = cupy.asarray(X)
    assert isinstance(nn.ReLU().cuda().predict(Foreign()), cupy.ndarray)
    nn.ReLU(True).cuda().forward(Foreign())
    assert (array.get() == np.maximum(X, 0)).all()


@pytest.mark.parametrize(
    "upload",
    [
        lambda x: torch.as_tensor(x).cuda(),
        lambda x: torch.CudaTensor(2, 3).copy(x),
        lambda x: nn.ReLU().cuda().predict(x),
    ],
)
def test_an_upload_waits_only_for_memory_that_may_be_pinned(stand_in, upload):
    """CuPy reads pinned memory after it has returned, when the caller may have put the next batch there."""

    def waits(memory):
        gpu.reset()
        upload(memory.reshape(2, 3))
        return len(gpu.synchronisations)

    assert waits(np.frombuffer(bytearray(24), "f4")) == waits(np.zeros(6, "f4")) + 1


@pytest.mark.gpu
def test_pytorch_cuda_tensors_pass_without_a_copy():
    import torch as pytorch

    x = pytorch.tensor([-1.0, 2], device="cuda", requires_grad=True).clone()
    output = pytorch.from_dlpack(nn.ReLU(True).cuda().forward(x))
    assert (output.data_ptr(), output.tolist()) == (x.data_ptr(), [0, 2])


def test_a_model_saved_from_the_gpu_has_cutorchs_types(cupy):
    model = mlp().add(nn.Max(2)).cuda()
    want = model.forward(cupy.asarray(X)).float()
    saved = torch.serialize(model)
    assert all(f"torch.Cuda{name}".encode() in saved for name in ("Tensor", "Storage", "LongTensor", "LongStorage"))
    assert b"torch.Float" not in saved
    assert nn.load(io.BytesIO(saved), device="cuda").equals(model)
    assert_allclose(nn.load(io.BytesIO(saved)).forward(X), want, atol=1e-6)


def test_mixed_devices(cupy):
    model, x, grad = mlp().cuda(), cupy.asarray(X), cupy.asarray(GRAD)
    want = values(model.forward(x))
    patched = model.clone()
    patched.get(3).bias = np.zeros(2, "f4")
    for call, message in [
        (lambda: model.forward(X), r"Sequential\[1\] > Linear: .* input\.cuda\(\)"),
        (lambda: model.backward(x, GRAD), r"Sequential\[3\] > Linear: .* got a torch\.FloatTensor"),
        (lambda: mlp().float().predict(x), r"Sequential\[1\] > Linear: .* model\.cuda\(\)"),
        (lambda: nn.CAddTable().cuda().predict([x, X]), "got a torch.FloatTensor"),
        (lambda: nn.MSECriterion().cuda().forward(grad, GRAD), "GPU|Cuda"),
        (lambda: patched.forward(x), r"Sequential\[3\] > Linear: some of its tensors are on the GPU"),
        (lambda: patched.predict(x), "some of its tensors are on the GPU"),
        (lambda: model.output.add(torch.FloatTensor(GRAD)), "GPU|Cuda"),
        (lambda: np.asarray(model.output), "copy it to the host"),
        (lambda: np.asarray(model.output.storage()), "copy it to the host"),
    ]:
        with pytest.raises(nn.DeviceError, match=message):
            call()
    assert values(model.forward(x)) == want


@pytest.mark.parametrize("room", [3, 9])
def test_a_cast_to_a_full_gpu_changes_nothing(stand_in, room):
    model = chain(siamese(), nn.IndexLinear(2, 2))  # the second has a `type` of its own
    before = model.clone()
    gpu.allocations_left = room
    for move in model.cuda, torch.ones(2).cuda, lambda: nn.load(io.BytesIO(torch.serialize(model)), device="cuda"):
        with pytest.raises(nn.DeviceError, match="out of memory"):
            move()
    assert model.equals(before) and {module.type() for module in model.listModules()} == {"torch.DoubleTensor"}


def test_a_model_can_leave_a_full_gpu(stand_in):
    model = mlp().float()
    moved = model.clone().cuda()
    gpu.allocations_left = 0
    assert moved.double().equals(model.double())


@pytest.mark.parametrize("method", ["predict", "forward", "backward"])
def test_running_out_of_memory_at_any_point_leaves_the_model_usable(stand_in, method):
    def run(model):
        return on_host(getattr(model, method)(*[x, grad][: 1 + (method == "backward")]))

    def fresh():
        gpu.reset()
        model = original.clone()
        if method == "backward":
            model.forward(x)
        return model

    original = chain(nn.Linear(3, 4), nn.BatchNormalization(4), nn.MaxOut(2)).cuda().evaluate()
    x, grad = stand_in.asarray(X), stand_in.asarray(GRAD)
    want = run(fresh())
    for room in itertools.count():
        model, gpu.allocations_left = fresh(), room
        try:
            run(model)
            break
        except nn.DeviceError as error:
            assert "out of memory" in str(error)
        gpu.reset()
        assert_allclose(run(model), want, atol=1e-6)
    assert room > 3


def no_driver():
    raise fake_cupy.CUDARuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")


@pytest.mark.parametrize(
    ("count", "message"), [(None, r"need CuPy.*pip install"), (no_driver, "driver"), (int, "no GPU")]
)
def test_missing_cupy_driver_or_gpu(stand_in, monkeypatch, count, message):
    stand_in.cuda.runtime.getDeviceCount = count
    if count is None:
        monkeypatch.setitem(sys.modules, "cupy", None)
    model = mlp()
    want = model.predict(X)
    for call in model.cuda, torch.ones(1).cuda, torch.CudaTensor, lambda: nn.load("absent.t7", device="cuda"):
        with pytest.raises(nn.DeviceError, match=message):
            call()
    assert (model.predict(X) == want).all()


# The messages are those of CuPy 13.4.0 and 14.0.1 on a machine without the toolkit.
@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CuPy failed to load libnvrtc.so.12: OSError: libnvrtc.so.12: cannot open shared object file"),
        ImportError('Failure finding "libcublasLt.so.13 or libcublasLt.so.12": No such file'),
    ],
)
def test_missing_toolkit(stand_in, monkeypatch, error):
    monkeypatch.setitem(sys.modules, "cupy", fresh := fake_cupy.make_module())
    fresh.cuda.nvrtc.getVersion = Mock(side_effect=error)
    model = mlp()
    with pytest.raises(nn.DeviceError, match=r"not the CUDA Toolkit's .*\.so\.12.*cupy-cuda12x\[ctk\]"):
        model.cuda()
    assert model.type() == "torch.DoubleTensor"


def test_a_full_gpu_is_not_taken_for_a_missing_toolkit(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy.make_module())
    gpu.allocations_left = 0
    with pytest.raises(nn.DeviceError, match=r"^the GPU is out of memory"):
        torch.ones(1).cuda()


def test_an_old_cupy_is_refused(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", old := fake_cupy.make_module())
    old.__version__ = "13.3.0"
    with pytest.raises(nn.DeviceError, match=r"13\.4 or later, and this is 13\.3\.0"):
        torch.ones(1).cuda()


def test_large_work_takes_few_calls_and_no_threads(stand_in, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda thread: pytest.fail("started a thread"))
    nn.ops.threads._pool.cache_clear()

    def allocations(batch, side):
        model = chain(nn.SpatialConvolution(4, 8, 3, 3), nn.SpatialMaxPooling(2, 2), nn.Max(2), nn.Max(2)).cuda()
        x, gpu.allocations_left = stand_in.ones((batch, 4, side, side), "f4"), 10_000
        model.backward(x, model.forward(x))
        model.predict(x)
        return 10_000 - gpu.allocations_left

    assert allocations(8, 130) == allocations(2, 20)


def test_commands(cupy, tmp_path):
    case = recorded_case("core/Maxout-1")
    np.save(tmp_path / "x.npy", case.ref["input"])
    for command in (
        ["run", case.path, tmp_path / "x.npy", "-o", tmp_path / "y.npy"],
        ["verify", case.path, case.reference_path],
    ):
        result = CliRunner().invoke(main, [*map(str, command), "--device", "cuda"])
        assert result.exit_code == 0, result.output
    assert "on the GPU" in result.output
    assert_allclose(np.load(tmp_path / "y.npy"), case.ref["output"], atol=1e-5)


@pytest.mark.parametrize("model", [lambda: nn.Max(2), lambda: chain(nn.SpatialConvolution(3, 2, 3, 3), nn.ReLU(True))])
def test_the_benchmark_times_two_sides_that_agree(stand_in, model):
    pytest.importorskip("torch")
    times = benchmark.measure(model().float(), randn(2, 3, 5, 5).astype("f4"), "cpu", seconds=0)
    assert len(times) == 2 and min(times) > 0
    assert gpu.synchronisations.count("utils.benchmark.gpu.waited") >= 3
