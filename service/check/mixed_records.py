"""Sorts each record's scans by whom they show, which verifies visits or finds two people."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import ScanRow, SignatureRow
from dejascan.models.evidence import Evidence, People
from dejascan.models.identity import IdentityMethod
from dejascan.models.types import Matcher

from ..cases.components import DisjointSets
from ..store.scans import COMPARABLE, SCANS, Scan
from ..workers.jobs import run_each
from ..workers.verify import tell_apart
from ..workspace import Workspace
from .comparisons import Comparisons
from .verifier import is_match

COMPARED_WITH = 3  # each scan outside the largest set is compared with this many of larger sets


class _Member(NamedTuple):
    scan: Scan
    embedding: bytes
    quality: float
    able: bool  # to show that the record holds two people


def find_mixed(
    workspace: Workspace, db: Session, scans: Sequence[Scan], workers: Executor, found: Comparisons
) -> None:
    """Judges each of the scans' records afresh, since a new scan can join two sets into one."""
    touched = {scan.record_id for scan in scans}
    people: DisjointSets[Scan] = DisjointSets()
    for known in found.within_records(touched):
        if is_match(known.evidence) and not found.decider.is_outdated(known):
            people.join(known.a, known.b)
    suspects: dict[frozenset[int], tuple[Scan, Scan, IdentityMethod]] = {}
    able: set[int] = set()
    for method in (method for method in workspace.methods if method.can_prove_different):
        for members in _by_record(db, method, touched):
            able |= {member.scan.id for member in members if member.able}
            for a, b in _suspects(method, members, people):
                suspects.setdefault(frozenset((a.id, b.id)), (a, b, method))
    device = workspace.settings.compute.device
    jobs = (
        ((a, b), partial(tell_apart, a.files(workspace), b.files(workspace), method, device))
        for a, b, method in suspects.values()
        if not _is_settled(found, a, b)
    )
    for (a, b), result in run_each(workers, jobs):
        if isinstance(result, Exception):
            found.fail(a, b, result)
            found.fail(b, a, result)
        else:
            found.add_registration(a, b, [Matcher.RECORD], result)
    for a, b, _ in suspects.values():
        if is_match(found.between(a, b).evidence):
            people.join(a, b)

    for old in found.stored.values():
        if old.a.record_id == old.b.record_id in touched and Matcher.RECORD in old.matchers:
            found.add(old.a, old.b, Matcher.RECORD, people=None)
            if found.decider.is_outdated(old) and frozenset(old.ids) not in suspects:
                found.add_registration(old.a, old.b, (), Evidence())
    linked = _linked_visits(people)
    for a, b, _ in suspects.values():
        apart = people[a] is not people[b] and frozenset((a.visit, b.visit)) not in linked
        if apart and {a.id, b.id} <= able:
            main, stray = (tuple(sorted(scan.id for scan in people[own])) for own in (b, a))
            found.add(a, b, Matcher.RECORD, people=People(main, stray))
    _store_people(db, touched, people)


def _store_people(db: Session, record_ids: set[int], people: DisjointSets[Scan]) -> None:
    firsts = ((min(scan.id for scan in own), own) for own in people.all() if len(own) > 1)
    wanted = {scan.id: first for first, own in firsts for scan in own}
    stored = db.execute(select(ScanRow.id, ScanRow.person).where(ScanRow.record_id.in_(record_ids)))
    if rows := [{"id": n, "person": wanted.get(n)} for n, old in stored if old != wanted.get(n)]:
        db.execute(update(ScanRow), rows)


def _is_settled(found: Comparisons, a: Scan, b: Scan) -> bool:
    """Whether the stored evidence says all that comparing the two again would."""
    known = found.between(a, b)
    said = known.evidence.identity or is_match(known.evidence)
    return bool(said) and not found.decider.is_outdated(known)


def _by_record(db: Session, method: IdentityMethod, record_ids: set[int]) -> list[list[_Member]]:
    """The scans that the method applies to, for each record in which that could tell."""
    able = SignatureRow.well_measured & ~ScanRow.irregular
    query = SCANS.add_columns(SignatureRow.embedding, SignatureRow.quality, able).join(SignatureRow)
    query = query.where(COMPARABLE, SignatureRow.method == method.name)
    records = defaultdict(list)
    for *columns, embedding, quality, is_able in db.execute(
        query.where(ScanRow.record_id.in_(record_ids)).order_by(ScanRow.id)
    ):
        scan = Scan._make(columns)
        records[scan.record_id].append(_Member(scan, embedding, quality, bool(is_able)))
    return [own for own in records.values() if sum(m.able for m in own) > 1 or _revisited(own)]


def _revisited(members: list[_Member]) -> bool:
    return len({member.scan.session for member in members}) > 1


def _suspects(
    method: IdentityMethod, members: list[_Member], people: DisjointSets[Scan]
) -> Iterator[tuple[Scan, Scan]]:
    """Joins the scans that are surely alike, and pairs the others with the best of larger sets.

    A scan is held against its own visit first, as that may be all that shows a stray series. A
    poor scan cannot show two people, but it can still verify a visit.
    """
    affinities = method.affinities([member.embedding for member in members])
    for one, other in np.argwhere(affinities >= method.sure_affinity).tolist():
        people.join(members[one].scan, members[other].scan)
    ranks = [(-len(people[m.scan]), min(scan.id for scan in people[m.scan])) for m in members]
    revisited = _revisited(members)
    for n, stray in enumerate(members):
        rivals = [
            (other.able, other.scan.visit == stray.scan.visit, affinity + other.quality, other.scan)
            for other, affinity, rank in zip(members, affinities[n], ranks, strict=True)
            if rank < ranks[n] and (revisited or (stray.able and other.able))
        ]
        for *_, scan in sorted(rivals, key=lambda rival: rival[:3])[-COMPARED_WITH:]:
            yield stray.scan, scan


def _linked_visits(people: DisjointSets[Scan]) -> set[frozenset[tuple[int, str]]]:
    """Each two visits that some of their scans show to be one person's. That settles it for all."""
    return {
        frozenset(visits)
        for person in people.all()
        for visits in itertools.combinations({scan.visit for scan in person if scan.session}, 2)
    }
