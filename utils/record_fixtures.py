"""Records groups of cases on a real Torch7, and packs each into fixtures/cases/GROUP.tar.xz.

    python utils/record_fixtures.py core simple
    python utils/record_fixtures.py random --networks 500 --seed 11 --into FOLDER
    python utils/record_fixtures.py --wrong-inputs

`th` must be on the PATH. fixtures/README.md says which Torch7 it must be.
"""

import argparse
import io
import lzma
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORDER = ROOT / "utils" / "recorder"
FIXTURES = ROOT / "fixtures"
# The groups that are about the classes of torch/nn and nngraph, as the last Torch7 has them.
STOCK = "container core criterion edges graph simple spatial table temporal transfer volumetric"


def th(*arguments: object, **variables: str) -> None:
    command = ["th", *map(str, arguments)]
    run = subprocess.run(command, cwd=RECORDER, env=os.environ | variables, capture_output=True, text=True)
    if run.returncode or "FAILED" in run.stderr:
        raise SystemExit(f"{arguments[0]} failed:\n{run.stderr}")


def record(group: str, folder: Path, seed: int, networks: int) -> None:
    # Packages whose classes clash have a script each, GROUP_PACKAGE.lua, and so a process each.
    scripts = sorted([*RECORDER.glob(f"cases/{group}.lua"), *RECORDER.glob(f"cases/{group}_*.lua")])
    if not scripts:
        raise SystemExit(f"{RECORDER / 'cases'} has no script for the group {group}")
    for script in scripts:
        th("record.lua", folder.resolve(), seed, f"cases/{script.name}", RANDOM_NETS=str(networks))


def pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(folder.glob("*.t7")):
            entry = tarfile.TarInfo(path.name)  # without owner or time, so that only a new recording differs
            entry.size = path.stat().st_size
            tar.addfile(entry, io.BytesIO(path.read_bytes()))


def record_wrong_inputs(scratch: Path) -> None:
    """Asks Torch7 what it makes of wrong input to the first case of each name."""
    for group in STOCK.split():
        with tarfile.open(FIXTURES / "cases" / f"{group}.tar.xz") as tar:
            tar.extractall(scratch / group, filter="data")
    verdicts = scratch / "verdicts.t7"
    th("wrong_inputs.lua", verdicts, *sorted(scratch.glob("*/*-1.t7")))
    (FIXTURES / "wrong_inputs.t7.xz").write_bytes(lzma.compress(verdicts.read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--seed", type=int, default=7, help="picks the sizes, options and values")
    parser.add_argument("--networks", type=int, default=40, help="how many the group `random` has")
    parser.add_argument("--into", type=Path, help="write the cases to INTO/GROUP, and leave the fixtures alone")
    parser.add_argument("--wrong-inputs", action="store_true", help="record fixtures/wrong_inputs.t7.xz")
    options = parser.parse_args()
    if not (options.groups or options.wrong_inputs):
        parser.error("name a group, or give --wrong-inputs")
    for group in options.groups:
        with tempfile.TemporaryDirectory() as scratch:
            record(group, options.into or Path(scratch), options.seed, options.networks)
            if not options.into:
                pack(Path(scratch, group), FIXTURES / "cases" / f"{group}.tar.xz")
    if options.wrong_inputs:
        with tempfile.TemporaryDirectory() as scratch:
            record_wrong_inputs(Path(scratch))


if __name__ == "__main__":
    main()
