"""Which records were checked in full. Of the others, finding nothing says nothing."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.db.values import JobState
from dejascan.models.types import Record, Status


class Completeness:
    def __init__(self, db: Session) -> None:
        names = RecordRow.dataset, RecordRow.subject
        self._statuses: dict[Record, set[Status]] = defaultdict(set)
        scans = select(*names, ScanRow.status).join(ScanRow.record).distinct()
        wanted = RecordRow.subject != "", ScanRow.status != Status.SKIPPED
        for dataset, subject, status in db.connection().execute(scans.where(*wanted)):
            self._statuses[Record(dataset, subject)].add(status)
        unread = (
            select(*names).join(SourceRow.record).where(SourceRow.job_state == JobState.WAITING)
        )
        for dataset, subject in db.execute(unread.where(wanted[0])):
            self._statuses[Record(dataset, subject)].add(Status.PENDING)

    def records(self) -> list[Record]:
        """Those with a scan that was not skipped."""
        return sorted(self._statuses)

    def unchecked(self, records: Iterable[Record] | None = None) -> list[Record]:
        """Those with no scan, or with one that failed or still waits."""
        listed = self._statuses if records is None else set(records)
        return sorted(r for r in listed if self._statuses.get(r) != {Status.CHECKED})

    def has_checked(self, record: Record) -> bool:
        return Status.CHECKED in self._statuses.get(record, ())
