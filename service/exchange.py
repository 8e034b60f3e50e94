"""Between sites: digests and copy codes, without images, IDs or anything biometric."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from dejascan.adapters.errors import UserError
from dejascan.adapters.index import nearest_codes
from dejascan.adapters.schema import FingerprintRow, RecordRow, ScanRow
from dejascan.adapters.tables import read_table, write_table
from dejascan.models.copy_code import CODE_BITS, MOST_DIFFERING_BITS

from .findings import COMPARABLE
from .reports import label_of
from .workspace import Workspace

FORMAT = "dejascan-1"  # changes if the digests or the copy code ever do
COLUMNS = ("format", "sha256", "ranks")
MATCH_COLUMNS = ("match", "scan_id", "scan", "dataset", "subject", "their_sha256", "differing_bits")


def export_codes(workspace: Workspace, path: Path, datasets: Sequence[str]) -> int:
    """Rows are in the order of their digests, which tells nothing of who belongs to whom."""
    with workspace.db() as db:
        rows = {(FORMAT, s.sha256, s.ranks, code.hex()) for s, code in _own(db, datasets)}
    write_table(path, (*COLUMNS, "copy_code"), sorted(rows))
    return len(rows)


def check_codes(workspace: Workspace, path: Path, out: Path) -> Counter[str]:
    """A match by code alone is a hint: stripped brains of strangers have alike codes too."""
    by_values, by_ranks, codes = set(), {}, {}
    for line, row in read_table(path, COLUMNS, ("copy_code",)):
        if row["format"].lower() != FORMAT:
            raise UserError(f"{path}, line {line}: format {row['format']} is not {FORMAT}.")
        try:
            values, ranks, code = (
                bytes.fromhex(row[name]) for name in ("sha256", "ranks", "copy_code")
            )
            if (len(values), len(ranks)) != (32, 32) or len(code) not in (0, CODE_BITS // 8):
                raise ValueError
        except ValueError:
            raise UserError(
                f"{path}, line {line}: a digest or code is damaged. Ask for the file again."
            ) from None
        by_values.add(values.hex())
        by_ranks[ranks.hex()] = values.hex()
        if code:
            codes[code] = values.hex()
    matches: list[tuple] = []
    with workspace.db() as db:
        own, theirs = _own(db, ()), list(codes)
        coded = [code for _, code in own if code]
        nearest = dict(zip(coded, nearest_codes(coded, theirs), strict=False))
        for scan, code in own:
            which, bits = nearest.get(code, (0, CODE_BITS))
            match: tuple[str, str | None, int | None]
            if scan.sha256 in by_values:
                match = "exact", scan.sha256, None
            elif scan.ranks in by_ranks:
                match = "copy", by_ranks[scan.ranks], None
            elif bits <= MOST_DIFFERING_BITS:
                match = "hint", codes[theirs[which]], bits
            else:
                continue
            matches.append(
                (
                    match[0],
                    scan.id,
                    label_of(scan),
                    scan.record.dataset,
                    scan.record.subject,
                    *match[1:],
                )
            )
    write_table(out, MATCH_COLUMNS, matches)
    return Counter(row[0] for row in matches)


def check_datasets(db: Session, datasets: Sequence[str]) -> None:
    known = sorted(db.scalars(select(RecordRow.dataset).distinct()))
    if unknown := [name for name in datasets if name not in known]:
        raise UserError(f"There is no dataset {unknown[0]}. There are: {', '.join(known[:20])}.")


def _own(db: Session, datasets: Sequence[str]) -> list[tuple[ScanRow, bytes]]:
    check_datasets(db, datasets)
    query = select(ScanRow, FingerprintRow.code).outerjoin(ScanRow.fingerprint).where(COMPARABLE)
    if datasets:
        query = query.join(ScanRow.record).where(RecordRow.dataset.in_(datasets))
    query = query.options(joinedload(ScanRow.source), joinedload(ScanRow.record)).order_by(
        ScanRow.id
    )
    return [(scan, code or b"") for scan, code in db.execute(query)]
