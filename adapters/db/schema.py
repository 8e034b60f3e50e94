"""The database's tables. A change here needs a migration in `migrations/versions`.

Long columns come last, where SQLite need not read through them to reach the others.
"""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Enum, ForeignKey, MetaData, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from dejascan.models.decision import Basis
from dejascan.models.evidence import Evidence
from dejascan.models.types import (
    Answer,
    CaseStatus,
    Filing,
    Finding,
    Format,
    Kind,
    Matcher,
    Problem,
    Record,
    Role,
    ScanAttributes,
    Status,
    Task,
    Topic,
)

from .columns import CaseKeyText, Json, Text
from .values import (
    CaseKey,
    Coverage,
    JobState,
    OutboxState,
    ReportContent,
    RunCommand,
    Stray,
    Study,
    SweepOutcome,
    UploadState,
)

# By file name: the fields of its `dicom.header.Header`, or why it has none.
FolderHeaders = dict[str, tuple[str, ...] | Problem]
UidMap = list[tuple[str, int]]  # each slice's SOP Instance UID and frame
_TYPED = (
    Coverage, Evidence, Filing, FolderHeaders, Problem, ReportContent, RunCommand, ScanAttributes,
    Stray, Study, SweepOutcome, UidMap, dict[str, Role], tuple[Matcher, ...],
)  # fmt: skip
_PLAIN = (dict[str, Any], dict[str, int], dict[str, str], list[str])


def now() -> datetime:
    """The time in UTC, as all stored times are."""
    return datetime.now(UTC).replace(tzinfo=None)


class Row(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        CaseKey: CaseKeyText,
        **{kind: Json(kind) for kind in _TYPED},
        **{kind: JSON(none_as_null=True) for kind in _PLAIN},
        StrEnum: Enum(
            StrEnum, native_enum=False, length=20, values_callable=lambda kind: list(map(str, kind))
        ),
    }


FEW_RECORDS = 5  # scans linked across more make one case, not one for each two records
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class StateRow(Row):
    """Single values about the workspace."""

    __tablename__ = "state"
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class RunRow(Row):
    __tablename__ = "runs"
    id: Mapped[int] = mapped_column(primary_key=True)
    command: Mapped[RunCommand]
    settings: Mapped[dict[str, Any]]  # as the version that ran had them
    started: Mapped[datetime] = mapped_column(default=now)


class RecordRow(Row):
    __tablename__ = "records"
    __table_args__ = (UniqueConstraint("dataset", "subject"), _NEVER_REUSE_IDS)
    id: Mapped[int] = mapped_column(primary_key=True)
    dataset: Mapped[str]
    subject: Mapped[str]
    issuer: Mapped[str] = mapped_column(default="")  # the first that its PatientID came with

    @property
    def record(self) -> Record:
        return Record(self.dataset, self.subject)


class FolderRow(Row):
    """An audited folder's DICOM headers, so that a second run need not open its files."""

    __tablename__ = "folders"
    path: Mapped[str] = mapped_column(primary_key=True)
    signature: Mapped[str]
    headers: Mapped[FolderHeaders]


class SourceRow(Row):
    """One input: a file or a series. Those that wait are the jobs of the reading step."""

    __tablename__ = "sources"
    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    origin: Mapped[str] = mapped_column(index=True)  # the audited path, upload or PACS, if known
    label: Mapped[str] = mapped_column(index=True)  # the `scan` column of the reports
    format: Mapped[Format]
    problem: Mapped[Problem | None]  # if it is known without reading it
    signature: Mapped[str]  # changes when the content may have
    record_id: Mapped[int] = mapped_column(ForeignKey("records.id"), index=True)
    session: Mapped[str] = mapped_column(index=True)
    job_state: Mapped[JobState] = mapped_column(index=True)
    whole: Mapped[bool] = mapped_column(default=True)  # false once the spool let earlier files go
    baseline: Mapped[bool] = mapped_column(default=False)  # from a first sweep, and not released
    # Of a DICOM series: what its PACS knows it by, whichever record it is filed under.
    study_uid: Mapped[str] = mapped_column(index=True, default="")
    patient_id: Mapped[str] = mapped_column(default="")
    expected: Mapped[int] = mapped_column(default=0)  # with fewer files than this, it is incomplete
    family: Mapped[str] = mapped_column(index=True, default="")  # of a received series of one slice
    filing: Mapped[Filing | None] = mapped_column(deferred=True)  # of a received series
    files: Mapped[list[str]] = mapped_column(deferred=True)

    record: Mapped[RecordRow] = relationship()
    scans: Mapped[list["ScanRow"]] = relationship(back_populates="source", passive_deletes="all")


class UploadRow(Row):
    """What was submitted for one visit. Its key is its folder, and its sources' origin."""

    __tablename__ = "uploads"
    __table_args__ = (_NEVER_REUSE_IDS,)
    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    record_id: Mapped[int] = mapped_column(ForeignKey("records.id", ondelete="CASCADE"))
    session: Mapped[str]
    replaces: Mapped[bool]  # the visit's earlier uploads, once it is accepted
    state: Mapped[UploadState] = mapped_column(index=True)
    problem: Mapped[str] = mapped_column(default="")
    ignored: Mapped[list[str]]  # the names of the files that are neither DICOM nor a volume

    record: Mapped[RecordRow] = relationship()


class FingerprintRow(Row):
    """Scans with the same voxels and spacing share one."""

    __tablename__ = "fingerprints"
    __table_args__ = (_NEVER_REUSE_IDS,)
    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    job_state: Mapped[JobState] = mapped_column(index=True)
    problem: Mapped[str] = mapped_column(default="")
    preview_version: Mapped[int] = mapped_column(index=True)  # the last that it was to be made in
    versions: Mapped[str] = mapped_column(index=True)  # of all the parts that it is measured for
    keypoints: Mapped[int] = mapped_column(default=0)
    well_measured: Mapped[bool] = mapped_column(default=False)  # it can show a mixed record
    anatomy: Mapped[bool] = mapped_column(default=False)
    code: Mapped[bytes] = mapped_column(deferred=True)


class SignatureRow(Row):
    """What searching and sorting need of a fingerprint's signature by one identity method."""

    __tablename__ = "signatures"
    fingerprint_id: Mapped[int] = mapped_column(
        ForeignKey("fingerprints.id", ondelete="CASCADE"), primary_key=True
    )
    method: Mapped[str] = mapped_column(primary_key=True)
    quality: Mapped[float]
    well_measured: Mapped[bool]
    embedding: Mapped[bytes]
    indexed: Mapped[bytes | None]  # what the index holds, if not the embedding


class DescriptorsRow(Row):
    """What the index holds of a fingerprint's keypoints. Apart, so that counting stays quick."""

    __tablename__ = "descriptors"
    id: Mapped[int] = mapped_column(
        ForeignKey("fingerprints.id", ondelete="CASCADE"), primary_key=True
    )
    descriptors: Mapped[bytes]


class ScanRow(Row):
    __tablename__ = "scans"
    __table_args__ = (_NEVER_REUSE_IDS,)
    id: Mapped[int] = mapped_column(primary_key=True)
    source_id: Mapped[int] = mapped_column(ForeignKey("sources.id", ondelete="CASCADE"), index=True)
    part: Mapped[str]
    record_id: Mapped[int] = mapped_column(ForeignKey("records.id"), index=True)
    session: Mapped[str]
    status: Mapped[Status] = mapped_column(index=True)
    reason: Mapped[str]
    sha256: Mapped[str | None]
    ranks: Mapped[str | None] = mapped_column(index=True)  # none for a scan that matches nothing
    content: Mapped[str] = mapped_column(default="")  # what answers know it by; kept as it grows
    person: Mapped[int | None]  # is shared by the record's scans that were found to be one person
    fingerprint_id: Mapped[int | None] = mapped_column(ForeignKey("fingerprints.id"), index=True)
    repeat_of: Mapped[int | None] = mapped_column(index=True)  # the scan that this one is, again
    derived: Mapped[bool]  # a reformat or a localizer
    irregular: Mapped[bool]  # tilted, or unevenly spaced
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str]
    attributes: Mapped[ScanAttributes]
    nifti: Mapped[str | None]  # within the workspace, while it is kept
    read_at: Mapped[datetime] = mapped_column(default=now)
    study_tags: Mapped[dict[str, str]] = mapped_column(deferred=True)  # what an SR is filed under
    slices: Mapped[UidMap] = mapped_column(deferred=True)  # kept for good

    source: Mapped[SourceRow] = relationship(back_populates="scans")
    record: Mapped[RecordRow] = relationship()
    fingerprint: Mapped[FingerprintRow | None] = relationship()


class InstanceRow(Row):
    """64-bit digests of a scan's SOP Instance UIDs and, where DICOM was read, of their pixels."""

    __tablename__ = "instances"
    uid: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    scan_id: Mapped[int] = mapped_column(
        ForeignKey("scans.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    pixels: Mapped[int | None] = mapped_column(BigInteger)


class CaseRow(Row):
    __tablename__ = "cases"
    __table_args__ = (_NEVER_REUSE_IDS,)
    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[CaseKey] = mapped_column(unique=True)
    kind: Mapped[Kind]
    topic: Mapped[Topic]
    score: Mapped[float]
    person: Mapped[bool]  # false for phantoms, templates and test patterns
    status: Mapped[CaseStatus]
    merged_into: Mapped[int | None]
    opened: Mapped[datetime] = mapped_column(default=now)
    answer: Mapped[Answer | None]
    revision: Mapped[int] = mapped_column(default=0)  # rises with each decision and change of scans
    contents: Mapped[str] = mapped_column(default="")  # a digest of its scans, to notice that
    announced: Mapped[str] = mapped_column(default="")  # what the webhook last heard of it
    stray: Mapped[Stray | None]
    answered_on: Mapped[Coverage] = mapped_column(default=Coverage())

    records: Mapped[list[RecordRow]] = relationship(secondary="case_records", order_by=RecordRow.id)

    @property
    def members(self) -> list[Record]:
        return [row.record for row in self.records]

    @property
    def reopened(self) -> bool:
        """Whether evidence has come that its answer does not cover."""
        return self.status is CaseStatus.OPEN and self.answer is not None

    @property
    def about_patients(self) -> bool:
        """Whether it concerns people, and not a phantom or template.

        A copy under a few IDs counts even if it looks like no anatomy, which is a guess.
        """
        return self.person or (
            self.kind is not Kind.SAME_OBJECT and len(self.records) <= FEW_RECORDS
        )


class CaseRecordRow(Row):
    __tablename__ = "case_records"
    case_id: Mapped[int] = mapped_column(
        ForeignKey("cases.id", ondelete="CASCADE"), primary_key=True
    )
    record_id: Mapped[int] = mapped_column(
        ForeignKey("records.id", ondelete="CASCADE"), primary_key=True, index=True
    )


class StaleRow(Row):
    """A record whose cases are to be gathered again. Without a record, all are."""

    __tablename__ = "stale"
    id: Mapped[int] = mapped_column(primary_key=True)
    record_id: Mapped[int | None]


class DecisionRow(Row):
    """Never changed once written: an undo is one more decision."""

    __tablename__ = "decisions"
    case_id: Mapped[int] = mapped_column(
        ForeignKey("cases.id", ondelete="CASCADE"), primary_key=True
    )
    revision: Mapped[int] = mapped_column(primary_key=True)
    answer: Mapped[Answer | None]
    replaced: Mapped[Answer | None]
    undo: Mapped[bool]
    answered_on: Mapped[Coverage]
    reviewer: Mapped[str]
    note: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)


class TaskRow(Row):
    """An item of the worklist. It outlives its scans, to show that it was done."""

    __tablename__ = "tasks"
    __table_args__ = (_NEVER_REUSE_IDS,)
    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    task: Mapped[Task]
    record_id: Mapped[int] = mapped_column(ForeignKey("records.id", ondelete="CASCADE"))
    other_id: Mapped[int | None] = mapped_column(ForeignKey("records.id", ondelete="SET NULL"))
    study: Mapped[Study]
    opened: Mapped[datetime] = mapped_column(default=now)
    closed: Mapped[datetime | None]

    record: Mapped[RecordRow] = relationship(foreign_keys=[record_id], lazy="joined")
    other: Mapped[RecordRow | None] = relationship(foreign_keys=[other_id], lazy="joined")


class ActivityRow(Row):
    """Who viewed, exported or submitted what. It names things by their numbers alone."""

    __tablename__ = "activity"
    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now)
    user: Mapped[str]
    action: Mapped[str]
    what: Mapped[str]


class AnnouncementRow(Row):
    """The outbox of the webhook. A row goes once it is delivered."""

    __tablename__ = "announcements"
    __table_args__ = (_NEVER_REUSE_IDS,)
    id: Mapped[int] = mapped_column(primary_key=True)
    record_id: Mapped[int | None] = mapped_column(ForeignKey("records.id", ondelete="CASCADE"))
    attempts: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str] = mapped_column(default="")
    due: Mapped[datetime] = mapped_column(default=now)
    body: Mapped[dict[str, Any]]


class LinkRow(Row):
    """Two records that the site knows to be one person, or relatives."""

    __tablename__ = "links"
    a_id: Mapped[int] = mapped_column(
        ForeignKey("records.id", ondelete="CASCADE"), primary_key=True
    )
    b_id: Mapped[int] = mapped_column(
        ForeignKey("records.id", ondelete="CASCADE"), primary_key=True
    )
    same_person: Mapped[bool]

    a: Mapped[RecordRow] = relationship(foreign_keys=[a_id], lazy="joined")
    b: Mapped[RecordRow] = relationship(foreign_keys=[b_id], lazy="joined")


class UserRow(Row):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(primary_key=True)
    password: Mapped[str | None]  # a salted scrypt digest
    grants: Mapped[dict[str, Role]]  # by dataset, with "*" for all


class TokenRow(Row):
    """The digest of a login's cookie, or of an API token."""

    __tablename__ = "tokens"
    digest: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    expires: Mapped[datetime | None]


class HoldingRow(Row):
    """A study as the last sweep saw it in a PACS."""

    __tablename__ = "holdings"
    pacs: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(primary_key=True, index=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    listed_as: Mapped[str] = mapped_column(default="")  # the subject in the PACS's answers
    signature: Mapped[str]  # empty until all its series are fetched
    series: Mapped[dict[str, int]]  # the fetched series' instance counts, by UID


class SweepRow(Row):
    __tablename__ = "sweeps"
    id: Mapped[int] = mapped_column(primary_key=True)
    pacs: Mapped[str]
    ended: Mapped[datetime] = mapped_column(default=now)
    finished: Mapped[bool]  # it went through every study, though some series may have failed
    outcome: Mapped[SweepOutcome]


class ComparisonRow(Row):
    """The evidence on two scans, whether or not it makes a pair. The lower ID comes first."""

    __tablename__ = "comparisons"
    a_id: Mapped[int] = mapped_column(ForeignKey("scans.id", ondelete="CASCADE"), primary_key=True)
    b_id: Mapped[int] = mapped_column(
        ForeignKey("scans.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    versions: Mapped[str]  # of the fingerprints and the verifier, when the two were registered
    matchers: Mapped[tuple[Matcher, ...]]
    evidence: Mapped[Evidence]


class PairRow(Row):
    """The verdict on a comparison that is flagged."""

    __tablename__ = "pairs"
    a_id: Mapped[int] = mapped_column(ForeignKey("scans.id", ondelete="CASCADE"), primary_key=True)
    b_id: Mapped[int] = mapped_column(
        ForeignKey("scans.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    kind: Mapped[Kind]
    score: Mapped[float]
    basis: Mapped[Basis]
    case_id: Mapped[int | None] = mapped_column(ForeignKey("cases.id"), index=True)

    a: Mapped[ScanRow] = relationship(foreign_keys=[a_id])
    b: Mapped[ScanRow] = relationship(foreign_keys=[b_id])


class OutboxRow(Row):
    """The outbox. A row stays once sent, as the predecessor of the next."""

    __tablename__ = "outbox"
    __table_args__ = (UniqueConstraint("case_id", "record_id", "pacs", "revision"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"))
    record_id: Mapped[int] = mapped_column(ForeignKey("records.id"))
    pacs: Mapped[str]
    revision: Mapped[int]
    finding: Mapped[Finding]
    content: Mapped[ReportContent] = mapped_column(deferred=True)
    sop_uid: Mapped[str | None]  # set before the first try, so the PACS may have it
    state: Mapped[OutboxState]
    attempts: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str] = mapped_column(default="")
    due: Mapped[datetime] = mapped_column(default=now)
    sent: Mapped[datetime | None] = mapped_column(index=True)
