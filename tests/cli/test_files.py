"""Whatever goes wrong while a command writes, it names the cause, exits with 2 and leaves the old file whole."""

import os
import runpy
import shutil
import signal
import stat
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import nn
from tests.cases.recorded import FIXTURES
from tests.cli.running import t7
from tests.support.models import chain, mlp, randn

resource = pytest.importorskip("resource")
PACKAGES = {".py": "torch safetensors", ".pth": "torch", ".safetensors": "safetensors", ".onnx": "onnx onnxruntime"}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nn.save("m.t7", mlp())
    nn.save("identity.t7", nn.Identity())


def needs(suffix):
    for package in PACKAGES.get(suffix, "").split():
        pytest.importorskip(package)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(*arguments):
    before, printed = contents(), t7(*arguments, status=2)
    assert contents() == before
    return printed


def loaded(source, *path):
    return runpy.run_path(source)["load"](*path)


@contextmanager
def disk_full_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def assert_a_full_disk_is_named(command, output):
    t7(*command, output)
    size = max(path.stat().st_size for path in Path().glob("out.*"))
    Path(output).write_text("old")
    for room in size // 2, size - 1:
        with disk_full_after(room):
            printed = refused(*command, output)
        assert output in printed and "File too large" in printed and "damaged" not in printed


@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".tif", ".ppm", ".png", ".gif", ".webp", ".npy", ".npz", ".t7"])
def test_run_on_a_full_disk(suffix):
    pytest.importorskip("PIL")
    np.save("x.npy", np.random.default_rng(0).random((3, 50, 50)))
    assert_a_full_disk_is_named(["run", "identity.t7", "x.npy", "-o"], f"out{suffix}")


@pytest.mark.parametrize("suffix", [".safetensors", ".py", ".pth", ".npz", ".onnx"])
def test_convert_on_a_full_disk(suffix):
    needs(suffix)
    nn.save("m.t7", nn.Linear(100, 50))
    assert_a_full_disk_is_named(["convert", "m.t7"], f"out{suffix}")


def test_source_knows_its_own_weights():
    needs(".py")
    other = mlp()
    other.getParameters()[0].add(1)
    nn.save("other.t7", other)
    t7("convert", "m.t7", "m.py"), t7("convert", "other.t7", "other.py")
    pytest.importorskip("safetensors.torch").save_file(loaded("other.py").state_dict(), "tuned.safetensors")
    assert next(loaded("m.py", "tuned.safetensors").parameters()).equal(next(loaded("other.py").parameters()))
    shutil.copy("other.safetensors", "m.safetensors")
    with pytest.raises(ValueError, match="another model"):
        loaded("m.py")


def test_equal_models_give_equal_files_that_others_may_read():
    needs(".py")
    written = set()
    for _ in range(8):
        nn.export.to_pytorch_source(nn.load("m.t7"), randn(2, 3), "m.py")
        written.add((Path("m.py").read_bytes(), Path("m.safetensors").read_bytes()))
    assert len(written) == 1
    assert Path("m.safetensors").stat().st_mode == Path("m.py").stat().st_mode


def test_weights_alone_do_not_replace_those_of_generated_source():
    needs(".py")
    t7("convert", "m.t7", "m.py")
    assert "that m.py loads" in refused("convert", "m.t7", "m.safetensors")
    with pytest.raises(nn.ArgumentError, match=r"that m\.py loads"):
        nn.export.to_weights(mlp(), "m.safetensors")
    Path("m.py").write_text("print('my own script')")
    t7("convert", "m.t7", "m.safetensors")


@pytest.mark.parametrize(
    ("link", "command"),
    [
        ("z.safetensors", "convert m.t7 z.py"),
        ("z.onnx.data", "convert m.t7 z.onnx"),
        ("z.html", "verify m.t7 --html z.html"),
        ("z.npz", "run m.t7 identity.t7 -o z.npz"),
    ],
)
def test_no_output_may_be_a_link_to_an_input(link, command):
    Path(link).symlink_to("m.t7")
    assert f"{link} is an input" in refused(*command.split())


def test_the_library_guards_its_source_too():
    Path("z.safetensors").symlink_to("m.t7")
    with pytest.raises(nn.ArgumentError, match="is an input"):
        nn.export.convert("m.t7", "z.py")


def test_a_plugin_is_an_input(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text("import nn")
    assert "mine.py is an input" in refused("--plugin", "mine.py", "convert", "m.t7", "mine.py")


def test_links_are_written_through_and_modes_are_kept():
    needs(".py")
    Path("store").mkdir()
    Path("store/weights").touch(0o640)
    Path("z.safetensors").symlink_to("store/weights")
    t7("convert", "m.t7", "z.py")
    assert Path("z.safetensors").is_symlink() and os.listdir("store") == ["weights"]
    assert stat.S_IMODE(Path("store/weights").stat().st_mode) == 0o640
    assert not loaded("z.py").training


def test_a_pair_is_written_whole_or_not_at_all():
    needs(".py")
    Path("z.py").write_text("old")
    Path("z.safetensors").mkdir()
    assert "z.safetensors: Is a directory" in refused("convert", "m.t7", "z.py")


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    nn.save("pipe", "text")
    assert nn.load(os.read(reader, 100)) == "text"
    os.close(reader)


def test_names_in_an_archive_cannot_leave_its_folder():
    np.savez("x.npz", **{"../../up": [1.0], "a/b": [2.0], "a\\b": [3.0]})
    t7("run", "identity.t7", "x.npz", "-o", "y.npz")
    assert zipfile.ZipFile("y.npz").namelist() == ["_._._._._up.npy", "a_b.npy", "a_b2.npy"]
    assert [array.item() for array in np.load("y.npz").values()] == [1, 2, 3]


def test_sigterm_leaves_no_temporary_folder(monkeypatch):
    def terminate(*arguments):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL and list(Path().glob(".t7-*"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(np, "array_equal", terminate)  # with which the draft is checked
    before = contents()
    t7("convert", "m.t7", "m.npz", status=143)
    assert contents() == before and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_a_closed_pipe_is_not_a_difference(command):
    reader, writer = os.pipe()
    os.close(reader)
    files = [FIXTURES / "lenet.t7", FIXTURES / "lenet.capture.t7"][: 2 if command == "verify" else 1]
    done = subprocess.run([sys.executable, "-m", "nn", command, *files], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, b"Error: the output was closed before all of it was written\n")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", [".py", ".onnx", ".safetensors", ".pth", ".npz", ".t7"])
def test_a_path_that_is_not_utf8(suffix):
    needs(suffix)
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    t7("convert", "m.t7", folder / f"{folder}{suffix}")
    assert (folder / f"{folder}{suffix}").stat().st_size


@pytest.mark.parametrize("output", ["out.npz", "out.onnx", "out.t7"])
def test_a_tiny_file_cannot_expand_to_a_huge_one(output):
    layer = nn.Linear(1, 1).float()
    layer.weight = layer.weight.expand(20000, 20000)
    nn.save("m.t7", chain(layer))
    assert "the limit is 16,777,216 elements" in refused("convert", "m.t7", output)
    nn.save("x.t7", layer.weight)
    assert "to make 400,000,000" in refused("run", "identity.t7", "x.t7", "-o", "y.npy")
