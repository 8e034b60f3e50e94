"""The pages' lists as CSV files, within the user's grants."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response

from dejascan.adapters.formats.csv_files import as_csv, spaced

from ..reports.lists import ACTIVITY_COLUMNS, WORKLIST_COLUMNS, activity_rows, worklist_rows
from ..review import overlaps, views
from ..review.accounts import ALL_DATASETS
from ..review.records import find_visits
from .dependencies import Database, Log, User
from .json_api import Filtered, Search

router = APIRouter(include_in_schema=False)


@dataclass
class _Download:
    log: Log

    def __call__(self, name: str, columns: str, rows: Iterable[Sequence[object]]) -> Response:
        self.log("exported", f"{name}.csv")
        saved_as = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
        content = codecs.BOM_UTF8 + as_csv(columns.split(), rows)  # by which Excel knows UTF-8
        return Response(content, media_type="text/csv", headers=saved_as)


Download = Annotated[_Download, Depends(_Download)]


@router.get("/cases.csv")
def cases(send: Download, db: Database, user: User, filters: Filtered) -> Response:
    rows = (
        (c.id, c.kind, c.topic, c.score, c.status, record.dataset, record.subject, c.hidden_records)
        for c in views.summaries(db, user, views.queue(db, user, filters))
        for record in c.records
    )
    return send("cases", "case kind topic score status dataset subject hidden_records", rows)


@router.get("/groups.csv")
def groups(send: Download, db: Database, user: User, q: Search = "") -> Response:
    rows = (
        (
            number,
            *astuple(record),
            spaced(group.cases),
            spaced(group.conflicts),
            group.hidden_records,
        )
        for number, group in enumerate(views.group_views(db, user, q.strip()), 1)
        for record in group.records
    )
    return send("groups", "group dataset subject cases conflicts hidden_records", rows)


@router.get("/visits.csv")
def visits(
    send: Download, db: Database, user: User, dataset: str = "", q: Search = "", identity: str = ""
) -> Response:
    rows = (
        (*astuple(v.record), v.session, v.date, v.identity, v.reason, spaced(v.scans))
        for v in find_visits(db, user, dataset, q=q.strip(), identity=identity).visits
    )
    return send("visits", "dataset subject session date identity reason scans", rows)


@router.get("/worklist.csv")
def worklist(send: Download, db: Database, user: User) -> Response:
    return send("worklist", WORKLIST_COLUMNS, worklist_rows(db, user))


@router.get("/overlaps.csv")
def sizes(send: Download, db: Database, user: User) -> Response:
    rows = map(astuple, overlaps.sizes(db, user))
    return send("overlaps", "dataset records shared shared_with_hidden", rows)


@router.get("/activity.csv")
def activity(send: Download, db: Database, user: User) -> Response:
    if not user.decides([ALL_DATASETS]):
        raise HTTPException(403, "Only a reviewer of all datasets may get the activity log.")
    return send("activity", ACTIVITY_COLUMNS, activity_rows(db))
