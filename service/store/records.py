"""The owner of records' rows, and of which issuer's patient has a record's name."""

from collections.abc import Sequence

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.columns import storable
from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import LinkRow, RecordRow
from dejascan.models.types import Filing, Record

from ..config.filing import authority_of, place_of
from ..workspace import Workspace


def record_row(db: Session, record: Record) -> RecordRow:
    """Finds the record's row, or makes one without adding it to the session."""
    query = select(RecordRow).filter_by(dataset=record.dataset, subject=record.subject)
    return db.scalar(query) or RecordRow(dataset=record.dataset, subject=record.subject)


def record_ids(db: Session, records: Sequence[Record]) -> list[int]:
    """Returns the records' IDs, and stores the records that are new."""
    names = [(storable(record.dataset), storable(record.subject)) for record in records]
    columns = RecordRow.dataset, RecordRow.subject, RecordRow.id
    ids: dict[tuple[str, str], int] = {}
    for part in in_parts(list(dict.fromkeys(names))):
        datasets, subjects = map(set, zip(*part, strict=True))
        held = select(*columns).where(columns[0].in_(datasets), columns[1].in_(subjects))
        ids |= {(dataset, subject): n for dataset, subject, n in db.execute(held)}
        if new := [{"dataset": d, "subject": s} for d, s in part if (d, s) not in ids]:
            made = db.execute(insert(RecordRow).returning(*columns), new)
            ids |= {(dataset, subject): n for dataset, subject, n in made}
    return [ids[name] for name in names]


def file_series(workspace: Workspace, db: Session, filing: Filing) -> tuple[Record, str]:
    """The record and session of a DICOM series.

    The first issuer of a PatientID gets the plain name, and shares it with series that name none.
    """
    settings, forgotten = workspace.settings.datasets, workspace.forgotten
    place = place_of(settings, filing)
    if not place.authority:
        return place.record, place.session
    if place.record in forgotten:
        return place.record if place.is_in(forgotten) else place.qualified, place.session
    row = record_row(db, place.record)
    if not (row.issuer or place.qualified in forgotten):
        row.issuer = filing.issuer
        db.add(row)
    own = authority_of(settings, row.issuer or "") == place.authority
    return place.record if own else place.qualified, place.session


def carry_links(db: Session, old_id: int, new_id: int) -> None:
    """Gives a record that has only changed its name the known links that it had."""
    own = (LinkRow.a_id == old_id) | (LinkRow.b_id == old_id)
    for link in db.scalars(select(LinkRow).where(own)).all():
        a, b = sorted(new_id if n == old_id else n for n in (link.a_id, link.b_id))
        if a != b:
            db.merge(LinkRow(a_id=a, b_id=b, same_person=link.same_person))
