"""Two people under one ID: sorts a record's well-measured scans by whom they show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, ScanRow, SignatureRow
from dejascan.models.evidence import Evidence, People
from dejascan.models.identity import IdentityMethod
from dejascan.models.types import Matcher

from ..cases.components import DisjointSets
from ..store.scans import COMPARABLE, SCANS, Scan
from ..workers.jobs import run_each
from ..workers.verify import tell_apart
from ..workspace import Workspace
from .comparisons import Comparisons

COMPARED_WITH = 3  # each stray scan is compared with this many of the largest set's best

Embedded = list[tuple[Scan, bytes]]


def find_mixed(
    workspace: Workspace, db: Session, scans: Sequence[Scan], workers: Executor, found: Comparisons
) -> None:
    """Judges each of the scans' records afresh, since a new scan can join two sets into one."""
    touched = {scan.record_id for scan in scans}
    suspects = {
        frozenset((a.id, b.id)): (a, b, people)
        for method in workspace.methods
        if method.can_prove_different
        for record in _by_record(db, method, touched)
        for a, b, people in _suspects(method, record)
    }
    for old in found.stored.values():
        judged = {old.a.record_id, old.b.record_id} <= touched
        if old.evidence.people and judged and frozenset(old.ids) not in suspects:
            found.add_registration(old.a, old.b, (), Evidence())
            found.add(old.a, old.b, Matcher.RECORD, people=None)
    jobs = (
        ((a, b, people), partial(tell_apart, a.files(workspace), b.files(workspace)))
        for a, b, people in suspects.values()
    )
    for (a, b, people), result in run_each(workers, jobs):
        if isinstance(result, Exception):
            found.fail(a, b, result)
            found.fail(b, a, result)
        else:
            found.add_registration(a, b, (), result)
            found.add(a, b, Matcher.RECORD, people=people)


def _by_record(db: Session, method: IdentityMethod, record_ids: set[int]) -> list[Embedded]:
    """The method's well-measured scans with their embeddings, best first, if there are several."""
    query = SCANS.add_columns(SignatureRow.embedding).join(SignatureRow)
    query = query.where(COMPARABLE, FingerprintRow.well_measured, ~ScanRow.irregular)
    query = query.where(SignatureRow.method == method.name, ScanRow.record_id.in_(record_ids))
    records = defaultdict(list)
    for *columns, embedding in db.execute(query.order_by(SignatureRow.quality.desc(), ScanRow.id)):
        scan = Scan._make(columns)
        records[scan.record_id].append((scan, embedding))
    return [own for own in records.values() if len(own) > 1]


def _suspects(method: IdentityMethod, record: Embedded) -> Iterator[tuple[Scan, Scan, People]]:
    """Each scan outside the largest set of alike scans, with the best scans of that set."""
    vectors = np.array([np.frombuffer(embedding, "<f4") for _, embedding in record])
    sets: DisjointSets[int] = DisjointSets()
    together = method.similarity(vectors, vectors) >= method.together_cosine
    for one, other in np.argwhere(together).tolist():
        sets.join(one, other)
    people = [[record[n][0] for n in sorted(members)] for members in sets.all()]
    main, *strays = sorted(people, key=lambda person: (-len(person), min(s.id for s in person)))
    for stray in strays:
        ids = People(*(tuple(sorted(scan.id for scan in person)) for person in (main, stray)))
        yield from ((a, b, ids) for a in stray for b in main[:COMPARED_WITH])
