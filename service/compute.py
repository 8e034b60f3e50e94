"""Where jobs run: on worker processes or a Dask cluster, and on a GPU if there is one."""

from concurrent.futures import Executor, Future
from functools import cached_property

from dejascan.adapters import allotment
from dejascan.adapters.cluster import Cluster
from dejascan.adapters.workers import Workers

from . import settings
from .matching import find_device
from .measuring import Device

GPU_BATCH = 32  # heads; they take about 4 GB there


class Compute:
    """No process starts until it is given a job."""

    def __init__(self, settings: settings.Compute) -> None:
        self._settings = settings
        self.worker_count = settings.workers or allotment.worker_count()
        self.workers: Executor = (
            Cluster(settings.scheduler, settings.timeout_seconds)
            if settings.scheduler
            else Workers(self.worker_count, settings.timeout_seconds)
        )
        self._gpu_owner = Workers(1, settings.timeout_seconds)

    @cached_property
    def _found(self) -> Future[str]:
        return self.workers.submit(find_device, self._settings.device)

    def look_for_device(self) -> None:
        """Asks a worker without waiting, before others' jobs can get ahead of the question."""
        self._found  # noqa: B018

    @property
    def device(self) -> Device:
        if self._found.exception():
            failed = self.__dict__.pop("_found")  # so that the next call asks again
            failed.result()
        if self._found.result() == "cpu":
            return Device("cpu", self.workers, 1)
        return Device(
            "cuda", self.workers if self._settings.scheduler else self._gpu_owner, GPU_BATCH
        )

    def close(self) -> None:
        self.workers.shutdown()
        self._gpu_owner.shutdown()
