"""What `predict` costs as its input grows, and what it costs to start.

python -m utils.benchmark.footprint
"""

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from utils.benchmark.engines import best_time
from utils.benchmark.speed import print_table
from utils.benchmark.workloads import WORKLOADS

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def peak_memory() -> float:
    """The most that waifu2x allocates at 1024 x 1024, over the size of its two largest adjacent activations."""
    model, x = WORKLOADS["waifu2x"].build(), noise(1, 3, 1024, 1024)
    tracemalloc.start()
    model.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (4 * 128 * (1014**2 + 1012**2))


def growth(workload: str, small: np.ndarray, large: np.ndarray) -> float:
    """The time for each element of a large input over that of a small one."""
    model = WORKLOADS[workload].build()
    first, second = (best_time(lambda x=x: model.predict(x), 2) / x.size for x in (small, large))
    return second / first


def process_time(*arguments: str | Path) -> float:
    return best_time(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 3)


def main() -> None:
    pixels = growth("waifu2x", noise(1, 3, 256, 256), noise(1, 3, 1024, 1024))
    samples = growth("resnet50", noise(1, 3, 224, 224), noise(16, 3, 224, 224))
    importing = process_time("-c", "import nn") - process_time("-c", "import numpy")
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), noise(1, 1, 28, 28))
        running = process_time("-m", "nn", "run", FIXTURES / "lenet.t7", f"{folder}/x.npy", "-o", f"{folder}/y.npy")
    print_table(
        [
            ["Quantity", "Measured", "Target"],
            ["waifu2x at 1024 x 1024: peak memory / two largest adjacent activations", f"{peak_memory():.2f}", "1.5"],
            ["waifu2x: time for each pixel at 1024 x 1024 / at 256 x 256", f"{pixels:.2f}", "about 1"],
            ["resnet50: time for each image in a batch of 16 / alone", f"{samples:.2f}", "about 1"],
            ["`import nn` on top of NumPy, s", f"{importing:.3f}", "0.1"],
            ["`t7 run` on LeNet, s", f"{running:.2f}", "1"],
        ]
    )


if __name__ == "__main__":
    main()
