import json
import re
import socketserver
import threading
from contextlib import closing
from datetime import datetime, time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from dejascan.adapters.errors import UserError
from dejascan.models.words import Record
from dejascan.service import backup, ingest, quarantine
from dejascan.service.config_file import commented_config, load_settings
from dejascan.service.cron import cron_trigger, within_hours
from dejascan.service.digest import send_digest
from dejascan.service.forget import forget
from dejascan.service.intake import Intake
from dejascan.service.pipeline import Pipeline
from dejascan.service.reports import write_reports
from dejascan.service.settings import Settings
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, encoded, save_series
from demo.servers import free_port
from support import blob, dejascan, flagged, manifest, table


def configured(workspace, text=""):
    (workspace.folder / "dejascan.toml").write_text(f"[dicom]\nquiet_seconds = 0\n{text}")
    return Workspace(workspace.folder)


def receive(here, instances):
    for instance in instances:
        Intake(here.settings, here.spool, here.forgotten).receive(encoded(instance), "SCANNER")


def turn(here):
    with closing(Pipeline(here)) as pipeline:
        pipeline.take_received()
        pipeline.finish()
    write_reports(here)
    return table(here.folder, "scans")


def test_forgetting_leaves_no_trace_and_lasts(workspace):
    here, leaving = configured(workspace), dicom_series(blob(1), "WITHDRAWN")
    for instances in (leaving, dicom_series(blob(2), "WITHDRAWN"), dicom_series(blob(1), "STAYS")):
        receive(here, instances)
    turn(here)
    receive(here, dicom_series(blob(3), "WITHDRAWN"))
    assert forget(here, Record("pacs", "WITHDRAWN")) == (2, 0)
    content = b"".join(path.read_bytes() for path in here.folder.rglob("*") if path.is_file())
    assert b"STAYS" in content
    assert b"WITHDRAWN" not in content
    assert leaving[0].SeriesInstanceUID.encode() not in content
    assert [
        len(list(here.folder.glob(p))) for p in ("fingerprints/*/*.preview.*", "nifti/*/*/*.gz")
    ] == [1, 1]
    receive(here, leaving)
    assert ([row["subject"] for row in turn(here)], table(here.folder, "cases")) == (["STAYS"], [])
    with pytest.raises(UserError, match="no subject"):
        forget(here, Record("pacs", "stays"))


def test_a_forgotten_patient_in_an_audited_folder_leaves_no_trace(tmp_path, workspace, audited):
    for seed, patient in enumerate(("WITHDRAWN", "STAYS")):
        save_series(dicom_series(blob(seed), patient), tmp_path / "data" / str(seed))
    audited(tmp_path / "data")
    forget(workspace, Record("pacs", "WITHDRAWN"))
    assert [row["subject"] for row in table(audited(tmp_path / "data"), "scans")] == ["STAYS"]
    files = filter(Path.is_file, workspace.folder.rglob("*"))
    assert b"WITHDRAWN" not in b"".join(path.read_bytes() for path in files)


def test_the_pages_go_on_the_network_unencrypted_only_by_choice(workspace):
    networked = '[web]\nallow = ["192.0.2.0/28"]\n'
    with pytest.raises(UserError, match="unencrypted"):
        configured(workspace, networked)
    chosen = configured(workspace, networked + 'url = "https://proxy.test/"')
    assert chosen.settings.web.base == "https://proxy.test"


def test_a_backup_restores_all_and_goes_on(workspace, tmp_path):
    here = configured(workspace)
    for patient in "AB":
        receive(here, dicom_series(blob(1), patient))
    turn(here)
    receive(here, dicom_series(blob(1), "C"))
    backup.back_up(here, saved := tmp_path / "backup.tar")
    backup.restore(saved, tmp_path / "restored")
    restored = Workspace(tmp_path / "restored")
    assert restored.id == here.id
    assert [row["status"] for row in turn(restored)] == ["checked"] * 3
    assert len(flagged(restored.folder)) == 3
    with pytest.raises(UserError, match="not empty"):
        backup.restore(saved, here.folder)
    saved.write_bytes(saved.read_bytes()[: saved.stat().st_size // 512 * 400 // 512 * 512])
    with pytest.raises(UserError, match="not a whole"):
        backup.restore(saved, tmp_path / "cut")
    assert not (tmp_path / "cut").exists()


def test_quarantine_outlasts_retention_and_is_replayed(workspace, monkeypatch):
    here = configured(workspace, "[storage]\nkeep_spool_days = 0")
    receive(here, dicom_series(blob(1), "A"))
    with monkeypatch.context() as broken:
        broken.setattr(ingest, "read_dicom_source", lambda *_, **__: [][0])
        assert turn(here)[0]["status"] == "failed"
    assert "internal error (IndexError)" in quarantine.quarantined(here)[0]
    assert quarantine.replay(here) == 1
    assert [(row["scan_id"], row["status"]) for row in turn(here)] == [("1", "checked")]
    assert not list(here.folder.glob("spool/**/*.dcm"))


def test_what_comes_after_the_spool_let_go_does_not_replace_the_scan(workspace):
    here, instances = (
        configured(workspace, "[storage]\nkeep_spool_days = 0"),
        dicom_series(blob(1), "A"),
    )
    for arriving, shapes in [
        (instances[:8], ["28x26x8"]), (instances[:8], ["28x26x8"]), (instances[:9], ["28x26x9"]),
        (instances[9:], ["28x26x9", "28x26x3"]),
    ]:  # fmt: skip
        receive(here, arriving)
        assert [row["shape"] for row in turn(here)] == shapes


def test_the_digest_tells_each_case_once_and_no_id(workspace, audited, tmp_path):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    class Mail(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 \r\n")
            for line in self.rfile:
                if line.lower().startswith(b"data"):
                    self.wfile.write(b"354 \r\n")
                    heard.append(b"".join(iter(self.rfile.readline, b".\r\n")).decode())
                self.wfile.write(b"221 \r\n" if line.lower().startswith(b"quit") else b"250 \r\n")

    audited(manifest(tmp_path, [("SECRET", f"SECRET{n}", blob(1)) for n in range(2)]))
    with (
        HTTPServer(("127.0.0.1", 0), Hook) as hook,
        socketserver.TCPServer(("127.0.0.1", 0), Mail) as mail,
    ):
        for server in (hook, mail):
            threading.Thread(target=server.handle_request, daemon=True).start()
        ways = f'webhook = "http://127.0.0.1:{hook.server_port}"\n'
        ways += 'email_to = ["qa@localhost"]\nsmtp_host = "127.0.0.1"'
        here = configured(workspace, f"[digest]\n{ways}\nsmtp_port = {mail.server_address[1]}")
        send_digest(here)
    send_digest(here)
    assert [("1 new case" in text, "SECRET" in text) for text in heard] == [(True, False)] * 2


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 2 * * 0", [3, 10]),
        ("0 2 * * 7", [3, 10]),
        ("0 2 * * 1-5", [4, 5]),
        ("0 2 * * SAT-SUN", [3, 9]),
        ("0 2 5 * 0", [3, 5]),
    ],
)
def test_cron_counts_weekdays_from_sunday(cron, days):
    moment = datetime(2027, 1, 2, 12).astimezone()  # a Saturday
    for day in days:
        moment = cron_trigger(cron).get_next_fire_time(None, moment.replace(hour=12))
        assert (moment.day, moment.hour) == (day, 2)


def test_hours_may_span_midnight():
    assert [within_hours("20:00-6:00", time(h)) for h in (19, 20, 3, 6)] == [
        False,
        True,
        True,
        False,
    ]


def test_init_writes_the_defaults_and_doctor_finds_a_dead_pacs(tmp_path, service):
    dejascan("init", "-w", tmp_path / "w")
    assert load_settings(tmp_path / "w" / "dejascan.toml") == Settings()
    service.configure(pacs_main={"dicomweb": f"http://127.0.0.1:{free_port()}/dicom-web"})
    seen = dejascan("doctor", "-w", service.workspace, check=False)
    assert (seen.returncode, seen.stdout.count("ok  ")) == (1, 5)
    assert "FAIL  pacs.main: it cannot be reached" in seen.stdout


def test_every_line_of_the_commented_file_can_be_used(tmp_path):
    (some := tmp_path / "some").write_text("secret")
    text = re.sub(r"/(etc|run)/[\w/.]+", str(some), re.sub(r"(?m)^# ", "", commented_config()))
    (tmp_path / "all.toml").write_text(text)
    pacs = load_settings(tmp_path / "all.toml").pacs["main"]
    assert (pacs.reports, pacs.password.get_secret_value()) == ("confirmed", "secret")


def test_sections_can_be_added_to_the_commented_file(tmp_path):
    text = commented_config().replace("# web.port = 8080", "web.port = 1")
    (tmp_path / "own.toml").write_text(text + "[dicom]\nport = 2\n")
    settings = load_settings(tmp_path / "own.toml")
    assert (settings.web.port, settings.dicom.port) == (1, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[pacs.a]\nhost = "x"', "needs dicomweb"),
        ('[pacs.a]\ndicomweb = "http://u:hunter2@x/"', "holds no password"),
        ('[pacs.a]\ndicomweb = "http://x"\nreports = "confirm"', 'true, false or "confirmed"'),
        ('[pacs.a]\ndicomweb = "http://x"\nsweep = "nightly"', "not cron syntax"),
        ('[pacs.a]\ndicomweb = "http://x"\nreport = true', "Perhaps reports"),
        ("[dicon]", "Perhaps dicom"),
        ("[dicom", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(UserError, match=cause) as raised:
        load_settings(tmp_path / "c.toml")
    assert "hunter2" not in str(raised.value)
