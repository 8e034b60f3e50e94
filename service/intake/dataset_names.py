"""Names a dataset after its folder, so that no two folders ever share one by chance."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.folders import stamp
from dejascan.adapters.formats.names import stem_of
from dejascan.models.types import Format

from ..workers.scan_files import find_volume
from .refile import MOVED_SHARE

SAMPLED = 5


def name_dataset(db: Session, folder: Path) -> str:
    """The folder's name, with as many parents as tell it from another audited folder."""
    parts = (*folder.parts[:-1], stem_of(folder.name))
    names = ["/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)] + [str(folder)]
    holders = {name: get_state(db, f"dataset {name}") for name in names}
    if own := [name for name in names if holders[name] == str(folder)]:
        return own[0]
    free = (n for n in names if not (held := holders[n]) or _has_moved(db, n, held, folder))
    set_state(db, f"dataset {(name := next(free, names[-1]))}", str(folder))
    db.commit()
    return name


def _has_moved(db: Session, dataset: str, old: str, new: Path) -> bool:
    """Whether the old folder is gone, and a sample of its scans lies in the new one."""
    if stamp(old):
        return False
    held = select(SourceRow.label, SourceRow.format, ScanRow.sha256, ScanRow.series_uid)
    held = held.join(ScanRow).join(RecordRow, ScanRow.record).where(RecordRow.dataset == dataset)
    scans = db.execute(
        held.where(ScanRow.ranks.is_not(None)).order_by(ScanRow.ranks).limit(SAMPLED)
    )
    found = [
        _lies_at(Path(f"{new}{label.removeprefix(old)}"), kind, sha256, uid)
        for label, kind, sha256, uid in scans
    ]
    return sum(found) >= MOVED_SHARE * len(found)


def _lies_at(path: Path, kind: Format, sha256: str | None, series_uid: str) -> bool:
    from dejascan.adapters.dicom.header import read_header  # both are slow to import
    from dejascan.adapters.formats.volume_files import read_volume_file

    with suppress(UnreadableError, SkippedError, OSError):
        if kind is Format.FILE:
            return bool(find_volume(read_volume_file(path).volumes.values(), sha256 or ""))
        return any(read_header(file).series_uid == series_uid for file in path.iterdir())
    return False
