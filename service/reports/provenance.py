"""A dataset's provenance profile, modelled on the DKFZ's MAP but not in its schema. Counts only."""

from collections import Counter, defaultdict
from importlib.metadata import version
from typing import Any

from sqlalchemy import select

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow, now
from dejascan.models.types import REJECTED, Kind, Status

from ..cases.groups import Linkage
from ..cases.sentences import changes_seen
from ..store.pairs import Pair
from ..store.scans import Scan
from ..workspace import Workspace
from .exchange import check_datasets


def provenance_profile(
    workspace: Workspace, dataset: str, sources: list[str], handling: str
) -> dict[str, Any]:
    """Counts a dataset's scans, overlaps and decisions.

    `sources` and `handling` are the curator's own words, as no audit can know them.
    """
    with workspace.db() as db:
        check_datasets(db, [dataset])
        query = select(ScanRow.status, ScanRow.record_id, ScanRow.attributes, SourceRow.format)
        scans = db.execute(
            query.join(ScanRow.source).join(ScanRow.record).where(RecordRow.dataset == dataset)
        ).all()
        linkage = Linkage(db)
        overlaps: dict[str, list[tuple[Scan, Pair]]] = defaultdict(list)
        cases = {}
        for pair in linkage.pairs:
            case = linkage.cases.get(pair.case_id or 0)
            for own, other in ((pair.a, pair.b), (pair.b, pair.a)):
                if own.dataset == dataset:
                    if case:
                        cases[case.id] = case.status
                    if not (case and case.status in REJECTED):
                        overlaps[other.dataset].append((own, pair))
    checked = [scan for scan in scans if scan.status is Status.CHECKED]
    return {
        "dataset": dataset,
        "made_by": f"dejascan {version('dejascan')}",
        "made_on": f"{now():%Y-%m-%d}",
        "sources": {
            "declared": sources,
            "records": len({scan.record_id for scan in checked}),
            "scans": Counter(scan.status for scan in scans),
            "formats": Counter(scan.format for scan in checked),
            "modalities": Counter(scan.attributes.modality or "unknown" for scan in checked),
        },
        "overlaps": [_overlap(name, found) for name, found in sorted(overlaps.items())],
        "duplicate_handling": {"declared": handling, "cases": Counter(cases.values())},
    }


def _overlap(dataset: str, found: list[tuple[Scan, Pair]]) -> dict[str, Any]:
    pairs = {pair.ids: pair for _, pair in found}.values()
    changes = Counter(seen for p in pairs if p.kind is Kind.COPY for seen in changes_seen(p))
    return {
        "with": dataset,
        "records": len({scan.record_id for scan, _ in found}),
        "scans": len({scan.id for scan, _ in found}),
        "pairs": dict(sorted(Counter(pair.kind for pair in pairs).items())),
        "changes_seen": dict(sorted(changes.items())),
    }
