"""Times `image.scale` here and on Torch7, on one thread, and checks that the pixels agree. Prints a Markdown table.

python -m utils.benchmark.image --th th [--rounds 3]
"""

import argparse
import os
import subprocess
import tempfile
import time
import timeit
from itertools import product
from pathlib import Path

import numpy as np

import nn

# Width and height before and after: an ImageNet photograph, a camera's, an enlargement and a thumbnail.
SIZES = [((500, 375), (341, 256)), ((1920, 1080), (512, 288)), ((256, 256), (512, 512)), ((32, 32), (40, 40))]
TYPES = ["float", "byte"]
MODES = ["bilinear", "bicubic", "simple"]
SECONDS = 0.2
LUA = """
require 'image'
local x, width, height = torch.load(arg[1] .. '/input.t7'), tonumber(arg[2]), tonumber(arg[3])
torch.save(arg[1] .. '/output.t7', image.scale(x, width, height, arg[4]))
local best, runs, total = math.huge, 0, torch.Timer()
while runs < 3 or total:time().real < tonumber(arg[5]) do
   collectgarbage()
   local start = os.clock()
   image.scale(x, width, height, arg[4])
   best, runs = math.min(best, os.clock() - start), runs + 1
end
print(best)
"""


def measure(x: nn.torch.Tensor, size: tuple[int, int], mode: str, th: str, rounds: int) -> tuple[float, float]:
    """The least CPU times in ms, ours and Torch7's."""
    call = timeit.Timer(lambda: nn.image.scale(x, *size, mode), timer=time.process_time)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        nn.save(Path(folder, "input.t7"), x)
        script = Path(folder, "time.lua")
        script.write_text(LUA)
        command = [th, script, folder, *map(str, size), mode, str(SECONDS)]
        for _ in range(rounds):
            ours += call.repeat(max(3, int(SECONDS / call.timeit(1))), 1)
            theirs.append(float(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})))
        np.testing.assert_allclose(nn.image.scale(x, *size, mode), nn.load(Path(folder, "output.t7")), 0, 1e-5)
    return 1000 * min(ours), 1000 * min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--th", default="th", help="the command that runs a Lua script on Torch7")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| RGB image | Type | Mode | Here, ms | Torch7, ms | Ratio |\n| --- | --- | --- | ---: | ---: | ---: |")
    for (old, new), kind, mode in product(SIZES, TYPES, MODES):
        x = nn.torch.rand(3, old[1], old[0])
        x = x.mul(255).byte() if kind == "byte" else x.float()
        ours, theirs = measure(x, new, mode, options.th, options.rounds)
        sizes = f"{old[0]}x{old[1]} to {new[0]}x{new[1]}"
        print(f"| {sizes} | {kind} | {mode} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
