"""The pool of threads and the hold on BLAS: at exit, across a fork, under Ctrl-C and in a container."""

import os
import subprocess
import sys
import threading
import time

import pytest

from nn.ops import threads


class Blas:
    """Stands for a library that threadpoolctl found. Ctrl-C arrives just after the calls that are numbered."""

    def __init__(self, interrupted=()):
        self.num_threads, self.calls, self.interrupted = 8, 0, interrupted

    def set_num_threads(self, count):
        self.num_threads, self.calls = count, self.calls + 1
        if self.calls in self.interrupted:
            raise KeyboardInterrupt


@pytest.fixture
def libraries(monkeypatch):
    found = [Blas(), Blas()]
    monkeypatch.setattr(threads, "_blas_libraries", lambda: found)
    monkeypatch.setattr(threads, "_count", 3)
    return found


def printed(program, **environment):
    command = [sys.executable, "-W", "ignore", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, env=os.environ | environment)
    assert not done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("call", [1, 2])
def test_blas_gets_its_threads_back_after_ctrl_c(libraries, call):
    libraries[0].interrupted = [call]
    with pytest.raises(KeyboardInterrupt), threads.blas_limit(1):
        pass
    assert [library.num_threads for library in libraries] == [8, 8]


def test_the_lowest_limit_holds(libraries):
    with threads.blas_limit(4):
        with threads.blas_limit(1):
            assert libraries[0].num_threads == 1
        assert libraries[0].num_threads == 4
    assert libraries[0].num_threads == 8


def test_blas_that_is_not_found_is_not_held(libraries):
    libraries.clear()
    assert not threads.holds_blas()
    assert threads.pool_size() == 1


def test_every_item_is_done_once(libraries):
    done = []
    threads.for_each(done.append, range(5000))
    assert sorted(done) == list(range(5000))


@pytest.mark.parametrize(("error", "on_caller"), [(KeyboardInterrupt, True), (MemoryError, False)])
def test_an_error_on_any_thread_ends_the_work(libraries, error, on_caller):
    begun, caller = [], threading.current_thread()

    def task(item):
        begun.append(item)
        if (threading.current_thread() is caller) == on_caller:
            raise error
        time.sleep(0.005)

    with pytest.raises(error):
        threads.for_each(task, range(1000))
    assert len(begun) < 500


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "6400000 100000\n"}, 16),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_the_default_count_keeps_to_a_quota(tmp_path, monkeypatch, files, count):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads.default_thread_count(16, tmp_path) == count


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_work_has_threads_and_blas_of_its_own(libraries):
    import multiprocessing

    def child():
        meeting = threading.Barrier(2, timeout=20)
        threads.for_each(lambda _: meeting.wait(), range(2))
        assert libraries[0].num_threads == 8

    threads.for_each(abs, range(3))
    with threads.blas_limit(1), threads._blas_limits._lock:
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
    process.join(30)
    assert process.exitcode == 0


@pytest.mark.parametrize("fast", ["0", pytest.param("1", marks=pytest.mark.slow)])
@pytest.mark.parametrize("before", ["", pytest.param("run()", marks=pytest.mark.slow)])
def test_models_run_in_an_exit_handler(before, fast):
    program = f"""
import atexit, logging, numpy, nn
logging.getLogger("nn.engine").disabled = True  # it speaks if the kernels are not cached yet
nn.torch.setnumthreads(2)
model, x = nn.SpatialConvolution(16, 16, 5, 5).float(), numpy.ones((2, 16, 64, 64), "f")
def run():
    return numpy.allclose(model.predict(x), model.forward(x), atol=1e-4)
{before}
atexit.register(lambda: print(run()))
"""
    assert printed(program, TORCH7_NN_FAST=fast) == ["True"]
