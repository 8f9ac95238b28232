"""What `predict` costs in memory, as its input grows, and to start.

python -m utils.benchmark.footprint [--published FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path
from statistics import median
from timeit import timeit

import numpy as np

import nn
from nn.engine import arena
from utils.benchmark.ceilings import largest_live_activations
from utils.benchmark.engines import best_time
from utils.benchmark.speed import print_table
from utils.benchmark.workloads import CLASSICS, EVERYDAY, Workload, published

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
FIRST_CALL = """
import sys, time, nn
model, x = nn.load(sys.argv[1])
start = time.perf_counter()
model.predict(x)
print(time.perf_counter() - start)
"""


def peak_memory(model: nn.Module, x: np.ndarray) -> int:
    """The most that a run allocates, once its plan is made."""
    model.predict(x)
    arena.give_back(np.empty(0, np.uint8))  # or the run would reuse the last one's
    tracemalloc.start()
    model.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def first_calls(model: nn.Module, x: np.ndarray) -> list[float]:
    """In new processes: with an empty cache of kernels, and the best of three after that."""
    with tempfile.TemporaryDirectory() as folder:
        nn.save(path := Path(folder, "both.t7"), [model, nn.torch.as_tensor(x)])
        command, settings = [sys.executable, "-c", FIRST_CALL, path], {**os.environ, "NUMBA_CACHE_DIR": folder}
        cold, *cached = (float(subprocess.check_output(command, env=settings)) for _ in range(4))
    return [cold, min(cached)]


def row(workload: Workload) -> list[str]:
    model, x = workload.build(), workload.input()
    peak, live = peak_memory(model, x), largest_live_activations(model, x)
    return [f"{peak / 1e6:.1f}", f"{peak / live:.2f}", *[f"{seconds:.2f}" for seconds in first_calls(model, x)]]


def growth(workload: Workload, shape: tuple[int, ...]) -> float:
    """The time for each element of a larger input over that of the usual one.

    They take turns of equal work, since a short call finds a quiet moment more easily than a long one.
    """
    model, usual, large = workload.build(), workload.input(), workload._replace(shape=shape).input()

    def turn(x: np.ndarray) -> float:
        return timeit(lambda: model.predict(x), number=large.size // x.size)

    return median(turn(large) / turn(usual) for _ in range(9))


def process_time(*arguments: str | Path) -> float:
    return best_time(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--published", type=Path, help="a folder with the three published models")
    workloads = CLASSICS | EVERYDAY | published(parser.parse_args().published)
    header = ["Model", "Peak memory, MB", "Peak / live activations", "First call, compiling, s", "Kernels cached, s"]
    print_table([header, *[[name, *row(workload)] for name, workload in workloads.items()]])

    pixels, samples = growth(CLASSICS["waifu2x"], (1, 3, 1024, 1024)), growth(CLASSICS["resnet50"], (16, 3, 224, 224))
    importing = process_time("-c", "import nn") - process_time("-c", "import numpy")
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), np.ones((1, 1, 28, 28), "f"))
        running = process_time("-m", "nn", "run", FIXTURES / "lenet.t7", f"{folder}/x.npy", "-o", f"{folder}/y.npy")
    print_table(
        [
            ["Quantity", "Measured"],
            ["waifu2x: time for each pixel at 1024 x 1024 / at 256 x 256", f"{pixels:.2f}"],
            ["resnet50: time for each image in a batch of 16 / alone", f"{samples:.2f}"],
            ["`import nn` on top of NumPy, s", f"{importing:.3f}"],
            ["`t7 run` on LeNet, s", f"{running:.2f}"],
        ]
    )


if __name__ == "__main__":
    main()
