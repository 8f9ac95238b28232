import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nn
from nn.core.objects import CLASSES
from tests.cli.running import t7

PLUGIN = """
import nn

@nn.register("test.Twice")
class Twice(nn.Layer):
    def compute(self, x):
        return 2 * x
"""


def test_help_and_version():
    assert nn.__version__ in t7("--version")
    for command in "inspect", "diff", "run", "verify", "convert", "capture":
        assert command in t7("--help")
        assert "--plugin" in t7(command, "--help")
    assert "No such command" in t7("console", status=2)


@pytest.mark.parametrize("command", [["inspect"], ["verify"], ["convert", "out.t7"], ["run", "bad.t7", "-o", "y.npy"]])
def test_unusable_files(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bad.t7").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in t7(command[0], "bad.t7", *command[1:], status=2)
    assert "missing.t7" in t7(command[0], "missing.t7", *command[1:], status=2)
    assert os.listdir() == ["bad.t7"]


@pytest.mark.parametrize("place", [0, 1, 5])
def test_a_plugin_before_or_after_the_command(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(CLASSES, "test.Twice", [])
    Path("json.py").write_text(PLUGIN)
    nn.save("model.t7", nn.t7.Record("test.Twice", 1, [{"output": nn.torch.Tensor()}]))
    np.save("x.npy", [1.0, 2.0])
    command = ["run", "model.t7", "x.npy", "-o", "y.npy"]
    assert "test.Twice" in t7(*command, status=2)
    t7(*command[:place], "--plugin", "json.py", *command[place:])
    assert np.load("y.npy").tolist() == [2, 4]


def test_a_failing_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    assert "line 2: ZeroDivisionError" in t7("--plugin", tmp_path / "broken.py", "inspect", "x", status=2)


def test_a_console_that_is_not_utf8(tmp_path):
    nn.save(tmp_path / "words.t7", ["漢", "\udcff"])
    command = [sys.executable, "-m", "nn", "inspect", tmp_path / "words.t7"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert b'"\\u6f22"' in output
    assert b'"\\udcff"' in output
