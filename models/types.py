"""The project's vocabulary. `docs/reports.md` defines each word for users."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

# How the evidence begins where the score is that of folds, and not of the images.
ACROSS_CONTRASTS = "Brain folds match across contrasts"


class Kind(StrEnum):
    """What a pair is, most certain first."""

    EXACT = "exact"
    COPY = "copy"
    UID_CLASH = "uid_clash"
    SAME_PERSON = "same_person"
    SAME_OBJECT = "same_object"
    MIXED_RECORD = "mixed_record"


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
    FLAIR = "FLAIR"


class Answer(StrEnum):
    """What a reviewer says of a case."""

    YES = "yes"
    NO = "no"
    MAYBE = "maybe"
    RELATIVE = "relative"  # a twin or relative: two people, to be kept on one side of a split
    NOT_A_PERSON = "not_a_person"

    @property
    def rejects(self) -> bool:
        return self not in (Answer.YES, Answer.MAYBE)


class Matcher(StrEnum):
    """A way in which two scans become candidates."""

    COPY_CODE = "copy_code"
    EMBEDDING = "embedding"
    KEYPOINTS = "keypoints"
    UIDS = "uids"


@dataclass(frozen=True, order=True)
class Record:
    dataset: str
    subject: str


@dataclass(frozen=True)
class Verdict:
    """What comparing two scans showed. The evidence names neither, as it goes into both SRs."""

    kind: Kind
    score: float
    evidence: str
    transform: list[list[float]] | None = None  # from the first preview to the second

    def reversed(self) -> "Verdict":
        """The verdict with the two scans in the other order."""
        return replace(self, transform=self.transform and np.linalg.inv(self.transform).tolist())


class Format(StrEnum):
    NIFTI = "nifti"
    DICOM = "dicom"  # a series in an audited folder
    RECEIVED = "received"  # a series in the spool
    OTHER = "other"


class Finding(StrEnum):
    """What an SR says of its case."""

    FLAGGED = "flagged"
    CONFIRMED = "confirmed"
    WITHDRAWN = "withdrawn"
