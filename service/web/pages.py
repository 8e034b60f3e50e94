"""The review pages."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import lru_cache
from importlib.metadata import version
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from dejascan.models.impostor_scores import shipped_strangers
from dejascan.models.thresholds import VERIFIER_VERSION

from ..admin.status import overall_status
from ..cases.decisions import last_answer
from ..review import overlaps, views
from ..review.accounts import ALL_DATASETS
from ..review.images import HOUNSFIELD_LEVELS, Shown, align_pair, faceless_png
from ..review.records import find_visits, record_detail
from ..review.rendering import render
from ..review.tasks import task_views
from ..store.pairs import pair_between, pairs_of
from .dependencies import Database, Here, Log, User, csrf_token
from .json_api import Case, Filtered, Number, Search

PAGE_SIZE = 100

PageNumber = Annotated[int, Query(ge=1)]

router = APIRouter(include_in_schema=False)


@dataclass
class _Frame:
    """What every page has around it."""

    request: Request
    db: Database
    user: User

    def __call__(self, template: str, **values: object) -> HTMLResponse:
        csrf = csrf_token(self.request, self.user)
        return HTMLResponse(render(template, user=self.user.user, csrf=csrf, **values))


Page = Annotated[_Frame, Depends(_Frame)]


@router.get("/")
def home(_: User) -> RedirectResponse:
    return RedirectResponse("/cases", 303)


@router.get("/cases")
def queue(show: Page, filters: Filtered, page: PageNumber = 1) -> HTMLResponse:
    ids = views.queue(show.db, show.user, filters)
    return show(
        "queue.html",
        cases=views.summaries(show.db, show.user, _on_page(ids, page)),
        **_paging(ids, page),
        filters=filters,
        query=_query(**asdict(filters)),
        datasets=views.datasets(show.db, show.user),
        last=last_answer(show.db, show.user.user),
    )


@router.get("/cases/{number}")
def case(
    show: Page, log: Log, row: Case, filters: Filtered, pair: Annotated[int, Query(ge=0)] = 0
) -> HTMLResponse:
    log("viewed", f"case {row.id}")
    view, ids = views.case_view(show.db, show.user, row), views.queue(show.db, show.user, filters)
    after = [*ids[ids.index(row.id) + 1 :], *ids[: ids.index(row.id)]] if row.id in ids else ids
    return show(
        "case.html",
        case=view,
        shown=min(pair, len(view.pairs) - 1),
        query=_query(**asdict(filters)),
        remaining=len(ids),
        ahead=next((first.ids for n in after[:1] for first in pairs_of(show.db, n)), None),
        strangers=shipped_strangers(),
        last=last_answer(show.db, show.user.user),
    )


@router.get("/cases/{number}/next")
def next_case(
    db: Database, user: User, row: Case, filters: Filtered, back: bool = False
) -> RedirectResponse:
    """Looks at the queue as it is now, and so passes by what a colleague has decided."""
    found = views.following(db, user, filters, row.id, -1 if back else 1)
    return RedirectResponse(
        f"/cases{f'/{found}' if found else ''}?{_query(**asdict(filters))}", 303
    )


@router.get("/cases/{number}/print")
def printed_case(show: Page, log: Log, workspace: Here, row: Case) -> HTMLResponse:
    log("exported", f"case {row.id}, for printing")
    return show(
        "print.html",
        case=views.case_view(show.db, show.user, row),
        release=version("dejascan"),
        versions=f"{workspace.versions}, verifier {VERIFIER_VERSION}",
        written=datetime.now(UTC),
    )


def _shown(a: Number, b: Number, workspace: Here, db: Database, user: User, log: Log) -> Shown:
    pair = pair_between(db, a, b)
    if not pair or not all(scan.key and user.sees(scan.dataset) for scan in pair.scans):
        raise HTTPException(404, "There is no such pair in the datasets that you may see.")
    log("loaded", f"the images of scans {a} and {b}")
    return Shown.of(workspace, pair)


Pictured = Annotated[Shown, Depends(_shown)]


@router.get("/pictures/{a}/{b}")
def picture(shown: Pictured) -> Response:
    return Response(faceless_png(shown, height=280), media_type="image/png")


@router.get("/volumes/{a}/{b}")
def volumes(shown: Pictured, sharp: bool = False) -> Response:
    """Both volumes as bytes, z running fastest, with their geometry in a header."""
    content, geometry = (_encoded.__wrapped__ if sharp else _encoded)(shown, sharp)
    return Response(
        content, media_type="application/octet-stream", headers={"X-Geometry": geometry}
    )


@lru_cache(maxsize=32)
def _encoded(shown: Shown, sharp: bool) -> tuple[bytes, str]:
    aligned = align_pair(shown, sharp=sharp)
    geometry = {
        "shape": aligned.volumes[0].shape,
        "spacing": aligned.spacing.tolist(),
        "focus": aligned.focus.tolist(),
        "mirrored": aligned.mirrored,
        "directions": aligned.directions,
        "sharp": aligned.sharp,
        "hounsfield": HOUNSFIELD_LEVELS.round().astype(int).tolist()
        if aligned.hounsfield
        else None,
    }
    return b"".join(volume.tobytes() for volume in aligned.volumes), json.dumps(geometry)


@router.get("/visits")
def visits(
    show: Page, dataset: str = "", q: Search = "", identity: str = "", page: PageNumber = 1
) -> HTMLResponse:
    filters = {"dataset": dataset, "q": q.strip(), "identity": identity}
    found = find_visits(show.db, show.user, **filters)
    return show(
        "visits.html",
        visits=_on_page(found.visits, page),
        **_paging(found.visits, page),
        identities=found.identities,
        filters=filters,
        query=_query(**filters),
        datasets=views.datasets(show.db, show.user),
    )


@router.get("/records/{number}")
def record(show: Page, log: Log, number: Number) -> HTMLResponse:
    if not (found := record_detail(show.db, show.user, number)):
        raise HTTPException(404, "There is no such record in the datasets that you may see.")
    log("viewed", f"record {number}")
    return show("record.html", record=found[0], visits=found[1])


@router.get("/worklist")
def worklist(show: Page, log: Log, page: PageNumber = 1) -> HTMLResponse:
    log("viewed", "the worklist")
    found = task_views(show.db, show.user)
    waiting = sum(not item.closed for item in found)
    return show(
        "worklist.html", items=_on_page(found, page), waiting=waiting, **_paging(found, page)
    )


@router.get("/groups")
def groups(show: Page, q: Search = "", page: PageNumber = 1) -> HTMLResponse:
    found = views.group_views(show.db, show.user, q := q.strip())
    return show(
        "groups.html", groups=_on_page(found, page), **_paging(found, page), q=q, query=_query(q=q)
    )


@router.get("/overlaps")
def overlaps_page(show: Page) -> HTMLResponse:
    found = {
        "sizes": overlaps.sizes(show.db, show.user),
        "matrices": overlaps.matrices(show.db, show.user),
        "levels": overlaps.levels(show.db, show.user),
    }
    return show("overlaps.html", **found)


@router.get("/status")
def status(show: Page, workspace: Here) -> HTMLResponse:
    may_export = show.user.decides([ALL_DATASETS])
    return show("status.html", status=overall_status(workspace, show.user), may_export=may_export)


def _on_page[T](items: Sequence[T], page: int) -> Sequence[T]:
    return items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]


def _paging(items: Sequence[object], page: int) -> dict[str, int]:
    return {"total": len(items), "page": page, "pages": -(-len(items) // PAGE_SIZE)}


def _query(**filters: str) -> str:
    return urlencode({name: value for name, value in filters.items() if value})
