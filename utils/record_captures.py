"""Saves small models on a real Torch7, and records each with the package's capture.lua, into fixtures/.

    python utils/record_captures.py

`th` must be on the PATH. fixtures/README.md says which Torch7 it must be.
"""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CAPTURES = [
    "lenet.t7 --size 1x1x28x28",
    "resnet.t7 --size 2x3x6x6",
    "graph.t7 --size 2x2x3x3 --size 2x3",
    "checkpoint.t7 --size 1x2x5x5 --key nets.generator --mode training",
    "checkpoint.t7 --size 2x5:12 --key nets.reader --type float --out checkpoint.reader.capture.t7",
]


def th(script: Path, *arguments: str) -> None:
    subprocess.run(["th", str(script), *arguments], cwd=ROOT / "fixtures", check=True)


if __name__ == "__main__":
    th(ROOT / "utils" / "recorder" / "captured_models.lua", ".")
    for line in CAPTURES:
        th(ROOT / "nn" / "testing" / "capture.lua", *line.split())
