"""A workspace's aligned heads, with whom each is known to show, for training and evaluation."""

from dataclasses import dataclass

from dejascan.adapters.db.schema import FingerprintRow, ScanRow
from dejascan.models.head.method import HeadMri
from dejascan.models.types import STANDING, Kind, Record, Status

from ..cases.groups import Linkage
from ..store.scans import has_signature, load_scans
from ..workers.scan_files import ScanFiles
from ..workspace import Workspace


@dataclass(frozen=True)
class KnownHead:
    scan: ScanFiles
    record: Record
    family: Record  # the first of all records that any case or link joins to this one


def known_heads(workspace: Workspace) -> list[KnownHead]:
    """Lists the checked heads with their records.

    It leaves out repeats of one image, which flatter any method, and records that may be mixed.
    """
    with workspace.db() as db:
        linkage = Linkage(db)
        families = linkage.inseparable(undecided=True, relatives=True)
        standing = (
            pairs for n, pairs in linkage.pairs_of.items() if linkage.cases[n].status in STANDING
        )
        mixed = {pairs[0].a.record_id for pairs in standing if pairs[0].kind is Kind.MIXED_RECORD}
        copies = {pair.b.id for pair in linkage.pairs if pair.kind is Kind.COPY}
        aligned = has_signature(HeadMri.name) & FingerprintRow.anatomy
        heads: dict[str, KnownHead] = {}
        for scan in load_scans(db, ScanRow.status == Status.CHECKED, aligned):
            if scan.record_id not in mixed and scan.id not in copies:
                head = KnownHead(scan.files(workspace), scan.record, min(families[scan.record]))
                heads.setdefault(scan.ranks, head)
    return sorted(heads.values(), key=lambda head: (head.record, head.scan.key))
