"""Records groups of cases on a real Torch7, and packs each into fixtures/cases/GROUP.tar.xz.

    python utils/record_fixtures.py core simple

`th` must be on the PATH. fixtures/README.md says which Torch7 it must be.
"""

import argparse
import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORDER = ROOT / "utils" / "recorder"
SEED = 7


def record(group: str, folder: Path) -> None:
    # Packages whose classes clash have a script each, GROUP_PACKAGE.lua, and so a process each.
    for script in sorted([*RECORDER.glob(f"cases/{group}.lua"), *RECORDER.glob(f"cases/{group}_*.lua")]):
        command = ["th", "record.lua", str(folder), str(SEED), f"cases/{script.name}"]
        run = subprocess.run(command, cwd=RECORDER, capture_output=True, text=True)
        if run.returncode or "FAILED" in run.stderr:
            raise SystemExit(f"{script.name}:\n{run.stderr}")


def pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(folder.glob("*.t7")):
            entry = tarfile.TarInfo(path.name)  # without owner or time, so that only a new recording differs
            entry.size = path.stat().st_size
            tar.addfile(entry, io.BytesIO(path.read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="+")
    for group in parser.parse_args().groups:
        with tempfile.TemporaryDirectory() as scratch:
            record(group, Path(scratch))
            pack(Path(scratch, group), ROOT / "fixtures" / "cases" / f"{group}.tar.xz")


if __name__ == "__main__":
    main()
