"""A real Dask cluster and a real PostgreSQL give the reports that the defaults give."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from dejascan.service import accounts
from dejascan.service.web.app import create_app
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, save_series
from demo.servers import free_port, wait_for
from support import blob, changed, dejascan, head, lacking, manifest, run, table


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A manifest, and what the defaults make of it."""
    folder, body = tmp_path_factory.mktemp("archive"), blob(1, (44, 44, 30))
    volumes = [head(1), head(1, 1), body, changed(body, body.voxels[::-1]), *map(blob, range(20))]
    listed = manifest(
        folder,
        [("d", str(n), v) for n, v in enumerate(volumes)] + [("e", "M", head(n)) for n in (2, 3)],
    )
    save_series(dicom_series(blob(5), "P"), folder / "series")
    listed.write_text(listed.read_text() + "series,e,P\nmissing.nii,e,Q\n")
    dejascan("audit", listed, "-w", folder / "workspace")
    assert len(table(folder / "workspace", "pairs")) == 4
    return listed, contents(folder / "workspace")


def contents(out):
    """Scans are numbered as they finish, so without the numbers."""
    scans = {(r["scan"], r["status"], r["checks"], r["sha256"]) for r in table(out, "scans")}
    pairs = {
        (r["kind"], frozenset((r["scan_a"], r["scan_b"])), r["level"]) for r in table(out, "pairs")
    }
    return scans, pairs, table(out, "groups")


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


def test_postgresql(archive, postgresql, tmp_path, monkeypatch):
    monkeypatch.setenv("DEJASCAN_STORAGE__DATABASE", postgresql)
    for _ in range(2):
        dejascan("audit", archive[0], "-w", tmp_path)
    assert contents(tmp_path) == archive[1]
    assert not list(tmp_path.glob("*.sqlite"))
    with (here := Workspace(tmp_path)).db() as db:
        accounts.save_user(db, "rev", None, {"*": "reviewer"})
        login = {"Authorization": f"Bearer {accounts.issue_token(db, 'rev', None)}"}
    client = TestClient(create_app(here), client=("127.0.0.1", 1), headers=login)
    assert (
        client.post("/api/cases/1/decisions", json={"answer": "yes", "revision": 0}).status_code
        == 200
    )
    for path in (
        "cases?dataset=d&other_dataset=d",
        "cases/1",
        "groups",
        "overlaps",
        "status",
        "metrics",
    ):
        assert client.get(path).status_code == 200
    assert "Removed 1 scans" in dejascan("forget", "e", "P", "--yes", "-w", tmp_path).stdout


def test_dask_with_a_worker_killed_on_the_way(archive, tmp_path):
    address, out = f"tcp://127.0.0.1:{free_port()}", tmp_path / "workspace"
    with ExitStack() as stack:

        def start(*words):
            process = subprocess.Popen(
                [sys.executable, "-m", *map(str, words)],
                cwd=tmp_path,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host"]
        start("distributed.cli.dask_scheduler", *quiet, address)
        workers = [
            start(
                "distributed.cli.dask_worker",
                address,
                "--nthreads",
                1,
                "--no-nanny",
                *quiet,
                "127.0.0.1",
            )
            for _ in range(2)
        ]
        auditing = start("dejascan.service", "audit", archive[0], "-w", out, "--scheduler", address)
        wait_for(lambda: list(out.glob("fingerprints/*/*.features.*")))
        workers[0].kill()
        assert auditing.poll() is None
        assert auditing.wait(120) == 0
    assert contents(out) == archive[1]
