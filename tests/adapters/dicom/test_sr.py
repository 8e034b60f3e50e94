import io

import pydicom
import pytest

from dejascan.adapters.dicom.header import STUDY_TAGS, text
from dejascan.adapters.dicom.sr import Content, FlaggedSeries, write_sr
from support import assert_valid_sr, texts

SERIES = [FlaggedSeries("1.2.3", "1.2.3.4", pydicom.uid.MRImageStorage, ["1.2.3.4.1", "1.2.3.4.2"])]


def written(study_tags, revision=1, **more):
    study_tags = {"StudyInstanceUID": "1.2.3"} | study_tags
    return write_sr(
        Content("seed", revision, study_tags, SERIES, [("finding", "≥ <b> =1+1")], **more)
    )


@pytest.mark.parametrize(
    "study_tags",
    [
        {},
        {"PatientID": "P", "PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "25:61"},
        {"PatientID": "<script>", "PatientName": "Ünal^山田", "StudyDate": "2020.01.31"},
    ],
)
def test_awkward_studies_get_a_valid_report(tmp_path, study_tags):
    (tmp_path / "sr").write_bytes(written(study_tags))
    assert_valid_sr(tmp_path / "sr")
    report = pydicom.dcmread(tmp_path / "sr")
    assert (report.PatientID, report.PatientName) == (
        study_tags.get("PatientID", ""),
        study_tags.get("PatientName", ""),
    )
    assert texts(report) == {"Finding": "≥ <b> =1+1"}


def test_a_verified_report_names_its_predecessor(tmp_path):
    first = pydicom.dcmread(io.BytesIO(written({})))
    (tmp_path / "sr").write_bytes(
        written({}, 2, verified_by=("rev", "QA"), predecessor=("1.2.3", 1))
    )
    assert_valid_sr(tmp_path / "sr")
    second = pydicom.dcmread(tmp_path / "sr")
    named = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert named.SeriesInstanceUID == first.SeriesInstanceUID
    assert (
        named.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        == first.SOPInstanceUID
        != second.SOPInstanceUID
    )
    assert (first.VerificationFlag, second.VerificationFlag) == ("UNVERIFIED", "VERIFIED")


def test_every_vendor_s_study_takes_a_report(real_data, tmp_path):
    files = list((real_data / "dicom").glob("*/001.dcm"))
    assert len(files) >= 16
    for file in files:
        image = pydicom.dcmread(file, stop_before_pixels=True)
        (tmp_path / "sr").write_bytes(written({name: text(image, name) for name in STUDY_TAGS}))
        assert_valid_sr(tmp_path / "sr")
