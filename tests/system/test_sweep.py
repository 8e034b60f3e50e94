import threading
import time
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dejascan.service.admin.explain import explain
from dejascan.service.sr.plan import release_baseline
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, encoded, save_series
from demo.servers import wait_for
from served import settled
from support import blob, dejascan, flagged, live_cases, manifest, table, texts

WAYS = ["dicomweb", "get", "move"]


def connection(orthanc, way):
    return orthanc.by_dicomweb if way == "dicomweb" else orthanc.by_dimse | {"retrieve": way}


def upload(orthanc, instances):
    return [
        orthanc.api("POST", "/instances", data=encoded(instance)).json() for instance in instances
    ]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_all_200_studies_are_found_behind_a_cap_of_10(service, start_orthanc, sweep, way):
    orthanc = start_orthanc(routes=False, LimitFindResults=10, SyncStorageArea=False)
    for n in range(200):
        day = "20260105" if n < 60 else "" if n < 64 else f"2025{n % 12 + 1:02}{n % 28 + 1:02}"
        upload(orthanc, dicom_series(blob(n, (6, 6, 2)), f"P{n}", StudyDate=day))
    service.configure(pacs_main=connection(orthanc, way))
    outcome = sweep()
    assert (outcome.studies, outcome.series, outcome.problems) == (200, 200, [])
    assert (
        len(
            {
                row["subject"]
                for row in table(service.workspace, "scans")
                if row["status"] == "checked"
            }
        )
        == 200
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_new_grown_shrunk_deleted_and_refiled(service, start_orthanc, sweep, way):
    orthanc, out = start_orthanc(routes=False, OverwriteInstances=True), service.workspace
    service.configure(pacs_main=connection(orthanc, way) | {"reports": True, "baseline": False})
    studies = {
        name: dicom_series(blob(seed), name)
        for name, seed in zip("ABCDE", (1, 1, 2, 2, 3), strict=True)
    }
    stored = {name: upload(orthanc, s[: 8 if name == "E" else None]) for name, s in studies.items()}
    assert sweep().series == 5
    assert flagged(out) == [("exact", "A", "B"), ("exact", "C", "D")]
    ids = {row["subject"]: row["scan_id"] for row in table(out, "scans")}
    assert (sweep().series, len(orthanc.reports())) == (0, 4)

    upload(orthanc, studies["E"][8:])
    for name in "BD":  # B's PatientID is corrected to A, and D is deleted
        orthanc.api("DELETE", f"/patients/{stored[name][0]['ParentPatient']}")
    for instance in studies["B"]:
        instance.PatientID = "A"
    upload(orthanc, studies["B"])
    outcome = sweep()
    assert (outcome.series, outcome.refiled, outcome.removed, outcome.problems) == (2, 1, 1, [])
    rows = {row["scan_id"]: (row["subject"], row["shape"]) for row in table(out, "scans")}
    assert rows == {ids[name]: (name.replace("B", "A"), "28x26x12") for name in "ABCE"}
    assert live_cases(out) == [("repeated_visit", "open", "A")]
    withdrawn = sorted(
        r.PatientID for r in orthanc.reports() if texts(r)["Finding"].startswith("Withdrawn")
    )
    assert withdrawn == ["A", "A", "C"]
    assert orthanc.api("GET", "/statistics").json()["CountPatients"] == 3

    orthanc.api("DELETE", f"/instances/{stored['E'][0]['ID']}")
    sweep()
    assert [row["shape"] for row in table(out, "scans") if row["subject"] == "E"] == ["28x26x11"]


@pytest.mark.parametrize("way", WAYS)
def test_the_same_uids_under_two_patient_ids(service, start_orthanc, sweep, way):
    orthanc, instances = start_orthanc(routes=False), dicom_series(blob(1), "A")
    for patient in "AB":
        for instance in instances:
            instance.PatientID = patient
        upload(orthanc, instances)
    service.configure(pacs_main=connection(orthanc, way))
    assert sweep().problems == []
    assert flagged(service.workspace) == [("exact", "A", "B")]


def test_the_baseline_waits_the_cap_holds_and_no_sr_revives_a_study(service, start_orthanc, sweep):
    orthanc = start_orthanc(routes=False)
    stored = [upload(orthanc, dicom_series(blob(n // 2), f"P{n}")) for n in range(4)]
    settings = orthanc.by_dicomweb | {"reports": True}
    service.configure(pacs_main=settings | {"daily_cap": 1})
    sweep()
    assert (len(flagged(service.workspace)), orthanc.reports()) == (2, [])
    assert release_baseline(Workspace(service.workspace)) == 4
    sweep()
    assert len(orthanc.reports()) == 1
    orthanc.api("DELETE", f"/patients/{stored[3][0]['ParentPatient']}")
    service.configure(pacs_main=settings)
    service.start()
    wait_for(lambda: len(orthanc.reports()) == 3 and not service.gauge("outbox"))
    assert orthanc.api("GET", "/statistics").json()["CountPatients"] == 3


def test_filters_dry_run_hours_and_rate(service, start_orthanc, sweep):
    orthanc = start_orthanc(routes=False)
    for n, odd in enumerate(
        [
            {},
            {"Modality": "US"},
            {"StudyDate": "20190101"},
            {"SeriesDescription": "T1 Scout"},
            {"SeriesDescription": "DWI"},
        ]
    ):
        upload(orthanc, dicom_series(blob(n), f"P{n}", **odd))
    later = [f"{datetime.now() + timedelta(hours=n):%H:%M}" for n in (2, 3)]
    filters = {"since": "2020-01-01", "descriptions": ["*t1*"], "skip_descriptions": ["*SCOUT*"]}
    service.configure(
        pacs_main=orthanc.by_dicomweb
        | filters
        | {"hours": "-".join(later), "megabytes_per_second": 0.02}
    )
    assert (
        "To fetch: 1 series, about 4 MB"
        in dejascan("sweep", "--dry-run", "-w", service.workspace).stdout
    )
    assert "outside the hours" in sweep().problems[0]
    assert not list(service.workspace.glob("spool/**/*.dcm"))
    started, outcome = time.monotonic(), sweep(any_hour=True)
    assert time.monotonic() - started >= outcome.bytes / 20_000 > 1
    assert [row["subject"] for row in table(service.workspace, "scans")] == ["P0"]


def test_a_hanging_or_cut_series_is_left_for_the_next_sweep(
    service, start_orthanc, sweep, tmp_path
):
    orthanc, done, faults = (
        start_orthanc(routes=False),
        threading.Event(),
        {"1.0": "hang", "1.1": "cut"},
    )
    for n in range(3):
        upload(orthanc, dicom_series(blob(n), f"P{n}", SeriesInstanceUID=f"1.{n}"))

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != "Bearer from-a-file":
                return self.send_error(401)
            fault = faults.get(self.path.rpartition("/series/")[2])
            reply = orthanc.api("GET", self.path, headers={"Accept": self.headers["Accept"]})
            self.send_response(200)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply.content[: 1500 if fault else None])
            return fault == "hang" and done.wait()

        def log_message(self, *_):
            pass

    (tmp_path / "token").write_text("from-a-file\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{relay.server_port}/dicom-web"
            service.configure(
                pacs_main={"dicomweb": url, "token": f"file:{tmp_path}/token", "timeout_seconds": 5}
            )
            outcome = sweep()
            assert (outcome.series, sorted(outcome.problems)) == (
                1,
                ["it did not answer in time", "its answer was cut short"],
            )
            faults.clear()
            assert sweep().series == 2
        finally:
            done.set()
            relay.shutdown()
    assert [row["status"] for row in table(service.workspace, "scans")] == ["checked"] * 3


def test_a_pacs_that_seems_emptied_or_is_down_removes_nothing(service, start_orthanc, sweep):
    orthanc = start_orthanc(routes=False)
    stored = [upload(orthanc, dicom_series(blob(n, (6, 6, 2)), f"P{n}")) for n in range(25)]
    service.configure(pacs_main=orthanc.by_dicomweb)
    sweep()
    for first, _ in stored:
        orthanc.api("DELETE", f"/patients/{first['ParentPatient']}")
    assert "none was removed" in sweep().problems[0]
    orthanc.stop()
    assert "cannot be reached" in sweep().problems[0]
    assert len(table(service.workspace, "scans")) == 25


@pytest.mark.slow
def test_routed_and_swept_and_audited_is_one_scan(service, start_orthanc, tmp_path):
    orthanc, instances = start_orthanc(), dicom_series(blob(1), "A")
    service.configure(
        pacs_main=orthanc.by_dicomweb,
        folder_share={"path": save_series(instances, tmp_path / "share")},
    )
    service.start()
    upload(orthanc, instances)
    wait_for(lambda: len(list(service.workspace.glob("spool/series/*/*/*.dcm"))) == len(instances))
    settled(service, 1)
    assert "Fetched 0 series" in dejascan("sweep", "-w", service.workspace).stdout
    rows = table(service.workspace, "scans")
    assert [(row["status"], row["reason"]) for row in rows] == [
        ("checked", ""),
        ("skipped", "the same record, UIDs and pixels as scan 1"),
    ]
    assert flagged(service.workspace) == []


@pytest.mark.slow
def test_the_service_sweeps_on_its_schedule(service, start_orthanc, tmp_path):
    orthanc, each_minute = start_orthanc(routes=False), {"sweep": "* * * * *"}
    upload(orthanc, dicom_series(blob(1), "A"))
    listed = manifest(tmp_path, [("d", "B", blob(1))])
    service.configure(
        pacs_main=orthanc.by_dimse | each_minute | {"retrieve": "move"},
        folder_share={"path": listed} | each_minute,
    )
    service.start()
    wait_for(lambda: service.gauge("open_cases") == 1, 300)  # from the next full minute


@pytest.mark.parametrize("way", WAYS[:2])
def test_explaining_why_a_series_was_not_checked(service, start_orthanc, sweep, way):
    def explained(name):
        return explain(Workspace(service.workspace), name)

    orthanc = start_orthanc(routes=False)
    filters = {"skip_descriptions": ["*fmri*"], "since": "2020-01-01"}
    service.configure(pacs_main=connection(orthanc, way) | filters)
    kinds = {
        "checked; checks: exact copy_code": {},
        "skipped; a localizer": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        "pacs.main.modalities": {"Modality": "PT"},
        "pacs.main.skip_descriptions": {"SeriesDescription": "Rest fMRI"},
        "pacs.main.since": {"StudyDate": "20190101", "AccessionNumber": "ACC1"},
        "no sweep has fetched it yet": {},
    }
    series = [dicom_series(blob(n), "P", **kind) for n, kind in enumerate(kinds.values())]
    for instances in series[:-1]:
        upload(orthanc, instances)
    sweep()
    upload(orthanc, series[-1])
    lines = explained("P")
    assert len(lines) == len(kinds)
    for words, instances in zip(kinds, series, strict=True):
        (line,) = (line for line in lines if instances[0].SeriesInstanceUID in line)
        assert words in line
        assert explained(instances[0].StudyInstanceUID) == [line]
    assert "pacs.main.since" in explained("ACC1")[0]
    assert explained("*") == explained("Q") == []
