"""Series as scanners and de-identifiers write them, from a folder and over the network."""

import copy

import numpy as np
import pydicom
import pytest
import torch
from pydicom import uid

from dejascan.adapters.dicom.frames import read_frames
from dejascan.adapters.errors import UnreadableError
from dejascan.models.imaging import grid
from dejascan.models.volume import Volume
from demo.series import dicom_series, encoded, save_series
from support import (
    BODY,
    blob,
    changed,
    configured,
    flagged,
    head,
    program,
    receive,
    run,
    save,
    table,
    turn,
)

HEAD = changed(head(1), head(1).voxels.round())


def each(series, **values):
    for instance in series:
        for name, value in values.items():
            setattr(instance, name, value() if callable(value) else value)
    return series


def stored_twice(series, count=None):
    return series + each(copy.deepcopy(series[:count]), SOPInstanceUID=uid.generate_uid)


def through_a_lut():
    lut, series = pydicom.Dataset(), dicom_series(changed(BODY, 1999 - BODY.voxels), "P")
    lut.add_new("LUTDescriptor", "US", [2000, 0, 16])
    lut.add_new("LUTData", "OW", np.arange(2000, dtype="<u2")[::-1].tobytes())
    return each(series, ModalityLUTSequence=[lut])


def after_a_field_map():
    field = changed(BODY, np.random.default_rng(0).integers(-500, 500, BODY.voxels.shape))
    series = dicom_series(field, "P") + dicom_series(BODY, "P")
    return each(
        series,
        StudyInstanceUID="1.2",
        SeriesInstanceUID="1.3",
        InstanceNumber=iter(range(99)).__next__,
    )


def padded():
    voxels = HEAD.voxels.copy()
    voxels[:12, :12] = voxels[-12:, -12:] = -30_000
    series = dicom_series(changed(HEAD, voxels), "P")
    for instance in series:
        instance.add_new("PixelPaddingValue", "US", -30_000 % 65_536)
    return series


def plain(**attributes):
    return dicom_series(BODY, "P", **attributes)


SERIES = {
    "secondary capture": (
        lambda: plain(SOPClassUID=uid.SecondaryCaptureImageStorage),
        BODY,
        "exact",
    ),
    "a series for each slice": (
        lambda: each(plain(), SeriesInstanceUID=uid.generate_uid),
        BODY,
        "exact",
    ),
    "no study": (lambda: plain(StudyInstanceUID=""), BODY, "exact"),
    "stored twice": (lambda: stored_twice(plain()), BODY, "exact"),
    "partly stored twice": (lambda: stored_twice(plain(Modality="CT"), 7), BODY, "exact"),
    "a modality LUT": (through_a_lut, BODY, "exact"),
    "after a field map": (after_a_field_map, BODY, "exact"),
    "monochrome1": (
        lambda: dicom_series(
            changed(HEAD, 4095 - HEAD.voxels), "P", PhotometricInterpretation="MONOCHROME1"
        ),
        HEAD,
        "copy",
    ),
    "only called monochrome1": (
        lambda: plain(PhotometricInterpretation="MONOCHROME1"),
        BODY,
        "exact",
    ),
    "padding": (padded, HEAD, "copy"),
}


@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("door", ["folder", "network"])
def test_it_is_linked_to_its_volume(tmp_path, workspace, audited, name, door):
    make, volume, kind = SERIES[name]
    if door == "folder":
        save_series(make(), tmp_path / "data" / "series")
    else:
        receive(configured(workspace), make())
    save(volume, tmp_path / "data" / "truth.nii")
    assert flagged(out := audited(tmp_path / "data")) == [(kind, "P", "truth")]
    assert "failed" not in {row["status"] for row in table(out, "scans")}


def test_cine_is_skipped_with_its_reason(workspace):
    loop = dicom_series(blob(1), "B")[0]
    loop.NumberOfFrames, loop.FrameTime, loop.PixelData = 2, 40, loop.PixelData * 2
    receive(here := configured(workspace), [*each(plain(), ImagePositionPatient=[0, 0, 0]), loop])
    assert [(row["status"], "cine" in row["reason"]) for row in turn(here)] == [
        ("skipped", True)
    ] * 2


@pytest.mark.parametrize("encoder", ["dcmcjpeg +e1", "dcmcjpeg +el +sv 6", "dcmcjpls", "dcmcrle"])
@pytest.mark.parametrize(("bits", "signed"), [(16, 1), (12, 1), (12, 0), (16, 0)])
@pytest.mark.parametrize("sop_class", [uid.MRImageStorage, uid.XRay3DAngiographicImageStorage])
def test_lossless_pixels_come_back_and_cut_ones_fail(tmp_path, encoder, bits, signed, sop_class):
    """The second class is left to pydicom and the plug-in, and the first takes the shortcut."""
    pixels = {"BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": signed}
    volume = changed(BODY, BODY.voxels - 500 * signed)
    instance = dicom_series(volume, "P", SOPClassUID=sop_class, **pixels)[0]
    (tmp_path / "a").write_bytes(encoded(instance))
    name, *options = encoder.split()
    run(program(name, "dcmtk"), *options, tmp_path / "a", packed := tmp_path / "b")
    assert np.array_equal(read_frames(packed)[0].pixels, instance.pixel_array)
    packed.write_bytes(packed.read_bytes()[:-600])
    with pytest.raises(UnreadableError):
        read_frames(packed)


def test_jpeg_of_12_bits(tmp_path):
    instance = plain(BitsStored=12, HighBit=11, PixelRepresentation=0)[0]
    (tmp_path / "a").write_bytes(encoded(instance))
    run(program("dcmcjpeg", "dcmtk"), "+ee", "+bt", tmp_path / "a", tmp_path / "b")
    run(program("dcmdjpeg", "dcmtk"), tmp_path / "b", tmp_path / "c")
    ours, theirs = (read_frames(tmp_path / name)[0].pixels.astype(int) for name in "bc")
    assert np.abs(ours - theirs).max() <= 1 < 255 < ours.max()


def test_a_long_axis_needs_no_square_matrix(tmp_path, audited):
    save(Volume(blob(1, (3, 3, 30_000)).voxels, np.ones(3)), tmp_path / "data" / "a.nii")
    assert [row["status"] for row in table(audited(tmp_path / "data"), "scans")] == ["checked"]
    bands = grid._bands(((30_000, 30_000, 1.0),), torch.device("cpu"))
    storages = [weights.untyped_storage() for *_, weights in bands]
    assert sum({held.data_ptr(): held.nbytes() for held in storages}.values()) < 30_000 * 200
