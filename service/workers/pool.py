"""Where jobs run: on worker processes or a Dask cluster, and on a GPU if there is one."""

from concurrent.futures import Executor, Future
from dataclasses import dataclass

from dejascan.adapters.compute import resources
from dejascan.adapters.compute.dask_pool import Cluster
from dejascan.adapters.compute.processes import Workers
from dejascan.models.fingerprint import GPU_BATCH

from ..config.settings import ComputeSettings
from .measure import find_device


@dataclass(frozen=True)
class Device:
    name: str
    workers: Executor
    batch: int  # previews a job


class Compute:
    """No process starts until it is given a job."""

    def __init__(self, settings: ComputeSettings) -> None:
        self._settings = settings
        self.worker_count = settings.workers or resources.worker_count()
        self.workers: Executor = (
            Cluster(settings.scheduler, settings.timeout_seconds)
            if settings.scheduler
            else Workers(self.worker_count, settings.timeout_seconds)
        )
        self._gpu_owner = Workers(1, settings.timeout_seconds)
        self._found: Future[str] | None = None

    def look_for_device(self) -> Future[str]:
        """Asks a worker, as only those load torch. Best done before their queue fills."""
        if not self._found or (self._found.done() and self._found.exception()):
            self._found = self.workers.submit(find_device, self._settings.device)
        return self._found

    @property
    def device(self) -> Device:
        if self.look_for_device().result() == "cpu":
            return Device("cpu", self.workers, 1)
        owner = self.workers if self._settings.scheduler else self._gpu_owner
        return Device("cuda", owner, GPU_BATCH)

    def close(self) -> None:
        self.workers.shutdown()
        self._gpu_owner.shutdown()
