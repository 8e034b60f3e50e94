"""Links that a site already knows: merged IDs, aliases, re-enrolments and relatives."""

from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import LinkRow, SourceRow
from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.csv_files import read_table
from dejascan.models.types import Kind, Record

from ..store.cases import mark_stale
from ..store.pairs import Pair
from ..store.records import record_row
from ..workspace import Workspace
from .components import DisjointSets

COLUMNS = ("dataset_a", "subject_a", "dataset_b", "subject_b", "relation")
ONE_PERSON = ("same person", "merged", "alias", "re-enrolment", "re-enrollment")
RELATIVES = ("twin", "sibling", "relative")


class KnownLinks:
    def __init__(self, db: Session) -> None:
        self._people: DisjointSets[int] = DisjointSets()
        self._families: DisjointSets[int] = DisjointSets()
        for link in db.scalars(select(LinkRow)):
            self._families.join(link.a_id, link.b_id)
            if link.same_person:
                self._people.join(link.a_id, link.b_id)

    def explain(self, pair: Pair) -> bool:
        """Whether a known link accounts for the pair.

        Relatives explain a likeness, but not one acquisition under both of them.
        """
        sets = self._families if pair.kind is Kind.SAME_PERSON else self._people
        return sets[pair.a.record_id] is sets[pair.b.record_id]


def import_links(workspace: Workspace, table: Path, *, replace: bool) -> tuple[int, list[Record]]:
    """Returns how many links it read, and the records in them that have no scans yet."""
    links = []
    for line, cells in read_table(table, COLUMNS):
        relation = _letters(cells["relation"])
        if relation not in map(_letters, ONE_PERSON + RELATIVES):
            allowed = ", ".join(ONE_PERSON[:4] + RELATIVES)
            raise UserError(f'{table}, line {line}: "{cells["relation"]}" is not one of {allowed}.')
        a, b = (Record(cells[f"dataset_{side}"], cells[f"subject_{side}"]) for side in "ab")
        links.append((a, b, relation in map(_letters, ONE_PERSON)))
    unseen = set()
    with workspace.db() as db:
        if replace:
            db.execute(delete(LinkRow))
        for a, b, same_person in links:
            ids = []
            for record in (a, b):
                db.add(row := record_row(db, record))
                db.flush()
                ids.append(row.id)
                if not db.scalar(select(SourceRow.id).filter_by(record_id=row.id).limit(1)):
                    unseen.add(record)
            db.merge(LinkRow(a_id=min(ids), b_id=max(ids), same_person=same_person))
        mark_stale(db)
        db.commit()
    return len(links), sorted(unseen)


def _letters(word: str) -> str:
    return "".join(filter(str.isalpha, word.lower())).rstrip("es")  # plurals too
