"""A column that changes only as a table of transitions allows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from sqlalchemy import ColumnElement, update
from sqlalchemy.orm import InstrumentedAttribute, Session


@dataclass(frozen=True)
class StateMachine[Event: Enum, State: Enum]:
    """`table` gives, for each event, the states that it applies in and those that it leads to.

    An event that can lead to several states is told which by `to`.
    """

    column: InstrumentedAttribute[State]
    table: Mapping[Event, tuple[Collection[State], Sequence[State]]]

    def fire(
        self,
        db: Session,
        event: Event,
        *which: ColumnElement[bool],
        to: State | None = None,
        **values: Any,
    ) -> Sequence[int]:
        """Changes the rows that the event applies to, with `values`, and returns their IDs."""
        row: Any = self.column.class_
        change = update(row).where(self.column.in_(self.table[event][0]), *which)
        return db.scalars(change.values(self.values(event, to) | values).returning(row.id)).all()

    def apply(self, row: Any, event: Event, to: State | None = None) -> None:
        """Changes a loaded or a new row. It is an error if the event does not apply."""
        state = getattr(row, self.column.key)
        if state is not None and state not in self.table[event][0]:
            raise ValueError(f"{event} does not apply to a row that is {state}")
        setattr(row, self.column.key, self.values(event, to)[self.column.key])

    def values(self, event: Event, to: State | None = None) -> dict[str, Any]:
        """The column's value after the event, for rows that are written in bulk."""
        allowed = self.table[event][1]
        state = allowed[0] if to is None and len(allowed) == 1 else to
        if state not in allowed:
            raise ValueError(f"{event} does not lead to {state}")
        return {self.column.key: state}
