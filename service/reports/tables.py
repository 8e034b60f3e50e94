"""The CSV reports. `docs/reports.md` describes their columns."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.formats.csv_files import spaced, write_table
from dejascan.models.types import STANDING, Format, Status

from ..cases.completeness import Completeness
from ..cases.coverage import standing_pairs
from ..cases.gather import linked_cases
from ..cases.groups import Linkage
from ..cases.sentences import describe_pair
from ..cases.visits import NOT_CHECKED, Visit, load_visits
from ..review.accounts import OWNER
from ..store.pairs import Pair, strongest_first
from ..store.scans import CHECKS
from ..workspace import Workspace
from .html import write_overview
from .lists import WORKLIST_COLUMNS, worklist_rows
from .summary import Summary

Table = tuple[str, Iterable[Sequence[object]]]  # its columns, and its rows


def write_reports(workspace: Workspace) -> Summary:
    folder = workspace.folder / "report"
    with workspace.db() as db:
        linkage, visits = Linkage(db), load_visits(db)
        standing = (case for case in linkage.cases.values() if case.status in STANDING)
        pairs, cases = Counter(p.kind for p in linkage.pairs), Counter(c.kind for c in standing)
        summary = Summary(folder, pairs, cases, unchecked=Completeness(db).unchecked())
        summary.identities.update(visit.judged.identity for visit in visits)
        for name, (columns, rows) in _tables(workspace, db, linkage, visits, summary).items():
            write_table(folder / f"{name}.csv", columns.split(), rows)
        write_overview(workspace, db, linkage, summary, folder)
    return summary


def as_dicts(workspace: Workspace, name: str) -> list[dict[str, object]]:
    """The rows of one report as things stand, with plain texts and numbers."""
    with workspace.db() as db:
        visits = load_visits(db) if name == "scans" else []
        unused = Summary(workspace.folder, Counter(), Counter())
        columns, rows = _tables(workspace, db, Linkage(db), visits, unused)[name]
        plain = ([str(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        return [dict(zip(columns.split(), row, strict=True)) for row in plain]


def _tables(
    workspace: Workspace, db: Session, linkage: Linkage, visits: list[Visit], summary: Summary
) -> dict[str, Table]:
    """No row is made until it is asked for."""
    pairs = sorted(linkage.pairs, key=lambda p: (not p.case_id, p.case_id or 0, p.ids))
    return {
        "scans": (SCAN_COLUMNS, _scan_rows(workspace, db, summary, visits)),
        "visits": (VISIT_COLUMNS, _visit_rows(visits, linkage)),
        "worklist": (WORKLIST_COLUMNS, worklist_rows(db, OWNER)),
        "pairs": (PAIR_COLUMNS, (_pair_row(pair, linkage) for pair in pairs)),
        "cases": (CASE_COLUMNS, _case_rows(linkage)),
        "groups": ("group dataset subject conflicts", _group_rows(linkage)),
    }


SCAN_COLUMNS = """scan_id scan dataset subject session part status reason checks sha256 modality
    shape spacing study_uid series_uid nifti identity identity_reason"""


def _scan_rows(
    workspace: Workspace, db: Session, summary: Summary, visits: list[Visit]
) -> Iterator[Sequence[object]]:
    """Counts them into the summary on the way."""
    judged = {scan_id: own for visit in visits for scan_id, own in visit.scans.items()}
    query = select(
        *(ScanRow.id, SourceRow.label, SourceRow.format, RecordRow.dataset, RecordRow.subject),
        *(ScanRow.session, ScanRow.part, ScanRow.status, ScanRow.reason, ScanRow.sha256),
        *(
            ScanRow.attributes,
            ScanRow.study_uid,
            ScanRow.series_uid,
            ScanRow.nifti,
            *CHECKS.values(),
        ),
    )
    query = query.join(ScanRow.source).join(ScanRow.record).outerjoin(ScanRow.fingerprint)
    for scan in db.connection().execute(query.order_by(ScanRow.id)):
        shown, checks = scan.attributes, list(itertools.compress(CHECKS, scan[-len(CHECKS) :]))
        summary.statuses[scan.status] += 1
        summary.checks.update(checks)
        if scan.status is not Status.CHECKED:
            summary.reasons[scan.status, scan.reason] += 1
        label = scan.label if scan.format is Format.RECEIVED else shown.file or scan.label
        shape, spacing = (
            "x".join(f"{n:g}" for n in sizes) for sizes in (shown.shape, shown.spacing)
        )
        yield (
            scan.id, label, scan.dataset, scan.subject, scan.session,
            scan.part if scan.sha256 else "", scan.status, scan.reason, " ".join(checks),
            scan.sha256, shown.modality, shape, spacing, scan.study_uid, scan.series_uid,
            scan.nifti and f"{workspace.folder}/{scan.nifti}", *judged.get(scan.id, NOT_CHECKED),
        )  # fmt: skip


VISIT_COLUMNS = "dataset subject session date identity reason scans cases"


def _visit_rows(visits: list[Visit], linkage: Linkage) -> Iterator[Sequence[object]]:
    cases = defaultdict(set)
    for case_id, pairs in linkage.pairs_of.items():
        for pair in standing_pairs(linkage.cases[case_id], pairs):
            for scan in pair.scans:
                cases[scan.visit].add(case_id)
    for visit in visits:
        yield (
            visit.record.dataset, visit.record.subject, visit.session, visit.date, *visit.judged,
            spaced(visit.scans), spaced(cases.get((visit.record_id, visit.session), ())),
        )  # fmt: skip


PAIR_COLUMNS = """kind scan_a scan_id_a dataset_a subject_a scan_b scan_id_b dataset_b subject_b
    score level case status evidence routes"""


def _pair_row(pair: Pair, linkage: Linkage) -> Sequence[object]:
    a, b = ((scan.label, scan.id, scan.dataset, scan.subject) for scan in pair.scans)
    case = linkage.cases.get(pair.case_id or 0)
    return (
        pair.kind, *a, *b, pair.score, pair.level, pair.case_id, case and case.status,
        describe_pair(pair), " ".join(pair.matchers),
    )  # fmt: skip


CASE_COLUMNS = (
    "case kind score status person dataset subject pairs evidence linked_cases topic stray"
)


def _case_rows(linkage: Linkage) -> Iterator[Sequence[object]]:
    """One row for each record in a case."""
    links = linked_cases(linkage.pairs)
    for case_id, pairs in sorted(linkage.pairs_of.items()):
        case, evidence = linkage.cases[case_id], describe_pair(strongest_first(pairs)[0])
        for record in linkage.records_of(case_id):
            yield (
                case.id, case.kind, case.score, case.status, "yes" if case.person else "no",
                record.dataset, record.subject, len(pairs), evidence, spaced(links[case.id]),
                case.topic, spaced(case.stray.scans if case.stray and case.stray.certain else ()),
            )  # fmt: skip


def _group_rows(linkage: Linkage) -> Iterator[Sequence[object]]:
    for number, group in enumerate(linkage.groups(), 1):
        yield from ((number, r.dataset, r.subject, spaced(group.conflicts)) for r in group.records)
