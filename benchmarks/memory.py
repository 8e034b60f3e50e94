"""Peak memory for the largest inputs: a 1 GB object by C-STORE, and a file with one long axis."""

from pathlib import Path

import numpy as np
import psutil

from dejascan.models.volume import Volume
from demo.series import enhanced_instance
from demo.servers import Dejascan, wait_for

from .common import print_table, run, save, system_program


def main(scratch: Path) -> None:
    enhanced_instance(2048, "P").save_as(scratch / "large.dcm", enforce_file_format=True)
    voxels = np.random.default_rng(0).uniform(0, 999, (3, 3, 30_000)).astype(np.float32)
    long = save(Volume(voxels, np.ones(3)), scratch / "long.nii")
    rows = []
    for name in ("A 1 GB object", "3×3×30,000 voxels"):
        service = Dejascan(scratch / f"workspace{len(rows)}")
        service.start()
        try:
            if rows:
                run(*service.command("audit", long))
            else:
                run(
                    system_program("storescu"),
                    "-R",
                    "127.0.0.1",
                    service.dicom_port,
                    scratch / "large.dcm",
                )
            wait_for(lambda service=service: service.gauge('scans{status="checked"}'), 600)
            assert service.process
            children = psutil.Process(service.process.pid).children()
            peaks = [
                max(
                    peak_megabytes(child) for child in children if role in " ".join(child.cmdline())
                )
                for role in ("spawn_main", "compute.processes")
            ]
            rows.append([name, *peaks])
        finally:
            service.stop()
    print_table(("Peak MB", "The listener", "A worker"), rows)


def peak_megabytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)
