"""The pipeline, top to bottom. The listener, sweeps and `audit` only put sources in its job table.

Every step commits as it goes and takes its work from the database, so after a crash the same
calls finish what is left.
"""

from concurrent.futures import Executor
from functools import cached_property, partial

from dejascan.adapters.errors import UserError
from dejascan.adapters.workers import Workers, usable_cores

from .cases import gather_cases
from .check import check_scans
from .ingest import measure_previews, read_sources, requeue_outdated
from .matching import find_device
from .progress import Progress, silently
from .similar import Searcher
from .sources import register_received
from .workspace import Workspace


class Pipeline:
    """Its steps are for the holder of the workspace's coordinator lock, one step at a time."""

    def __init__(self, workspace: Workspace, progress: Progress = silently) -> None:
        self._workspace, self._progress = workspace, progress
        compute = workspace.settings.compute
        self.worker_count = compute.workers or usable_cores()
        self.workers = Workers(self.worker_count, compute.timeout_seconds)
        self._gpu_worker = Workers(1, compute.timeout_seconds)  # starts only if it is given a job
        self._searcher = Searcher(workspace)

    def take_received(self) -> None:
        """Series that have gone quiet in the spool become jobs."""
        quiet_seconds = self._workspace.settings.dicom.quiet_seconds
        self._workspace.spool.take_quiet(quiet_seconds, partial(register_received, self._workspace))

    def fingerprint(self, most: int | None = None) -> bool:
        """Converts, digests and measures waiting sources. Returns whether there were any."""
        changed = read_sources(self._workspace, self.workers, self._progress, most)
        measure_previews(self._workspace, self._on_device, self._progress)
        return changed

    def check(self) -> None:
        """Searches and verifies new scans, and gathers the pairs into cases."""
        requeue_outdated(self._workspace)
        measure_previews(self._workspace, self._on_device, self._progress)
        check_scans(self._workspace, self._searcher, self.workers, self._progress)
        gather_cases(self._workspace)

    @cached_property
    def device(self) -> str:
        device = self.workers.submit(find_device, self._workspace.settings.compute.device).result()
        if not device:
            raise UserError(
                'compute.device is "cuda", but torch finds no GPU. Use "auto" or "cpu".'
            )
        return device

    def _on_device(self) -> tuple[Executor, str]:
        return (self.workers if self.device == "cpu" else self._gpu_worker), self.device

    def close(self) -> None:
        self.workers.shutdown()
        self._gpu_worker.shutdown()
