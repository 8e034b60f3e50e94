"""Whose series an instance belongs to, read without touching its pixels."""

import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, filereader
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from .errors import SkippedError, UnreadableError
from .limits import LARGEST_OBJECT_BYTES

# What files an SR with its study. An admin who corrects a patient in the PACS changes these.
IDENTITY = (
    "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex",
    "StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "AccessionNumber", "ReferringPhysicianName",
)  # fmt: skip
_REPORT_CLASSES = "1.2.840.10008.5.1.4.1.1.88."  # Structured Reports and Key Object Selections
_NAMES = (
    "SOPClassUID", "SOPInstanceUID", "InstitutionName", "PatientID", "IssuerOfPatientID",
    "StudyInstanceUID", "SeriesInstanceUID",
)  # fmt: skip
_TAGS: list[BaseTag | int] = [Tag(name) for name in _NAMES]
_LAST_TAG = int(_TAGS[-1])

# pydicom quotes the values that it warns of, and logs must hold no names or IDs.
warnings.filterwarnings("ignore", module="pydicom")


@dataclass(frozen=True)
class Header:
    sop_class: str
    sop_uid: str
    institution: str
    patient_id: str
    issuer: str
    study_uid: str
    series_uid: str

    @property
    def is_report(self) -> bool:
        return self.sop_class.startswith(_REPORT_CLASSES)

    @property
    def subject(self) -> str:
        return subject_of(self.patient_id, self.study_uid)


def subject_of(patient_id: str, study_uid: str) -> str:
    """An empty PatientID makes a record of that study alone."""
    return patient_id or f"study {study_uid}"


def text(dataset: Dataset, name: str) -> str:
    value = dataset.get(name)
    if value is not None and dataset[name].VM > 1:
        value = "\\".join(map(str, value))
    return "" if value is None else str(value).replace("\0", "").strip()


def dataset_of(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            return parse_header(file)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error


def parse_header(file: BinaryIO) -> Header:
    start = file.read(132)
    # Files from before 1993, and some exports since, begin with the data set itself.
    if start[128:] != b"DICM" and start[:2] not in (b"\x08\x00", b"\x02\x00"):
        raise SkippedError("neither DICOM nor NIfTI")
    try:
        _check_inflated_size(file)
        file.seek(0)
        dataset = filereader.read_partial(
            file, lambda tag, *_: int(tag) > _LAST_TAG, force=True, specific_tags=_TAGS
        )
        header = Header(*(text(dataset, name) for name in _NAMES))
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # pydicom has no one class for what damaged bytes raise
        raise UnreadableError(f"damaged DICOM header ({type(error).__name__})") from error
    if not (header.sop_uid and header.study_uid and header.series_uid):
        stored_class = UID(text(dataset.file_meta, "MediaStorageSOPClassUID"))
        if stored_class.keyword == "MediaStorageDirectoryStorage":
            raise SkippedError("a DICOMDIR")
        raise UnreadableError("truncated or incomplete: no SOP Instance, Series or Study UID")
    return header


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a deflated data set whole, however large, so count it first."""
    file.seek(0)
    if DeflatedExplicitVRLittleEndian.encode() not in file.read(4096):
        return
    file.seek(0)
    filereader.read_preamble(file, force=True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := file.read(1 << 14):
        size += len(inflater.decompress(chunk))
        if size > LARGEST_OBJECT_BYTES // 4:
            raise UnreadableError("too large: a deflated object may inflate to 1 GiB")
