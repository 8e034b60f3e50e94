"""The CSV reports. `docs/reports.md` describes their columns."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.formats.csv_files import write_table
from dejascan.models.types import STANDING, Format, Kind, Status

from ..cases.gather import linked_cases
from ..cases.groups import Linkage
from ..cases.sentences import describe_pair
from ..store.pairs import Pair, strongest_first
from ..store.scans import CHECKS
from ..workspace import Workspace
from .html import write_overview


@dataclass(frozen=True)
class Summary:
    folder: Path
    pairs: Counter[Kind]
    cases: Counter[Kind]
    statuses: Counter[Status] = field(default_factory=Counter)
    reasons: Counter[tuple[Status, str]] = field(default_factory=Counter)
    checks: Counter[str] = field(default_factory=Counter)


def write_reports(workspace: Workspace) -> Summary:
    folder = workspace.folder / "report"
    with workspace.db() as db:
        linkage = Linkage(db)
        pairs = sorted(linkage.pairs, key=lambda p: (not p.case_id, p.case_id or 0, p.ids))
        standing = (case for case in linkage.cases.values() if case.status in STANDING)
        summary = Summary(folder, Counter(p.kind for p in pairs), Counter(c.kind for c in standing))
        _write(folder / "scans.csv", SCAN_COLUMNS, _scan_rows(workspace, db, summary))
        _write(folder / "pairs.csv", PAIR_COLUMNS, (_pair_row(pair, linkage) for pair in pairs))
        _write(folder / "cases.csv", CASE_COLUMNS, _case_rows(linkage))
        _write(folder / "groups.csv", "group dataset subject conflicts", _group_rows(linkage))
        write_overview(workspace, db, linkage, summary, folder)
    return summary


def _write(path: Path, columns: str, rows: Iterator[Sequence[object]]) -> None:
    write_table(path, columns.split(), rows)


SCAN_COLUMNS = """scan_id scan dataset subject session part status reason checks sha256 modality
    shape spacing study_uid series_uid nifti"""


def _scan_rows(workspace: Workspace, db: Session, summary: Summary) -> Iterator[Sequence[object]]:
    """Counts them into the summary on the way."""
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
            scan.nifti and f"{workspace.folder}/{scan.nifti}",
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


CASE_COLUMNS = "case kind score status person dataset subject pairs evidence linked_cases"


def _case_rows(linkage: Linkage) -> Iterator[Sequence[object]]:
    """One row for each record in a case."""
    links = linked_cases(linkage.pairs)
    for case_id, pairs in sorted(linkage.pairs_of.items()):
        case, evidence = linkage.cases[case_id], describe_pair(strongest_first(pairs)[0])
        for record in linkage.records_of(case_id):
            yield (
                case.id, case.kind, case.score, case.status, "yes" if case.person else "no",
                record.dataset, record.subject, len(pairs), evidence, _spaced(links[case.id]),
            )  # fmt: skip


def _group_rows(linkage: Linkage) -> Iterator[Sequence[object]]:
    for number, group in enumerate(linkage.groups(), 1):
        yield from ((number, r.dataset, r.subject, _spaced(group.conflicts)) for r in group.records)


def _spaced(numbers: Iterable[int]) -> str:
    return " ".join(map(str, sorted(numbers)))
