import copy
import json
import os
import shutil
import stat

import nibabel as nib
import numpy as np
import pytest
from sqlalchemy import select, update

from dejascan.adapters.errors import UserError
from dejascan.adapters.schema import CellsRow, DivisionRow, FingerprintRow, VectorsRow
from dejascan.service import ingest, reading
from demo.series import dicom_series, save_series
from support import blob, changed, dejascan, flagged, head, manifest, program, run, save, table

BODY = blob(1, (44, 44, 30))


def by_name(workspace):
    return {row["scan"].rpartition("/")[2]: row for row in table(workspace, "scans")}


@pytest.fixture
def reads(monkeypatch):
    """The names of the NIfTI files that were read."""
    names = []

    def counted(path, store):
        names.append(path.name)
        return reading.read_nifti_source(path, store)

    monkeypatch.setattr(ingest, "read_nifti_source", counted)
    return names


def test_the_command_finds_each_kind_and_keeps_the_workspace_private(tmp_path):
    rows = [
        ("a", "1", head(1)),
        ("b", "2", head(1)),
        ("a", "3", head(2)),
        ("a", "4", head(2, 1)),
        ("a", "5", blob(1)),
        ("b", "=1+1", changed(blob(1), blob(1).voxels * 2)),
        ("a", "7", head(3)),
        ("a", "7", head(4)),
        ("a", "8", head(5)),
        ("a", "8", head(5, 1)),
    ]
    out = tmp_path / "workspace"
    done = dejascan("audit", manifest(tmp_path, rows), "--workspace", out)
    assert flagged(out) == [
        ("copy", "'=1+1", "5"),
        ("exact", "1", "2"),
        ("mixed_record", "7", "7"),
        ("same_person", "3", "4"),
    ]
    assert "10 checked" in done.stdout
    assert [(g["dataset"], g["subject"]) for g in table(out, "groups")] == [("a", "1"), ("b", "2")]
    assert json.loads((out / "runs" / "0001.json").read_text())["settings"]["check"][
        "every_seconds"
    ]
    assert not any(
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (out, *out.glob("report/*"))
    )


@pytest.mark.parametrize(
    ("words", "config", "cause"),
    [
        (["audit", "nowhere"], "", "nowhere does not exist"),
        (["audit", "empty"], "", "holds no DICOM or NIfTI"),
        (["audit", "c.toml"], "", "not a folder, a NIfTI file or a manifest"),
        (["audit", "."], "[check]\nevery_second = 1", "Perhaps every_seconds"),
        (["serve"], "[dicom]\nport = 99999", "dicom.port"),
        (["status"], "", "not a workspace"),
    ],
)
def test_a_mistake_gives_one_line(tmp_path, words, config, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "c.toml").write_text(config)
    done = dejascan(*words, "-w", "w", "--config", "c.toml", check=False, cwd=tmp_path)
    assert done.returncode == 2
    (line,) = done.stderr.strip().splitlines()
    assert cause in line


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
        ("within_subject", False),
        ("within_dataset", True),
        ("across_datasets", True),
    }
    assert len({p["case"] for p in pairs if p["case"]}) == 3
    audited(
        tmp_path / "all", include=["*_bold.nii.gz", "*_T2w.*", "sub-01_T1w.nii.gz"], exclude=["b"]
    )
    assert flagged(out) == [("exact", "sub-01", "sub-02")]


def test_two_folders_of_one_name_are_two_datasets(tmp_path, audited):
    for number, site in enumerate("xy"):
        save(blob(number), tmp_path / site / "data" / "sub-01_T1w.nii")
    out = audited(tmp_path / "x" / "data", tmp_path / "y" / "data")
    assert [row["dataset"] for row in table(out, "scans")] == ["data", "y/data"]


def test_a_second_run_reads_only_what_changed(tmp_path, audited, reads):
    listed = manifest(tmp_path, [("d", str(n), blob(n % 3)) for n in range(4)])
    out = audited(listed)
    assert flagged(out) == [("exact", "0", "3")]
    ids = [row["scan_id"] for row in table(out, "scans")]
    save(blob(1), tmp_path / "3.nii")
    reads.clear()
    assert flagged(audited(listed)) == [("exact", "1", "3")]
    assert reads == ["3.nii"]
    assert [row["scan_id"] for row in table(out, "scans")] == ids
    listed.write_text("".join(listed.read_text().splitlines(True)[:-1]))
    assert (flagged(audited(listed)), len(table(out, "scans")), table(out, "cases")) == ([], 3, [])


@pytest.mark.parametrize("step", ["Reading", "Fingerprinting", "Checking"])
def test_an_interrupted_run_resumes(tmp_path, audited, reads, step):
    def interrupt(current, done, total):
        if current == step:
            raise KeyboardInterrupt

    listed = manifest(tmp_path, [("d", str(n), blob(n % 3)) for n in range(4)])
    with pytest.raises(KeyboardInterrupt):
        audited(listed, progress=interrupt)
    reads.clear()
    assert flagged(audited(listed)) == [("exact", "0", "3")]
    assert len(reads) == (3 if step == "Reading" else 0)


def test_a_moved_or_refiled_scan_keeps_its_id_and_is_no_copy_of_itself(tmp_path, audited):
    manifest(tmp_path / "old", [("d", "1", blob(1)), ("d", "2", blob(2))])
    ids = {
        name: row["scan_id"]
        for name, row in by_name(audited(tmp_path / "old/manifest.csv")).items()
    }
    listed = (tmp_path / "old").rename(tmp_path / "new") / "manifest.csv"
    audited(listed)
    listed.write_text(listed.read_text().replace("d,2", "d,3"))
    out = audited(listed)
    assert {name: row["scan_id"] for name, row in by_name(out).items()} == ids
    assert (by_name(out)["1.nii"]["subject"], flagged(out)) == ("3", [])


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
    assert len(table(out, "scans")) == 1


def test_the_sidecar_maps_slices_in_the_file_s_order(tmp_path, audited):
    instances = dicom_series(blob(1), "P")
    (row,) = table(audited(save_series(instances[::-1], tmp_path / "dicom")), "scans")
    sidecar = json.loads((tmp_path / row["nifti"].replace(".nii.gz", ".json")).read_text())
    assert (sidecar["StudyInstanceUID"], sidecar["SeriesInstanceUID"]) == (
        instances[0].StudyInstanceUID,
        instances[0].SeriesInstanceUID,
    )
    by_uid, voxels = {i.SOPInstanceUID: i for i in instances}, nib.load(row["nifti"]).get_fdata()
    assert len(sidecar["Slices"]) == 12
    for k, piece in enumerate(sidecar["Slices"]):
        assert np.array_equal(voxels[:, :, k], by_uid[piece["SOPInstanceUID"]].pixel_array.T)


def test_shared_uids_are_evidence(tmp_path, audited):
    data, instances = tmp_path / "data", dicom_series(blob(1), "A")
    save_series(instances, data / "A")
    for name, source in (("B", instances[:2]), ("C", dicom_series(blob(2), "C"))):
        others = copy.deepcopy(source)
        for other, original in zip(others, instances, strict=False):
            other.PatientID, other.SOPInstanceUID = name, original.SOPInstanceUID
        save_series(others, data / name)
    save(blob(3), data / "D.nii")
    (data / "D.json").write_text(json.dumps({"SOPInstanceUIDs": [instances[9].SOPInstanceUID]}))
    assert flagged(audited(data)) == [
        ("copy", "A", "B"),
        ("uid_clash", "A", "C"),
        ("uid_clash", "A", "D"),
        ("uid_clash", "B", "C"),
        ("uid_clash", "C", "D"),
    ]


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


def test_a_new_method_version_measures_again_and_keeps_the_cases(
    tmp_path, workspace, audited, reads
):
    out = audited(listed := manifest(tmp_path, [("d", "1", head(1)), ("d", "2", head(1, 1))]))
    cases = table(out, "cases")
    with workspace.db() as db:
        db.execute(update(FingerprintRow).values(version=0))
        db.execute(update(VectorsRow).values(embedding=bytes(4096)))
        db.commit()
        reads.clear()
        audited(listed)
        assert all(any(embedding) for embedding in db.scalars(select(VectorsRow.embedding)))
    assert (table(out, "cases"), reads) == (cases, [])


@pytest.mark.parametrize("setting", ["least_score = 0.99", 'compare = [["a", "c"]]'])
def test_check_settings_apply_without_reading_again(tmp_path, audited, reads, setting):
    out = audited(listed := manifest(tmp_path, [("a", "1", head(1)), ("b", "2", head(1, 1))]))
    cases = table(out, "cases")
    reads.clear()
    (out / "dejascan.toml").write_text(f"[check]\n{setting}")
    assert flagged(audited(listed)) == []
    (out / "dejascan.toml").unlink()
    assert (table(audited(listed), "cases"), len(cases), reads) == (cases, 2, [])


def test_a_damaged_fingerprint_is_made_again(tmp_path, audited):
    out = audited(manifest(tmp_path / "a", [("d", "1", head(1))]))
    for file in out.glob("fingerprints/*/*"):
        file.write_bytes(file.read_bytes()[:100])
    later = manifest(tmp_path / "b", [("d", "2", head(1, 1))])
    assert flagged(audited(later)) == [("same_person", "1", "2")]


def test_old_nifti_goes_unless_its_case_is_open(tmp_path, workspace, audited):
    (workspace.folder / "dejascan.toml").write_text("[storage]\nkeep_nifti_days = 0")
    for patient, seed in (("A", 1), ("B", 1), ("C", 2)):
        save_series(dicom_series(blob(seed), patient), tmp_path / "data" / patient)
    rows = by_name(out := audited(tmp_path / "data"))
    assert {name for name, row in rows.items() if row["nifti"]} == {"A", "B"}
    assert len(list(out.glob("nifti/*/*/*"))) == 4


def test_every_vendor_case_is_linked_to_its_nifti_from_dcm2niix(real_data, tmp_path, audited):
    lines, converted = ["path,dataset,subject"], set()
    for case in sorted(path.parent for path in (real_data / "dicom").glob("*/001.dcm")):
        alone = case.name in ("bits_stored_12", "transfer_syntaxes")
        (folder := tmp_path / case.name / "dicom").mkdir(parents=True)
        for file in sorted(case.iterdir())[: 1 if alone else None]:
            shutil.copy(file, folder)
        run(program("dcm2niix", "dcm2niix"), "-o", folder.parent, folder, check=False)
        files = [
            f for f in folder.parent.glob("*.nii") if "_Tilt" not in f.name and "_Eq" not in f.name
        ]
        lines += [f"{folder},dicom,{case.name}", *(f"{file},nifti,{case.name}" for file in files)]
        converted |= {case.name for _ in files}
    (tmp_path / "m.csv").write_text("\n".join(lines))
    out = audited(tmp_path / "m.csv")
    unchecked = {
        (r["subject"], r["reason"]) for r in table(out, "scans") if r["status"] != "checked"
    }
    assert unchecked == {
        ("ct_localizer", "a localizer"),
        ("ct_localizer", "not a volume: a single slice"),
    }
    linked = {a for kind, a, b in flagged(out) if a == b and kind in ("exact", "copy")}
    assert linked == converted - {"ct_localizer"}
    assert len(linked) >= 14


def test_file_names_that_are_not_utf_8(tmp_path, audited):
    for name, volume in ((b"M\xfcller.nii", BODY), (b"b.nii", changed(BODY, BODY.voxels[::-1]))):
        save(volume, tmp_path / "data" / os.fsdecode(name))
    for _ in range(2):
        assert flagged(audited(tmp_path / "data")) == [("copy", "M\\udcfcller", "b")]


def test_files_that_differ_only_in_a_contrast_are_one_record(tmp_path, audited):
    subjects = {
        "p1/t1": "p1", "p1/FLAIR": "p1", "T2w/p1": "p1", "p2_T1_MPRAGE": "p2", "p2-t1ce": "p2",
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


def test_the_index_is_divided_anew_as_it_grows_and_kept_in_between(tmp_path, workspace, audited):
    def audit_up_to(count):
        listed = manifest(tmp_path, [("d", str(n), blob(n)) for n in range(count)] + pair)
        assert flagged(audited(listed)) == [("copy", "A", "B")]
        with workspace.db() as db:
            assert len(db.scalars(select(CellsRow)).all()) == count + 2
            return db.scalar(select(DivisionRow.scans))

    body = blob(99, (44, 44, 30))
    pair = [("d", "A", body), ("d", "B", changed(body, body.voxels[::-1]))]
    assert [audit_up_to(count) for count in (2, 4, 9)] == [4, 4, 11]
