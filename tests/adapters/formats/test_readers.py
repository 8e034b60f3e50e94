"""One suite for every format in the table of readers."""

import gzip
import shutil
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from scipy.io import netcdf_file

from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.geometry import canonical
from dejascan.adapters.formats.readers import READERS
from dejascan.adapters.formats.volume_files import read_volume, read_volume_file
from dejascan.models.features.digests import digest
from dejascan.models.volume import Volume
from support import blob

VOLUME = Volume(blob(0).voxels, np.array([2.0, 2.5, 3]))
UPRIGHT = nib.Nifti1Image(VOLUME.voxels.astype("i2"), np.diag([*VOLUME.spacing, 1]))
SAGITTAL = UPRIGHT.as_reoriented(np.array([[2, -1], [0, -1], [1, 1]]))
PHILIPS = Path(nib.__file__).parent / "tests" / "data" / "phantom_EPI_asc_CLEAR_2_1.PAR"


def by_nibabel(kind, image=SAGITTAL):
    return lambda path: nib.save(kind(np.asarray(image.dataobj), image.affine), path)


def by_itk(*, compressed=False, image=SAGITTAL):
    def write(path):
        nib.save(image, source := path.parent.parent / "source.nii")
        SimpleITK.WriteImage(SimpleITK.ReadImage(source), path, compressed)

    return write


AXES = dict(zip(("zspace", "yspace", "xspace"), VOLUME.spacing[::-1], strict=True))


def minc1(path):
    with netcdf_file(plain := path.parent.parent / "plain.mnc", "w") as file:
        for (name, step), size in zip(AXES.items(), VOLUME.voxels.shape[::-1], strict=True):
            file.createDimension(name, size)
            axis = file.createVariable(name, "d", (name,))
            axis.step, axis.spacing = step, "regular__"
        image = file.createVariable("image", "f", tuple(AXES))
        image[:], image.signtype = VOLUME.voxels.T, "signed__"
        for name in ("image-min", "image-max"):
            file.createVariable(name, "d", ("zspace",))
    content = plain.read_bytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def minc2(path):
    with h5py.File(path, "w") as file:
        for (name, step), size in zip(AXES.items(), VOLUME.voxels.shape[::-1], strict=True):
            axis = file.create_dataset(f"minc-2.0/dimensions/{name}", data=0)
            axis.attrs.update(step=step, length=size, spacing=np.bytes_("regular__"))
        image = file.create_dataset("minc-2.0/image/0/image", data=VOLUME.voxels.T)
        image.attrs["dimorder"] = np.bytes_(",".join(AXES))
        for name in ("image-min", "image-max"):
            file.create_dataset(f"minc-2.0/image/0/{name}", data=0.0)


WRITERS = {
    "a.nii": by_nibabel(nib.Nifti1Image),
    "a.nii.gz": by_nibabel(nib.Nifti2Image),
    "itk.nii.gz": by_itk(),
    "pair.hdr": by_nibabel(nib.Nifti1Pair),
    "pair.hdr.gz": by_nibabel(nib.Nifti2Pair),
    "itk.hdr": by_itk(),
    "analyze.hdr": by_nibabel(nib.AnalyzeImage, UPRIGHT.slicer[::-1]),
    "spm.hdr": by_nibabel(nib.Spm99AnalyzeImage),
    "a.mgh": by_nibabel(nib.MGHImage),
    "a.mgz": by_nibabel(nib.MGHImage),
    "one.mnc": minc1,
    "one.mnc.gz": minc1,
    "two.mnc": minc2,
    **{f"a.{s}": by_itk() for s in ("nrrd", "nhdr", "mha", "mhd")},
    **{f"packed.{s}": by_itk(compressed=True) for s in ("nrrd", "nhdr", "mha", "mhd")},
    "a.npy": lambda path: np.save(path, VOLUME.voxels),
    "a.npz": lambda path: np.savez_compressed(path, data=VOLUME.voxels[None], spacing=[1, 2, 3]),
}


@pytest.fixture(params=WRITERS)
def written(request, tmp_path):
    (tmp_path / "data").mkdir()
    WRITERS[request.param](path := tmp_path / "data" / request.param)
    return path


def packed(path, kind):
    archive = shutil.make_archive(path.parent.parent / "packed", kind, path.parent.parent, "data")
    return Path(archive, "data", path.name)


def test_every_suffix_is_tried():
    assert {name[name.index(".") :] for name in WRITERS} | {".par"} == set(READERS)


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_one_volume_gives_one_digest_and_geometry(written, archive):
    volume = read_volume(packed(written, archive) if archive else written)
    assert digest(volume) == digest(VOLUME)
    assert np.allclose(volume.spacing, 1 if ".np" in written.name else VOLUME.spacing)


@pytest.mark.parametrize("share", [0.02, 0.6])
def test_a_file_that_is_cut_short_is_unreadable(written, share):
    largest = max(written.parent.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(share * largest.stat().st_size)])
    with pytest.raises(UnreadableError):
        read_volume(written)


def test_names_in_capitals(written):
    for file in written.parent.iterdir():
        file.rename(file.with_name(file.name.upper()))
    assert digest(read_volume(written.with_name(written.name.upper()))) == digest(VOLUME)


@pytest.mark.parametrize("archive", [None, "tar"])
def test_par_rec_is_the_nifti_that_nibabel_makes_of_it(tmp_path, archive):
    (tmp_path / "data").mkdir()
    for suffix in (".PAR", ".REC"):
        shutil.copy(PHILIPS.with_suffix(suffix), tmp_path / "data")
    image, path = nib.load(PHILIPS), tmp_path / "data" / PHILIPS.name
    nib.save(nib.Nifti1Image(image.get_fdata(), image.affine), tmp_path / "a.nii")
    ours, theirs = (
        read_volume(packed(path, archive) if archive else path),
        read_volume(tmp_path / "a.nii"),
    )
    assert digest(ours) == digest(theirs)
    assert np.allclose(ours.spacing, theirs.spacing)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "vector.nrrd", "first.npy", "a.mgz"])
def test_channels_come_last(tmp_path, name):
    stacked, path = np.stack([VOLUME.voxels, blob(1).voxels], -1), tmp_path / name
    if name == "first.npy":
        np.save(path, np.moveaxis(stacked, -1, 0))
    elif name == "a.mgz":
        nib.save(nib.MGHImage(stacked, np.eye(4)), path)
    else:
        lps, vector = stacked[::-1, ::-1].T, name == "vector.nrrd"
        image = SimpleITK.GetImageFromArray(np.moveaxis(lps, 0, -1) if vector else lps, vector)
        SimpleITK.WriteImage(image, path)
    assert digest(read_volume(path)) == digest(canonical(stacked, np.eye(4)))


@pytest.mark.parametrize(("unit", "scale"), [("meter", 0.001), ("micron", 1000), ("meter", 1)])
def test_spatial_units_are_honoured_unless_absurd(tmp_path, unit, scale):
    image = nib.Nifti1Image(VOLUME.voxels, np.diag([*VOLUME.spacing * scale, 1]))
    image.header.set_xyzt_units(unit, "sec")
    nib.save(image, tmp_path / "a.nii")
    assert np.allclose(read_volume(tmp_path / "a.nii").spacing, VOLUME.spacing)


def test_a_vox_offset_of_zero(tmp_path):
    content = bytearray(UPRIGHT.to_bytes())
    content[108:112] = bytes(4)
    (tmp_path / "a.nii").write_bytes(content)
    assert digest(read_volume(tmp_path / "a.nii")) == digest(VOLUME)


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr"])
def test_a_header_leads_to_no_file_elsewhere(tmp_path, name):
    (tmp_path / "data").mkdir()
    by_itk()(path := tmp_path / "data" / name)
    path.with_suffix(".raw").rename(tmp_path / "secret")
    header = path.read_text()
    for target in (tmp_path / "secret", "../secret"):
        path.write_text(header.replace("a.raw", str(target)))
        for suffix in (path.suffix, {".mhd": ".mha", ".nhdr": ".nrrd"}[path.suffix]):
            with pytest.raises(UnreadableError, match="missing"):
                read_volume(Path(shutil.copy(path, path.with_name(f"b{suffix}"))))
    (tmp_path / "secret").rename(tmp_path / "data" / "secret")
    assert digest(read_volume(path)) == digest(VOLUME)


def test_arrays_that_are_no_volumes(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    np.save(tmp_path / "table.npy", np.eye(4))
    np.savez(tmp_path / "two.npz", ct=VOLUME.voxels, pet=blob(1).voxels)
    with pytest.raises(UnreadableError, match="pickled"):
        read_volume(tmp_path / "pickled.npy")
    with pytest.raises(SkippedError):
        read_volume(tmp_path / "table.npy")
    assert list(read_volume_file(tmp_path / "two.npz").volumes) == ["ct", "pet"]
