import json
import random
from pathlib import Path

import pytest

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.layouts import place_dicom, place_files

OLD_BRATS = "{0}/brats_2013_pat0001_1/VSD.Brain.XX.O.{1}.545/VSD.Brain.XX.O.{1}.545.mha"
ADNI = "ADNI/002_S_0{0}/MPR__GradWarp/{1}_08_20_30.0/I45108/ADNI_002_S_0{0}_MR_S13408_I45108.nii"
# Each file's subject, then its session after a colon. A star marks those that are left out unread.
LAYOUTS = {
    "nnU-Net": {
        "imagesTr/LA_003_0000.nii.gz": "LA_003",
        "imagesTr/LA_003_0001.nii.gz": "LA_003",
        "labelsTr/LA_003.nii.gz": "LA_003*",
        "imagesTr/LA_004_0000.nii.gz": "LA_004",
        "imagesTs/LA_005_0000.nii.gz": "LA_005",
        "imagesTs/LA_003_0000.nii.gz": "imagesTs/LA_003",
    },
    "nnU-Net, numbered like channels": {
        "imagesTr/Tr_0001_0000.mha": "Tr_0001",
        "imagesTr/Tr_0002_0000.mha": "Tr_0002",
    },
    "Decathlon": {
        "Task.tar/T/imagesTr/amos_0000.nii.gz": "amos_0000",
        "Task.tar/T/imagesTr/amos_0001.nii.gz": "amos_0001",
        "Task.tar/T/labelsTr/amos_0001.nii.gz": "amos_0001*",
        "Task.tar/T/imagesTs/amos_0002.nii.gz": "amos_0002",
    },
    "BraTS 2017 to 2021": {
        "HGG/Brats18_2013_2_1/Brats18_2013_2_1_t1ce.nii": "Brats18_2013_2_1",
        "HGG/Brats18_2013_2_1/Brats18_2013_2_1_seg.nii": "Brats18_2013_2_1*",
        "BraTS2021_00002_flair.nii.gz": "BraTS2021_00002",
        "BraTS20_Training_355/BraTS20_Training_355_t2.nii": "BraTS20_Training_355",
        "BraTS20_Training_355/W39_1998.09.19_Segm.nii": "BraTS20_Training_355",
    },
    "BraTS 2023": {
        "BraTS-GLI-00008-000/BraTS-GLI-00008-000-t2f.nii.gz": "BraTS-GLI-00008:000",
        "BraTS-GLI-00008-001/BraTS-GLI-00008-001-t1n.nii.gz": "BraTS-GLI-00008:001",
        "BraTS-GLI-00008-001/BraTS-GLI-00008-001-seg.nii.gz": "BraTS-GLI-00008:001*",
        "BraTS-MEN-00008-000-t1c.nii.gz": "BraTS-MEN-00008:000",
    },
    "BraTS 2015": {
        OLD_BRATS.format("HGG", "MR_T1"): "HGG/brats_2013_pat0001:1",
        OLD_BRATS.format("HGG", "OT"): "HGG/brats_2013_pat0001:1*",
        OLD_BRATS.format("LGG", "MR_T1"): "LGG/brats_2013_pat0001:1",
    },
    "KiTS": {
        "case_00000/imaging.nii.gz": "case_00000",
        "case_00000/segmentation.nii.gz": "case_00000",
        "case_00000/instances/kidney_instance-1_annotation-1.nii.gz": "case_00000*",
        "case_00001/imaging.nii.gz": "case_00001",
        "case_00001/aggregated_MAJ_seg.nii.gz": "case_00001",
    },
    "TotalSegmentator": {
        "s0001/ct.nii.gz": "s0001",
        "s0001/segmentations/rib_left_1.nii.gz": "s0001*",
        "s0001/segmentations/brain.nii.gz": "s0001*",
        "s0002/mri.nii.gz": "s0002",
        "s0002/segmentations/rib_left_1.nii.gz": "s0002*",
    },
    "other folders for cases": {
        "patient001/patient001_frame01.nii.gz": "patient001",
        "patient001/patient001_4d.nii.gz": "patient001",
        "patient001/patient001_frame01_gt.nii.gz": "patient001",
        "A7/arterial.nrrd": "A7",
        "A7/venous.nrrd": "A7",
        "B9/arterial.nrrd": "B9",
        "B9/late.nrrd": "B9",
        "anna/CT.mha": "anna",
        "anna/PET.mha": "anna",
        "x1/scan1.nii": "x1",
        "x1/scan2.nii": "x1",
        "x2/scan1.nii": "x2",
    },
    "visits": {
        "p1/visit1/t1.nii": "p1:visit1",
        "p1/Month 6/t1.nii": "p1:Month 6",
        "p2/2020-01-05/t2.nii": "p2:2020-01-05",
        "export/2020-01-05/t1.nii": "export/2020-01-05",
    },
    "LiTS": {
        "volume-1.nii": "volume-1",
        "segmentation-1.nii": "volume-1",
        "test-volume-1.nii": "test-volume-1",
        "volume_pt2/volume-11.nii": "volume_pt2/volume-11",
        "segmentations/segmentation-11.nii": "volume_pt2/volume-11*",
    },
    "other images with labels": {
        "img/img0001.nii.gz": "img/img0001",
        "label/label0001.nii.gz": "img/img0001*",
        "images/7.npy": "images/7",
        "masks/7.npy": "images/7*",
        "q_ct.nii": "q",
        "q_pet.nii": "q",
        "q_liver_mask.nii": "q",
    },
    "people who only share a folder or a number": {
        "site1/001.nii": "site1/001",
        "site2/001.nii": "site2/001",
        "train/case1.nii": "train/case1",
        "test/case1.nii": "test/case1",
        "cohort2020/mask.nii": "cohort2020/mask",
        "cohort2020/anna.nii": "cohort2020/anna",
        "cohort2020/bob.nii": "cohort2020/bob",
        "ct_train_1001.nii": "ct_train_1001",
        "mr_train_1001.nii": "mr_train_1001",
        "UK1/UK1_017.nii": "UK1/UK1_017",
        "UK1/UK1_018.nii": "UK1/UK1_018",
    },
    "ADNI": {
        ADNI.format(295, "2006-04-18"): "002_S_0295:2006-04-18",
        ADNI.format(295, "2007-05-25"): "002_S_0295:2007-05-25",
        "ADNI_002_S_0413_MR_MPR_Br_20070319_S13893_I45117.nii": "002_S_0413",
    },
    "OASIS": {
        "disc1/OAS1_0001_MR1/RAW/OAS1_0001_MR1_mpr-1_anon.hdr": "OAS1_0001:MR1",
        "OAS2_0001_MR2/RAW/mpr-1.nifti.hdr": "OAS2_0001:MR2",
        "OAS30001_MR_d0129/anat2/sub-OAS30001_ses-d0129_T1w.nii.gz": "sub-OAS30001:ses-d0129",
        "OAS30001_MR_d0757/anat2/sub-OAS30001_ses-d0757_T1w.nii.gz": "sub-OAS30001:ses-d0757",
    },
    "FreeSurfer": {
        "bert/mri/orig/001.mgz": "bert",
        "bert/mri/T1.mgz": "bert*",
        "bert/surf/lh.w-g.pct.mgh": "bert*",
        "ernie/mri/T1.mgz": "ernie",
        "ernie/mri/aseg.mgz": "ernie*",
        "fsaverage/mri/T1.mgz": "fsaverage*",
        "sub-1_ses-2/mri/orig.mgz": "sub-1:ses-2",
        "sub-1_ses-2.long.sub-1/mri/orig.mgz": "sub-1:ses-2*",
    },
    "sub- labels": {
        "sub-UK-01_T1w.nii": "sub-UK-01",
        "sub-UK-02-T1w.nii": "sub-UK-02",
        "sub-DE_03_T1w.nii": "sub-DE_03",
        "sub-Müller/t1.nii": "sub-Müller",
        "sub-Möller/t1.nii": "sub-Möller",
        "sub-4.1.nii": "sub-4.1",
        "T1/sub-5-ses-a.nii": "sub-5:ses-a",
        "masks/sub-5_ses-pre.nii": "sub-5:ses-pre",
        "derivatives/x/sub-5.nii": "sub-5",
        "sub-CT_T1w.nii": "sub-CT",
        "sub-UK-CT_T1w.nii": "sub-UK-CT",
    },
}


def placed(root, names):
    places = place_files(root, [f"{root}/{name}" for name in names])
    return {
        path[len(str(root)) + 1 :]: f"{p.subject}:{p.session}".rstrip(":") + "*" * bool(p.left_out)
        for path, p in places.items()
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_file_goes_to_its_subject_in_any_order(tmp_path, layout):
    names = list(LAYOUTS[layout])
    for seed in range(3):
        random.Random(seed).shuffle(names)
        assert placed(tmp_path / "data", names) == LAYOUTS[layout]


@pytest.mark.parametrize(
    "names",
    [
        ["north/sub-01/t1.nii", "south/sub-01/t1.nii"],
        ["A1/001.nii", "A2/001.nii"],
        ["imagesTr/x_0000.nii", "imagesTr/x_0001.nii"],
    ],
)
def test_an_ambiguous_layout_is_not_guessed(tmp_path, names):
    with pytest.raises(UserError, match=r"ambiguous.*--pattern"):
        placed(tmp_path, names)


@pytest.mark.parametrize(("channels", "subjects"), [(2, {"x"}), (1, {"x_0000", "x_0001"})])
def test_dataset_json_settles_it_also_from_inside(tmp_path, channels, subjects):
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": dict.fromkeys(range(channels))}))
    assert set(placed(tmp_path / "imagesTr", ["x_0000.nii", "x_0001.nii"]).values()) == subjects


def test_downloads_of_dicom(tmp_path):
    described = Path("/m/LIDC/LIDC-0001/01-01-2000-NA-NA-30178/3000566.000000-NA-03192")
    assert place_dicom(described)[:2] == ("TCIA", "LIDC-0001")
    assert place_dicom(classic := tmp_path / "LIDC/LIDC-0002/1.2.3/1.2.4") is None
    (tmp_path / "metadata.csv").write_text("Series UID,Collection,Subject ID,Study UID\n")
    assert (place_dicom(classic).dataset, place_dicom(classic).subject) == ("LIDC", "LIDC-0002")
    assert place_dicom(Path(ADNI.format(295, "2006-04-18")).parent)[1:3] == (
        "002_S_0295",
        "2006-04-18",
    )
