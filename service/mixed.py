"""Two people under one ID: sorts a record's well-measured heads by whom they show."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session, contains_eager

from dejascan.adapters.schema import FingerprintRow, PairRow, ScanRow
from dejascan.adapters.workers import as_finished
from dejascan.models.fingerprint import mirrored
from dejascan.models.words import Kind, Verdict

from .clusters import Sets
from .findings import COMPARABLE, Findings, stored
from .ingest import AHEAD, result_of
from .matching import contrast
from .workspace import Workspace

TOGETHER = 0.3  # embeddings this alike are taken for one person; strangers score 0.01 ± 0.05
COMPARED_WITH = 3  # each stray scan is compared with this many of the largest set's best
LISTED_SCANS = 12


def find_mixed(
    workspace: Workspace,
    db: Session,
    scans: Sequence[ScanRow],
    workers: Executor,
    findings: Findings,
) -> None:
    """Judges each touched record afresh, since a new scan can join two sets into one."""
    touched = sorted({s.record_id for s in scans if s.fingerprint and s.fingerprint.well_measured})
    suspects = [suspect for record_id in touched for suspect in _suspects(db, record_id)]
    jobs = [
        ((a, b, sets), partial(contrast, stored(workspace, a), stored(workspace, b)))
        for a, b, sets in suspects
    ]
    for (a, b, sets), outcome in as_finished(jobs, workers, AHEAD):
        verdict = result_of(outcome)
        if isinstance(verdict, Verdict):
            findings.add(a, b, replace(verdict, evidence=f"{verdict.evidence} {sets}"), ["record"])
        elif verdict:
            findings.failures |= dict.fromkeys(
                (a.id, b.id), f"comparing within its record: {verdict}"
            )
    in_touched = select(ScanRow.id).where(ScanRow.record_id.in_(touched))
    db.execute(
        delete(PairRow).filter_by(kind=Kind.MIXED_RECORD).where(PairRow.a_id.in_(in_touched))
    )


def _suspects(db: Session, record_id: int) -> Iterator[tuple[ScanRow, ScanRow, str]]:
    query = (
        select(ScanRow, FingerprintRow.embedding)
        .filter_by(record_id=record_id)
        .join(ScanRow.fingerprint)
    )
    query = query.options(contains_eager(ScanRow.fingerprint))
    query = query.where(COMPARABLE, FingerprintRow.well_measured, ~ScanRow.irregular)
    rows = db.execute(query.order_by(FingerprintRow.head_fit.desc(), ScanRow.id)).all()
    if len(rows) < 2:
        return
    vectors = np.array([np.frombuffer(embedding or b"", "<f4") for _, embedding in rows])
    alike = np.maximum(vectors @ vectors.T, vectors @ mirrored(vectors).T) >= TOGETHER
    sets: Sets[int] = Sets()
    for one, other in np.argwhere(alike).tolist():
        sets.join(one, other)
    people = [[rows[n][0] for n in sorted(members)] for members in sets.all()]
    main, *strays = sorted(people, key=lambda person: (-len(person), min(s.id for s in person)))
    for stray in strays:
        words = f"One person is in {_named(main)}, and another in {_named(stray)}."
        yield from ((a, b, words) for a in stray for b in main[:COMPARED_WITH])


def _named(scans: list[ScanRow]) -> str:
    ids = sorted(scan.id for scan in scans)
    more = f" and {len(ids) - LISTED_SCANS} more" if len(ids) > LISTED_SCANS else ""
    return f"scan{'s' * (len(ids) > 1)} {', '.join(map(str, ids[:LISTED_SCANS]))}{more}"
