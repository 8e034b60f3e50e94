import copy
import csv
import io
import random
import shutil
import tempfile
import zlib
from pathlib import Path

import dicom2nifti
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

from dejascan.adapters.dicom import frames as dicom_frames
from dejascan.adapters.dicom import header
from dejascan.adapters.dicom.frames import read_frames, read_texts
from dejascan.adapters.dicom.volumes import UNEVEN, build_stacks
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.geometry import canonical
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.features.digests import digest
from demo.series import dicom_series, encoded, save_series
from support import blob, changed, flagged, program, run


def stacks_in(folder):
    files = sorted(folder.iterdir())
    return build_stacks(map(read_frames, files), read_texts(files[0], ["Modality"])["Modality"])


def stacks_of(instances):
    with tempfile.TemporaryDirectory() as folder:
        return stacks_in(save_series(instances, Path(folder)))


def digest_of(stack):
    return digest(canonical(stack.voxels(), stack.affine))


@given(st.integers(0, 10_000))
def test_each_voxel_lies_where_its_instance_says(seed):
    rng = np.random.default_rng(seed)
    across, down, normal = Rotation.random(rng=rng).as_matrix()
    step, origin = (
        normal * rng.choice([-3, 2]) + down * rng.choice([0, 0.7]),
        rng.uniform(-99, 99, 3),
    )
    instances = dicom_series(blob(seed, (6, 5, 4)), "P", PixelSpacing=[0.8, 1.1])
    for number, instance in enumerate(instances):
        instance.ImageOrientationPatient = np.r_[across, down].round(6).tolist()
        instance.ImagePositionPatient = (origin + number * step).round(4).tolist()
    (stack,) = stacks_of(random.Random(seed).sample(instances, 4))
    by_uid = {instance.SOPInstanceUID: instance for instance in instances}
    for k, frame in enumerate(stack.frames):
        instance = by_uid[frame.sop_uid]
        assert np.array_equal(stack.voxels()[:, :, k], instance.pixel_array.T)
        lps = np.array(instance.ImagePositionPatient) + 5 * 1.1 * across + 3 * 0.8 * down
        assert np.allclose(stack.affine[:3] @ [5, 3, k, 1], lps * [-1, -1, 1], atol=0.01)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"EchoNumbers": 1}, {"EchoNumbers": 2}),
        ({}, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}),
        ({"StackID": "1"}, {"StackID": "2"}),
        ({"Modality": "CT"}, {"Modality": "CT"}),
    ],
    ids=["echoes", "phase images", "stacks", "CT phases"],
)
def test_what_is_split(first, second):
    later = dicom_series(blob(2), "P", AcquisitionNumber=2, **second)
    stacks = stacks_of(dicom_series(blob(1), "P", AcquisitionNumber=1, **first) + later)
    assert [digest_of(stack) for stack in stacks] == [digest(blob(1)), digest(blob(2))]
    assert stacks[0].name != stacks[1].name


def test_a_time_series_is_one_scan_and_its_unfinished_volume_another():
    volumes = [dicom_series(blob(n), "P", AcquisitionNumber=n) for n in range(3)]
    whole, rest = stacks_of(volumes[1] + volumes[2][:5] + volumes[0])
    both = changed(blob(0), np.stack([blob(0).voxels, blob(1).voxels], -1))
    assert (digest_of(whole), len(rest.frames)) == (digest(both), 5)


def test_an_embedded_localizer_takes_no_slice_s_place():
    scout = dicom_series(blob(2), "P", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[3]
    assert digest(blob(1)) in [
        digest_of(s) for s in stacks_of([scout, *dicom_series(blob(1), "P")]) if len(s.frames) > 1
    ]


def test_missing_slices_are_named_and_rounding_is_not():
    instances = dicom_series(blob(1), "P")
    assert stacks_of(instances[:4] + instances[5:])[0].flaws == [UNEVEN]
    for number, instance in enumerate(instances):
        instance.ImagePositionPatient = [0, 0, round(number * 0.625, 1)]
    assert stacks_of(instances)[0].flaws == []


def test_a_repeated_instance_counts_once_and_a_rival_is_kept():
    instances = dicom_series(blob(1), "P")
    assert [digest_of(stack) for stack in stacks_of(instances + instances)] == [digest(blob(1))]
    rival = copy.deepcopy(instances[3])
    rival.PixelData = instances[4].PixelData
    first, second = stacks_of([*instances, rival])
    assert digest_of(first) == digest(blob(1)) != digest_of(second)
    assert len(second.frames) == 12


def test_slices_that_all_have_one_uid_stay_a_volume():
    (stack,) = stacks_of(dicom_series(blob(1), "P", SOPInstanceUID="1.2.3"))
    assert digest_of(stack) == digest(blob(1))


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (-5536, {"PixelRepresentation": 0, "RescaleIntercept": -1024}, 58976),
        (0, {"PixelRepresentation": 0, "RescaleIntercept": -1024}, -1024),
        (-32768, {"PerFrameFunctionalGroupsSequence": []}, -32768),
        (0x7001, {"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 0}, 1),
        (3, {"RescaleSlope": 0.1}, np.float32(0.3)),
    ],
)
def test_values_are_scaled_without_overflow(stored, attributes, expected):
    volume = changed(blob(1), np.full((4, 4, 3), stored))
    assert (stacks_of(dicom_series(volume, "P", **attributes))[0].voxels() == expected).all()


@given(st.integers(0, 2200))
def test_a_file_cut_anywhere_gives_a_reason(length):
    content = encoded(dicom_series(blob(1), "P")[0])
    with tempfile.NamedTemporaryFile() as file, pytest.raises((UnreadableError, SkippedError)):
        Path(file.name).write_bytes(content[: min(length, len(content) - 2)])
        header.read_header(Path(file.name))
        read_frames(Path(file.name))


def test_dimensions_past_the_limit_are_refused_before_decoding():
    with pytest.raises(UnreadableError, match="too large"):
        stacks_of(dicom_series(blob(1), "P", Rows=30_000, Columns=30_000, NumberOfFrames=99))


def test_a_deflated_object_is_counted_before_it_is_inflated(monkeypatch):
    instance = dicom_series(changed(blob(1), np.zeros((1000, 1000, 1))), "P")[0]
    instance.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert header.parse_header(io.BytesIO(encoded(instance))).patient_id == "P"
    monkeypatch.setattr(header, "MAX_OBJECT_BYTES", 4_000_000)
    monkeypatch.setattr(zlib, "decompress", None)
    with pytest.raises(UnreadableError, match="too large"):
        header.parse_header(io.BytesIO(encoded(instance)))


def read_both_ways(path):
    """By the shortcut for plain slices, where that takes the file, and by pydicom."""
    outcomes = []
    for largest in (dicom_frames.MAX_PLAIN_BYTES, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dicom_frames, "MAX_PLAIN_BYTES", largest)
            try:
                frames = read_frames(path)
                outcomes.append(
                    [[np.asarray(v).tolist() for v in vars(f).values()] for f in frames]
                )
            except (UnreadableError, SkippedError) as error:
                outcomes.append(str(error))
    return outcomes


def is_plain(path):
    return dicom_frames._PLAIN.read(path.read_bytes()) is not None


@given(st.integers(0, 10_000))
def test_the_shortcut_reads_what_pydicom_does(seed):
    rng = random.Random(seed)
    voxels = np.random.default_rng(seed).integers(-(2**15), 2**15, (5, 4, 1))
    instance = dicom_series(
        changed(blob(1), voxels),
        "P",
        BitsStored=rng.choice([10, 12, 16]),
        PixelRepresentation=rng.choice([0, 1]),
        RescaleSlope=rng.choice(["", "2.5"]),
        EchoNumbers=rng.choice(["", 2]),
        ImagePositionPatient=[round(rng.uniform(-99, 99), 3) for _ in range(3)],
    )[0]
    # What a sequence holds, such as an icon, must not be taken for the slice's own.
    inner = header.dataset_of(Rows=1, InstanceNumber=7, ReferencedImageSequence=[Dataset()])
    instance.IconImageSequence = [inner, Dataset()]
    for item, name in ((instance, "IconImageSequence"), (inner, "ReferencedImageSequence")):
        item[name].is_undefined_length = rng.random() < 0.7
        item[name][0].is_undefined_length_sequence_item = rng.random() < 0.7
    instance.file_meta.TransferSyntaxUID = rng.choice(
        [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]
    )
    with tempfile.TemporaryDirectory() as folder:
        (path,) = save_series([instance], Path(folder)).iterdir()
        quick, slow = read_both_ways(path)
        assert is_plain(path) and quick == slow and len(slow) == 1


def test_the_shortcut_reads_vendors_files_as_pydicom_does(real_data):
    plain = [path for path in real_data.glob("dicom/*/*") if is_plain(path)]
    assert {"ge_classic_t1", "philips_classic_asl", "ct_gantry_tilt"} <= {
        p.parent.name for p in plain
    }
    for path in plain:
        quick, slow = read_both_ways(path)
        assert quick == slow


def test_nine_encodings_give_one_digest(real_data):
    files = sorted((real_data / "dicom" / "transfer_syntaxes").iterdir())
    read = [read_frames(file) for file in files]
    assert len(files) == 9
    assert len({digest_of(build_stacks([frames], "MR")[0]) for frames in read}) == 1


@pytest.mark.parametrize(
    "case",
    """ge_classic_t1 siemens_classic_sag siemens_mosaic_sag_4d siemens_xa10_enhanced_4d
    siemens_enhanced_3d philips_enhanced_3d philips_classic_asl philips_enhanced_asl
    philips_enhanced_b0 uih_grid_dwi ct_unequal_spacing""".split(),  # noqa: SIM905
)
def test_geometry_and_ranks_are_those_of_dcm2niix(real_data, tmp_path, case):
    shutil.copytree(real_data / "dicom" / case, tmp_path / case)
    run(program("dcm2niix", "dcm2niix"), "-o", tmp_path, tmp_path / case)
    theirs = {digest(read_volume(path)).ranks: nib.load(path) for path in tmp_path.glob("*.nii")}
    for stack in stacks_in(tmp_path / case):
        ours = nib.as_closest_canonical(nib.Nifti1Image(stack.voxels(), stack.affine))
        other = nib.as_closest_canonical(theirs[digest_of(stack).ranks])
        assert np.allclose(ours.affine, other.affine, atol=0.01)


@pytest.mark.slow
def test_dicom_links_to_the_nifti_of_dicom2nifti(real_data, tmp_path, audited):
    with (real_data / "dicom" / "cases.csv").open() as file:
        rows = list(csv.DictReader(file))
    converted = [row["case"] for row in rows if not row["dicom2nifti_2.6.2"].startswith("FAIL")]
    lines = ["path,dataset,subject"]
    for case in converted:
        files = sorted((real_data / "dicom" / case).iterdir())
        (tmp_path / case).mkdir()
        for file in files[: 1 if case == "transfer_syntaxes" else None]:
            shutil.copy(file, tmp_path / case)
        dicom2nifti.dicom_series_to_nifti(str(tmp_path / case), str(tmp_path / f"{case}.nii"))
        lines += [f"{case},dicom,{case}", f"{case}.nii,nifti,{case}"]
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    pairs = flagged(audited(tmp_path / "manifest.csv"))
    assert {a for kind, a, b in pairs if a == b and kind in ("exact", "copy")} == set(converted)
