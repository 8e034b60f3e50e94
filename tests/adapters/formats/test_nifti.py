import gzip
import itertools
import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.geometry import canonical
from dejascan.adapters.formats.nifti import Slice, read_sidecar
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.features.digests import digest
from support import blob, save

VOLUME = blob(0)
IMAGE = nib.Nifti1Image(VOLUME.voxels, np.diag([*VOLUME.spacing, 1]))


@given(
    st.sampled_from(list(itertools.permutations(range(3)))),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.sampled_from(["<i2", ">u2", "<i4", ">f4", "<f8"]),
)
def test_storage_does_not_change_the_digest(axes, signs, dtype):
    turned = IMAGE.as_reoriented(np.c_[axes, signs])
    volume = canonical(np.asarray(turned.dataobj).astype(dtype), turned.affine)
    assert digest(volume) == digest(VOLUME)
    assert np.allclose(volume.spacing, VOLUME.spacing)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII.GZ"])
def test_scaling_is_done_in_float64(tmp_path, kind, name):
    image = kind(VOLUME.voxels.astype(np.int16)[..., None], IMAGE.affine)
    image.header.set_slope_inter(0.1, -1024.3)
    content = image.to_bytes()
    (tmp_path / name).write_bytes(content if name == "a.nii" else gzip.compress(content))
    expected = kind.from_bytes(content).get_fdata()[..., 0].astype(np.float32)
    assert expected.min() < -900
    assert np.array_equal(read_volume(tmp_path / name).voxels, expected)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("keep", [10, 300, 4000, -6])
def test_a_truncated_file_is_unreadable(tmp_path, name, keep):
    path = save(VOLUME, tmp_path / name)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UnreadableError):
        read_volume(path)


@pytest.mark.parametrize(
    ("shape", "why"), [((30000, 30000, 900), "too large"), ((900,) * 3, "truncated")]
)
def test_a_header_that_promises_too_much_is_refused(tmp_path, shape, why):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(UnreadableError, match=why):
        read_volume(tmp_path / "a.nii.gz")


def test_a_single_slice_is_no_volume():
    with pytest.raises(SkippedError, match="single slice"):
        canonical(VOLUME.voxels[:, :, 0], np.eye(4))


def test_sidecars_of_other_converters(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"SOPInstanceUIDs": ["1.2"]}), "utf-8-sig")
    (tmp_path / "b.json").write_text("[1, 2")
    assert read_sidecar(tmp_path / "a.nii.gz")[0].Slices == [Slice("1.2")]
    assert "unreadable" in read_sidecar(tmp_path / "b.nii")[1]
    assert read_sidecar(tmp_path / "c.nii")[1] == ""
