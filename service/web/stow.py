"""STOW-RS (PS3.18 10.5): instances go to the spool while the request is still arriving."""

import asyncio
import hmac
from collections import deque

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from dejascan.adapters.dicom.header import Header, parse_header
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.network.arriving import Arriving
from dejascan.adapters.network.multipart import Parts
from dejascan.adapters.network.scp import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, SUCCESS, store_status
from dejascan.adapters.storage.spool import Series

from ..intake.receive import Intake
from .dependencies import Here, bearer

WRITES_AT_ONCE = 8  # the disk syncs several files in the time of one
MAX_BYTES_IN_HAND = 64 << 20
WRONG_STUDY = 0xC409

router = APIRouter(include_in_schema=False)

Outcome = tuple[Header | None, int]


@router.post("/dicom-web/studies")
@router.post("/dicom-web/studies/{study}")
async def store_instances(request: Request, workspace: Here, study: str = "") -> JSONResponse:
    tokens, offered = workspace.settings.web.stow_tokens, bearer(request).encode()
    senders = [
        n
        for n, token in tokens.items()
        if hmac.compare_digest(token.get_secret_value().encode(), offered)
    ]
    if not senders:
        raise HTTPException(
            401, "Send a token from web.stow_tokens.", {"WWW-Authenticate": "Bearer"}
        )
    try:
        parts = Parts(request.headers.get("Content-Type", ""), workspace.folder)
    except UnreadableError as error:
        raise HTTPException(415, f"The body is {error}.") from error
    intake = Intake(workspace.settings, workspace.spool, workspace.forgotten)
    results: list[Outcome] = []
    touched: set[Series | None] = set()
    writing: deque[tuple[asyncio.Future[Outcome], int]] = deque()
    try:
        async for chunk in request.stream():
            for instance in parts.feed(chunk):
                write = asyncio.to_thread(_store, intake, instance, senders[0], study, touched)
                writing.append((asyncio.ensure_future(write), instance.size))
                while (
                    len(writing) > WRITES_AT_ONCE or sum(n for _, n in writing) > MAX_BYTES_IN_HAND
                ):
                    results.append(await writing.popleft()[0])
    except (UnreadableError, ClientDisconnect) as error:
        raise HTTPException(400, f"The body is {error or 'cut short'}.") from error
    finally:
        results += [await write for write, _ in writing]
    if not (parts.complete and results):
        raise HTTPException(400, "The body is cut short, or holds no instance.")
    for series in filter(None, touched):
        await asyncio.to_thread(workspace.spool.settle, series)
    return _reply(results)


def _store(
    intake: Intake, instance: Arriving, sender: str, study: str, touched: set[Series | None]
) -> Outcome:
    try:
        header = parse_header(file := instance.whole())
    except OSError:
        return None, OUT_OF_RESOURCES
    except (UnreadableError, SkippedError):
        return None, CANNOT_UNDERSTAND
    if study and header.study_uid != study:
        return header, WRONG_STUDY
    with file:
        return header, store_status(lambda: touched.add(intake.keep(header, file, sender)))


def _reply(results: list[Outcome]) -> JSONResponse:
    """Builds the response of PS3.18 Annex I, in DICOM JSON."""
    sequences: dict[str, list[dict]] = {}
    for header, status in results:
        uids = {"00081150": header.sop_class, "00081155": header.sop_uid} if header else {}
        item: dict[str, dict] = {tag: {"vr": "UI", "Value": [uid]} for tag, uid in uids.items()}
        if status != SUCCESS:
            item["00081197"] = {"vr": "US", "Value": [status]}
        sequence = "00081199" if status == SUCCESS else "00081198" if header else "0008119A"
        sequences.setdefault(sequence, []).append(item)
    statuses = {status for _, status in results}
    code = 202 if SUCCESS in statuses else 503 if OUT_OF_RESOURCES in statuses else 409
    body = {tag: {"vr": "SQ", "Value": items} for tag, items in sorted(sequences.items())}
    return JSONResponse(
        body, 200 if statuses == {SUCCESS} else code, media_type="application/dicom+json"
    )
