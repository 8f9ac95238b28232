"""`t7 inspect` and `t7 convert` on folders."""

import gzip
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nn
from nn.export import convert_many
from nn.inspection import as_table, inspect_many
from nn.t7 import Record, Table
from tests.cases.recorded import FIXTURES
from tests.cli.running import t7
from tests.support.models import chain, randn

# A layer that is fatal to its process, as running out of memory is, or that waits. With `once`, only the first time.
PLUGIN = """
import os, pathlib, signal, time
import nn

@nn.register("test.Fatal")
class Fatal(nn.Layer):
    def compute(self, x):
        if not (self.once and os.path.exists("struck")):
            pathlib.Path("struck").write_text(str(os.getpid()))
            time.sleep(self.waits) if self.waits else os.kill(os.getpid(), signal.SIGKILL)
        return 2 * x
"""


def with_class(name, **fields):
    model = chain(nn.Linear(3, 2))
    model.modules.append(Record(name, 1, [Table(output=nn.torch.Tensor(), **fields)]))
    return model


@pytest.fixture(autouse=True)
def _archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(FIXTURES.parent))
    for folder in "in/run", "in/.git":
        os.makedirs(folder)
    nn.save("in/a.t7", chain(nn.Linear(3, 2), nn.Tanh()))
    nn.save("in/run/model", {"net": nn.Linear(3, 4), "epoch": 2}, "ascii")
    nn.save("in/data.t7", randn(4, 3))
    nn.save("in/.git/hidden.t7", 1)
    Path("in/cut.t7").write_bytes(Path("in/a.t7").read_bytes()[:200])
    Path("in/README").write_text("Good luck.\n")


def statuses(*arguments, **options):
    return {outcome.source.as_posix(): outcome.status for outcome in convert_many(*arguments, **options)}


def outputs():
    return sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("[!.]*") if path.is_file())


def test_a_row_for_every_file():
    nn.save("in/theirs.net", with_class("their.Layer"))
    Path("in/lost.t7").symlink_to("nowhere")
    rows = json.loads(t7("inspect", "in", "--json", "--jobs", "2", status=2))
    assert [(row["file"], row["kind"], row["parameters"], row["can_run"]) for row in rows] == [
        ("in/README", "other", 0, None),
        ("in/a.t7", "network", 8, True),
        ("in/cut.t7", "unreadable", 0, None),
        ("in/data.t7", "data", 0, None),
        ("in/lost.t7", "unreadable", 0, None),
        ("in/run/model", "checkpoint", 16, True),
        ("in/theirs.net", "network", 8, False),
    ]
    assert (rows[1]["size"], rows[5]["networks"]) == (os.path.getsize("in/a.t7"), ["net"])
    assert rows[6]["missing_classes"] == ["their.Layer"] and "cut off" in rows[2]["error"]


def test_the_table():
    nn.save("in/\x1b[2J\n.t7", with_class("their.\x1bLayer"))
    lines = as_table(inspect_many("in")).splitlines()
    assert len(lines) == 1 + 6 + 3 and all(map(str.isprintable, lines))
    assert lines[3].split()[:2] == ["in/a.t7", "network"] and lines[3].endswith("yes   nn.Sequential of 2 layers")
    assert lines[-2] == "Files: 2 can run, 1 cannot run, 1 data, 1 unreadable, 1 other."
    assert "2 can run" in t7("inspect", "in/a.t7", "in/run/model")
    assert "1 unreadable" in t7("inspect", "in/a.t7", "in/README", status=2)


def test_a_folder_converts_and_a_second_time_is_skipped():
    printed = t7("convert", "in", "out", "--format", "npz", status=2)
    assert "cut.t7 was not converted" in printed and "Converted 3 of 4 files: 1 could not be converted." in printed
    assert outputs() == ["a.npz", "data.npz", "run/model.npz"]
    np.testing.assert_array_equal(np.load("out/a.npz")["1.weight"], nn.load("in/a.t7").get(1).weight)
    os.remove("in/cut.t7")
    assert "0 of 3 files: 3 skipped as already converted." in t7("convert", "in", "out", "--format", "npz", "-j", "2")
    assert "Converted 2 of 2" in t7("convert", "in/a.t7", "in/data.t7", "out", "--format", "npz")


@pytest.mark.slow
def test_advice_on_porting_is_not_repeated_for_a_whole_folder():
    os.mkdir("theirs")
    nn.save("theirs/a.t7", with_class("their.Layer"))
    printed = t7("convert", "theirs", "out", status=2)
    assert "their.Layer" in printed and "Convert it alone" in printed and "nn.register" not in printed


def test_what_makes_a_file_convert_again():
    def again(**options):
        return statuses("in/run", "out", "npz", **options) == {"in/run/model": "converted"}

    assert again() and not again()
    assert again(dtype="float32") and not again(dtype="float32") and again()
    before = os.stat("in/run/model")
    Path("in/run/model").write_bytes(Path("in/run/model").read_bytes().replace(b"epoch\n1\n2", b"epoch\n1\n3"))
    os.utime("in/run/model", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert again()
    for damage in Path.unlink, lambda path: path.write_text("cut"):
        damage(Path("out/model.npz"))
        assert again()
    for version in "1", "2":
        Path("port.py").write_text(version)
        assert again(depends_on="port.py") and not again(depends_on="port.py")


def test_data_is_left_out_of_an_export_and_threads_are_safe():
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    seen = []
    with ThreadPoolExecutor(3) as threads:
        found = statuses("in", "out", executor=threads, progress=lambda outcome, total: seen.append(total))
    assert found == {"in/a.t7": "converted", "in/cut.t7": "failed", "in/data.t7": "data", "in/run/model": "converted"}
    assert outputs() == ["a.onnx", "run/model.onnx"] and seen == [4] * 4


def test_a_linked_folder_is_searched_once():
    for folder in "linked/run", "disk/run":
        Path(folder).mkdir(parents=True)
        nn.save(f"{folder}/m.t7", nn.Linear(2, 2))
    links = {"linked/far": "disk", "linked/latest": "linked/run", "linked/up": ".", "disk/run/loop": "disk"}
    for link, target in links.items():
        Path(link).symlink_to(Path(target).resolve())
    assert [row.file for row in inspect_many("linked")] == ["linked/far/run/m.t7", "linked/run/m.t7"]
    for status in "converted", "skipped":  # the outputs are not taken for inputs
        assert [outcome.status for outcome in convert_many("linked", "linked/far/out", "t7")] == [status] * 2


def test_a_file_of_options_is_left_out_of_a_folder_of_weights():
    Path("run").mkdir()
    nn.save("run/opt.t7", {"rate": 0.1})
    nn.save("run/mean.t7", nn.torch.ones(3))
    assert [outcome.status for outcome in convert_many("run", "weights", "npz")] == ["converted", "data"]
    assert [outcome.status for outcome in convert_many("run/opt.t7", "weights", "npz")] == ["failed"]


def test_names_that_would_collide():
    shutil.copy("in/a.t7", "in/a.net")
    Path("in/b.t7.gz").write_bytes(gzip.compress(Path("in/a.t7").read_bytes()))
    convert_many("in", "out", "npz")
    assert outputs() == ["a.net.npz", "a.t7.npz", "b.npz", "data.npz", "run/model.npz"]
    shutil.copytree("in/run", "twin")
    assert set(statuses(["in/run", "twin"], "out", "npz").values()) == {"failed"}


def test_originals_are_safe_and_outputs_are_not_taken_for_inputs():
    with pytest.raises(nn.ArgumentError, match="is an input"):
        convert_many("in", "in", "t7")
    assert statuses("in", "in/out", "t7").keys() == statuses("in", "in/out", "t7").keys()
    for suffix in "t7", "py":
        Path(f"in/run/model.{suffix}").write_text("mine")
        os.makedirs("other", exist_ok=True), shutil.copy("in/a.t7", "other/model.t7")
        [outcome] = convert_many("other", "in/run", suffix)
        assert "may be an original" in outcome.error and outcome.target.read_text() == "mine"


def test_a_folder_with_nothing_in_it_is_refused():
    os.mkdir("empty")
    assert "holds no files" in t7("inspect", "empty", status=2)
    Path("empty/notes.txt").touch()
    assert "holds no Torch7 file" in t7("convert", "empty", "out", status=2)
    assert "must be a folder" in t7("convert", "in", "out.onnx", status=2)


def test_a_broken_executor_still_gives_every_row():
    class Broken(ThreadPoolExecutor):
        def submit(self, *arguments):
            raise BrokenExecutor("gone")

    assert [row.error for row in inspect_many("in", executor=Broken())] == ["its worker failed: gone"] * 5


def fatal_archive(**fields):
    os.remove("in/cut.t7")
    Path("fatal.py").write_text(PLUGIN)
    nn.save("in/b.t7", with_class("test.Fatal", **{"once": False, "waits": 0} | fields))
    return [sys.executable, "-m", "nn", "convert", "in", "out", "--format", "t7", "--plugin", "fatal.py"]


def test_a_file_that_kills_its_process_stops_no_other():
    done = subprocess.run(fatal_archive(), capture_output=True, text=True)
    assert done.returncode == 2 and "b.t7 was not converted: its worker failed" in done.stderr
    assert "signal 9, perhaps for lack of memory" in done.stderr
    assert outputs() == ["a.t7", "data.t7", "run/model.t7"] and not list(Path("out").glob(".t7-*"))


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_ends_the_workers_and_leaves_no_draft(number, status):
    with subprocess.Popen([*fatal_archive(waits=100), "--jobs", "2"], stderr=subprocess.PIPE, text=True) as command:
        while command.poll() is None and not (os.path.exists("struck") and Path("struck").read_text()):
            time.sleep(0.05)
        command.send_signal(number)
        assert "Traceback" not in command.communicate(timeout=30)[1]
    assert command.returncode == status and not list(Path("out").rglob(".t7-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("struck").read_text()), 0)


@pytest.mark.slow
def test_on_dask_with_a_worker_killed_midway(monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    fatal_archive(once=True)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, preload=[os.path.abspath("fatal.py")]) as cluster:
        monkeypatch.setattr(sys, "argv", ["", "in", "out", "--format", "t7", "--scheduler", cluster.scheduler_address])
        main = runpy.run_path(str(FIXTURES.parent / "examples" / "convert_on_dask.py"))["main"]
        assert (main(), main()) == (0, 0)
    assert Path("struck").exists()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["converted"] * 4 + ["skipped"] * 4
    assert outputs() == ["a.t7", "b.t7", "data.t7", "run/model.t7"] and not list(Path("out").glob(".t7-*"))


def test_a_file_without_the_key_is_readable():
    rows = json.loads(t7("inspect", "in/a.t7", "in/data.t7", "in/run", "--key", "net", "--json", status=2))
    assert [(row["kind"], row["lacks_key"]) for row in rows] == [
        ("network", True),
        ("data", True),
        ("checkpoint", False),
    ]
    assert rows[0]["error"].startswith("there is no net") and rows[2]["error"] is None
    assert t7("inspect", "in/data.t7", "in/run", "--key", "net").splitlines()[-1] == "Files: 1 can run, 1 data."
    assert t7("inspect", "in/run", "--key", "missing", status=2).splitlines()[-1] == "Files: 1 without the key."
