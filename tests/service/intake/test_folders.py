import os

import numpy as np
import pytest

from dejascan.adapters.errors import UserError
from dejascan.service.reports.tables import write_reports
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, save_series
from support import BODY, blob, by_name, changed, flagged, manifest, save, table


def test_every_input_has_a_row_and_a_reason(tmp_path, audited):
    data = tmp_path / "data"
    save(blob(1), data / "good.nii.gz")
    (data / "cut.nii.gz").write_bytes((data / "good.nii.gz").read_bytes()[:900])
    for name in ("blank1.nii", "blank2.nii"):
        save(changed(blob(1), np.zeros((9, 9, 9))), data / name)
    (data / "notes.txt").write_text("hello")
    (data / "fake.nii").write_text("hello" * 200)
    (data / "locked.nii.gz").symlink_to("../.git/annex/objects/aa/bb/key")
    (data / "unlocked.nii.gz").write_text("/annex/objects/MD5E-s1--abc.nii.gz\n")
    (data / "loop").symlink_to(data)
    series = save_series(dicom_series(blob(2), "P"), data / "series")
    (series / "00011.dcm").write_bytes((series / "00011.dcm").read_bytes()[:-300])
    rows = by_name(out := audited(data))
    expected = {
        "good.nii.gz": ("checked", ""),
        "series": ("checked", ""),
        "cut.nii.gz": ("failed", "damaged"),
        "blank1.nii": ("skipped", "blank"),
        "blank2.nii": ("skipped", "blank"),
        "notes.txt": ("skipped", "neither"),
        "loop": ("skipped", "a link loop"),
        "fake.nii": ("failed", "not NIfTI"),
        "locked.nii.gz": ("failed", "git-annex"),
        "unlocked.nii.gz": ("failed", "git-annex"),
        "00011.dcm": ("failed", "truncated"),
    }
    assert rows.keys() == expected.keys()
    for name, (status, reason) in expected.items():
        assert (rows[name]["status"], reason in rows[name]["reason"]) == (status, True), name
        assert bool(rows[name]["checks"]) == (status == "checked")
    assert flagged(out) == []


def test_bids_defaults_patterns_and_levels(tmp_path, audited):
    for name in (
        "a/sub-01/ses-1/anat/sub-01_ses-1_run-1_T1w",
        "a/sub-01/ses-1/anat/sub-01_ses-1_run-2_T1w",
        "a/sub-01/ses-2/anat/sub-01_ses-2_T2w",
        "a/sub-02/anat/sub-02_T1w",
        "a/sub-02/func/sub-02_bold",
        "a/derivatives/x/sub-02/anat/sub-02_desc-x_T1w",
        "b/sub-01/anat/sub-01_T1w",
    ):
        save(blob(1), tmp_path / "all" / f"{name}.nii.gz")
        (tmp_path / "all" / name[0] / "dataset_description.json").write_text("{}")
    out = audited(tmp_path / "all")
    skipped = {name for name, row in by_name(out).items() if row["status"] == "skipped"}
    assert skipped == {"sub-02_bold.nii.gz", "sub-02_desc-x_T1w.nii.gz"}
    pairs = table(out, "pairs")
    assert {(p["level"], bool(p["case"])) for p in pairs} == {
        ("within_session", False),
        ("within_subject", True),
        ("within_dataset", True),
        ("across_datasets", True),
    }
    assert len({p["case"] for p in pairs if p["case"]}) == 4
    audited(
        tmp_path / "all", include=["*_bold.nii.gz", "*_T2w.*", "sub-01_T1w.nii.gz"], exclude=["b"]
    )
    assert flagged(out) == [("exact", "sub-01", "sub-02")]


def test_two_folders_of_one_name_are_two_datasets(tmp_path, audited):
    for number, site in enumerate("xy"):
        save(blob(number), tmp_path / site / "data" / "sub-01_T1w.nii")
    out = audited(tmp_path / "x" / "data", tmp_path / "y" / "data")
    assert [row["dataset"] for row in table(out, "scans")] == ["data", "y/data"]


def test_manifest_with_windows_paths_a_dicom_folder_and_a_missing_file(tmp_path, audited):
    save(blob(1), tmp_path / "x" / "a.nii")
    save_series(dicom_series(blob(1), "ignored"), tmp_path / "x" / "b")
    (tmp_path / "m.csv").write_text(
        "Path;Dataset;Subject\nx\\a.nii;d;007\nx\\b;d;7\nx\\c.nii;d;8\nx\\e;d;9\n"
    )
    out = audited(tmp_path / "m.csv")
    assert flagged(out) == [("exact", "007", "7")]
    assert by_name(out)["c.nii"]["reason"] == by_name(out)["e"]["reason"] == "no such file"


def test_an_empty_manifest_removes_nothing(tmp_path, audited):
    out = audited(listed := manifest(tmp_path, [("d", "1", blob(1))]))
    listed.write_text("path,dataset,subject\n")
    with pytest.raises(UserError, match="no rows"):
        audited(listed)
    write_reports(Workspace(out))
    assert [row["status"] for row in table(out, "scans")] == ["checked"]


def test_identity_of_dicom_and_what_is_skipped(tmp_path, workspace, audited):
    (workspace.folder / "dejascan.toml").write_text('[datasets.by_issuer]\nNORTH = "north"')
    derived = {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]}
    for number, (patient, attributes) in enumerate(
        [
            ("", {}),
            ("", {}),
            ("P", {"IssuerOfPatientID": "NORTH"}),
            ("P", {"StudyInstanceUID": "1.2"}),
            ("P", {"StudyInstanceUID": "1.2", **derived}),
            ("Q", derived),
        ]
    ):
        save_series(
            dicom_series(blob(number), patient, **attributes), tmp_path / "data" / str(number)
        )
    rows = by_name(audited(tmp_path / "data"))
    assert rows["0"]["subject"] != rows["1"]["subject"]
    assert (rows["2"]["dataset"], rows["3"]["dataset"]) == ("north", "pacs")
    assert (rows["4"]["reason"], rows["5"]["status"]) == (
        "a reformat of a series that is present",
        "checked",
    )


def test_file_names_that_are_not_utf_8(tmp_path, audited):
    for name, volume in ((b"M\xfcller.nii", BODY), (b"b.nii", changed(BODY, BODY.voxels[::-1]))):
        save(volume, tmp_path / "data" / os.fsdecode(name))
    for _ in range(2):
        assert flagged(audited(tmp_path / "data")) == [("copy", "M\\udcfcller", "b")]


def test_files_that_differ_only_in_a_contrast_are_one_record(tmp_path, audited):
    subjects = {
        "p1/t1": "p1", "p1/FLAIR": "p1", "T2w/p1": "p1", "p2_T1_MPRAGE": "p2", "p2-t1ce": "p2",
        "p2_T1POST": "p2",
        "images/cat1": "images/cat1", "images/t1_007": "images/t1_007", "t2": "t2",
    }  # fmt: skip
    for seed, name in enumerate(subjects):
        save(blob(seed), tmp_path / "data" / f"{name}.nii")
    scans = table(audited(tmp_path / "data"), "scans")
    assert {s["scan"].partition("/data/")[2][:-4]: s["subject"] for s in scans} == subjects


def test_a_manifest_may_list_dicom_files(tmp_path, audited):
    files = sorted(save_series(dicom_series(blob(1), "P"), tmp_path / "series").iterdir())
    lines = [f"series/{file.name},d,A" for file in files] + ["series/00000.dcm,d,B"]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,dataset,subject", *lines]))
    scans = table(audited(tmp_path / "manifest.csv"), "scans")
    assert sorted((s["subject"], s["scan"], s["status"]) for s in scans) == [
        ("A", str(tmp_path / "series"), "checked"),
        ("B", str(files[0]), "skipped"),
    ]
