"""Handing work to workers, and telling a bad input from a fault of the workspace."""

import logging
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from itertools import islice
from typing import Any, Generic, TypeVar

from dejascan.adapters.compute.processes import WorkerError
from dejascan.adapters.errors import UnreadableError

log = logging.getLogger(__name__)

Item = TypeVar("Item")

AHEAD = 512  # jobs handed out before the first result is taken, so that memory stays bounded


class Jobs(Generic[Item]):
    """Each job is `work` on a list of items. One that fails is tried again an item at a time.

    An item's result is what `work` gives for it, or as an exception the reason to list for it. A
    fault of the workspace's own, such as a full disk, is raised, and leaves the work waiting.
    """

    def __init__(self, workers: Executor, work: Callable[[Sequence[Item]], Sequence[Any]]) -> None:
        self._workers, self._work = workers, work
        self._finished: queue.SimpleQueue[tuple[Sequence[Item], Future]] = queue.SimpleQueue()
        self._under_way = 0

    def submit(self, items: Sequence[Item]) -> None:
        self._under_way += 1
        job = self._workers.submit(self._work, items)
        job.add_done_callback(lambda _: self._finished.put((items, job)))

    def results(self, leaving: int = 0) -> Iterator[tuple[Item, Any]]:
        """Yields the results that are ready, and waits until at most `leaving` jobs are left."""
        while self._under_way > leaving or not self._finished.empty():
            items, job = self._finished.get()
            self._under_way -= 1
            outcome = _outcome(job)
            if not isinstance(outcome, Exception):
                yield from zip(items, outcome, strict=True)
            elif len(items) == 1:
                yield items[0], outcome
            else:
                for item in items:
                    self.submit([item])


def run_each(
    workers: Executor, jobs: Iterable[tuple[Item, Callable[[], Any]]], together: int = 1
) -> Iterator[tuple[Item, Any]]:
    """Runs tagged jobs, and yields each tag and result as the job finishes.

    Quick jobs are best sent several `together`.
    """
    running: Jobs[tuple[int, Callable[[], Any]]] = Jobs(workers, _call_each)
    tags: dict[int, Item] = {}
    waiting = enumerate(jobs)
    while True:
        if part := list(islice(waiting, together)):
            tags |= {number: tag for number, (tag, _) in part}
            running.submit([(number, job) for number, (_, job) in part])
        for (number, _), result in running.results(AHEAD if part else 0):
            yield tags.pop(number), result
        if not part:
            return


def _call_each(jobs: Sequence[tuple[int, Callable[[], Any]]]) -> list[Any]:
    return [job() for _, job in jobs]


def _outcome(job: Future) -> Any:
    try:
        return job.result()
    except (UnreadableError, WorkerError) as error:
        return error
    except MemoryError:
        return UnreadableError("too large for this machine's memory")
    except (OSError, CancelledError):
        raise
    except Exception as error:
        log.exception("A job failed unexpectedly")
        return UnreadableError(f"internal error ({type(error).__name__}): see the log")
