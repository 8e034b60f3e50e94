import pytest
from sqlalchemy import select

from dejascan.adapters.db.schema import CaseRecordRow, CaseRow, PairRow, TaskRow
from dejascan.service import pipeline
from dejascan.service.cases.gather import gather_cases
from dejascan.service.store.cases import are_stale, mark_stale


def cases_in(workspace):
    with workspace.db() as db:
        tables = (row.__table__ for row in (CaseRow, CaseRecordRow, PairRow, TaskRow))
        return [db.execute(select(table).order_by(*table.primary_key)).all() for table in tables]


@pytest.fixture(autouse=True)
def gathering_everything_changes_nothing(monkeypatch):
    """Holds each gathering of the changed records against one of all records."""

    def checked(workspace):
        gather_cases(workspace)
        with workspace.db() as db:
            if are_stale(db):
                return
            mark_stale(db)
            db.commit()
        before = cases_in(workspace)
        gather_cases(workspace)
        assert cases_in(workspace) == before

    monkeypatch.setattr(pipeline, "gather_cases", checked)
