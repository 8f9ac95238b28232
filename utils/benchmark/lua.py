"""Times a Lua class on this package and on Torch7: demo.Gate of fixtures/project, forward and backward, in float.

python -m utils.benchmark.lua --th th [--rounds 3]
"""

import argparse
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np

import nn

GATE = Path(__file__).resolve().parents[2] / "fixtures" / "project" / "layers" / "Gate.lua"
SHAPES = [(1, 16), (64, 512), (256, 4096)]
SECONDS = 1


def measure(shape: tuple[int, int], th: str, rounds: int) -> tuple[float, float]:
    """The best times in ms, ours and Torch7's."""
    model = nn.lua.Project(GATE)["demo.Gate"](shape[1]).float()
    x = nn.torch.randn(*shape).float()
    output = model.forward(x).clone()
    step = timeit.Timer(lambda: (model.forward(x), model.backward(x, output)))
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        nn.save(Path(folder, "model.t7"), model)
        nn.save(Path(folder, "input.t7"), x)
        script = Path(folder, "time.lua")
        timing = Path(__file__).with_name("time.lua")
        script.write_text(f"require 'nn'; demo = {{}}; dofile [[{GATE}]]; dofile [[{timing}]]")
        for _ in range(rounds):
            ours += step.repeat(max(3, int(SECONDS / step.timeit(1))), 1)
            theirs.append(float(subprocess.check_output([th, script, "train", folder, str(SECONDS)])))
        np.testing.assert_allclose(output, nn.load(Path(folder, "output.t7")), 0, 1e-5)
    return 1000 * min(ours), 1000 * min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--th", default="th", help="the command that runs a Lua script on Torch7")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Input | Here, ms | Torch7, ms | Ratio |\n| --- | --- | --- | --- |")
    for shape in SHAPES:
        ours, theirs = measure(shape, options.th, options.rounds)
        print(f"| {shape[0]}x{shape[1]} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2g} |")


if __name__ == "__main__":
    main()
