"""Workers on a Dask cluster. They must see the workspace and the sources at the same paths."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from ..errors import UserError
from .processes import WorkerError, Workers

CONNECT_SECONDS = 15
MAX_JOBS = 1024


class Cluster(Executor):
    """Dask runs a job again elsewhere if its worker dies."""

    def __init__(self, address: str, timeout: float) -> None:
        self._timeout = timeout
        try:
            from distributed import Client

            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except ImportError as error:
            raise UserError("A scheduler needs the dask extra: pip install '.[dask]'.") from error
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {address}.") from error
        self._threads = ThreadPoolExecutor(MAX_JOBS, "cluster")

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._threads.submit(self._run, partial(fn, *args, **kwargs))

    def threads(self) -> int:
        """Counts the threads of the workers that have joined so far, as at least one."""
        return max(sum(self._client.nthreads().values()), 1)

    def _run(self, job: Callable[[], Any]) -> Any:
        from distributed import KilledWorker

        try:
            return self._client.submit(_isolated, job, self._timeout, pure=False).result()
        except KilledWorker as error:
            raise WorkerError("its workers died, one after another") from error

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._client.close()
        self._threads.shutdown(wait)


def _isolated[T](job: Callable[[], T], timeout: float) -> T:
    """Runs the job in a process of its own, on a Dask worker.

    Dask's own threads could not be ended, nor survive a decoder's crash.
    """
    return _local_workers(timeout).submit(job).result()


@cache
def _local_workers(timeout: float) -> Workers:
    return Workers(MAX_JOBS, timeout)  # as many start as the Dask worker has threads
