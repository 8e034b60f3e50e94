"""Where jobs run: on worker processes, or on a Dask cluster."""

from concurrent.futures import Executor

from dejascan.adapters.compute import resources
from dejascan.adapters.compute.dask_pool import Cluster
from dejascan.adapters.compute.processes import Workers

from ..config.settings import ComputeSettings
from .device import find_device

JOBS_A_WORKER = 8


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

    @property
    def width(self) -> int:
        """How many jobs can run at once."""
        return self.workers.threads() if isinstance(self.workers, Cluster) else self.worker_count

    def share(self, count: int, most: int) -> int:
        """How many of `count` items to put in a job, so that the workers finish together."""
        return min(1 + count // (JOBS_A_WORKER * self.width), most)

    def device(self) -> str:
        """Asks a worker, as only those load torch."""
        return self.workers.submit(find_device, self._settings.device).result()

    def close(self) -> None:
        self.workers.shutdown()
