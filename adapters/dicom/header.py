"""Whose series an instance belongs to, read without touching its pixels."""

import io
import warnings
import zlib
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, filereader, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ImplicitVRLittleEndian,
    MediaStorageDirectoryStorage,
)

from dejascan.models.types import Filing

from ..errors import SkippedError, UnreadableError
from ..files import short_digest
from ..formats.archives import open_file
from ..limits import MAX_OBJECT_BYTES

# What files an SR with its study. An admin who corrects a patient in the PACS changes these.
STUDY_TAGS = (
    "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex",
    "StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "AccessionNumber", "ReferringPhysicianName",
)  # fmt: skip
_REPORT_CLASSES = "1.2.840.10008.5.1.4.1.1.88."  # Structured Reports and Key Object Selections
_SLICES = (
    uid.CTImageStorage,
    uid.MRImageStorage,
    uid.PositronEmissionTomographyImageStorage,
    uid.SecondaryCaptureImageStorage,
)
MIN_FAMILY = 3  # series of one slice, before they are taken for one volume
# What scanners put among a series' images. The private classes are those of Philips and Siemens.
NOT_IMAGES = (
    uid.RawDataStorage, uid.MRSpectroscopyStorage, uid.GrayscaleSoftcopyPresentationStateStorage,
    *(uid.UID(f"1.3.46.670589.11.0.0.12.{n}") for n in (1, 2, 4)), uid.UID("1.3.12.2.1107.5.9.1"),
)  # fmt: skip
_NAMES = (
    "SOPClassUID", "SOPInstanceUID", "InstitutionName", "PatientID", "IssuerOfPatientID",
    "StudyInstanceUID", "SeriesInstanceUID",
    "ClinicalTrialSiteID", "ClinicalTrialSubjectID", "ClinicalTrialTimePointID",
    "StudyDate", "SeriesNumber", "FrameOfReferenceUID",
)  # fmt: skip
_LAST_TAG = int(max(map(Tag, _NAMES)))
_STORED_CLASS, _TRANSFER_SYNTAX = 0x00020002, 0x00020010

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
    trial_site: str
    trial_subject: str
    trial_visit: str
    study_date: str
    series_number: str
    frame_of_reference: str

    @property
    def family(self) -> str:
        """What the slices of one volume still share if each was given a Series UID of its own."""
        if self.sop_class not in _SLICES:
            return ""
        return short_digest(
            [self.subject, self.study_uid, self.series_number, self.frame_of_reference]
        )

    def filing(self, ae_title: str = "") -> Filing:
        trial = self.trial_site, self.trial_subject, self.trial_visit
        return Filing(self.subject, self.study_uid, self.issuer, ae_title, self.institution, *trial)

    @property
    def is_report(self) -> bool:
        return is_report(self.sop_class)

    @property
    def subject(self) -> str:
        return subject_of(self.patient_id, self.study_uid)


def is_report(sop_class: str) -> bool:
    return sop_class.startswith(_REPORT_CLASSES)


def may_be_image(sop_class: str) -> bool:
    """Whether the class is a standard one of images, or is not known at all."""
    return not sop_class or "Image Storage" in uid.UID(sop_class).name


def subject_of(patient_id: str, study_uid: str) -> str:
    """Names the subject. An empty PatientID makes a record of that study alone."""
    return patient_id or f"study {study_uid}"


def value_of(dataset: Dataset, keyword: str) -> Any:
    """Does what `dataset.get` does, but decodes a value that repeats across slices only once."""
    element = dataset.get_item(_tag(keyword), keep_deferred=True)
    if element is None:
        return None
    if not isinstance(element, RawDataElement) or not element.value or element.length > 200:
        return dataset.get(keyword)
    plain = element.value.isascii() and b"\x1b" not in element.value  # in any character set
    if not plain or "Sequence" in keyword or not element.is_little_endian:
        return dataset.get(keyword)
    return decoded(int(element.tag), element.VR, element.value)


_tag = cache(Tag)


@lru_cache(maxsize=4096)
def decoded(tag: int, vr: str | None, value: bytes) -> Any:
    """Decodes the value of a little-endian element whose text, if it is text, is ASCII."""
    vr = dictionary_VR(tag) if vr in (None, "UN") else vr
    if vr == "UI":
        return value.decode().rstrip("\0 ")
    if vr == "DS" and value.count(b"\\") == 2:  # a position: each is new, and pydicom is slow
        return [float(number) for number in value.rstrip(b"\0").split(b"\\")]
    return convert_raw_data_element(
        RawDataElement(Tag(tag), vr, len(value), value, 0, False, True)
    ).value


def text(dataset: Dataset, keyword: str) -> str:
    value = value_of(dataset, keyword)
    if isinstance(value, MultiValue):
        value = "\\".join(map(str, value))
    return "" if value is None else str(value).replace("\0", "").strip()


def dataset_of(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def read_header(path: Path) -> Header:
    try:
        with open_file(path) as file:
            return parse_header(file)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error


def parse_header(file: BinaryIO) -> Header:
    start = file.read(132)
    # Files from before 1993, and some exports since, begin with the data set itself.
    if start[128:] != b"DICM" and start[:2] not in (b"\x08\x00", b"\x02\x00"):
        raise SkippedError("neither DICOM nor a volume")
    file.seek(132 if start[128:] == b"DICM" else 0)
    try:
        meta = filereader.data_element_generator(file, False, True, lambda tag, *_: tag >> 16 != 2)
        stored = {int(e.tag): bytes(e.value or b"").rstrip(b"\0 ").decode("latin-1") for e in meta}
        syntax = stored.get(_TRANSFER_SYNTAX, ImplicitVRLittleEndian)
        dataset = filereader.read_dataset(
            _inflated_start(file) if syntax == DeflatedExplicitVRLittleEndian else file,
            is_implicit_VR=syntax == ImplicitVRLittleEndian,
            is_little_endian=syntax != ExplicitVRBigEndian,
            stop_when=lambda tag, *_: int(tag) > _LAST_TAG,
        )
        header = Header(*(text(dataset, name) for name in _NAMES))
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # pydicom has no one class for what damaged bytes raise
        raise UnreadableError(f"damaged DICOM header ({type(error).__name__})") from error
    if stored.get(_STORED_CLASS) == MediaStorageDirectoryStorage:
        raise SkippedError("a DICOMDIR")
    if not (header.sop_uid and header.series_uid):
        raise UnreadableError("truncated or incomplete: no SOP Instance or Series UID")
    if header.study_uid:
        return header
    # A de-identifier has emptied it. One patient's day is the nearest thing to a study.
    day = [header.patient_id, header.study_date]
    occasion = day if all(day) else header.frame_of_reference or header.series_uid
    return replace(header, study_uid=f"2.25.{int(short_digest(occasion), 16)}")


def _inflated_start(file: BinaryIO) -> BinaryIO:
    """Inflates the start of a deflated object.

    It also counts the rest, since pydicom will later inflate it whole, however large.
    """
    inflater, start, size = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO(), 0
    while chunk := file.read(1 << 14):
        size += len(inflated := inflater.decompress(chunk))
        if size > MAX_OBJECT_BYTES // 4:
            raise UnreadableError("too large: a deflated object may inflate to 1 GiB")
        if start.tell() < 1 << 24:
            start.write(inflated)
    start.seek(0)
    return start
