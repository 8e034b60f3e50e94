"""Between sites: digests and copy codes, without images, IDs or anything biometric."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, RecordRow, ScanRow
from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.csv_files import read_table, write_table
from dejascan.adapters.search.codes import add_codes, empty_code_index, near_codes
from dejascan.models.features.copy_code import CODE_BITS

from ..store.scans import COMPARABLE, SCANS, Scan
from ..workspace import Workspace

FORMAT = "dejascan-1"  # changes if the digests or the copy code ever do
COLUMNS = ("format", "sha256", "ranks")
MATCH_COLUMNS = ("match", "scan_id", "scan", "dataset", "subject", "their_sha256", "differing_bits")


def export_codes(workspace: Workspace, path: Path, datasets: Sequence[str]) -> int:
    """Writes each scan's digests and copy code, and returns how many it wrote.

    Rows are in the order of their digests, which tells nothing of who belongs to whom.
    """
    with workspace.db() as db:
        rows = {(FORMAT, s.sha256, s.ranks, code.hex()) for s, code in _own(db, datasets)}
    write_table(path, (*COLUMNS, "copy_code"), sorted(rows))
    return len(rows)


def check_codes(workspace: Workspace, path: Path, out: Path) -> Counter[str]:
    """Writes the matches with another site's file to `out`, and counts them by sort.

    A match by code alone is a hint: stripped brains of strangers have alike codes too.
    """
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
    with workspace.db() as db:
        own = _own(db, ())
    theirs = list(codes)
    add_codes(index := empty_code_index(theirs, len(theirs)), theirs, range(len(theirs)))
    coded = [code for _, code in own if code]
    nearest = dict(zip(coded, near_codes([index], coded, 1), strict=True))
    matches = []
    for scan, code in own:
        mine = scan.id, scan.label, scan.dataset, scan.subject
        if scan.sha256 in by_values:
            matches.append(("exact", *mine, scan.sha256, ""))
        elif scan.ranks in by_ranks:
            matches.append(("copy", *mine, by_ranks[scan.ranks], ""))
        elif code:
            near = zip(*nearest[code], strict=True)
            matches += [("hint", *mine, codes[theirs[which]], bits) for which, bits in near]
    write_table(out, MATCH_COLUMNS, matches)
    return Counter(row[0] for row in matches)


def check_datasets(db: Session, datasets: Sequence[str]) -> None:
    known = sorted(db.scalars(select(RecordRow.dataset).distinct()))
    if unknown := [name for name in datasets if name not in known]:
        raise UserError(f"There is no dataset {unknown[0]}. There are: {', '.join(known[:20])}.")


def _own(db: Session, datasets: Sequence[str]) -> list[tuple[Scan, bytes]]:
    check_datasets(db, datasets)
    query = SCANS.add_columns(FingerprintRow.code).where(COMPARABLE).order_by(ScanRow.id)
    rows = db.execute(query.where(RecordRow.dataset.in_(datasets)) if datasets else query)
    return [(Scan._make(columns), code or b"") for *columns, code in rows]
