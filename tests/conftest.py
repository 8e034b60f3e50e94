import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from playwright.sync_api import sync_playwright
from threadpoolctl import threadpool_limits

from dejascan.adapters.formats.patterns import Patterns
from dejascan.service.audit import audit
from dejascan.service.check import verifier
from dejascan.service.fingerprint import read
from dejascan.service.reports.tables import write_reports
from dejascan.service.sweep import sweep_now
from dejascan.service.workers import pool
from dejascan.service.workers.progress import silently
from dejascan.service.workers.read import read_file_source
from dejascan.service.workers.verify import compare
from dejascan.service.workspace import Workspace
from demo.servers import Dejascan, Orthanc, Receiver, free_port, orthanc_program
from support import ROOT, lacking, program, run

RELEASED = "73804a4"  # version 0.1.0

torch.set_num_threads(1)
threadpool_limits(1)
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
    monkeypatch.setattr(pool, "Workers", lambda *_: ThreadPoolExecutor(1))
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


@pytest.fixture
def postgresql():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or lacking(
        "install postgresql"
    )
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        as_owner = {"user": user, "cwd": folder}
        run(
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
            **as_owner,
        )
        control = [programs / "pg_ctl", "-D", "data", "-l", "log", "-w"]
        run(*control, "-o", f"-p {port} -h 127.0.0.1 -k {folder}", "start", **as_owner)
        yield f"postgresql+psycopg://test@127.0.0.1:{port}/postgres"
        run(*control, "-m", "immediate", "stop", **as_owner)


@pytest.fixture
def stow_token(monkeypatch):
    monkeypatch.setenv("DEJASCAN_WEB__STOW_TOKENS__ROUTER", "secret-token")


@pytest.fixture
def reads(monkeypatch):
    """The names of the NIfTI files that were read."""
    names = []

    def counted(path, *rest):
        names.append(path.name)
        return read_file_source(path, *rest)

    monkeypatch.setattr(read, "read_file_source", counted)
    return names


@pytest.fixture
def registered(monkeypatch):
    """The arguments of each job that registers two scans."""
    jobs = []
    monkeypatch.setattr(verifier, "compare", lambda *job: jobs.append(job) or compare(*job))
    return jobs


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder from which `dejascan` imports as it was released, with its manual."""
    folder = tmp_path_factory.mktemp("released")
    words = ["git", "archive", "--prefix=dejascan/", RELEASED]
    archive = subprocess.run(words, cwd=ROOT, capture_output=True)
    if archive.returncode:
        lacking(f"fetch the repository's history, up to commit {RELEASED}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture
def new_page():
    """Opens pages in Chromium, each with cookies of its own. A script error fails the test."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    errors = []

    def open_page(**options):
        page = browser.new_page(
            viewport={"width": 1366, "height": 768}, ignore_https_errors=True, **options
        )
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog.message))
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "chromium"), args=quiet
        )
        yield open_page
        browser.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def tls_files(tmp_path):
    """A key, and a certificate for the loopback address that is its own authority."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    )
    run(program("openssl", "openssl"), *request.split(), "-keyout", key, "-out", certificate)
    return key, certificate


@pytest.fixture
def sweep(service, workspace):
    """Sweeps in this process, and gives the outcome."""

    def run(**options):
        here = Workspace(service.workspace, create=True)
        outcome = sweep_now(here, (), silently, **{"dry_run": False, "any_hour": False} | options)
        write_reports(here)
        return outcome["main"]

    return run
