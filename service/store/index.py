"""The owner of the index's list of segments. A folder that the database does not list is waste."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy.orm import Session

from dejascan.adapters.db.state import get_state, set_state

from ..workspace import Workspace

_STATE = "index 1"  # a new layout of the files gets a new number, and is then built afresh


def listed_segments(workspace: Workspace, db: Session) -> dict[Path, int]:
    """Each segment's folder and bytes, oldest first."""
    listed = json.loads(get_state(db, _STATE) or "{}")
    return {workspace.index / name: size for name, size in listed.items()}


def list_segments(workspace: Workspace, db: Session, segments: Mapping[Path, int]) -> None:
    """Commits the list, and then removes every other folder."""
    set_state(db, _STATE, json.dumps({folder.name: size for folder, size in segments.items()}))
    db.commit()
    for folder in set(workspace.index.glob("*")) - segments.keys():
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps files that a worker still maps


def unlist_segments(db: Session) -> None:
    """Has the whole index built again."""
    set_state(db, _STATE, "")
