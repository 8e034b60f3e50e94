"""The CSV reports. `docs/reports.md` describes their columns."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, joinedload

from dejascan.adapters.schema import FingerprintRow, Format, PairRow, ScanRow, SourceRow
from dejascan.adapters.tables import write_table
from dejascan.models.words import Kind, Level, Status

from .cases import linked_cases, strongest_first
from .groups import Linkage
from .overview import write_overview
from .status import CHECKS
from .workspace import Workspace


@dataclass(frozen=True)
class Summary:
    folder: Path
    statuses: Counter[Status]
    reasons: Counter[tuple[Status, str]]
    checks: Counter[str]
    pairs: Counter[Kind]
    cases: Counter[Kind]


def write_reports(workspace: Workspace) -> Summary:
    folder = workspace.folder / "report"
    with workspace.db() as db:
        listed, linkage = _scans_with_checks(db), Linkage(db)
        scans = [scan for scan, _ in listed]
        pairs = sorted(linkage.pairs, key=lambda p: (not p.case_id, p.case_id or 0, p.a_id, p.b_id))
        _write(folder / "scans.csv", SCAN_COLUMNS, (_scan_row(workspace, *row) for row in listed))
        _write(folder / "pairs.csv", PAIR_COLUMNS, (_pair_row(pair, linkage) for pair in pairs))
        _write(folder / "cases.csv", CASE_COLUMNS, _case_rows(linkage))
        _write(folder / "groups.csv", "group dataset subject conflicts", _group_rows(linkage))
        summary = Summary(
            folder,
            Counter(scan.status for scan in scans),
            Counter((s.status, s.reason) for s in scans if s.status is not Status.CHECKED),
            Counter(check for _, checks in listed for check in checks),
            Counter(pair.kind for pair in pairs),
            Counter(case.kind for case in linkage.cases.values() if not case.rejected),
        )
        write_overview(workspace, db, linkage, summary, folder)
    return summary


def _scans_with_checks(db: Session) -> list[tuple[ScanRow, list[str]]]:
    query = select(ScanRow, *CHECKS.values()).join(SourceRow).outerjoin(FingerprintRow)
    query = query.options(contains_eager(ScanRow.source), joinedload(ScanRow.record))
    rows = db.execute(query.order_by(ScanRow.id))
    return [(scan, list(itertools.compress(CHECKS, got))) for scan, *got in rows]


def label_of(scan: ScanRow) -> str:
    received = scan.source.format is Format.RECEIVED
    return scan.source.label if received else scan.facts.get("file", scan.source.label)


def _level(a: ScanRow, b: ScanRow) -> Level:
    return Level.of(
        a.record.dataset == b.record.dataset, a.record is b.record, a.session == b.session
    )


def _write(path: Path, columns: str, rows: Iterator[Sequence[object]]) -> None:
    write_table(path, columns.split(), rows)


SCAN_COLUMNS = """scan_id scan dataset subject session part status reason checks sha256 modality
    shape spacing study_uid series_uid nifti"""


def _scan_row(workspace: Workspace, scan: ScanRow, checks: list[str]) -> Sequence[object]:
    shape, spacing = (
        "x".join(f"{n:g}" for n in scan.facts.get(k, ())) for k in ("shape", "spacing")
    )
    return (
        scan.id, label_of(scan), scan.record.dataset, scan.record.subject, scan.session,
        scan.part if scan.sha256 else "", scan.status, scan.reason, " ".join(checks),
        scan.sha256, scan.facts.get("modality"), shape, spacing, scan.study_uid, scan.series_uid,
        scan.nifti and f"{workspace.folder}/{scan.nifti}",
    )  # fmt: skip


PAIR_COLUMNS = """kind scan_a scan_id_a dataset_a subject_a scan_b scan_id_b dataset_b subject_b
    score level case status evidence routes"""


def _pair_row(pair: PairRow, linkage: Linkage) -> Sequence[object]:
    a, b = ((label_of(s), s.id, s.record.dataset, s.record.subject) for s in (pair.a, pair.b))
    case = linkage.cases.get(pair.case_id or 0)
    return (
        pair.kind, *a, *b, pair.score, _level(pair.a, pair.b), pair.case_id, case and case.status,
        pair.evidence, pair.routes,
    )  # fmt: skip


CASE_COLUMNS = "case kind score status person dataset subject pairs evidence linked_cases"


def _case_rows(linkage: Linkage) -> Iterator[Sequence[object]]:
    """One row for each record in a case."""
    links = linked_cases(linkage.pairs)
    for case_id, pairs in sorted(linkage.pairs_of.items()):
        case, evidence = linkage.cases[case_id], strongest_first(pairs)[0].evidence
        for record in case.records:
            yield (
                case.id, case.kind, case.score, case.status, "yes" if case.person else "no",
                record.dataset, record.subject, len(pairs), evidence, _spaced(links[case.id]),
            )  # fmt: skip


def _group_rows(linkage: Linkage) -> Iterator[Sequence[object]]:
    for number, group in enumerate(linkage.groups(), 1):
        yield from ((number, r.dataset, r.subject, _spaced(group.conflicts)) for r in group.records)


def _spaced(numbers: Iterable[int]) -> str:
    return " ".join(map(str, sorted(numbers)))
