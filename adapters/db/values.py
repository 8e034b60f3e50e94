"""The values that the database's columns hold, beyond numbers and text."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from dejascan.models.types import Kind, Topic


class JobState(StrEnum):
    """Where a source or a fingerprint stands in the job table."""

    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    MOVED = "moved"  # re-filed in its PACS, and not yet fetched again
    GONE = "gone"


class OutboxState(StrEnum):
    QUEUED = "queued"
    SENT = "sent"
    DROPPED = "dropped"  # a later SR has overtaken it, or its study is gone


class UploadState(StrEnum):
    WAITING = "waiting"
    ACCEPTED = "accepted"  # all of it was read
    REFUSED = "refused"
    JUDGED = "judged"


class Scope(StrEnum):
    """What a case is about."""

    RECORDS = "records"  # the pairs between two records
    MIXED = "mixed"  # two people in one record, and the other records that the stray one has
    VISITS = "visits"  # one acquisition under two visits of a record
    CROWD = "crowd"  # scans that are linked across many records


@dataclass(frozen=True)
class CaseKey:
    """What a case is found by when its pairs are gathered again."""

    scope: Scope
    ids: tuple[int, ...]  # of its records, in order; for a crowd, of the scan that began it

    def __str__(self) -> str:
        return " ".join(map(str, (self.scope, *self.ids)))

    @classmethod
    def parse(cls, text: str) -> Self:
        scope, *ids = text.split()
        return cls(Scope(scope), tuple(map(int, ids)))


@dataclass(frozen=True)
class Coverage:
    """What a case held when it was answered."""

    kinds: tuple[Kind, ...] = ()
    records: tuple[int, ...] = ()
    pairs: tuple[tuple[int, int], ...] = ()
    contents: dict[int, str] = field(default_factory=dict)  # by scan ID
    places: tuple[str, ...] = ()  # which find a scan that was away, and came back with a new ID
    topic: Topic | None = None  # None for the answers of version 0.1.0


@dataclass(frozen=True)
class Stray:
    """The scans of a mixed record that seem not to belong there."""

    scans: tuple[int, ...]
    owner: int | None = None  # the record that they most resemble
    certain: bool = True  # else they are all that disagree, and some of them do belong


@dataclass(frozen=True)
class Study:
    """How an admin finds a visit, or some of its series, in the PACS."""

    session: str
    accession: str
    date: str
    study_uid: str
    series_uids: tuple[str, ...]


@dataclass(frozen=True)
class RunCommand:
    command: str
    sources: tuple[str, ...]
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    pattern: str = ""


@dataclass(frozen=True)
class ReportContent:
    """What an SR will be made from."""

    study_tags: dict[str, str]  # by DICOM keyword
    origin: str  # the PACS that its study came from, if known
    series: tuple[tuple[str, str, str, list[str]], ...]  # study, series, class and instance UIDs
    texts: tuple[tuple[str, str], ...]  # each after its name in `dicom.sr.CODES`
    reviewer: str | None
    predecessor: tuple[str, int] | None = None  # its study and revision
    contents: tuple[str, ...] = ()  # its study's rank digests, which find it again under new UIDs


@dataclass
class SweepOutcome:
    studies: int = 0
    series: int = 0  # fetched, or in a dry run to fetch
    bytes: int = 0
    removed: int = 0
    refiled: int = 0
    failed: int = 0
    problems: list[str] = field(default_factory=list)  # each kind once; none holds an identifier

    def note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
