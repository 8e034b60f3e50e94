"""Two people under one ID: sorts a record's well-measured heads by whom they show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import CASES_STALE, set_fact
from dejascan.adapters.db.schema import FingerprintRow, PairRow, ScanRow, VectorsRow
from dejascan.models.fingerprint import likeness
from dejascan.models.types import Kind, Verdict

from ..cases.components import DisjointSets
from ..store.scans import COMPARABLE, SCANS, Scan
from ..workers.jobs import run_each
from ..workers.verify import tell_apart
from ..workspace import Workspace
from .found_pairs import Findings

TOGETHER = 0.3  # embeddings this alike are taken for one person; strangers score 0.01 ± 0.05
COMPARED_WITH = 3  # each stray scan is compared with this many of the largest set's best
LISTED_SCANS = 12


def find_mixed(
    workspace: Workspace, db: Session, scans: Sequence[Scan], workers: Executor, findings: Findings
) -> None:
    """Judges each touched record afresh, since a new scan can join two sets into one."""
    touched = {scan.record_id for scan in scans if scan.well_measured}
    jobs = [
        ((a, b, sets), partial(tell_apart, a.stored(workspace), b.stored(workspace)))
        for heads in _heads_by_record(db, touched)
        for a, b, sets in _suspects(heads)
    ]
    for (a, b, sets), verdict in run_each(workers, jobs):
        if isinstance(verdict, Verdict):
            findings.add(a, b, replace(verdict, evidence=f"{verdict.evidence} {sets}"), ["record"])
        elif verdict:
            findings.failures |= dict.fromkeys(
                (a.id, b.id), f"comparing within its record: {verdict}"
            )
    in_touched = PairRow.a_id.in_(select(ScanRow.id).where(ScanRow.record_id.in_(touched)))
    earlier = delete(PairRow).filter_by(kind=Kind.MIXED_RECORD).where(in_touched)
    if db.execute(earlier.returning(PairRow.a_id)).all():
        set_fact(db, CASES_STALE, "yes")


def _heads_by_record(db: Session, record_ids: set[int]) -> list[list[tuple[Scan, bytes]]]:
    """With their embeddings, best fitted first."""
    query = SCANS.add_columns(VectorsRow.embedding).join(VectorsRow)
    query = query.where(COMPARABLE, FingerprintRow.well_measured, ~ScanRow.irregular)
    query = query.where(ScanRow.record_id.in_(record_ids))
    heads = defaultdict(list)
    for *columns, embedding in db.execute(
        query.order_by(FingerprintRow.head_fit.desc(), ScanRow.id)
    ):
        scan = Scan._make(columns)
        heads[scan.record_id].append((scan, embedding))
    return [own for own in heads.values() if len(own) > 1]


def _suspects(heads: list[tuple[Scan, bytes]]) -> Iterator[tuple[Scan, Scan, str]]:
    vectors = np.array([np.frombuffer(embedding, "<f4") for _, embedding in heads])
    sets: DisjointSets[int] = DisjointSets()
    for one, other in np.argwhere(likeness(vectors, vectors) >= TOGETHER).tolist():
        sets.join(one, other)
    people = [[heads[n][0] for n in sorted(members)] for members in sets.all()]
    main, *strays = sorted(people, key=lambda person: (-len(person), min(s.id for s in person)))
    for stray in strays:
        words = f"One person is in {_named(main)}, and another in {_named(stray)}."
        yield from ((a, b, words) for a in stray for b in main[:COMPARED_WITH])


def _named(scans: list[Scan]) -> str:
    ids = sorted(scan.id for scan in scans)
    more = f" and {len(ids) - LISTED_SCANS} more" if len(ids) > LISTED_SCANS else ""
    return f"scan{'s' * (len(ids) > 1)} {', '.join(map(str, ids[:LISTED_SCANS]))}{more}"
