"""Records groups of cases on a real Torch7, and packs each into fixtures/cases/GROUP.tar.xz.

    python utils/record_fixtures.py core simple
    python utils/record_fixtures.py packages_dpnn
    python utils/record_fixtures.py random --networks 500 --seed 11 --into FOLDER
    python utils/record_fixtures.py --wrong-inputs

A name such as packages_dpnn records that one script of the group, and keeps the group's other cases.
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


def record(name: str, folder: Path, seed: int, networks: int) -> None:
    # Packages whose classes clash have a script each, GROUP_PACKAGE.lua, and so a process each.
    scripts = sorted([*RECORDER.glob(f"cases/{name}.lua"), *RECORDER.glob(f"cases/{name}_*.lua")])
    if not scripts:
        raise SystemExit(f"{RECORDER / 'cases'} has no script for {name}")
    for script in scripts:
        th("record.lua", folder.resolve(), seed, f"cases/{script.name}", RANDOM_NETS=str(networks))


def pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(folder.glob("*.t7")):
            entry = tarfile.TarInfo(path.name)  # without owner or time, so that only a new recording differs
            entry.size = path.stat().st_size
            tar.addfile(entry, io.BytesIO(path.read_bytes()))


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")


def record_wrong_inputs(scratch: Path) -> None:
    """Asks Torch7 what it makes of wrong input to the first case of each name."""
    for group in STOCK.split():
        unpack(FIXTURES / "cases" / f"{group}.tar.xz", scratch / group)
    verdicts = scratch / "verdicts.t7"
    th("wrong_inputs.lua", verdicts, *sorted(scratch.glob("*/*-1.t7")))
    (FIXTURES / "wrong_inputs.t7.xz").write_bytes(lzma.compress(verdicts.read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", help="groups, or single scripts of a group")
    parser.add_argument("--seed", type=int, default=7, help="picks the sizes, options and values")
    parser.add_argument("--networks", type=int, default=40, help="how many the group `random` has")
    parser.add_argument("--into", type=Path, help="write the cases to INTO/GROUP, and leave the fixtures alone")
    parser.add_argument("--wrong-inputs", action="store_true", help="record fixtures/wrong_inputs.t7.xz")
    options = parser.parse_args()
    if not (options.groups or options.wrong_inputs):
        parser.error("name a group, or give --wrong-inputs")
    for name in options.groups:
        group = name.partition("_")[0]
        archive = FIXTURES / "cases" / f"{group}.tar.xz"
        with tempfile.TemporaryDirectory() as scratch:
            if name != group and archive.exists():
                unpack(archive, Path(scratch, group))
            record(name, options.into or Path(scratch), options.seed, options.networks)
            if not options.into:
                pack(Path(scratch, group), archive)
    if options.wrong_inputs:
        with tempfile.TemporaryDirectory() as scratch:
            record_wrong_inputs(Path(scratch))


if __name__ == "__main__":
    main()
