import os
import time
from concurrent.futures import CancelledError

import pytest

from dejascan.adapters.compute.processes import WorkerError, Workers


def test_a_hang_costs_one_job():
    with Workers(1, timeout=60) as workers:
        first = workers.submit(os.getpid).result()
        workers._all[0]._timeout = 0.1  # only now, so that no start has to fit into it
        with pytest.raises(WorkerError, match=r"longer than the 0\.1 s"):
            workers.submit(time.sleep, 600).result()
        workers._all[0]._timeout = 60
        assert workers.submit(os.getpid).result() != first


def test_a_death_or_an_error_costs_one_job():
    with Workers(1, timeout=60) as workers:
        with pytest.raises(WorkerError, match="died"):
            workers.submit(os._exit, 9).result()
        with pytest.raises(ValueError, match="invalid literal"):
            workers.submit(int, "x").result()
        assert workers.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"


def test_a_job_whose_worker_is_killed_is_done_again(tmp_path):
    once = f"test -e {tmp_path}/killed || (touch {tmp_path}/killed; kill -9 $PPID)"
    with Workers(1, timeout=30) as workers:
        first = workers.submit(os.getpid).result()
        assert workers.submit(os.system, once).result() == 0
        assert workers.submit(os.getpid).result() != first


def test_stopping_is_not_the_job_s_fault():
    with Workers(1, timeout=60) as workers:
        workers.submit(os.getpid).result()
        jobs = [workers.submit(time.sleep, 60) for _ in range(2)]
    for job in jobs:
        with pytest.raises(CancelledError):
            job.result()
