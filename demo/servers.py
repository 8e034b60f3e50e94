"""Orthanc, a stand-in for it, and dejascan itself, each on free ports of the loopback address."""

import io
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
import requests
from pynetdicom import AE, build_context, evt

from dejascan.adapters.network.dimse_client import prepare_requestor
from dejascan.adapters.network.scp import Listener

ORTHANC_FILES = Path(__file__).parents[1] / "orthanc"
DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """From below the range that the system hands to outgoing connections."""
    while True:
        port = 12_000 + secrets.randbelow(20_000)
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)):
                return port


def wait_for[T](condition: Callable[[], T], seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.05)
    return result


def send(
    instances: Iterable[pydicom.Dataset], port: int, calling: str = "SCANNER"
) -> list[int | None]:
    """By C-STORE. Returns each instance's status."""
    instances = list(instances)
    kinds = {(i.SOPClassUID, i.file_meta.TransferSyntaxUID) for i in instances}
    contexts = [build_context(*kind) for kind in kinds]
    handlers = [(evt.EVT_CONN_OPEN, prepare_requestor)]
    association = AE(calling).associate(LOOPBACK, port, contexts, evt_handlers=list(handlers))
    statuses = [
        association.send_c_store(instance).get("Status") if association.is_established else None
        for instance in instances
    ]
    association.release()
    return statuses


class _Program:
    def __init__(self, command: Sequence[str | Path], log: Path, ready_url: str) -> None:
        self._command, self.log, self._ready_url = command, log, ready_url
        self.session = requests.Session()
        self.session.trust_env = False
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, *, wait: bool = True) -> None:
        with self.log.open("ab") as log:
            environment = os.environ | {"TCP_NODELAY": "1"}
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=environment, start_new_session=True
            )
        if wait:
            wait_for(self._ready)

    def _ready(self) -> bool:
        if self.process and self.process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} stopped:\n{self.log.read_text()[-2000:]}")
        try:
            return self.session.get(self._ready_url, timeout=5).status_code in (200, 503)
        except requests.RequestException:
            return False

    def stop(self) -> int | None:
        if self.process:
            self.process.terminate()
        return self.process.wait(60) if self.process else None


def orthanc_program() -> str | None:
    found = shutil.which("Orthanc", path=os.environ["PATH"] + ":/usr/sbin")
    return found if DICOMWEB_PLUGIN.exists() else None


class Orthanc(_Program):
    """With the files in `orthanc/`. Only places, the password and the waiting time differ."""

    def __init__(
        self, folder: Path, dejascan_port: int, *, routes: bool = True, **overrides: Any
    ) -> None:
        folder.mkdir(parents=True)
        self.dicom_port, http_port, self.password = free_port(), free_port(), secrets.token_hex(12)
        self.url = f"http://{LOOPBACK}:{http_port}"
        config = json.loads((ORTHANC_FILES / "orthanc.json").read_text())
        config["DicomModalities"]["dejascan"] |= {"Host": LOOPBACK, "Port": dejascan_port}
        config |= {
            "DicomPort": self.dicom_port,
            "HttpPort": http_port,
            "RegisteredUsers": {"dejascan": self.password},
            "StableAge": 1,
            "StorageDirectory": str(folder),
            "Plugins": [str(DICOMWEB_PLUGIN)],
            "LuaScripts": [
                str(ORTHANC_FILES / Path(s).name) for s in config["LuaScripts"] if routes
            ],
        }
        (folder / "orthanc.json").write_text(json.dumps(config | overrides))
        command = [orthanc_program() or "Orthanc", str(folder / "orthanc.json")]
        super().__init__(command, folder / "orthanc.log", f"{self.url}/system")
        self.session.auth = "dejascan", self.password

    @property
    def by_dicomweb(self) -> dict[str, Any]:
        """Settings for dejascan."""
        login = {"username": "dejascan", "password": self.password}
        return {"dicomweb": f"{self.url}/dicom-web", "ae_title": "ORTHANC"} | login

    @property
    def by_dimse(self) -> dict[str, Any]:
        return {"ae_title": "ORTHANC", "host": LOOPBACK, "port": self.dicom_port}

    def api(self, method: str, path: str, **options: Any) -> requests.Response:
        reply = self.session.request(method, self.url + path, timeout=60, **options)
        reply.raise_for_status()
        return reply

    def reports(self) -> list[pydicom.Dataset]:
        query = {"Level": "Instance", "Query": {"Modality": "SR"}}
        names = self.api("POST", "/tools/find", json=query).json()
        return [
            pydicom.dcmread(io.BytesIO(self.api("GET", f"/instances/{n}/file").content))
            for n in names
        ]


class Receiver:
    """Stands in for a PACS: it takes C-STORE and keeps what it gets."""

    def __init__(self) -> None:
        self.port = free_port()
        self.received: list[pydicom.Dataset] = []

    @property
    def by_dimse(self) -> dict[str, Any]:
        return {"ae_title": "RECEIVER", "host": LOOPBACK, "port": self.port}

    def start(self) -> None:
        def keep(instance: BinaryIO, _: str) -> None:
            self.received.append(pydicom.dcmread(instance))

        self._listener = Listener(keep, lambda _: True).start(LOOPBACK, self.port)

    def stop(self) -> None:
        self._listener.stop()

    def reports(self) -> list[pydicom.Dataset]:
        return list({report.SOPInstanceUID: report for report in self.received}.values())


class Dejascan(_Program):
    def __init__(self, workspace: Path) -> None:
        self.workspace, self.dicom_port, self.web_port = workspace, free_port(), free_port()
        self.url = f"http://{LOOPBACK}:{self.web_port}"
        workspace.mkdir(parents=True, exist_ok=True)
        super().__init__(self.command("serve"), workspace.with_suffix(".log"), f"{self.url}/health")
        self.configure()

    def command(self, *words: str | Path) -> list[str | Path]:
        return [sys.executable, "-m", "dejascan.service", *words, "--workspace", self.workspace]

    def configure(self, **sections: dict[str, Any]) -> None:
        """Writes its configuration, with short waits. `pacs_main` stands for `[pacs.main]`."""
        quick: dict[str, dict[str, Any]] = {
            "dicom": {"port": self.dicom_port, "quiet_seconds": 1},
            "web": {"port": self.web_port},
            "check": {"every_seconds": 1},
            "review": {"undo_seconds": 0},
            "storage": {"least_free_gb": 0.1},
        }
        self.sections, lines = sections, []
        for name in quick | sections:
            lines.append(f"[{name.replace('_', '.')}]")
            values = quick.get(name, {}) | sections.get(name, {})
            lines += [f"{key} = {json.dumps(value, default=str)}" for key, value in values.items()]
        (self.workspace / "dejascan.toml").write_text("\n".join(lines) + "\n")

    def gauge(self, name: str) -> float:
        """The sum of the metrics whose name and labels start like this."""
        lines = self.session.get(f"{self.url}/metrics", timeout=60).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"dejascan_{name}"))
