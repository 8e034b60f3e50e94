"""The CSV reports. `docs/reports.md` describes their columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, joinedload

from dejascan.adapters.schema import CaseRow, Format, PairRow, ScanRow, SourceRow, Work
from dejascan.adapters.tables import write_table
from dejascan.models.words import Kind, Level, Status, level_of

from .cases import WITH_SCANS, linked_cases, strongest_first
from .groups import find_groups
from .workspace import Workspace

LEAST_KEYPOINTS = 12  # with fewer, a scan is not said to have had the keypoint check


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
        scans = all_scans(db)
        pairs = db.scalars(
            select(PairRow)
            .options(*WITH_SCANS)
            .order_by(PairRow.case_id, PairRow.a_id, PairRow.b_id)
        ).all()
        cases = db.scalars(select(CaseRow).filter_by(live=True).order_by(CaseRow.id)).all()
        _write(folder / "scans.csv", SCAN_COLUMNS, (_scan_row(workspace, scan) for scan in scans))
        _write(folder / "pairs.csv", PAIR_COLUMNS, map(_pair_row, pairs))
        _write(folder / "cases.csv", CASE_COLUMNS, _case_rows(cases, pairs))
        groups = enumerate(find_groups(cases, pairs), 1)
        members = ((n, record.dataset, record.subject) for n, group in groups for record in group)
        _write(folder / "groups.csv", "group dataset subject", members)
        return Summary(
            folder,
            Counter(scan.status for scan in scans),
            Counter((s.status, s.reason) for s in scans if s.status is not Status.CHECKED),
            Counter(check for scan in scans for check in checks_of(scan)),
            Counter(pair.kind for pair in pairs),
            Counter(case.kind for case in cases),
        )


def all_scans(db: Session) -> Sequence[ScanRow]:
    query = select(ScanRow).join(SourceRow).order_by(ScanRow.id)
    related = (
        contains_eager(ScanRow.source),
        joinedload(ScanRow.record),
        joinedload(ScanRow.fingerprint),
    )
    return db.scalars(query.options(*related)).all()


def checks_of(scan: ScanRow) -> list[str]:
    """The checks that the scan got."""
    if not scan.ranks or scan.status in (Status.SKIPPED, Status.PENDING):
        return []
    fingerprint = scan.fingerprint
    if scan.status is Status.FAILED or not fingerprint or fingerprint.work is not Work.DONE:
        return ["exact"]
    got = {
        "exact": True,
        "copy_code": True,
        "keypoints": fingerprint.keypoints >= LEAST_KEYPOINTS,
        "head": fingerprint.head_fit is not None,
        "mixed_record": fingerprint.well_measured and not scan.facts.get("irregular"),
    }
    return [name for name, done in got.items() if done]


def label_of(scan: ScanRow) -> str:
    received = scan.source.format is Format.RECEIVED
    return scan.source.label if received else scan.facts.get("file", scan.source.label)


def level(pair: PairRow) -> Level:
    return level_of(pair.a.record.record, pair.a.session, pair.b.record.record, pair.b.session)


def _write(path: Path, columns: str, rows: Iterator[Sequence[object]]) -> None:
    write_table(path, columns.split(), rows)


SCAN_COLUMNS = """scan_id scan dataset subject session part status reason checks sha256 modality
    shape spacing study_uid series_uid nifti"""


def _scan_row(workspace: Workspace, scan: ScanRow) -> Sequence[object]:
    shape, spacing = (
        "x".join(f"{n:g}" for n in scan.facts.get(k, ())) for k in ("shape", "spacing")
    )
    return (
        scan.id, label_of(scan), scan.record.dataset, scan.record.subject, scan.session,
        scan.part if scan.sha256 else "", scan.status, scan.reason, " ".join(checks_of(scan)),
        scan.sha256, scan.facts.get("modality"), shape, spacing, scan.study_uid, scan.series_uid,
        scan.nifti and f"{workspace.folder}/{scan.nifti}",
    )  # fmt: skip


PAIR_COLUMNS = """kind scan_a scan_id_a dataset_a subject_a scan_b scan_id_b dataset_b subject_b
    score level case evidence routes"""


def _pair_row(pair: PairRow) -> Sequence[object]:
    a, b = ((label_of(s), s.id, s.record.dataset, s.record.subject) for s in (pair.a, pair.b))
    return (pair.kind, *a, *b, pair.score, level(pair), pair.case_id, pair.evidence, pair.routes)


CASE_COLUMNS = "case kind score person dataset subject pairs evidence linked_cases"


def _case_rows(cases: Sequence[CaseRow], pairs: Sequence[PairRow]) -> Iterator[Sequence[object]]:
    """One row for each record in a case."""
    by_case, links = defaultdict(list), linked_cases(pairs)
    for pair in pairs:
        by_case[pair.case_id].append(pair)
    for case in cases:
        own = strongest_first(by_case[case.id])
        linked = " ".join(map(str, sorted(links[case.id])))
        for record in sorted({scan.record.record for pair in own for scan in (pair.a, pair.b)}):
            yield (
                case.id, case.kind, case.score, "yes" if case.person else "no", record.dataset,
                record.subject, len(own), own[0].evidence, linked,
            )  # fmt: skip
