"""`dejascan doctor`: tries each thing that the service depends on."""

import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from sqlalchemy import func, select, text

from dejascan.adapters.compute.processes import WorkerError
from dejascan.adapters.db.schema import UserRow
from dejascan.adapters.errors import PacsError, UserError
from dejascan.adapters.files import durable
from dejascan.adapters.formats.audit_paths import check_audit_paths

from ..config.clients import connect, server_tls
from ..config.settings import PortSettings
from ..workers.pool import Compute
from ..workspace import Workspace
from .status import overall_status


def examine(workspace: Workspace) -> Iterator[tuple[str, bool, str]]:
    """Tries each dependency, and yields its name, whether it is in order, and what was seen."""
    settings = workspace.settings
    tests: dict[str, Callable[[], str]] = {
        "disk": partial(_disk, workspace),
        "database": partial(_database, workspace),
        "device": partial(_device, workspace),
        "DICOM port": partial(_port, workspace, settings.dicom, settings.dicom.port),
        "web port": partial(_port, workspace, settings.web, settings.web.port),
    }
    tests |= {f"pacs.{name}": partial(_pacs, workspace, name) for name in settings.pacs}
    tests |= {f"folder.{name}": partial(_folder, workspace, name) for name in settings.folder}
    if settings.digest.email_to:
        tests["mail server"] = partial(
            _answers, settings.digest.smtp_host, settings.digest.smtp_port
        )
    for name, test in tests.items():
        try:
            yield name, True, test()
        except (UserError, PacsError, WorkerError, OSError) as error:
            yield name, False, str(error)


def _disk(workspace: Workspace) -> str:
    with durable(probe := workspace.folder / ".probe"):
        pass
    probe.unlink()
    free, least = (
        shutil.disk_usage(workspace.folder).free / 1e9,
        workspace.settings.storage.least_free_gb,
    )
    if free < least:
        raise UserError(f"{free:.1f} GB free, and below {least:g} GB instances are refused")
    if workspace.folder.stat().st_mode & 0o077:
        raise UserError(f"other users can open the workspace, so run chmod 700 {workspace.folder}")
    return f"{free:.1f} GB free"


def _database(workspace: Workspace) -> str:
    with workspace.db() as db:
        if (
            workspace.engine.dialect.name == "sqlite"
            and db.scalar(text("PRAGMA quick_check")) != "ok"
        ):
            raise UserError("it is damaged: restore a backup")
        users = db.scalar(select(func.count()).select_from(UserRow))
    return "sound" if users else "sound; nobody can log in until `dejascan user add`"


def _device(workspace: Workspace) -> str:
    with closing(Compute(workspace.settings.compute)) as compute:
        return f"{compute.device()}, with {compute.worker_count} workers"


def _port(workspace: Workspace, section: PortSettings, port: int) -> str:
    reach = ("with TLS" if server_tls(section) else "without TLS") + (
        f", for {', '.join(map(str, section.allow))}"
        if section.allow
        else ", for this machine only"
    )
    if overall_status(workspace).running:
        return f"{_answers('127.0.0.1', port)}, {reach}"
    socket.create_server((section.bind, port)).close()
    return f"{port} is free, {reach}"


def _answers(host: str, port: int) -> str:
    socket.create_connection((host, port), timeout=10).close()
    return f"{port} answers"


def _pacs(workspace: Workspace, name: str) -> str:
    pacs, settings = connect(workspace.settings, name), workspace.settings.pacs[name]
    pacs.echo()
    if settings.sweep:
        pacs.find("STUDY", {"StudyInstanceUID": "2.25.0"})
    reports = {
        True: "gets SRs as cases arise",
        False: "gets no SRs",
        "confirmed": "gets SRs after a Yes",
    }
    return f"answers, {reports[settings.reports]}"


def _folder(workspace: Workspace, name: str) -> str:
    check_audit_paths([workspace.settings.folder[name].path])
    return "is there"
