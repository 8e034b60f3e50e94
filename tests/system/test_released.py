"""What version 0.1.0 stored and documented still holds. Its own code makes the workspace."""

import copy
import re
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from sqlalchemy import func, select
from typer.main import get_command

from dejascan.adapters.db.schema import CaseRow, OutboxRow
from dejascan.service.api import Archive
from dejascan.service.cases.coverage import place_of
from dejascan.service.cli import app
from dejascan.service.config.file import sections
from dejascan.service.store.pairs import pairs_of
from dejascan.service.web import json_api
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, save_series
from demo.servers import Dejascan, Receiver, send, wait_for
from served import reported, settled
from support import (
    BODY,
    PASSWORD,
    blob,
    changed,
    dejascan,
    head,
    live_cases,
    run,
    save,
    table,
    texts,
)

REPORTS = ("scans", "pairs", "cases", "groups")
ANSWERS = {
    "A": "yes",
    "C": "no",
    "E": "yes",
    "G": "maybe",
    "M": "yes",
    "R": "relative",
    "O0": "not_a_person",
}


@contextmanager
def running(released):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(released))
        assert dejascan("--version", check=False).returncode, "this is not the released code"
        yield


def studies():
    """Each series to send. Between them they give every kind of pair and of sentence."""
    mask, other = changed(blob(9), blob(9).voxels > 500), blob(6, (44, 44, 30))
    t2 = changed(
        head(5, 1), np.interp(head(5, 1).voxels, [0, 100, 300, 500, 750], [0, 50, 900, 500, 300])
    )
    noise = np.random.default_rng(0).normal(0, 25, (22, *other.voxels.shape))
    volumes = [
        ("A", blob(1)), ("B", blob(1)), ("C", BODY), ("D", changed(BODY, BODY.voxels[::-1, 4:])),
        ("E", head(1)), ("F", head(1, 1)), ("G", head(2)), ("H", head(2, 1)),
        ("M", head(3)), ("M", head(4)), ("R", head(5)), ("S", t2),
        ("K", blob(2)), ("L", changed(blob(2), 2 * blob(2).voxels)), ("X", blob(3)), ("Y", blob(3)),
        *((f"O{n}", mask) for n in range(3)),
        *((f"P{n}", changed(other, other.voxels + own)) for n, own in enumerate(noise)),
    ]  # fmt: skip
    series = [dicom_series(volume, patient) for patient, volume in volumes]
    whole, clashing = dicom_series(blob(4), "U"), dicom_series(blob(5), "V")
    part = copy.deepcopy(whole[:2])
    for instance, rival in zip(whole, clashing, strict=True):
        rival.SOPInstanceUID = instance.SOPInstanceUID
    for instance in part:
        instance.PatientID = "W"
    return [*series, whole, clashing, part]


def seen_by_users(service):
    """The reports and the API's answers."""

    def get(path):
        return service.session.get(f"{service.url}/api/{path}").json()

    listed = [
        case for status in ("all", "resolved") for case in get(f"cases?status={status}")["cases"]
    ]
    seen = {name: table(reported(service), name) for name in REPORTS}
    seen |= {case["id"]: get(f"cases/{case['id']}") for case in listed}
    # A case shows its best pairs by score, and measuring again may reorder close ones. Where it
    # cannot show all, only their count is compared here, as the report has every one.
    for view in (seen[case["id"]] for case in listed):
        whole = len(view["pairs"]) == view["pair_count"]
        view["pairs"] = sorted(view["pairs"] * whole, key=lambda p: (p["a"]["id"], p["b"]["id"]))
    return seen | {
        "listed": sorted(listed, key=lambda case: case["id"]),
        "api groups": get("groups"),
    }


def assert_holds(new, old, path=(), *, remeasured=False):
    """Everything in `old` is in `new`, which may have further columns and fields."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert_holds(new[name], value, (*path, name), remeasured=remeasured)
    elif isinstance(old, list):
        for number, both in enumerate(zip(new, old, strict=True)):
            assert_holds(*both, (*path, number), remeasured=remeasured)
    elif path[-1] in ("routes", "checks"):
        assert set(old.split()) <= set(new.split()), path
    elif path[-1] == "reason":
        assert new.replace("a volume", "NIfTI") == old.replace("a volume", "NIfTI"), path
    elif path[-1] == "score" and remeasured:
        assert float(new) == pytest.approx(float(old), abs=0.2), path
    elif path[-1] == "evidence":
        if old.startswith("Both brains"):
            new, old = (text[text.index("(") :] for text in (new, old))
        if remeasured:
            new, old = (re.sub(r"correlation [-\d.]+", "", text) for text in (new, old))
        assert new == old, path
    else:
        assert new == old, path


def forget_kinds_by_count(seen):
    """Version 0.1.0 took anything under more than 20 IDs for an object. Now the images decide."""
    crowd = {row["case"] for row in seen["cases"] if row["subject"] == "P0"}
    views = [seen[int(number)] for number in crowd]
    rows = [row for name in ("pairs", "cases") for row in seen[name] if row["case"] in crowd]
    rows += [case for case in seen["listed"] if str(case["id"]) in crowd]
    for row in (*rows, *views, *(pair for view in views for pair in view["pairs"])):
        for name in ("kind", "person", "evidence"):
            row.pop(name, None)


def decide(service, subject, call, **body):
    cases = service.session.get(f"{service.url}/api/cases?status=all").json()["cases"]
    case = next(c for c in cases if subject in [record["subject"] for record in c["records"]])
    url = f"{service.url}/api/cases/{case['id']}/{call}"
    service.session.post(url, json=body | {"revision": case["revision"]}).raise_for_status()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.slow
def test_a_released_workspace_opens_whole(
    released, service, receiver, tmp_path, monkeypatch, request, database
):
    if database == "postgresql":
        monkeypatch.setenv("DEJASCAN_STORAGE__DATABASE", request.getfixturevalue(database))
    down, sent = Receiver(), studies()
    service.configure(
        pacs_main=receiver.by_dimse | {"reports": True},
        pacs_down=down.by_dimse | {"reports": "confirmed"},
    )
    save(blob(7), tmp_path / "data" / "sub-1_T1w.nii.gz")
    save_series(dicom_series(blob(7), "Z"), tmp_path / "data" / "series")
    (tmp_path / "data" / "notes.txt").write_text("not a scan")

    with running(released):
        run(*service.command("user", "add", "rev", "--reviewer", "*"), input=PASSWORD)
        token = run(*service.command("user", "token", "rev")).stdout.strip()
        service.session.headers["Authorization"] = f"Bearer {token}"
        service.configure(**service.sections | {"dicom": {"quiet_seconds": 3600}})
        service.start()
        for series in sent:
            assert set(send(series, service.dicom_port)) == {0}
        service.stop()
        service.configure(**service.sections | {"dicom": {"quiet_seconds": 0}})
        service.start()
        wait_for(lambda: service.gauge('scans{status="checked"}') == len(sent), 300)
        run(*service.command("audit", tmp_path / "data"))  # returns once the cases are gathered
        wait_for(lambda: {"X", "Y", "C", "R"} <= {r.PatientID for r in receiver.received})
        decide(service, "C", "decisions", answer="yes")
        decide(service, "C", "undo")
        for subject, answer in ANSWERS.items():
            decide(service, subject, "decisions", answer=answer, note=f"a note on {subject}")
        run(*service.command("forget", "pacs", "X", "--yes"))
        service.stop()
        expiring = {"keep_nifti_days": 0, "keep_spool_days": 0}
        service.configure(**service.sections | {"storage": expiring})
        run(*service.command("sweep", "main"), check=False)  # sends what is due, and tidies
        service.start()
        before = seen_by_users(service)
        service.stop()

    kinds = {row["kind"] for row in before["pairs"]}
    assert kinds == {"exact", "copy", "uid_clash", "same_person", "same_object", "mixed_record"}
    assert any("across contrasts" in row["evidence"] for row in before["pairs"])
    expired = {row["subject"] for row in before["scans"] if not row["nifti"]}
    assert {"C", "D", "E", "F"} <= expired and not expired & {"G", "H"}
    assert not list(service.workspace.glob("spool/**/*.dcm"))
    assert "Withdrawn" in {texts(report)["Finding"].split(":")[0] for report in receiver.received}
    receiver.received.clear()
    forget_kinds_by_count(before)

    def outbox():
        with Workspace(service.workspace).db() as db:
            return db.scalar(select(func.count()).select_from(OutboxRow))

    queued = outbox()
    with Workspace(service.workspace).db() as db:
        for case in db.scalars(select(CaseRow).where(CaseRow.answer.is_not(None))):
            scans = {scan for pair in pairs_of(db, case.id) for scan in pair.scans}
            assert set(case.answered_on.places) == set(map(place_of, scans))
    assert_holds({n: table(reported(service), n) for n in REPORTS}, {n: before[n] for n in REPORTS})
    run(*service.command("audit", tmp_path / "data"))  # measures and checks everything again
    down.start()
    request.addfinalizer(down.stop)
    service.start()
    settled(service, len(sent) + 1)
    assert_holds(seen_by_users(service), before, remeasured=True)
    assert (outbox(), receiver.received) == (queued, [])
    assert sorted(report.PatientID for report in down.reports()) == list("ABEFM")

    login = service.session.post(f"{service.url}/login", {"name": "rev", "password": PASSWORD})
    assert login.ok
    decide(service, "E", "decisions", answer="no")
    wait_for(lambda: len(receiver.received) == 2)
    for report in receiver.received:
        assert texts(report)["Finding"].startswith("Withdrawn")
        assert report.PredecessorDocumentsSequence


def test_every_released_command_setting_and_call_is_still_there(released):
    def options(command):
        return {name for parameter in command.params for name in parameter.opts if name[0] == "-"}

    today = dict(get_command(app).commands)
    today |= {f"user {name}": command for name, command in today.pop("user").commands.items()}
    script = """
from typer.main import get_command
from dejascan.service.cli import app
for name, command in get_command(app).commands.items():
    for own, each in getattr(command, "commands", {"": command}).items():
        options = [o for p in each.params for o in p.opts if o[0] == "-"]
        print(f"{name} {own}".strip(), *options, sep=";")
"""
    with running(released):
        lines = run(sys.executable, "-c", script, cwd=released).stdout.splitlines()
    assert len(lines) > 20
    for name, *known in (line.split(";") for line in lines):
        assert set(known) <= options(today[name]), name

    manual = released / "dejascan" / "docs"
    parts = re.findall(
        r"## `\[(\w+)[^\n]*(.*?)(?=\n## )", (manual / "configuration.md").read_text(), re.S
    )
    models = {name: model for name, model, _ in sections()}
    assert len(parts) == 10
    for name, text in parts:
        assert set(re.findall(r"(?m)^\| `(\w+)`", text)) <= models[name].model_fields.keys()
    calls = set(re.findall(r"`((?:GET|POST) /api/\S+)`", (manual / "api.md").read_text()))
    assert calls and calls <= {f"{min(r.methods)} {r.path}" for r in json_api.router.routes}


@pytest.mark.slow
def test_answers_and_links_stay_when_a_layout_files_scans_anew(released, tmp_path):
    """Version 0.1.0 took each channel for a subject, so each two cases here made two of its own."""
    data, out = tmp_path / "task", tmp_path / "workspace"
    for case, seeds in enumerate([(1, 2), (1, 2), (3, 4), (3, 4), (5, 6), (7, 8)]):
        for channel, seed in enumerate(seeds):
            save(blob(seed), data / "imagesTr" / f"c{case}_000{channel}.nii")
    header = "dataset_a,subject_a,dataset_b,subject_b,relation"
    (tmp_path / "links.csv").write_text(
        f"{header}\ntask,imagesTr/c4_0000,task,imagesTr/c5_0000,twin"
    )
    service = Dejascan(out)
    with running(released):
        dejascan("audit", data, "-w", out)
        dejascan("links", tmp_path / "links.csv", "-w", out)
        dejascan("user", "add", "me", "--reviewer", "*", "--no-password", "-w", out)
        token = max(dejascan("user", "token", "me", "-w", out).stdout.split(), key=len)
        service.session.headers["Authorization"] = f"Bearer {token}"
        service.start()
        try:
            for subject, answer in (("c0", "yes"), ("c2", "no")):
                for channel in (0, 1):
                    decide(service, f"imagesTr/{subject}_000{channel}", "decisions", answer=answer)
        finally:
            service.stop()
    dejascan("audit", data, "-w", out)
    assert live_cases(out) == [("exact", "yes", "c0c1"), ("exact", "no", "c2c3")]
    assert Archive(out).leakage({("task", "c4"): "a", ("task", "c5"): "b"}).leaks[0].relatives_only
