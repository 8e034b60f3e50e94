import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.adapters.errors import UnreadableError
from dejascan.service.workers.jobs import Room, run_each


def doubled(number):
    if number < 0:
        raise UnreadableError(str(number))
    return 2 * number


@given(st.lists(st.integers(-3, 20)), st.integers(1, 7))
def test_a_bad_item_costs_its_batch_mates_nothing(numbers, together):
    with ThreadPoolExecutor(2) as workers:
        jobs = enumerate(partial(doubled, n) for n in numbers)
        results = sorted(run_each(workers, jobs, together), key=lambda result: result[0])
    assert [str(r) for _, r in results] == [str(n if n < 0 else 2 * n) for n in numbers]


def test_a_full_disk_is_not_blamed_on_the_input():
    def fill():
        raise OSError(errno.ENOSPC, "full")

    with ThreadPoolExecutor(1) as workers, pytest.raises(OSError, match="full"):
        list(run_each(workers, [(0, fill)]))


def test_large_jobs_wait_for_room_and_small_ones_do_not():
    running, seen, small = set(), {}, threading.Event()

    def job(name):
        running.add(name)
        small.set() if name == "small" else small.wait(10)
        seen[name] = running - {"small", name}
        running.discard(name)

    sizes = {"first": 3 << 30, "small": 1, "second": 3 << 30, "huge": 9 << 30}
    with ThreadPoolExecutor(4) as threads:
        jobs = ((name, partial(job, name)) for name in sizes)
        assert len(list(run_each(threads, jobs, room=Room(4 << 30, sizes.get)))) == 4
    assert seen == {"first": set(), "small": seen["small"], "second": set(), "huge": set()}
