"""The log of who viewed, exported or submitted what. Decisions have their own rows."""

from dejascan.adapters.db.schema import ActivityRow

from ..workspace import Workspace


def note_activity(workspace: Workspace, user: str, action: str, what: str) -> None:
    """`what` names things by their numbers, so that forgetting a record leaves no ID here."""
    with workspace.db() as db:
        db.add(ActivityRow(user=user, action=action, what=what))
        db.commit()
