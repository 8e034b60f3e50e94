"""Audits of datasets as they are distributed."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from dejascan.adapters.errors import UserError
from dejascan.models.features.channels import channels
from dejascan.service.api import Archive
from demo.series import dicom_series, save_series
from support import (
    BODY,
    blob,
    by_name,
    changed,
    dejascan,
    flagged,
    head,
    live_cases,
    rescan,
    save,
    table,
)


def labels(volume):
    return changed(volume, volume.voxels > 520)


def test_tasks_inside_an_archive_beside_dicom(tmp_path, audited):
    for task, seeds in (("Dataset001_A", (1, 2, 3, 4)), ("Dataset002_B", (5, 6, 7, 2))):
        for number, seed in enumerate(seeds):
            case, home = f"c_{number // 2}", tmp_path / "raw" / task
            save(blob(seed), home / "imagesTr" / f"{case}_000{number % 2}.nii.gz")
            save(labels(blob(9)), home / "labelsTr" / f"{case}.nii.gz")
    save_series(dicom_series(blob(3), "P"), tmp_path / "raw" / "dicom")
    packed = tmp_path / shutil.make_archive(tmp_path / "raw", "gztar", tmp_path / "raw")
    said = dejascan("audit", packed, "--dry-run").stdout
    assert "By nnU-Net or Decathlon: 4 subjects in 2 datasets, from 8 files" in said
    assert "By DICOM headers: 1 subject" in said and "4 would be skipped: a label map" in said
    out = audited(packed)
    assert flagged(out) == [("exact", "P", "c_1"), ("exact", "c_0", "c_1")]
    assert f"{packed}/dicom" in {row["scan"] for row in table(out, "scans")}
    assert len(Archive(out).records()) == 5


def test_a_copy_is_proved_from_inside_an_archive_and_read_once(tmp_path, audited, reads):
    save(BODY, tmp_path / "in" / "a.nii")
    save(changed(BODY, BODY.voxels[::-1]), tmp_path / "in" / "b.nii")
    shutil.make_archive(tmp_path / "data" / "in", "zip", tmp_path / "in")
    for _ in range(2):
        assert flagged(audited(tmp_path / "data")) == [("copy", "in/a", "in/b")]
    assert sorted(reads) == ["a.nii", "b.nii"]


def test_only_voxels_make_a_named_file_a_label_map(tmp_path, audited):
    for subject in ("p1", "p2"):
        save(blob(int(subject[1])), tmp_path / "data" / f"{subject}.nii")
        save(labels(blob(9)), tmp_path / "data" / f"{subject}_mask.nii")
    save(blob(1), tmp_path / "data" / "p2_brain_mask.nii")
    assert flagged(out := audited(tmp_path / "data")) == [("exact", "p1", "p2")]
    assert by_name(out)["p2_mask.nii"]["reason"] == "a label map"


@pytest.mark.parametrize("name", ["ct.vtk", "ct.img", "ct.mha", "ct.zip", "ct.dcm", "ct.7z"])
def test_an_unread_image_leaves_its_record_unchecked(tmp_path, audited, name):
    if name == "ct.dcm":
        save_series(dicom_series(blob(1), "p1"), tmp_path / "data" / "p1")
    else:
        save(blob(1), tmp_path / "data" / "p1" / "t1.nii")
    save(blob(2), tmp_path / "data" / "p2" / "t1.nii")
    (tmp_path / "data" / "p1" / name).write_bytes(b"something else" * 100)
    archive = Archive(audited(tmp_path / "data"))
    assert [r.subject for r in archive.leakage(archive.folds(2)).unchecked] == ["p1"]


def test_a_damaged_archive_by_itself_is_an_error(tmp_path, audited):
    (tmp_path / "a.zip").write_bytes(b"PK" + bytes(2000))
    with pytest.raises(UserError, match="damaged archive"):
        audited(tmp_path / "a.zip")


def test_dicom_under_an_odd_suffix_is_read(tmp_path, audited):
    for file in save_series(dicom_series(blob(1), "P"), tmp_path / "data").iterdir():
        file.rename(file.with_suffix(".img"))
    assert [row["status"] for row in table(audited(tmp_path / "data"), "scans")] == ["checked"]


@pytest.mark.parametrize(("seed", "datasets"), [(1, ["bids"]), (2, ["bids", "south/bids"])])
def test_a_folder_takes_a_vanished_one_s_name_only_if_it_is_that_one(
    tmp_path, audited, seed, datasets
):
    audited(save(blob(1), tmp_path / "north" / "bids" / "sub-01.nii").parent)
    shutil.rmtree(tmp_path / "north")
    for _ in range(2):
        out = audited(save(blob(seed), tmp_path / "south" / "bids" / "sub-01.nii").parent)
        assert [row["dataset"] for row in table(out, "scans")] == datasets


def test_links_to_one_folder_and_loops(tmp_path, audited):
    store = save(blob(1), tmp_path / "store" / "t1.nii").parent
    (data := tmp_path / "data").mkdir()
    for name, target in (("p1", store), ("p2", store), ("up", data), ("self", "self")):
        (data / name).symlink_to(target)
    assert flagged(out := audited(data)) == [("exact", "p1", "p2")]
    assert {by_name(out)[name]["reason"] for name in ("up", "self")} == {"a link loop"}


def test_one_file_in_two_manifests_audited_in_turn(tmp_path, audited):
    save(blob(1), tmp_path / "a.nii")
    for name in ("train", "test", "train"):
        (tmp_path / f"{name}.csv").write_text(f"path,dataset,subject\na.nii,d,{name}\n")
        out = audited(tmp_path / f"{name}.csv")
    assert live_cases(out) == [("exact", "open", "traintest")]


def test_a_series_in_three_folders_has_three_rows(tmp_path, audited):
    series = dicom_series(blob(1), "P")
    for folder, part in {"a": series, "b": series, "c/1": series[:5], "c/2": series[5:]}.items():
        save_series(part, tmp_path / "data" / folder)
    rows = by_name(audited(tmp_path / "data"))
    assert {name: row["status"] for name, row in rows.items()} == {
        "a": "checked",
        "b": "skipped",
        "c": "skipped",
    }


def test_each_channel_is_compared_and_a_copy_of_one_is_proved(tmp_path, audited):
    other = blob(2, BODY.voxels.shape)
    save(
        changed(BODY, np.stack([other.voxels, other.voxels * 0, BODY.voxels], -1)),
        tmp_path / "d" / "a.nii",
    )
    save(changed(BODY, BODY.voxels[::-1]), tmp_path / "d" / "b.nii")
    assert flagged(out := audited(tmp_path / "d")) == [("copy", "a", "b")]
    assert sorted(row["part"] for row in table(out, "scans")) == ["", "", "volume 3"]


@pytest.mark.parametrize("count", [5, 60])
def test_a_time_series_is_one_volume(count):
    rng, first = np.random.default_rng(0), head(1).voxels[::2, ::2, ::2]
    moved = (ndimage.shift(first, rng.normal(0, 0.1, 3), order=1) for _ in range(count))
    frames = [
        frame * rng.uniform(0.9, 1.1) + rng.normal(0, 0.03 * first.max(), first.shape)
        for frame in moved
    ]
    assert list(channels(changed(BODY, np.stack(frames, -1)))) == []


def test_two_nearly_equal_channels_are_both_taken():
    stacked = np.stack([BODY.voxels, BODY.voxels, rescan(BODY, 1).voxels], -1)
    assert [name for name, _ in channels(changed(BODY, stacked))] == ["volume 3"]


def test_real_contrasts_in_one_file_are_all_taken(real_data):
    folder = real_data / "head" / "ljubljana_ms_cross"
    person = min(folder.iterdir()).name.partition("_")[0]
    files = sorted(folder.glob(f"{person}_*"))
    stacked = np.stack([nib.load(file).get_fdata() for file in files], -1)
    assert len(list(channels(changed(BODY, stacked)))) == len(files) - 1 > 1
