"""Measures what loading costs, beside torchfile and, with --th, Torch7. Prints a Markdown table.

    python utils/benchmark/loading.py [--th PATH] [--scale 1] [--repeats 3]

Each reading has a process of its own, and the least CPU time counts. Memory is measured only on Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torchfile

import nn
from nn.inspection import inspect

READERS = {
    "nn.load": nn.load,
    "nn.load(mmap=True)": lambda path: nn.load(path, mmap=True),
    "t7 inspect": inspect,
    "torchfile": lambda path: torchfile.load(path, use_list_heuristic=False),
}
LUA = "require 'nn'; local start = os.clock(); torch.load(arg[1], arg[2]); print(os.clock() - start)"


def model(layers, width):
    network = nn.Sequential()
    for _ in range(max(1, round(layers))):
        network.add(nn.Linear(width, width).float()).add(nn.ReLU().float())
    return network


def numbers(count):
    return np.random.default_rng(0).normal(size=round(count)).tolist()


# What is saved for a given share of the full size, its mode, and who else can read it.
FILES = {
    "Binary model": (
        lambda share: model(100 * share, 500),
        "binary",
        ["nn.load(mmap=True)", "t7 inspect", "torchfile"],
    ),
    "ASCII model": (lambda share: model(20 * share, 300), "ascii", []),
    "List of numbers": (lambda share: numbers(1e6 * share), "binary", ["torchfile"]),
    "Table of words": (lambda share: {f"w{i}": i for i in range(round(1e6 * share))}, "binary", ["torchfile"]),
}


def peak_memory():
    """In bytes. Unlike getrusage's figure, it does not start from the parent process's."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else float("nan")


def measure(reader, path):
    before, start = peak_memory(), time.process_time()
    value = READERS[reader](path)  # noqa: F841 (freeing it is not part of loading)
    print(json.dumps([time.process_time() - start, peak_memory() - before]))


def least(command, repeats):
    runs = (subprocess.run(command, check=True, capture_output=True).stdout for _ in range(repeats))
    return min(map(json.loads, runs))


def rows(options, folder):
    path, script = folder / "file.t7", folder / "load.lua"
    script.write_text(LUA)
    for name, (make, mode, others) in FILES.items():
        for share in options.scale / 10, options.scale:
            nn.save(path, make(share), mode)
            size = path.stat().st_size
            file = f"{name}, {size / 1e6:.0f} MB"
            for reader in "nn.load", *others:
                seconds, memory = least([sys.executable, __file__, "--measure", reader, path], options.repeats)
                yield file, reader, f"{seconds:.3f}", f"{memory / size:.2f}"
            if options.th:
                yield file, "Torch7", f"{least([options.th, script, path, mode], options.repeats):.3f}", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--th", help="Torch7's interpreter")
    parser.add_argument("--scale", type=float, default=1, help="1 is a 200 MB model and a million entries")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure)
        return
    print("| File | Reader | CPU seconds | Peak memory / file size |\n| --- | --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for row in rows(options, Path(folder)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
