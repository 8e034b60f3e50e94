"""A real Dask cluster, SLURM and PostgreSQL give the reports that the defaults give."""

import getpass
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from distributed import Client
from fastapi.testclient import TestClient

from dejascan.service.review import accounts
from dejascan.service.web.app import create_app
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, save_series
from demo.servers import free_port, wait_for
from support import ROOT, blob, changed, dejascan, head, manifest, program, run, table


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


@pytest.mark.slow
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


@pytest.mark.slow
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
        with Client(address, timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            auditing = start(
                "dejascan.service", "audit", archive[0], "-w", out, "--scheduler", address
            )
            # A stopped worker keeps the jobs that it is given, so it surely dies holding one.
            stopped = next(a for a, pid in client.run(os.getpid).items() if pid == workers[0].pid)
            workers[0].send_signal(signal.SIGSTOP)
            wait_for(lambda: client.processing()[stopped])
            workers[0].kill()
        assert auditing.wait(300) == 0
    assert contents(out) == archive[1]


@pytest.fixture
def slurm(tmp_path_factory):
    """The environment of a cluster of one node, which offers more than this machine has."""
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    address, user = "", getpass.getuser()
    with suppress(socket.gaierror):
        address = socket.gethostbyname(host)
    if not address.startswith("127."):
        pytest.skip("SLURM listens on the host name's address, and here that is not loopback")
    settings = f"""
        ClusterName=test SlurmctldHost={host}({address}) SlurmUser={user} SlurmdUser={user}
        SlurmctldPort={free_port()} SlurmdPort={free_port()} AuthType=auth/none CredType=cred/none
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny SlurmdParameters=config_overrides
        StateSaveLocation={folder} SlurmdSpoolDir={folder} SlurmctldPidFile={folder}/controller
        SlurmdPidFile={folder}/node ProctrackType=proctrack/pgid SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU SchedulerParameters=batch_sched_delay=0,sched_interval=1
    """.split()
    settings += [
        f"NodeName={host} NodeAddr={address} CPUs=32 RealMemory=64000",
        f"PartitionName=all Nodes={host} Default=YES",
    ]
    (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with ExitStack() as stack:
        for name in ("slurmctld", "slurmd"):
            daemon = subprocess.Popen([program(name, name), "-D"], env=environment)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
        wait_for(lambda: "idle" in run("sinfo", env=environment, check=False).stdout)
        yield environment
        run("scancel", "--user", user, env=environment)
        wait_for(lambda: not run("squeue", "--noheader", env=environment).stdout)


@pytest.mark.slow
def test_the_slurm_recipe_with_dask(archive, slurm, tmp_path):
    recipe = [sys.executable, ROOT / "cluster" / "audit_on_slurm.py", "--host", "127.0.0.1"]
    audit = [archive[0], "-w", tmp_path / "workspace"]
    run(*recipe, "--jobs", 2, "--cores", 1, *audit, env=slurm, cwd=tmp_path, timeout=200)
    assert contents(tmp_path / "workspace") == archive[1]
    logs = [path.read_text() for path in tmp_path.glob("slurm-*.out")]
    assert len(logs) == 2 and all("tls://" in log for log in logs)


@pytest.mark.slow
def test_the_single_job_recipe_goes_on_after_its_time_limit(archive, slurm, tmp_path):
    def ask(*words):
        return run(*words, env=slurm, cwd=tmp_path).stdout.strip()

    out = tmp_path / "workspace"
    audit = [sys.executable, "-m", "dejascan.service", "audit", archive[0], "-w", out]
    with Workspace(out, create=True).step():  # holds the audit back, so that it cannot finish first
        job = ask("sbatch", "--parsable", "--mem=2G", ROOT / "cluster" / "audit.sbatch", *audit)
        wait_for(lambda: list(out.glob("runs/*.json")))
        ask("scancel", "--batch", "--signal=USR1", job)  # as SLURM does before the limit
        wait_for(lambda: ask("squeue", "--noheader", "--format=%T") == "PENDING")
    assert not (out / "report").exists()
    ask("scontrol", "update", f"job={job}", "StartTime=now")  # else it would wait two minutes
    wait_for(lambda: not ask("squeue", "--noheader"), 200)
    assert "ExitCode=0:0" in ask("scontrol", "show", "job", job)
    assert contents(out) == archive[1]
