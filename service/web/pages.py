"""The review pages."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from dejascan.adapters.errors import UnreadableError
from dejascan.models.impostor_scores import shipped_strangers

from ..admin.status import overall_status
from ..review import overlaps, views
from ..review.images import HOUNSFIELD_LEVELS, Shown, align_pair
from ..review.rendering import render
from ..store.pairs import pair_between
from .dependencies import Database, Here, User, csrf_token
from .json_api import Case, Filtered, Number

PAGE_SIZE = 100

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
def queue(show: Page, filters: Filtered, page: Annotated[int, Query(ge=1)] = 1) -> HTMLResponse:
    ids = views.queue(show.db, show.user, filters)
    return show(
        "queue.html",
        cases=views.summaries(show.db, show.user, ids[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]),
        total=len(ids),
        page=page,
        pages=-(-len(ids) // PAGE_SIZE),
        filters=filters,
        query=_query(filters),
        datasets=views.datasets(show.db, show.user),
    )


@router.get("/cases/{number}")
def case(
    show: Page, row: Case, filters: Filtered, pair: Annotated[int, Query(ge=0)] = 0
) -> HTMLResponse:
    view, ids = (
        views.case_view(show.db, show.user, row),
        list(views.queue(show.db, show.user, filters)),
    )
    place = ids.index(row.id) if row.id in ids else None
    others = ids if place is None else ids[place + 1 :] + ids[:place]
    return show(
        "case.html",
        case=view,
        shown=min(pair, len(view.pairs) - 1),
        query=_query(filters),
        remaining=len(ids),
        following=others[0] if others else None,
        preceding=others[-1] if others else None,
        strangers=shipped_strangers(),
    )


@router.get("/volumes/{a}/{b}")
def volumes(
    a: Number, b: Number, workspace: Here, db: Database, user: User, sharp: bool = False
) -> Response:
    """Both volumes as bytes, z running fastest, with their geometry in a header."""
    pair = pair_between(db, a, b)
    if not pair or not all(scan.key and user.sees(scan.dataset) for scan in pair.scans):
        raise HTTPException(404, "There is no such pair in the datasets that you may see.")
    try:
        content, geometry = (_encoded.__wrapped__ if sharp else _encoded)(
            Shown.of(workspace, pair), sharp
        )
    except UnreadableError as error:
        raise HTTPException(
            404, "The previews of this pair are missing from the workspace."
        ) from error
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
        "sharp": aligned.sharp,
        "hounsfield": HOUNSFIELD_LEVELS.round().astype(int).tolist()
        if aligned.hounsfield
        else None,
    }
    return b"".join(volume.tobytes() for volume in aligned.volumes), json.dumps(geometry)


@router.get("/groups")
def groups(show: Page, page: Annotated[int, Query(ge=1)] = 1) -> HTMLResponse:
    found = views.group_views(show.db, show.user)
    listed = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    return show(
        "groups.html", groups=listed, total=len(found), page=page, pages=-(-len(found) // PAGE_SIZE)
    )


@router.get("/overlaps")
def overlaps_page(show: Page) -> HTMLResponse:
    found = {
        "matrices": overlaps.matrices(show.db, show.user),
        "levels": overlaps.levels(show.db, show.user),
    }
    return show("overlaps.html", **found)


@router.get("/status")
def status(show: Page, workspace: Here) -> HTMLResponse:
    return show("status.html", status=overall_status(workspace))


def _query(filters: views.Filters) -> str:
    return urlencode({name: value for name, value in asdict(filters).items() if value})
