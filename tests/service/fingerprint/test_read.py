import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy.interpolate import interp1d

from demo.series import dicom_series, save_series
from support import blob, by_name, changed, flagged, manifest, program, run, save, table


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


@pytest.mark.slow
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


@pytest.mark.parametrize("fine_slices", [14, 30])
def test_a_series_with_two_slice_steps_matches_its_resampled_copy(tmp_path, audited, fine_slices):
    whole = blob(3, (50, 50, 64))
    kept = [*range(fine_slices), *range(fine_slices, 64, 2)]
    instances = dicom_series(whole, "A")
    save_series([instances[n] for n in kept], tmp_path / "data" / "series")
    resampled = interp1d(kept, whole.voxels[:, :, kept])(range(63))
    save(changed(whole, resampled), tmp_path / "data" / "sub-B.nii")
    assert flagged(audited(tmp_path / "data")) == [("copy", "A", "sub-B")]
