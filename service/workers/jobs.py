"""Handing work to workers, and telling a bad input from a fault of the workspace."""

import logging
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from dejascan.adapters.compute.processes import WorkerError
from dejascan.adapters.errors import SetupError, UnreadableError

log = logging.getLogger(__name__)


SMALL_BYTES = 512 << 20  # that each worker has to itself
AHEAD = 512  # jobs handed out before the first result is taken, so that memory stays bounded


class Jobs[Item]:
    """Each job is `work` on a list of items. One that fails is tried again an item at a time.

    An item's result is what `work` gives for it, or as an exception the reason to list for it. A
    fault of the workspace's own, such as a full disk, is raised, and leaves the work waiting.
    """

    def __init__(self, workers: Executor, work: Callable[[Sequence[Item]], Sequence[Any]]) -> None:
        self._workers, self._work = workers, work
        self._finished: queue.SimpleQueue[tuple[Sequence[Item], Future]] = queue.SimpleQueue()
        self.under_way = 0

    def submit(self, items: Sequence[Item]) -> None:
        self.under_way += 1
        job = self._workers.submit(self._work, items)
        job.add_done_callback(lambda _: self._finished.put((items, job)))

    def results(self, leaving: int = 0) -> Iterator[tuple[Item, Any]]:
        """Yields the results that are ready, and waits until at most `leaving` jobs are left."""
        while self.under_way > leaving or not self._finished.empty():
            items, job = self._finished.get()
            self.under_way -= 1
            outcome = _outcome(job)
            if not isinstance(outcome, Exception):
                yield from zip(items, outcome, strict=True)
            elif len(items) == 1:
                yield items[0], outcome
            else:
                for item in items:
                    self.submit([item])


@dataclass(frozen=True)
class Room[Item]:
    """A job waits until those before it leave it enough memory, or until it is the only one."""

    bytes: int
    needed_by: Callable[[Item], int]


def run_each[Item](
    workers: Executor,
    jobs: Iterable[tuple[Item, Callable[[], Any]]],
    together: int = 1,
    room: Room[Item] | None = None,
    then: Callable[[list[Any]], list[Any]] = list,
) -> Iterator[tuple[Item, Any]]:
    """Runs tagged jobs, and yields each tag and result as the job finishes.

    Quick jobs are best sent several `together`. The worker passes their results through `then`.
    """
    return run_together(workers, partial(_call_each, then), jobs, together, room)


def run_together[Item](
    workers: Executor,
    work: Callable[[list[Any]], Sequence[Any]],
    arguments: Iterable[tuple[Item, Any]],
    together: int,
    room: Room[Item] | None = None,
) -> Iterator[tuple[Item, Any]]:
    """Gives `work` lists of tagged arguments, and yields each tag and result as they finish."""
    running: Jobs[tuple[int, Any]] = Jobs(workers, partial(_unnumbered, work))
    tags: dict[int, Item] = {}
    waiting = enumerate(arguments)
    needs: dict[int, int] = {}

    def finished(leaving: int) -> Iterator[tuple[Item, Any]]:
        for (number, _), result in running.results(leaving):
            needs.pop(number, None)
            yield tags.pop(number), result

    while part := list(islice(waiting, together)):
        if room:
            need = max(room.needed_by(tag) for _, (tag, _) in part)
            while needs and need > SMALL_BYTES and sum(needs.values()) + need > room.bytes:
                yield from finished(running.under_way - 1)
            if need > SMALL_BYTES:
                needs[part[0][0]] = need
        tags |= {number: tag for number, (tag, _) in part}
        running.submit([(number, argument) for number, (_, argument) in part])
        yield from finished(AHEAD)
    yield from finished(0)


def _call_each(then: Callable, jobs: list[Callable[[], Any]]) -> list[Any]:
    return then([job() for job in jobs])


def _unnumbered(work: Callable, arguments: Sequence[tuple[int, Any]]) -> Sequence[Any]:
    return work([argument for _, argument in arguments])


def _outcome(job: Future) -> Any:
    try:
        return job.result()
    except (UnreadableError, WorkerError) as error:
        return error
    except MemoryError:
        return UnreadableError("too large for this machine's memory")
    except (OSError, CancelledError, SetupError):
        raise
    except Exception as error:
        log.exception("A job failed unexpectedly")
        return UnreadableError(f"internal error ({type(error).__name__}): see the log")
