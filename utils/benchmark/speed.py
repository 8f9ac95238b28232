"""Times the workloads on this package and on its peers, and holds the times against the targets.

    python -m utils.benchmark.speed [--th th] [--rounds 3] [WORKLOAD...]

The peers are PyTorch, ONNX Runtime, OpenCV 4 (5 reads no .t7) and, with --th, Torch7. One that is not installed is
left out. Engines take turns, so that a noisy minute hits them all, and each must give the output of `forward`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import nn
from utils.benchmark.workloads import NETWORKS, WORKLOADS

SECONDS = 1  # for one engine in one round
PEERS = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenCV": "cv2"}
Times = dict[str, float]


def contenders(workload: str, th: str | None) -> Iterator[tuple[str, list[str]]]:
    """Each column with the command that times it. Where a column has several, the fastest counts."""

    def ours(engine: str) -> list[str]:
        return [sys.executable, "-m", "utils.benchmark.engines", engine]

    trains, infers = workload != "tiny-layers", workload in (*NETWORKS, "tiny-layers")
    for mode in ["forward"] * infers + ["train"] * trains:
        yield mode, ours(mode)
        cores = nn.torch.getnumthreads()
        # Torch7 is fastest with threads in BLAS or in its own loops, depending on the model, and seldom in both.
        for own, blas in {(1, cores), (cores, 1), (cores, cores)} if th else ():
            threads = [f"OMP_NUM_THREADS={own}", f"OPENBLAS_NUM_THREADS={blas}"]
            yield f"Torch7 {mode}", ["env", *threads, str(th), str(Path(__file__).with_name("time.lua")), mode]
    if infers:
        yield "predict", ours("predict")
    if workload in NETWORKS:
        yield "NumPy alone", ours("predict_without_fast")
        for engine in "pytorch", "pytorch_channels_last":
            yield "PyTorch", ours(engine)
        yield "ONNX Runtime", ours("onnxruntime")
        yield "OpenCV", ours("opencv")
    if workload.startswith("max-"):
        yield "copy", ours("copy")
        yield "PyTorch", ours("pytorch_max")


def measure(workload: str, th: str | None, rounds: int) -> Times:
    model, times = WORKLOADS[workload].build(), {}
    x = np.random.default_rng(0).standard_normal(WORKLOADS[workload].shape, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        nn.save(Path(folder, "model.t7"), model)
        nn.save(Path(folder, "input.t7"), nn.torch.FloatTensor(x))
        expected = {False: np.array(model.forward(x)), True: np.array(model.training().forward(x))}
        for column, command in list(contenders(workload, th)) * rounds:
            if column in PEERS and not find_spec(PEERS[column]):
                continue
            run = subprocess.run([*command, folder, str(SECONDS)], stdout=subprocess.PIPE, text=True, check=True)
            times[column] = min(times.get(column, np.inf), 1000 * float(run.stdout))
            if column != "copy":
                got, wanted = nn.load(Path(folder, "output.t7")).numpy(), expected["train" in column]
                np.testing.assert_allclose(got.ravel(), wanted.ravel(), 0, 1e-3 * abs(wanted).max(), err_msg=column)
    return times


def targets(workload: str, times: Times) -> Iterator[tuple[str, str, float]]:
    """Our column, the one that it is held against, and the largest ratio allowed."""
    if workload in NETWORKS:
        fastest = min(PEERS, key=lambda peer: times.get(peer, np.inf))
        yield "predict", fastest, {"resnet50": 1.1, "vgg16": 0.9, "waifu2x": 0.8, "dcgan": 1.1}[workload]
        yield from [
            ("NumPy alone", "Torch7 forward", 1),
            ("forward", "Torch7 forward", 1),
            ("train", "Torch7 train", 1),
        ]
    elif workload == "tiny-layers":
        yield from [("predict", "Torch7 forward", 1), ("forward", "Torch7 forward", 2)]
    elif workload == "maxout-train":
        yield "train", "Torch7 train", 0.7
    else:
        yield "train", "copy", 2.5 if workload == "max-pieces" else 2


def print_table(rows: list[list[str]]) -> None:
    for row in rows[0], ["---"] * len(rows[0]), *rows[1:]:
        print(f"| {' | '.join(row)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--th", help="the command that runs a Lua script on Torch7")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.pop("TORCH7_NN_FAST", None)
    results = {workload: measure(workload, options.th, options.rounds) for workload in options.workloads}

    order = ["predict", *PEERS, "NumPy alone", "forward", "Torch7 forward", "train", "Torch7 train", "copy"]
    columns = [column for column in order if any(column in times for times in results.values())]
    rows = [[name, *[f"{t[c]:.4g}" if c in t else "" for c in columns]] for name, t in results.items()]
    print_table([["Best time, ms", *columns], *rows])
    rows = [
        [name, f"{ours} / {theirs}", f"{times[ours] / times[theirs]:.2f}", f"{limit:g}"]
        for name, times in results.items()
        for ours, theirs, limit in targets(name, times)
        if theirs in times
    ]
    print_table([["Workload", "Ratio", "Measured", "Target"], *rows])


if __name__ == "__main__":
    main()
