"""Which record a DICOM series belongs to."""

import pytest

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.patterns import Patterns
from dejascan.models.types import Answer, Record
from dejascan.service.admin.forget import forget
from dejascan.service.audit import audit
from dejascan.service.workers.progress import silently
from demo.series import dicom_series, save_series
from support import blob, configured, decide, live_cases, receive, save, table, turn


def names(rows):
    return [(row["dataset"], row["subject"]) for row in rows]


def arrive(here, seed, patient="7", **attributes):
    receive(here, dicom_series(blob(seed), patient, **attributes))
    return turn(here)


def test_two_issuers_are_two_records_and_a_missing_one_parts_none(workspace):
    here = configured(workspace)
    for seed, issuer in enumerate(("", "North", "SOUTH", "NORTH", "")):
        rows = arrive(here, seed, IssuerOfPatientID=issuer)
    assert [row["subject"] for row in rows] == ["7", "7", "7^^^SOUTH", "7", "7"]
    merged = configured(
        here, '[datasets]\nby_issuer = {North = "pacs", NORTH = "pacs", SOUTH = "pacs"}'
    )
    assert set(names(turn(merged))) == {("pacs", "7")}


def test_forgetting_one_issuer_s_patient_spares_the_other_s(workspace):
    here = configured(workspace)
    arrive(here, 1, IssuerOfPatientID="NORTH")
    forget(here, Record("pacs", "7"))
    for seed, issuer in enumerate(("NORTH", "", "SOUTH")):
        rows = arrive(here, seed, IssuerOfPatientID=issuer)
    assert names(rows) == [("pacs", "7^^^SOUTH")]


def test_a_change_of_mapping_files_again_what_is_there(workspace):
    here = configured(workspace)
    for seed, site, patient in ((1, "Oslo", "ANON"), (2, "Rome", "ANON"), (2, "Lima", "X")):
        trial = {"ClinicalTrialSiteID": site, "ClinicalTrialSubjectID": "001"}
        arrive(here, seed, patient, ClinicalTrialTimePointID="baseline", **trial)
    decide(here, 1, Answer.NO)
    rows = turn(configured(here, "[datasets]\nfrom_trial = true"))
    assert [(r["scan_id"], r["dataset"], r["subject"], r["session"]) for r in rows] == [
        (str(n), site, "001", "baseline") for n, site in enumerate(("Oslo", "Rome", "Lima"), 1)
    ]
    assert [(r["case"], r["dataset"], r["status"]) for r in table(here.folder, "cases")] == [
        ("1", "Rome", "no"),
        ("1", "Lima", "no"),
    ]


def test_a_pattern_takes_the_names_from_the_path(tmp_path, workspace):
    for seed, place in enumerate(("Oslo/001/m0/t1", "Oslo/001/m6", "Rome/001/m0", "loose")):
        save_series(dicom_series(blob(seed), "ANON"), tmp_path / "in" / place)
    save(blob(9), tmp_path / "in" / "Rome" / "002" / "m0.nii.gz")
    audit(workspace, [tmp_path / "in"], Patterns(layout="{Site}/{subject}/{visit}"), silently)
    rows = table(workspace.folder, "scans")
    checked = [row for row in rows if row["status"] == "checked"]
    assert sorted((r["dataset"], r["subject"], r["session"]) for r in checked) == [
        ("Oslo", "001", "m0"), ("Oslo", "001", "m6"), ("Rome", "001", "m0"), ("Rome", "002", "m0"),
    ]  # fmt: skip
    assert [r["reason"] for r in rows if r["status"] == "failed"] == [
        "its path does not fit the pattern"
    ]
    assert live_cases(workspace.folder) == []


@pytest.mark.parametrize("layout", ["{dataset}", "{subject}/{subject}", "{patient}/{subject}"])
def test_a_pattern_that_cannot_work_is_refused(layout):
    with pytest.raises(UserError, match="each once"):
        Patterns(layout=layout)
