"""Single values about the workspace, by name."""

from sqlalchemy.orm import Session

from .schema import StateRow


def get_state(db: Session, name: str) -> str:
    """The value, or an empty string if none is set."""
    row = db.get(StateRow, name)
    return row.value if row else ""


def set_state(db: Session, name: str, value: str) -> None:
    db.merge(StateRow(name=name, value=value))
