"""The keep list: one copy of each acquisition. It removes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import select

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.formats.layouts import LABEL_MAP
from dejascan.models.types import Format, Kind, Status

from ..cases.coverage import standing_pairs
from ..cases.groups import Linkage
from ..store.pairs import Pair
from ..workers.jobs import run_each
from ..workers.verify import prefer
from ..workspace import Workspace


class Kept(NamedTuple):
    """A row of the list. A file or series is kept if any scan in it is."""

    scan: str
    keep: str
    duplicate_of: str
    dataset: str
    subject: str
    checked: str
    reason: str


def keep_list(workspace: Workspace, workers: Executor) -> list[Kept]:
    with workspace.db() as db:
        linkage = Linkage(db)
        columns = ScanRow.id, ScanRow.source_id, ScanRow.status, ScanRow.reason, ScanRow.repeat_of
        query = select(*columns, ScanRow.derived, SourceRow.label, SourceRow.format)
        query = query.add_columns(RecordRow.dataset, RecordRow.subject).select_from(ScanRow)
        rows = db.execute(query.join(ScanRow.source).join(ScanRow.record).order_by(ScanRow.id))
        scans = {scan.id: scan for scan in rows}
    copies = [
        pair
        for pair in linkage.pairs
        if pair.one_acquisition and standing_pairs(linkage.cases.get(pair.case_id or 0), [pair])
    ]
    dropped = _dropped(scans, copies, _wins(workspace, workers, copies))
    dropped |= {
        n: dropped.get(s.repeat_of, s.repeat_of) for n, s in scans.items() if s.repeat_of in scans
    }
    return list(_rows(scans, dropped))


def _wins(workspace: Workspace, workers: Executor, copies: list[Pair]) -> Counter[str]:
    """For each digest, how many other copies it beats, less those that beat it."""
    altered = {(p.a.sha256, p.b.sha256): p for p in copies if p.kind is not Kind.EXACT}
    jobs = (
        (key, partial(prefer, p.a.files(workspace), p.b.files(workspace), p.evidence))
        for key, p in altered.items()
        if p.a.measured and p.b.measured
    )
    outcomes = {}
    for (a, b), result in run_each(workers, jobs):
        if not isinstance(result, Exception):
            outcomes[min(a, b), max(a, b)] = result if a < b else -result
    wins: Counter[str] = Counter()
    for (a, b), result in outcomes.items():
        wins[a] += result
        wins[b] -= result
    return wins


def _dropped(scans: dict[int, Any], copies: list[Pair], wins: Counter[str]) -> dict[int, int]:
    """Maps each scan that goes to one that stays, and that it was itself found to be a copy of."""
    digests = {scan.id: scan.sha256 for pair in copies for scan in pair.scans if scan.id in scans}
    sizes = Counter(scan.source_id for scan in scans.values() if scan.status is Status.CHECKED)

    def merit(n: int) -> tuple[object, ...]:
        scan = scans[n]
        return (
            -sizes[scan.source_id],
            -wins[digests[n]],
            scan.derived,
            scan.format is Format.FILE,
            scan.label,
            n,
        )

    paired = defaultdict(set)
    for pair in copies:
        paired[pair.a.id].add(pair.b.id)
        paired[pair.b.id].add(pair.a.id)
    kept: dict[str, int] = {}  # by digest
    gone: dict[str, int] = {}  # by digest, the scan that is kept in its place
    dropped: dict[int, int] = {}
    for n in sorted(digests, key=merit):
        # By digests, as of very many identical scans each is paired only with the first.
        originals = [kept[digests[k]] for k in paired[n] if digests.get(k) in kept]
        if digests[n] in gone or originals:
            dropped[n] = gone.get(digests[n]) or min(originals, key=merit)
            gone[digests[n]] = dropped[n]
        else:
            kept[digests[n]] = n
    return dropped


def _rows(scans: dict[int, Any], dropped: dict[int, int]) -> Iterator[Kept]:
    sources, records = defaultdict(list), defaultdict(set)
    for scan in scans.values():
        if scan.status is not Status.SKIPPED or scan.id in dropped:
            sources[scan.source_id].append(scan)
            records[scan.dataset, scan.subject].add(scan.id in dropped)
    for scan in scans.values():
        if scan.reason == LABEL_MAP and scan.source_id not in sources:
            keep = "no" if records[scan.dataset, scan.subject] == {True} else "yes"
            yield Kept(
                scan.label, keep, "", scan.dataset, scan.subject, "", "a label map follows its case"
            )
        elif (own := sources.get(scan.source_id)) and scan is own[0]:
            record = scan.dataset, scan.subject
            if failed := [s for s in own if s.status in (Status.FAILED, Status.PENDING)]:
                yield Kept(scan.label, "yes", "", *record, "no", failed[0].reason or "it waits")
            elif all(s.id in dropped for s in own):
                better = scans[dropped[scan.id]]
                why = f"a copy of a scan of {better.dataset}/{better.subject}"
                yield Kept(scan.label, "no", better.label, *record, "yes", why)
            else:
                yield Kept(scan.label, "yes", "", *record, "yes", "")
