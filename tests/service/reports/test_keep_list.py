import numpy as np
import pytest
from scipy import ndimage

from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.types import Answer
from dejascan.models.volume import Volume
from dejascan.service.api import Archive
from support import blob, changed, decide, manifest, save


def defaced(voxels):
    voxels = voxels.copy()
    voxels[:, int(voxels.shape[1] * 0.72) :, : int(voxels.shape[2] * 0.42)] = 0
    return voxels


def kept(out):
    return sorted(row["subject"] for row in Archive(out).keep_list() if row["keep"] == "yes")


ALTERATIONS = {
    "cropped": lambda v: changed(v, v.voxels[6:-6, 6:-6]),
    "defaced": lambda v: changed(v, defaced(v.voxels)),
    "thinned": lambda v: Volume(v.voxels[:, :, ::2], v.spacing * [1, 1, 2]),
    "enlarged": lambda v: Volume(ndimage.zoom(v.voxels, 1.4, order=1), v.spacing / 1.4),
    "turned": lambda v: changed(v, ndimage.rotate(v.voxels, 4, reshape=False, order=1)),
    "clipped": lambda v: changed(v, v.voxels.clip(0, np.quantile(v.voxels, 0.97))),
    "coarser": lambda v: changed(v, (v.voxels * (60 / v.voxels.max())).round()),
    "headerless": lambda v: Volume(v.voxels[::-1], np.ones(3)),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_the_source_is_kept_rather_than_its_copy(tmp_path, audited, real_data, alteration):
    source = read_volume(real_data / "head" / "ixi" / "IXI014_T1w.nii.gz")
    rows = [("d", "copy", ALTERATIONS[alteration](source)), ("d", "source", source)]
    assert kept(audited(manifest(tmp_path, rows))) == ["source"]


def test_labels_follow_rejections_count_and_the_unchecked_is_marked(tmp_path, workspace, audited):
    for subject, seed in {"p1": 1, "p2": 1, "p3": 2}.items():
        save(blob(seed), tmp_path / "d" / "images" / f"{subject}.nii")
        save(blob(9), tmp_path / "d" / "labels" / f"{subject}.nii")
    (tmp_path / "d" / "images" / "p3.nii").write_text("broken" * 200)
    rows = Archive(out := audited(tmp_path / "d")).keep_list()
    assert sorted(
        (r["scan"][-13:-4], r["keep"], r["duplicate_of"][-6:], r["checked"]) for r in rows
    ) == [
        ("images/p1", "yes", "", "yes"),
        ("images/p2", "no", "p1.nii", "yes"),
        ("images/p3", "yes", "", "no"),
        ("labels/p1", "yes", "", ""),
        ("labels/p2", "no", "", ""),
        ("labels/p3", "yes", "", ""),
    ]
    decide(workspace, 1, Answer.NO)
    assert len(kept(out)) == 6


def test_one_of_very_many_identical_scans_is_kept(tmp_path, audited):
    rows = [("d", f"{n}", blob(1)) for n in range(60)]
    assert len(kept(audited(manifest(tmp_path, rows)))) == 1
