"""The kernels' machine code on disk, from one process to the next."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("llvmlite")

PROGRAM = """
import numpy, nn
model, x = nn.Linear(8, 4).float(), numpy.ones((2, 8), "f")
model.weight.fill(0.5)
model.bias.fill(1)
assert model.explain(x).path == "kernels" and (model.predict(x) == 5).all()
"""


def notices(cache):
    """How often a new process says that it compiles."""
    settings = os.environ | {"TORCH7_NN_FAST": "1", "NUMBA_CACHE_DIR": str(cache)}
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, env=settings)
    assert run.returncode == 0, run.stderr
    return run.stderr.count("compiling kernels")


def test_only_the_first_process_compiles_and_it_says_so_once(tmp_path):
    assert [notices(tmp_path), notices(tmp_path)] == [1, 0]


def test_damaged_code_is_compiled_again(tmp_path):
    notices(tmp_path)
    for path in tmp_path.rglob("*.kernel"):
        path.write_bytes(path.read_bytes()[:-1])
    assert [notices(tmp_path), notices(tmp_path)] == [1, 0]


def test_the_kernels_run_where_nothing_can_be_kept(tmp_path):
    (tmp_path / "file").touch()
    assert [notices(tmp_path / "file"), notices(tmp_path / "file")] == [1, 1]
