"""Times the workloads on this package and on its peers.

    python -m utils.benchmark.speed [--th th] [--published FOLDER] [--rounds 3] [WORKLOAD...]

The peers are ONNX Runtime, OpenVINO, PyTorch, OpenCV 4 (5 reads no .t7) and, with --th, Torch7. One that is not
installed is left out. Engines take turns, so that a noisy minute hits them all, and each must give the output of
`forward`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import nn
from nn.ops import fast
from utils.benchmark.ceilings import least_work, machine_rates
from utils.benchmark.workloads import CLASSICS, EVERYDAY, WORKLOADS, Workload, published

SECONDS = 0.5  # for one engine in one round
PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "PyTorch": "torch", "OpenCV": "cv2"}
Times = dict[str, float]


def is_network(name: str) -> bool:
    return name in CLASSICS or name in EVERYDAY or name not in WORKLOADS


def contenders(name: str, workload: Workload, th: str | None) -> Iterator[tuple[str, list[str]]]:
    """Each column with the command that times it. Where a column has several, the fastest counts."""

    def ours(engine: str) -> list[str]:
        return [sys.executable, "-m", "utils.benchmark.engines", engine]

    infers, trains = name in (*CLASSICS, "tiny-layers"), name in CLASSICS or name.startswith(("max-", "maxout-"))
    for mode in ["forward"] * infers + ["train"] * trains:
        yield mode, ours(mode)
        cores = nn.torch.getnumthreads()
        # Torch7 is fastest with threads in BLAS or in its own loops, depending on the model, and seldom in both.
        for own, blas in {(1, cores), (cores, 1), (cores, cores)} if th else ():
            threads = [f"OMP_NUM_THREADS={own}", f"OPENBLAS_NUM_THREADS={blas}"]
            yield f"Torch7 {mode}", ["env", *threads, str(th), str(Path(__file__).with_name("time.lua")), mode]
    if infers or is_network(name):
        yield "predict", ours("predict")
    if is_network(name):
        yield from [("ONNX Runtime", ours("onnxruntime")), ("OpenVINO", ours("openvino")), ("PyTorch", ours("pytorch"))]
        if len(workload.shape) == 4:
            yield "PyTorch", ours("pytorch_channels_last")
    if name in CLASSICS:
        yield from [("NumPy alone", ours("predict_without_fast")), ("OpenCV", ours("opencv"))]
    if name.startswith("max-"):
        yield from [("copy", ours("copy")), ("PyTorch train", ours("pytorch_max"))]


def measure(name: str, workload: Workload, th: str | None, rounds: int) -> Times:
    model, x, times = workload.build(), workload.input(), {}
    commands = list(contenders(name, workload, th))
    with tempfile.TemporaryDirectory() as folder:
        nn.save(Path(folder, "model.t7"), model)
        nn.save(Path(folder, "input.t7"), nn.torch.as_tensor(x))
        with fast.disabled():
            nn.torch.manualSeed(1)
            evaluated = np.array(model.forward(x))
            trained = np.array(model.training().forward(x)) if "train" in dict(commands) else None
        for column, command in commands * rounds:
            peer = column.removesuffix(" train")
            if peer in PEERS and not find_spec(PEERS[peer]):
                continue
            run = subprocess.run([*command, folder, str(SECONDS)], stdout=subprocess.PIPE, text=True, check=True)
            times[column] = min(times.get(column, np.inf), 1000 * float(run.stdout))
            draws_its_own_noise = name == "texture_nets" and peer in PEERS
            if column != "copy" and not draws_its_own_noise:
                got, wanted = nn.load(Path(folder, "output.t7")).numpy(), trained if "train" in column else evaluated
                wrong = ~(abs(got.ravel() - wanted.ravel()) <= 1e-3 * abs(wanted).max())
                # In ENet, a near tie in a pooling moves a value that is unpooled later.
                assert wrong.mean() <= (0.01 if name == "enet" else 0), f"{column} differs on {name}"
    return times


def print_table(rows: list[list[str]]) -> None:
    for row in rows[0], ["---"] * len(rows[0]), *rows[1:]:
        print(f"| {' | '.join(row)} |")
    print()


def cells(times: Times, columns: list[str]) -> list[str]:
    return [f"{times[column]:.{3 if times[column] < 1000 else 4}g}" if column in times else "" for column in columns]


def report_inference(results: dict[str, Times], workloads: dict[str, Workload]) -> None:
    rates, columns, ratios = machine_rates(), ["predict", *PEERS], {}
    rows = [["Best time, ms", *columns, "predict / fastest peer", "Share of SGEMM's rate", "Share of bandwidth"]]
    for name, times in results.items():
        ratios[name] = times["predict"] / min((times[peer] for peer in PEERS if peer in times), default=np.nan)
        work = least_work(workloads[name].build(), workloads[name].input())
        shares = [f"{1000 * amount / times['predict'] / rate:.0%}" for amount, rate in zip(work, rates)]
        rows.append([name, *cells(times, columns), f"{ratios[name]:.2f}", *shares])
    print_table(rows)
    print(f"Geometric mean {geometric_mean(ratios.values()):.2f}, worst {max(ratios.values()):.2f}.")
    print(f"SGEMM does {2e-9 * rates.multiplications:.0f} GFLOP/s, and memory gives {1e-9 * rates.bytes:.0f} GB/s.\n")


def report_protocol(results: dict[str, Times]) -> None:
    columns = ["predict", "NumPy alone", "forward", "Torch7 forward", "train", "Torch7 train", "PyTorch train", "copy"]
    rows = [["Best time, ms", *columns, "train / Torch7"]]
    for name, times in results.items():
        ratio = f"{times['train'] / times['Torch7 train']:.2f}" if "Torch7 train" in times else ""
        rows.append([name, *cells(times, columns), ratio])
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--th", help="the command that runs a Lua script on Torch7")
    parser.add_argument("--published", type=Path, help="a folder with the three published models")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    workloads = WORKLOADS | published(options.published)
    if not set(options.workloads) <= set(workloads):
        parser.error(f"the workloads are {', '.join(workloads)}")
    os.environ.pop(fast.SWITCH, None)
    names = options.workloads or workloads
    results = {name: measure(name, workloads[name], options.th, options.rounds) for name in names}
    if networks := {name: times for name, times in results.items() if is_network(name)}:
        report_inference(networks, workloads)
    if others := {name: times for name, times in results.items() if {"forward", "train"} & set(times)}:
        report_protocol(others)


if __name__ == "__main__":
    main()
