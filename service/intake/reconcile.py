"""Lets go of what a PACS has deleted, and follows what it has filed under another PatientID."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, delete, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import HoldingRow, SourceRow
from dejascan.adapters.db.values import JobState
from dejascan.adapters.dicom.header import subject_of
from dejascan.adapters.network.listing import Row
from dejascan.adapters.storage.spool import Series
from dejascan.models.types import Format

from ..store.sources import SOURCE_STATES, SourceEvent
from .identities import Study

# If this many studies, and half of all, vanish at once, a login has more likely lost its rights.
MAX_VANISHED = 20


def sources_of(study: Study) -> Select:
    return select(SourceRow).filter_by(
        format=Format.RECEIVED, study_uid=study[0], patient_id=study[1]
    )


@dataclass
class Departures:
    db: Session
    name: str  # of the PACS
    sample: Callable[[Row], Row | None]  # gives the attributes of one of a series' images
    removed: int = 0
    refiled: int = 0

    def follow(
        self, listed: Collection[Study], subjects_of: Callable[[str], Collection[str] | None]
    ) -> bool:
        """Removes or re-files the known studies that the listing lacks.

        Each is first asked for by UID, as a listing can skip one. Returns False, and changes
        nothing, if too many are missing.
        """
        held = select(HoldingRow.study_uid, HoldingRow.subject).filter_by(pacs=self.name)
        routed = select(SourceRow.study_uid, SourceRow.patient_id)
        routed = routed.where(SourceRow.origin == self.name, SourceRow.format == Format.RECEIVED)
        known = {(uid, subject) for uid, subject in self.db.execute(held.union(routed))}
        now_under: dict[Study, str | None] = {}
        for study in sorted(known.difference(listed)):
            if (subjects := subjects_of(study[0])) is not None and study[1] not in subjects:
                now_under[study] = min(subjects, default=None)
        if list(now_under.values()).count(None) > max(MAX_VANISHED, len(known) / 2):
            return False
        for study, subject in now_under.items():
            staying = self._still_its_own(study) if subject else []
            self.let_go(study, SourceRow.id.not_in(staying), moved_to=subject)
            self.db.execute(
                delete(HoldingRow).filter_by(pacs=self.name, study_uid=study[0], subject=study[1])
            )
            self.db.commit()
        return True

    def _still_its_own(self, study: Study) -> list[int]:
        """The sources whose images name the old subject, whatever the rest of the study does."""
        staying, gathered = [], select(aliased(SourceRow).family)
        for source in self.db.scalars(
            sources_of(study).where(SourceRow.key.not_in(gathered))
        ).all():
            tags = self.sample({"StudyInstanceUID": study[0], "SeriesInstanceUID": source.label})
            if tags and subject_of(tags["PatientID"], study[0]) == study[1]:
                staying.append(source.id)
        return staying

    def let_go(
        self, study: Study, *which: ColumnElement[bool], moved_to: str | None = None
    ) -> None:
        """Removes or re-files the study's sources, unless another PACS still holds them.

        Re-filing renames the source, so that its scans keep their IDs when it is read again.
        """
        db, (study_uid, subject) = self.db, study
        elsewhere = select(HoldingRow).filter_by(study_uid=study_uid, subject=subject)
        others = db.scalars(elsewhere.where(HoldingRow.pacs != self.name)).all()
        for source in db.scalars(sources_of(study).where(*which)).all():
            if any(source.label in other.series for other in others):
                continue
            key = Series(source.record.dataset, moved_to or "", study_uid, source.label).key
            if moved_to and not db.scalar(select(SourceRow.id).filter_by(key=key)):
                source.key, source.patient_id, source.signature = key, moved_to, ""
                source.files, source.origin = [], self.name
                SOURCE_STATES.apply(source, SourceEvent.REFILED)
                self.refiled += 1
            else:
                SOURCE_STATES.apply(source, SourceEvent.REMOVED)
                self.removed += 1

    def drop_unfetched(self) -> None:
        """Removes the sources that were re-filed, but that a whole sweep has not fetched again."""
        moved = SourceRow.job_state == JobState.MOVED, SourceRow.origin == self.name
        SOURCE_STATES.fire(self.db, SourceEvent.REMOVED, *moved)
        self.db.commit()
