"""Worker processes that may hang or die without taking anything else with them."""

import atexit
import gc
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

TRIES = 3  # a worker may be killed for memory that another job took
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# glibc would return every large array to the kernel, and fault it in again for the next scan.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(256 << 20), "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
_early: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}


class WorkerError(Exception):
    """The worker died or ran out of time."""


class Workers(Executor):
    """Unlike the standard process pool, it ends a job that overruns and survives one that dies."""

    def __init__(self, count: int, timeout: float) -> None:
        self._threads = ThreadPoolExecutor(count, "worker")
        self._all = [_Worker(number, timeout) for number in reversed(range(count))]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._all:
            self._idle.put(worker)

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._threads.submit(self._run, (fn, args, kwargs))

    def _run(self, job: object) -> Any:
        worker = self._idle.get()
        try:
            return worker.run(job)
        finally:
            self._idle.put(worker)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Abandons running jobs: the job table still holds them."""
        for worker in self._all:
            worker.close()
        self._threads.shutdown(wait)


class _Worker:
    def __init__(self, number: int, timeout: float) -> None:
        self._number, self._timeout = number, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._changing = threading.Lock()

    def run(self, job: object) -> Any:
        for _ in range(TRIES):
            with self._changing:
                if self._closed:
                    raise CancelledError
                if self._process is None or self._process.poll() is not None:
                    started = _early.pop(self._number, None) or _start(self._number)
                    self._process, self._pipe = started
            try:
                self._pipe.send(job)
                if not self._pipe.poll(self._timeout):
                    self._kill()
                    raise WorkerError(f"took longer than the {self._timeout:g} s allowed")
                succeeded, outcome = self._pipe.recv()
            except (EOFError, OSError):
                status = self._process.wait()
                continue
            if succeeded:
                return outcome
            raise outcome
        raise (
            CancelledError
            if self._closed
            else WorkerError(f"its worker died (exit status {status})")
        )

    def _kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        with self._changing:
            self._closed = True
            self._kill()


def start_early(*modules: str) -> None:
    """Starts the next pool's first worker, which imports the modules while this process does."""
    _early[0] = process, _ = _start(0, *modules)
    atexit.register(process.kill)


def _start(number: int, *modules: str) -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), *modules],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            env=_KEEP_MEMORY | os.environ | _ONE_THREAD | {"LOCAL_RANK": str(number)},
        )
    return process, ours


def _serve(pipe: Connection, modules: list[str]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # the parent decides, and its end closes the pipe
        signal.signal(stop, signal.SIG_IGN)
    gc.set_threshold(50_000)  # at the default, collecting takes a sixth of the time to import torch
    for module in modules:
        importlib.import_module(module)
    while True:
        try:
            job = pipe.recv_bytes()
            try:
                function, args, kwargs = pickle.loads(job)
                reply = (True, function(*args, **kwargs))
            except Exception as error:  # noqa: BLE001 - raised again in the parent
                error.add_note(traceback.format_exc())
                reply = (False, error)
            pipe.send(reply)
        except (EOFError, ConnectionError):
            return


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2:])
