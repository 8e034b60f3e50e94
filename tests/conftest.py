import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from dejascan.adapters.folders import Patterns
from dejascan.service import compute
from dejascan.service.audit import audit
from dejascan.service.progress import silently
from dejascan.service.workspace import Workspace
from demo.servers import Dejascan, Orthanc, Receiver, orthanc_program
from support import lacking

torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("DEJASCAN_TEST_DATA", "no such folder"))
    if not (folder / "volumes.csv").exists():
        lacking("set DEJASCAN_TEST_DATA to the folder of real volumes (docs/contributing.md)")
    return folder.absolute()


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Its jobs run in a thread, which spares each test the start of torch in a new process."""
    monkeypatch.setattr(compute, "Workers", lambda *_: ThreadPoolExecutor(1))
    return Workspace(tmp_path / "workspace", create=True)


@pytest.fixture
def audited(workspace):
    """Audits in this process, with the workspace's configuration as it then is."""

    def run(*paths, include=(), exclude=(), progress=silently):
        audit(Workspace(workspace.folder), paths, Patterns(include, exclude), progress)
        return workspace.folder

    return run


@pytest.fixture
def service(tmp_path):
    """Not yet started."""
    yield (made := Dejascan(tmp_path / "served"))
    made.stop()


@pytest.fixture
def start_orthanc(tmp_path, service):
    started = []

    def start(**options):
        if not orthanc_program():
            lacking("install orthanc and orthanc-dicomweb")
        started.append(Orthanc(tmp_path / f"orthanc{len(started)}", service.dicom_port, **options))
        started[-1].start()
        return started[-1]

    yield start
    for orthanc in started:
        orthanc.stop()


@pytest.fixture
def receiver():
    made = Receiver()
    made.start()
    yield made
    made.stop()
