"""The project's vocabulary. `docs/words.md` defines each word for users."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """What a pair is, most certain first."""

    EXACT = "exact"
    COPY = "copy"
    UID_CLASH = "uid_clash"
    SAME_PERSON = "same_person"
    SAME_OBJECT = "same_object"
    MIXED_RECORD = "mixed_record"


class Topic(StrEnum):
    """What a case asks. Most often that is the kind of its strongest pair."""

    EXACT = "exact"
    COPY = "copy"
    UID_CLASH = "uid_clash"
    SAME_PERSON = "same_person"
    SAME_OBJECT = "same_object"
    MIXED_RECORD = "mixed_record"
    MISFILED_VISIT = "misfiled_visit"  # a mixed record whose stray visit is known
    REPEATED_VISIT = "repeated_visit"  # one acquisition under two visits of a record
    CORRECTED_ID = "corrected_id"  # the same instances, sent again under another PatientID


# A Yes to one of these says that the case's records are one person.
JOINING = (Topic.EXACT, Topic.COPY, Topic.SAME_PERSON, Topic.SAME_OBJECT)


class IdentityStatus(StrEnum):
    """What the rest of its record says of a scan or a visit, most telling first."""

    MISMATCH = "mismatch"
    VERIFIED = "verified"
    CANNOT_TELL = "cannot_tell"
    NO_REFERENCE = "no_reference"


class Task(StrEnum):
    """What a confirmed case asks of the PACS's admin."""

    MOVE_STUDY = "move_study"
    FIND_STRAY = "find_stray"
    MERGE_IDS = "merge_ids"
    REMOVE_COPY = "remove_copy"
    RENEW_UIDS = "renew_uids"


class Level(StrEnum):
    WITHIN_SESSION = "within_session"
    WITHIN_SUBJECT = "within_subject"
    WITHIN_DATASET = "within_dataset"
    ACROSS_DATASETS = "across_datasets"

    @classmethod
    def of(cls, same_dataset: bool, same_record: bool, same_session: bool) -> "Level":
        if same_record:
            return cls.WITHIN_SESSION if same_session else cls.WITHIN_SUBJECT
        return cls.WITHIN_DATASET if same_dataset else cls.ACROSS_DATASETS


class Status(StrEnum):
    """How far a scan got."""

    PENDING = "pending"
    CHECKED = "checked"
    SKIPPED = "skipped"
    FAILED = "failed"


class Contrast(StrEnum):
    """Which template a head fits best. Series descriptions are not asked."""

    T1 = "T1"  # with or without contrast agent
    T2 = "T2"
    FLAIR = "FLAIR"  # and others with dark fluid and dark white matter, such as diffusion
    PD = "PD"  # and others in which fluid is about as bright as the cortex


class Answer(StrEnum):
    """What a reviewer says of a case."""

    YES = "yes"
    NO = "no"
    MAYBE = "maybe"
    RELATIVE = "relative"  # a twin or relative: two people, to be kept on one side of a split
    NOT_A_PERSON = "not_a_person"


class CaseStatus(StrEnum):
    """Where a case stands: open, the answer that covers it, or without any pair left."""

    OPEN = "open"
    YES = "yes"
    NO = "no"
    MAYBE = "maybe"
    RELATIVE = "relative"
    NOT_A_PERSON = "not_a_person"
    RESOLVED = "resolved"

    @classmethod
    def of(cls, answer: Answer | None) -> "CaseStatus":
        """The status of a case whose answer, if it has one, covers all its pairs."""
        return cls(answer) if answer else cls.OPEN


UNDECIDED = (CaseStatus.OPEN, CaseStatus.MAYBE)
STANDING = (*UNDECIDED, CaseStatus.YES)
REJECTED = (CaseStatus.NO, CaseStatus.RELATIVE, CaseStatus.NOT_A_PERSON)


class Role(StrEnum):
    """What a user may do with a dataset's cases."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"


class Matcher(StrEnum):
    """A way in which two scans become candidates."""

    DIGEST = "digest"
    RECORD = "record"  # they are filed under one ID
    COPY_CODE = "copy_code"
    EMBEDDING = "embedding"
    KEYPOINTS = "keypoints"
    UIDS = "uids"


SEARCHES = frozenset((Matcher.EMBEDDING, Matcher.KEYPOINTS, Matcher.COPY_CODE))


@dataclass(frozen=True, order=True)
class Record:
    dataset: str
    subject: str


@dataclass(frozen=True)
class Filing:
    """What a series' header and route say of whose it is. The settings make a record of it."""

    patient_id: str
    study_uid: str = ""
    issuer: str = ""
    ae_title: str = ""
    institution: str = ""
    trial_site: str = ""
    trial_subject: str = ""
    trial_visit: str = ""
    dataset: str = ""  # where it lay, if its AE title and institution were not kept


class Rejection(NamedTuple):
    """The instances that a PACS has withdrawn, by an IHE rejection note."""

    patient_id: str
    series: dict[str, list[str]]  # SOP Instance UIDs, by Series Instance UID


class Units(StrEnum):
    """What a scan's values mean."""

    ARBITRARY = "arbitrary"
    HOUNSFIELD = "HU"


class Format(StrEnum):
    """How a source reached the workspace."""

    FILE = "nifti"  # a volume file of any format
    DICOM = "dicom"  # a series in an audited folder
    RECEIVED = "received"  # a series in the spool
    OTHER = "other"


class Finding(StrEnum):
    """What an SR says of its case."""

    FLAGGED = "flagged"
    CONFIRMED = "confirmed"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Problem:
    """Why an input gives no scan."""

    status: Status
    reason: str


@dataclass(frozen=True)
class ScanAttributes:
    """What reports and pages show of a scan. The texts are as DICOM gives them."""

    shape: tuple[int, ...] = ()
    spacing: tuple[float, ...] = ()
    modality: str = ""
    description: str = ""
    date: str = ""
    sex: str = ""
    age: str = ""
    sop_class: str = ""
    file: str = ""  # the one file of a series that could not be read
