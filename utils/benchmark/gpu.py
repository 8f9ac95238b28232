"""Times the GPU beside PyTorch eager, with TF32 off in both, and holds the times against the targets.

    python -m utils.benchmark.gpu [WORKLOAD...]

It needs CuPy, and a PyTorch that was built for CUDA. Both sides must give the same numbers.
"""

import argparse
import os
from typing import Any

import numpy as np

import nn
from nn.ops.backend import cupy
from utils.benchmark.engines import Job, best_time
from utils.benchmark.speed import print_table
from utils.benchmark.workloads import WORKLOADS

BATCH = 32
TARGETS = {"max-inner": 1, "max-outer": 1, "max-pieces": 1, "resnet50": 2, "vgg16": 2}
"""The largest ratio allowed of our time to PyTorch's."""


def ours(model: nn.Module, x: np.ndarray) -> Job:
    """Max goes forward and backward, and gives its `gradInput`. Any other model runs `predict`."""
    model, input = model.clone().cuda(), nn.torch.FloatTensor(x).cuda()
    if isinstance(model, nn.Max):
        return lambda: model.backward(input, model.forward(input)).array
    return lambda: model.predict(input)


def theirs(model: nn.Module, x: np.ndarray, device: str) -> Job:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    input = torch.from_numpy(x).to(device)
    if not isinstance(model, nn.Max):
        net = nn.export.to_pytorch(model, x[:2]).eval().to(device)
        return torch.inference_mode()(lambda: net(input))
    input.requires_grad_()

    def step() -> Any:
        output = input.max(model.dimension - 1).values
        return torch.autograd.grad(output, input, output.detach())[0]

    return step


def measure(model: nn.Module, x: np.ndarray, device: str = "cuda", seconds: float = 2) -> list[float]:
    """Our best time and that of PyTorch on `device`, in milliseconds."""
    jobs, wait = [ours(model, x), theirs(model, x, device)], cupy().cuda.runtime.deviceSynchronize
    got, wanted = jobs[0]().get(), jobs[1]().cpu().numpy()  # this also compiles and tunes the kernels
    np.testing.assert_allclose(got, wanted, 0, 1e-3 * abs(wanted).max())

    def best(job: Job) -> float:
        def waited() -> None:
            job()
            wait()  # for the whole device, so for PyTorch's work too

        return 1000 * best_time(waited, seconds)

    return list(map(best, jobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(TARGETS), metavar="WORKLOAD")
    names = parser.parse_args().workloads
    if not set(names) <= set(TARGETS):
        parser.error(f"the workloads are {', '.join(TARGETS)}")
    os.environ["CUPY_TF32"] = "0"
    runtime = cupy().cuda.runtime
    print(f"{runtime.getDeviceProperties(runtime.getDevice())['name'].decode()}, CuPy {cupy().__version__}\n")
    rows = [["Workload", "Ours, ms", "PyTorch, ms", "Ratio", "Target"]]
    for name in names:
        model, shape = WORKLOADS[name].build(), WORKLOADS[name].shape
        shape = shape if isinstance(model, nn.Max) else (BATCH, *shape[1:])
        mine, peer = measure(model, np.random.default_rng(0).standard_normal(shape, np.float32))
        rows.append([name, f"{mine:.4g}", f"{peer:.4g}", f"{mine / peer:.2f}", f"{TARGETS[name]:g}"])
        cupy().get_default_memory_pool().free_all_blocks()
    print_table(rows)


if __name__ == "__main__":
    main()
