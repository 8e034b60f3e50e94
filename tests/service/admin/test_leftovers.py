"""Nothing names or shows a patient where it should not."""

import shutil

import pytest

from dejascan.models.types import Record
from dejascan.service.admin.forget import forget
from dejascan.service.admin.retention import tidy
from demo.series import dicom_series, save_series
from support import blob, manifest, save, table


def holding(workspace, word):
    return [f.name for f in workspace.folder.rglob("*") if f.is_file() and word in f.read_bytes()]


@pytest.mark.parametrize("source", ["export", "export/Smith_MRN-4711"])
def test_forgetting_leaves_no_id_in_paths_or_leftovers(tmp_path, workspace, audited, source):
    home = tmp_path / "export" / "Smith_MRN-4711"
    save_series(dicom_series(blob(1), "MRN-4711"), home / "t1")
    (home / "letter.pdf").write_bytes(b"%PDF" + bytes(500))
    audited(tmp_path / source)
    (workspace.folder / "tmpbackup").mkdir()
    (workspace.folder / "tmpbackup" / "dejascan.sqlite").write_bytes(b"MRN-4711")
    forget(workspace, Record("pacs", "MRN-4711"))
    assert holding(workspace, b"MRN-4711") == []
    if source == "export":
        (row,) = table(audited(tmp_path / source), "scans")
        assert row["scan"].endswith("Smith_…/letter.pdf")


def test_the_files_of_a_killed_audit_go(tmp_path, workspace, audited):
    audited(save_series(dicom_series(blob(1), "A"), tmp_path / "series"))
    owned = sorted(
        path
        for name in ("fingerprints", "nifti")
        for path in (workspace.folder / name).rglob("*.*")
    )
    for path in owned:
        shutil.copy(path, path.with_name(f"0{path.name}"))
        shutil.copy(path, path.with_name(".cut.part"))
    tidy(workspace)
    assert len(owned) == 4
    assert (
        sorted(path for own in {path.parent for path in owned} for path in own.iterdir()) == owned
    )


def test_the_counts_name_no_folder_that_may_be_a_patient_s(tmp_path, audited):
    folders = [save(blob(1), tmp_path / name / "t1.nii").parent for name in ("MRN1", "MRN2")]
    out = audited(*folders, manifest(tmp_path / "listed", [("A-TRIAL", "1", blob(1))]))
    counts = (out / "report" / "counts.html").read_text()
    assert [word in counts for word in ("MRN", "Folder 2", "A-TRIAL")] == [False, True, True]
