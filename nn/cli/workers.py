"""Worker processes for `--jobs`.

`ProcessPoolExecutor` fails every task once one worker dies. Here a file that exhausts the memory fails alone.
"""

from __future__ import annotations

import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from nn.cli.console import show_warning, tolerate_any_text
from nn.cli.options import load_plugins, open_project
from nn.errors import Error


@contextmanager
def executor_for(paths: Sequence[Path], jobs: int) -> Iterator[Executor | None]:
    """Workers for folders or several jobs, with the command's plugins and Lua. Otherwise None, to work here."""
    if jobs == 1 and not any(path.is_dir() for path in paths):
        yield None
        return
    meta = click.get_current_context().meta
    meta["has_workers"] = True
    pool = _Pool(jobs, meta["plugins"], meta["lua_paths"])
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in list(pool.workers.values()):
            worker.process.terminate()
        raise
    finally:
        pool.shutdown()
        for worker in pool.workers.values():
            worker.close()


class _Pool(ThreadPoolExecutor):
    """Each thread hands its tasks to a process of its own, and starts another if that dies."""

    def __init__(self, size: int, *user_code: Sequence[Path]) -> None:
        super().__init__(size)
        self.workers: dict[int, _Worker] = {}
        self._user_code = user_code

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        return super().submit(self._run, partial(function, *arguments, **named))

    def _run(self, task: Callable[[], Any]) -> Any:
        thread = threading.get_ident()
        if thread not in self.workers or not self.workers[thread].process.is_alive():
            self.workers[thread] = _Worker(self._user_code)
        return self.workers[thread].run(task)


class _Worker:
    def __init__(self, user_code: Sequence[Sequence[Path]]) -> None:
        processes = multiprocessing.get_context("spawn")  # a fork would copy the locks that other threads hold
        self._pipe, far_end = processes.Pipe()
        self.process = processes.Process(target=_serve, args=(far_end, *user_code))
        self.process.start()
        far_end.close()

    def run(self, task: Callable[[], Any]) -> Any:
        try:
            self._pipe.send(task)
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            code = self.process.exitcode or 0
            cause = f"was killed by signal {-code}, perhaps for lack of memory" if code < 0 else f"exited with {code}"
            raise ChildProcessError(f"the process {cause}") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._pipe.close()
        self.process.join()


def _serve(pipe: Any, plugins: Sequence[Path], lua: Sequence[Path]) -> None:
    """A worker's life. It ends when the command closes the pipe or dies, or with SIGTERM, which removes its drafts."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command gets Ctrl-C too, and answers it
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    tolerate_any_text()
    warnings.showwarning = show_warning
    with redirect_stdout(sys.stderr), click.Context(click.Command(None)) as context, suppress(EOFError, OSError):
        load_plugins(context, None, plugins)
        open_project(context, None, lua)
        while True:
            task = pipe.recv()
            try:
                pipe.send((task(), None))
            except Error as error:
                pipe.send((None, error))
