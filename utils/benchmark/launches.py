"""Counts what the GPU is asked to do, and the memory that a convolution takes on it. It needs no GPU.

    python -m utils.host_cupy -- python -m utils.benchmark.launches

Each job runs once before it is counted. Kernels are launched but do no work, so any size is quick.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import host_cupy

import nn
from nn import ops
from nn.ops.backend import cupy
from nn.ops.conv import conv_input_gradient, conv_weight_gradient
from nn.ops.recurrent import Weights, recur
from utils.benchmark.speed import print_table
from utils.benchmark.workloads import WORKLOADS

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
Jobs = Iterator[tuple[str, Callable[[], object]]]


def batch(*shape: int) -> nn.torch.Tensor:
    return nn.torch.as_tensor(cupy().empty(shape, "f4"))


def passes(name: str, layer: nn.Module, x: nn.torch.Tensor) -> Jobs:
    layer.cuda()
    yield f"{name}, forward", lambda: layer.forward(x)
    yield f"{name}, backward", lambda: layer.backward(x, layer.output)


def jobs() -> Jobs:
    yield from passes("Max", nn.Max(2), batch(64, 512, 512))
    maps, norm = batch(32, 64, 56, 56), nn.SpatialBatchNormalization(64)
    yield from passes("Batch norm in training", norm, maps)
    yield "Batch norm in evaluation, forward", lambda: norm.evaluate().forward(maps)

    steps, state = batch(100, 32, 128), (batch(32, 128).array,) * 2
    weights = Weights(batch(512, 128).array, batch(512, 128).array, batch(512).array)
    yield "One LSTM step, the op alone", lambda: recur("lstm", steps.array[:1], state, weights)
    sequence, cell = nn.SeqLSTM(128, 128).cuda().evaluate(), nn.FastLSTM(128, 128).cuda().evaluate()
    yield "`SeqLSTM` over 100 steps, forward", lambda: sequence.forward(steps)
    yield "`FastLSTM`, forward of one step", lambda: cell.forward(steps[1])

    small, x = nn.load(FIXTURES / "resnet.t7").cuda(), batch(4, 3, 6, 6)
    yield "`predict` on `fixtures/resnet.t7`, 8 layers", lambda: small.predict(x)
    large, images = WORKLOADS["resnet50"].build().cuda(), batch(32, 3, 224, 224)
    yield "`predict` on ResNet-50 at batch 32, 56 layers", lambda: large.predict(images)

    dropout = nn.Dropout().cuda()
    yield "Dropout, forward", lambda: dropout.forward(steps)
    ops.draw_masks_on_gpu()
    yield "Dropout drawn on the GPU, forward", lambda: dropout.forward(steps)


def working_memory(shape: tuple[int, ...], stride: int) -> list[str]:
    """What CuPy's pool takes for each part of a 3 x 3 convolution, beyond its input and its result."""
    window = ops.Window((3, 3), (stride, stride), (1, 1))
    layer = nn.SpatialConvolution(shape[1], shape[1], 3, 3, stride, stride, 1, 1).cuda()
    x, weight = batch(*shape).array, layer.weight.array
    grad, cells = batch(*shape[:2], *window.output_size(shape[2:])).array, []
    for job in [
        lambda: layer.predict(x),
        lambda: ops.conv(x, weight, None, window),
        lambda: conv_input_gradient(grad, weight, window, shape[2:]),
        lambda: conv_weight_gradient(x, grad, window),
    ]:
        pool = cupy().cuda.MemoryPool()
        with cupy().cuda.using_allocator(pool.malloc):
            size = job().nbytes
        cells.append(f"{(pool.total_bytes() - size) / 2**30:.2f}")
        pool.free_all_blocks()
    return cells


def main() -> None:
    print(f"CuPy {cupy().__version__}\n")
    rows = [["Work", "Launches", "Bytes to the GPU", "Bytes to the host"]]
    with host_cupy.counting(compute=False):
        for name, job in jobs():
            job()
            with host_cupy.counting(compute=False) as counts:
                job()
            rows.append([name, *[f"{count:,}" for count in vars(counts).values()]])
        print_table(rows)
        rows = [["Input; stride", "`predict`, GiB", "Forward", "Input's gradient", "Weight's gradient"]]
        for shape, stride in ((64, 64, 224, 224), 1), ((1, 64, 2048, 2048), 2):
            rows.append([f"{ops.describe(shape)}; {stride}", *working_memory(shape, stride)])
    print_table(rows)


if __name__ == "__main__":
    main()
