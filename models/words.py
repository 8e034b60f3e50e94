"""The project's vocabulary. `docs/reports.md` defines each word for users."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np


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


class Status(StrEnum):
    """How far a scan got."""

    PENDING = "pending"
    CHECKED = "checked"
    SKIPPED = "skipped"
    FAILED = "failed"


class Route(StrEnum):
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


def level_of(a: Record, session_a: str, b: Record, session_b: str) -> Level:
    if a.dataset != b.dataset:
        return Level.ACROSS_DATASETS
    if a.subject != b.subject:
        return Level.WITHIN_DATASET
    return Level.WITHIN_SESSION if session_a == session_b else Level.WITHIN_SUBJECT
