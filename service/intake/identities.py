"""Which subject each study in a PACS's answers is of. The images outrank the answers."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import HoldingRow, SourceRow
from dejascan.adapters.dicom.header import subject_of
from dejascan.adapters.network.listing import Row
from dejascan.models.types import Format

Study = tuple[str, str]  # its Study Instance UID and PatientID


def study_of(row: Row) -> Study:
    """The study as the answer names it."""
    return row["StudyInstanceUID"], subject_of(row["PatientID"], row["StudyInstanceUID"])


def query_for(row: Row, rivals: int) -> Row:
    """Names the patient only if the PACS holds that Study UID under several."""
    return {name: row[name] for name in ("StudyInstanceUID", "PatientID")[: 1 + (rivals > 1)]}


class Identities:
    """`sample` gives the attributes of one of a study's images."""

    def __init__(self, db: Session, pacs: str, sample: Callable[[Row], Row | None]) -> None:
        self._sample = sample
        self._known: dict[str, set[str]] = defaultdict(set)
        self._confirmed: dict[Study, str] = {}
        received = select(SourceRow.study_uid, SourceRow.patient_id).filter_by(
            format=Format.RECEIVED
        )
        for uid, subject in db.execute(received.distinct()):
            self._known[uid].add(subject)
        held = select(HoldingRow.study_uid, HoldingRow.subject, HoldingRow.listed_as)
        for uid, subject, listed_as in db.execute(held.filter_by(pacs=pacs)):
            if listed_as:
                self._confirmed[uid, listed_as] = subject

    def of(self, rows: Sequence[Row]) -> dict[Study, Row]:
        """Names the studies in the answers for one Study UID, and samples those that changed."""
        listed = {study_of(row): row for row in rows}
        found = {}
        for (uid, subject), row in listed.items():
            known = self._known[uid]
            accounted = {self._confirmed.get(study, study[1]) for study in listed}
            settled = (uid, subject) in self._confirmed or subject in known or known <= accounted
            if not settled and (tags := self._sample(query_for(row, len(rows)))):
                self._confirmed[uid, subject] = subject_of(tags["PatientID"], uid)
            found[uid, self._confirmed.get((uid, subject), subject)] = row
        return found
