"""Writes a finding as a DICOM Structured Report. `docs/conformance.md` gives its content tree."""

import io
import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from .header import STUDY_TAGS, dataset_of

SERIES_DESCRIPTION = "dejascan identity check"
SERIES_NUMBER = 9900
SCHEME = "99DEJASCAN"  # no standard code means "same person"
CODES = {
    name: Code(name.upper(), SCHEME, meaning)
    for name, meaning in {
        "report": "Duplicate and identity check",
        "finding": "Finding",
        "review": "Review",
        "evidence": "Evidence",
        "other": "Other records",
        "case": "Case number",
        "link": "Link",
        "action": "What to do",
        "image": "Flagged series",
    }.items()
}
_CONTAINS = sr.RelationshipTypeValues.CONTAINS


@dataclass(frozen=True)
class FlaggedSeries:
    study_uid: str
    series_uid: str
    sop_class: str
    sop_uids: Sequence[str]


@dataclass(frozen=True)
class Content:
    """Everything in an SR. Only what is put here can reach the PACS."""

    seed: str  # the same seed gives the same UIDs, so sending twice is harmless
    revision: int
    study_tags: Mapping[str, str]
    series: Sequence[FlaggedSeries]
    texts: Sequence[tuple[str, str]]  # a name from CODES, and its text
    verified_by: tuple[str, str] | None = None  # the reviewer and the organisation
    predecessor: tuple[str, int] | None = None  # its Study Instance UID and revision

    def uid(self, part: object) -> str:
        return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.seed} {part}').int}"  # PS3.5 B.2


def write_sr(content: Content) -> bytes:
    study_tags = _cleaned(content.study_tags)
    root = sr.ContainerContentItem(CODES["report"], is_content_continuous=False)
    items: list[sr.ContentItem] = [
        sr.TextContentItem(CODES[name], text, _CONTAINS) for name, text in content.texts
    ]
    for series in content.series:
        middle = series.sop_uids[len(series.sop_uids) // 2]
        items.append(
            sr.ImageContentItem(
                CODES["image"], series.sop_class, middle, relationship_type=_CONTAINS
            )
        )
    root.ContentSequence = sr.ContentSequence(items)
    reviewer, organisation = content.verified_by or (None, None)
    with warnings.catch_warnings(action="ignore"):  # of names without a caret
        document = sr.ComprehensiveSR(
            evidence=[_instance(study_tags, s, uid) for s in content.series for uid in s.sop_uids],
            content=root,
            series_instance_uid=content.uid(study_tags.StudyInstanceUID),
            series_number=SERIES_NUMBER,
            series_description=SERIES_DESCRIPTION,
            sop_instance_uid=content.uid(content.revision),
            instance_number=content.revision,
            manufacturer="dejascan",
            software_versions=version("dejascan"),
            is_complete=True,
            is_final=content.verified_by is not None,
            is_verified=content.verified_by is not None,
            verifying_observer_name=reviewer and f"{reviewer}^",
            verifying_organization=organisation,
            specific_character_set="ISO_IR 192",
        )
    document.update(study_tags)
    document.CurrentRequestedProcedureEvidenceSequence = _evidence(content.series)
    if content.predecessor:
        study_uid, revision = content.predecessor
        earlier = FlaggedSeries(
            study_uid, content.uid(study_uid), document.SOPClassUID, [content.uid(revision)]
        )
        document.PredecessorDocumentsSequence = _evidence([earlier])
    document.pop("PertinentOtherEvidenceSequence", None)
    document.CodingSchemeIdentificationSequence = [
        CodingSchemeIdentificationItem(SCHEME, name="dejascan")
    ]
    encoded = io.BytesIO()
    document.save_as(encoded, enforce_file_format=True)
    return encoded.getvalue()


def _cleaned(study_tags: Mapping[str, str]) -> Dataset:
    """Values that DICOM forbids are left empty, except the IDs, which must match the study's."""
    dataset = Dataset()
    for name in STUDY_TAGS:
        value = study_tags.get(name, "")
        if name.endswith("Date"):
            value = value.replace(".", "").replace("-", "")
            value = value if _is_date(value) else ""
        elif name == "StudyTime":
            valid = re.fullmatch(
                r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", value.replace(":", "")
            )
            value = valid[0] if valid else ""
        elif name == "PatientSex" and value not in ("M", "F", "O"):
            value = ""
        if value or name not in ("IssuerOfPatientID", "StudyDescription"):
            dataset.add(
                DataElement(Tag(name), dictionary_VR(name), value, validation_mode=config.IGNORE)
            )
    return dataset


def _is_date(value: str) -> bool:
    try:
        return len(value) == 8 and datetime.strptime(value, "%Y%m%d").year > 1000
    except ValueError:
        return False


def _instance(study_tags: Dataset, series: FlaggedSeries, sop_uid: str) -> Dataset:
    instance = Dataset(dict(study_tags))
    instance.update(dataset_of(SOPClassUID=series.sop_class, SOPInstanceUID=sop_uid))
    instance.update(
        dataset_of(StudyInstanceUID=series.study_uid, SeriesInstanceUID=series.series_uid)
    )
    return instance


def _evidence(flagged: Sequence[FlaggedSeries]) -> list[Dataset]:
    """Lists every flagged instance, though the text shows only one for each series."""
    studies: dict[str, dict[str, dict[str, str]]] = {}
    for series in flagged:
        instances = studies.setdefault(series.study_uid, {}).setdefault(series.series_uid, {})
        instances.update(dict.fromkeys(series.sop_uids, series.sop_class))
    return [
        dataset_of(
            StudyInstanceUID=study_uid,
            ReferencedSeriesSequence=[
                dataset_of(
                    SeriesInstanceUID=series_uid,
                    ReferencedSOPSequence=[
                        dataset_of(
                            ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_uid
                        )
                        for sop_uid, sop_class in instances.items()
                    ],
                )
                for series_uid, instances in study.items()
            ],
        )
        for study_uid, study in studies.items()
    ]
