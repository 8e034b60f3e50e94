"""A dataset's provenance profile, modelled on the DKFZ's MAP but not in its schema. Counts only."""

from collections import Counter, defaultdict
from importlib.metadata import version
from typing import Any

from sqlalchemy import select

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow, now
from dejascan.models.types import Kind, Status

from ..cases.groups import Linkage
from ..store.pairs import Pair
from ..store.scans import Scan
from ..workspace import Workspace
from .exchange import check_datasets

_CHANGES_FOLLOW = "The same acquisition: "


def provenance_profile(
    workspace: Workspace, dataset: str, sources: list[str], handling: str
) -> dict[str, Any]:
    """`sources` and `handling` are the curator's own words, as no audit can know them."""
    with workspace.db() as db:
        check_datasets(db, [dataset])
        query = select(ScanRow.status, ScanRow.record_id, ScanRow.facts, SourceRow.format)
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
                    if not (case and case.rejected):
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
            "modalities": Counter(scan.facts.get("modality") or "unknown" for scan in checked),
        },
        "overlaps": [_overlap(name, found) for name, found in sorted(overlaps.items())],
        "duplicate_handling": {"declared": handling, "cases": Counter(cases.values())},
    }


def _overlap(dataset: str, found: list[tuple[Scan, Pair]]) -> dict[str, Any]:
    pairs = {pair.ids: pair for _, pair in found}.values()
    changes = (
        p.evidence.partition(_CHANGES_FOLLOW)[2].partition(".")[0]
        for p in pairs
        if p.kind is Kind.COPY
    )
    return {
        "with": dataset,
        "records": len({scan.record_id for scan, _ in found}),
        "scans": len({scan.id for scan, _ in found}),
        "pairs": dict(sorted(Counter(pair.kind for pair in pairs).items())),
        "changes_seen": dict(
            sorted(Counter(word for words in changes for word in words.split(", ")).items())
        ),
    }
