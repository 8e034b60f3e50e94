"""The owner of the index's list of segments. A folder that the database does not list is waste."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy.orm import Session

from dejascan.adapters.db.state import get_state, set_state

from ..workspace import Workspace

_STATE = "index 1"  # a new layout of the files gets a new number, and is then built afresh
_WHOLE = "index whole"  # the list, as it last was when it lacked no fingerprint


def listed_segments(workspace: Workspace, db: Session) -> dict[Path, int]:
    """Each segment's folder and bytes, oldest first."""
    listed = json.loads(get_state(db, _STATE) or "{}")
    return {workspace.index / name: size for name, size in listed.items()}


def list_segments(
    workspace: Workspace, db: Session, segments: Mapping[Path, int], *, whole: bool = False
) -> None:
    """Commits the list, and then removes every other folder."""
    for name in (_STATE, _WHOLE) if whole else (_STATE,):
        set_state(db, name, _written(segments))
    db.commit()
    for folder in set(workspace.index.glob("*")) - segments.keys():
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps files that a worker still maps


def are_whole(db: Session, segments: Mapping[Path, int]) -> bool:
    """Whether these held all fingerprints at the last check, so that none has been taken away."""
    return get_state(db, _WHOLE) == _written(segments)


def _written(segments: Mapping[Path, int]) -> str:
    return json.dumps({folder.name: size for folder, size in segments.items()})


def unlist_segments(db: Session) -> None:
    """Has the whole index built again."""
    for name in (_STATE, _WHOLE):
        set_state(db, name, "")
