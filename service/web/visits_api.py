"""The JSON API's calls for visits: submitting one, and reading their identities."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.requests import ClientDisconnect

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.names import split_suffix
from dejascan.adapters.limits import MAX_UPLOAD_BYTES
from dejascan.models.types import IdentityStatus

from ..intake.uploads import Submission, free_bytes, scratch_folder, take_upload
from ..review.accounts import Access
from ..review.records import VisitView, find_visits
from ..review.verdicts import Verdict, may_see_upload, verdict_on
from ..store.uploads import is_concluded
from ..workspace import Workspace
from .dependencies import Database, Here, Log, User
from .json_api import Limit, Number, Offset, OneDataset

POLL_SECONDS = 0.03

router = APIRouter(prefix="/api")

_BY_IDENTITY = Query(description="Only the visits with this identity.")
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the verdict.")]


@dataclass(frozen=True)
class Waiting:
    upload: int


@dataclass(frozen=True)
class VisitList:
    total: int
    identities: dict[IdentityStatus, int]
    visits: list[VisitView]


@router.get("/visits")
def list_visits(
    db: Database,
    user: User,
    dataset: OneDataset = "",
    subject: Annotated[str, Query(description="Only those of this subject.")] = "",
    identity: Annotated[IdentityStatus | Literal[""], _BY_IDENTITY] = "",
    offset: Offset = 0,
    limit: Limit = 100,
) -> VisitList:
    """Lists visits with their identities, and counts the visits of each identity."""
    found = find_visits(db, user, dataset, subject, identity=identity)
    return VisitList(len(found.visits), found.identities, found.visits[offset : offset + limit])


@router.post("/visits")
async def submit(
    request: Request,
    response: Response,
    workspace: Here,
    user: User,
    log: Log,
    dataset: Annotated[str, Query(description="The trial or site.")],
    subject: Annotated[str, Query(description="The subject's ID there.")],
    session: Annotated[str, Query(description="The visit, such as `baseline`.")],
    name: Annotated[str, Query(min_length=1, max_length=255, description="The body's file name.")],
    replace: Annotated[
        bool, Query(description="Remove what was sent for this visit before.")
    ] = False,
    wait: Wait = 50,
) -> Verdict | Waiting:
    """Submits a visit, and returns its verdict. The body is one volume, DICOM, zip or tar file.

    You need the reviewer role for the dataset. A bad upload gets 400, with the reason. If the
    verdict is not ready in time, the reply is 202, and its `Location` header says where to ask.
    """
    visit = Submission.of(dataset, subject, session, replace=replace)
    if not user.decides([visit.record.dataset]):
        raise HTTPException(403, "To submit a visit, you must be a reviewer of its dataset.")
    room = min(MAX_UPLOAD_BYTES, free_bytes(workspace) / 2)
    too_large = HTTPException(413, "The upload is larger than the limit, or than the free disk.")
    if int(request.headers.get("Content-Length", 0)) > room:
        raise too_large
    with scratch_folder(workspace) as scratch:
        body = scratch / f"body{split_suffix(name)[1]}"
        with body.open("wb") as file:
            try:
                async for chunk in request.stream():
                    if await asyncio.to_thread(file.write, chunk) and file.tell() > room:
                        raise too_large
            except ClientDisconnect as error:
                raise UserError("The upload was cut short.") from error
        number = await asyncio.to_thread(take_upload, workspace, body, name, visit)
    log("submitted", f"upload {number}")
    return await _verdict(workspace, user, number, wait, response)


@router.get("/uploads/{number}")
async def get_upload(
    number: Number, response: Response, workspace: Here, db: Database, user: User, wait: Wait = 0
) -> Verdict | Waiting:
    """Returns the verdict on an upload as things now stand, or 202 if it is not ready."""
    if not await asyncio.to_thread(may_see_upload, db, user, number):
        raise HTTPException(404, "There is no such upload in the datasets that you may see.")
    return await _verdict(workspace, user, number, wait, response)


async def _verdict(
    workspace: Workspace, user: Access, number: int, wait: float, response: Response
) -> Verdict | Waiting:
    def look() -> Verdict | None:
        with workspace.db() as db:
            return verdict_on(db, user, number) if is_concluded(db, number) else None

    deadline = time.monotonic() + wait
    while not (verdict := await asyncio.to_thread(look)):
        if time.monotonic() > deadline:
            response.status_code, response.headers["Location"] = 202, f"/api/uploads/{number}"
            return Waiting(number)
        await asyncio.sleep(POLL_SECONDS)
    return verdict
