"""Identities, misfiled visits, repeated visits, and what a Yes then asks for."""

import copy

import pytest

from dejascan.models.types import Answer
from dejascan.service.api import Archive
from demo.series import dicom_series, save_series
from support import (
    BODY,
    blob,
    changed,
    configured,
    decide,
    groups,
    head,
    live_cases,
    manifest,
    receive,
    rescan,
    table,
    turn,
)


def identities(out):
    return {row["subject"] + row["session"]: row["identity"] for row in table(out, "visits")}


def tasks(workspace):
    turn(workspace)
    rows = table(workspace.folder, "worklist")
    return [(r["status"], r["task"], r["subject"], r["other_subject"]) for r in rows]


def visits(tmp_path, **volumes):
    """`A1=volume` is visit 1 of subject A."""
    return manifest(tmp_path, [("d", name[0], v, name[1]) for name, v in volumes.items()])


def test_each_visit_and_scan_has_an_identity(tmp_path, audited):
    out = audited(visits(
        tmp_path, A1=head(1), A2=head(1, 1), A3=head(2), A4=BODY, B1=head(3),
        C1=head(4), C2=head(5),
        D1=rescan(blob(7, (44, 44, 30)), 1), D2=rescan(blob(7, (44, 44, 30)), 2),
    ))  # fmt: skip
    assert identities(out) == {
        "A1": "verified", "A2": "verified", "A3": "mismatch", "A4": "cannot_tell",
        "B1": "no_reference", "C1": "mismatch", "C2": "mismatch",
        "D1": "verified", "D2": "verified",
    }  # fmt: skip
    assert [r["identity"] for r in table(out, "scans")] == list(identities(out).values())
    assert live_cases(out) == [("misfiled_visit", "open", "A"), ("mixed_record", "open", "C")]
    assert [visit.identity for visit in Archive(out).visits()] == list(identities(out).values())
    assert "11.1% could not be judged" in (out / "report" / "counts.html").read_text()


def test_a_scan_that_failed_is_never_verified(tmp_path, audited):
    listed = visits(tmp_path, A1=head(1), A2=head(1, 1))
    (tmp_path / "1.nii").write_bytes(b"cut short")
    assert identities(audited(listed)) == {"A1": "cannot_tell", "A2": "cannot_tell"}


@pytest.mark.parametrize("stray", [head(1, 1), head(1)], ids=["rescan", "copy"])
def test_a_misfiled_visit_is_one_case_that_joins_nobody(tmp_path, workspace, audited, stray):
    out = audited(listed := visits(tmp_path, A1=head(1), B1=stray, B2=head(2)))
    assert live_cases(out) == [("misfiled_visit", "open", "AB")]
    assert identities(out) == {"A1": "no_reference", "B1": "mismatch", "B2": "cannot_tell"}
    decide(workspace, 1, Answer.YES)
    task = "remove_copy" if stray is head(1) else "move_study"
    assert (groups(workspace), tasks(workspace)) == ([], [("open", task, "B", "A")])
    split = {("d", "A"): "train", ("d", "B"): "test"}
    assert Archive(out).leakage(split, confirmed_only=True).leaks

    listed.write_text(listed.read_text().replace("1.nii,d,B,1\n", ""))
    audited(listed)
    assert (live_cases(out), tasks(workspace)) == ([], [("closed", task, "B", "A")])


def test_after_a_no_the_match_with_the_other_record_is_its_own_question(
    tmp_path, workspace, audited
):
    out = audited(visits(tmp_path, A1=head(1), B1=head(1, 1), B2=head(2)))
    decide(workspace, 1, Answer.NO)
    assert tasks(workspace) == []
    assert live_cases(out) == [("misfiled_visit", "no", "B"), ("same_person", "open", "AB")]


def test_two_studies_that_were_swapped_join_nobody(tmp_path, workspace, audited):
    out = audited(visits(tmp_path, A1=head(1), A2=head(2, 1), B1=head(2), B2=head(1, 1)))
    for number in range(1, len(live_cases(out)) + 1):
        decide(workspace, number, Answer.YES)
    assert groups(workspace) == []
    assert set(identities(out).values()) == {"mismatch"}
    assert {task for _, task, *_ in tasks(workspace)} == {"find_stray"}


@pytest.mark.parametrize(
    "again",
    [head(1), changed(head(1), 2 * head(1).voxels), changed(head(1), head(1).voxels[::-1, 6:])],
)
def test_one_acquisition_under_two_visits_is_a_case(tmp_path, workspace, audited, again):
    out = audited(visits(tmp_path, A1=head(1), A2=head(1, 1), A3=again))
    assert live_cases(out) == [("repeated_visit", "open", "A")]
    assert identities(out) == {"A1": "verified", "A2": "verified", "A3": "cannot_tell"}
    decide(workspace, 1, Answer.YES)
    assert tasks(workspace) == [("open", "remove_copy", "A", "")]
    assert table(out, "worklist")[0]["session"] == "3"


def test_the_same_dicom_under_two_visits_is_a_case_but_not_under_one(tmp_path, audited):
    instances = dicom_series(blob(1), "X")
    for name in "ab":
        save_series(instances, tmp_path / name)
    for rows, expected in (
        ("a,1 b,1", []),
        ("a,1 b,2", ["repeated_visit"]),
        ("a,1 a,2", ["repeated_visit"]),
    ):
        lines = [f"d,A,{row}" for row in rows.split()]
        (tmp_path / "m.csv").write_text("\n".join(["dataset,subject,path,session", *lines]))
        assert [topic for topic, *_ in live_cases(audited(tmp_path / "m.csv"))] == expected, rows


@pytest.mark.parametrize("contrast", ["T1W", "T2W", "FLAIR"])
def test_real_visits_are_verified_and_no_repeats(tmp_path, audited, real_data, contrast):
    folder = real_data / "head" / "ljubljana_ms_long"
    lines = [f"{folder}/ljlong01_study{n}_{contrast}.nii.gz,d,A,{n}" for n in (1, 2)]
    (tmp_path / "m.csv").write_text("\n".join(["path,dataset,subject,session", *lines]))
    out = audited(tmp_path / "m.csv")
    assert (live_cases(out), identities(out)) == ([], {"A1": "verified", "A2": "verified"})


def test_a_resend_under_a_corrected_id_is_a_correction(workspace):
    here, first = configured(workspace), dicom_series(BODY, "B")
    receive(here, first)
    receive(here, dicom_series(rescan(BODY, 1), "A"))
    turn(here)
    for instance in (again := copy.deepcopy(first)):
        instance.PatientID = "A"
    receive(here, again)
    turn(here)
    assert (groups(here), live_cases(here.folder)[0][:2]) == (
        [],
        ("corrected_id", "open"),
    )
    decide(here, 1, Answer.YES)
    assert (groups(here), tasks(here)) == ([], [("open", "remove_copy", "B", "A")])


def test_a_yes_to_a_uid_clash_joins_nobody(workspace):
    here, mine, theirs = (
        configured(workspace),
        dicom_series(blob(1), "A"),
        dicom_series(blob(2), "B"),
    )
    for instance, rival in zip(mine, theirs, strict=True):
        rival.SOPInstanceUID = instance.SOPInstanceUID
    receive(here, mine + theirs)
    turn(here)
    decide(here, 1, Answer.YES)
    assert (groups(here), [task for _, task, *_ in tasks(here)]) == ([], ["renew_uids"])
    assert not Archive(here.folder).leakage({("pacs", "A"): "train", ("pacs", "B"): "test"}).leaks


def test_merging_two_ids_does_not_reopen_their_case(tmp_path, workspace, audited):
    out = audited(listed := visits(tmp_path, A1=BODY, B2=BODY, C1=head(1), D2=head(1, 1)))
    for number in (1, 2):
        decide(workspace, number, Answer.YES)
    assert sorted(task for _, task, *_ in tasks(workspace)) == ["merge_ids", "remove_copy"]
    listed.write_text(listed.read_text().replace(",B,", ",A,").replace(",D,", ",C,"))
    assert live_cases(audited(listed)) == [("repeated_visit", "yes", "A")]
    assert {t[1] for t in tasks(workspace) if t[0] == "open"} == {"remove_copy"}
    assert identities(out)["C2"] == "verified"
