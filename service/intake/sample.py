"""Asks a study's own images whose they are, as a PACS may garble the letters in its answers."""

import time
from typing import BinaryIO

from dejascan.adapters.dicom.frames import read_texts, texts_in
from dejascan.adapters.dicom.header import STUDY_TAGS, may_be_image
from dejascan.adapters.errors import PacsError, UnreadableError
from dejascan.adapters.network.listing import list_instances, list_series
from dejascan.adapters.network.pacs import Pacs, Query
from dejascan.adapters.storage.spool import arrived_since

from ..workspace import Workspace

_KEYWORDS = (*STUDY_TAGS, "SOPInstanceUID")


def sample_study(
    workspace: Workspace, name: str, pacs: Pacs, study: Query
) -> dict[str, str] | None:
    """The study's attributes in one of its instances. None if it has no image that can be had."""
    settings = workspace.settings.pacs[name]
    rows = [row for row in list_series(pacs, study, 0)[0] if row["Modality"] not in ("SR", "KO")]
    if not rows:
        return None
    row = min(rows, key=lambda row: bool(settings.filter_against(row["Modality"], "")))
    query = {**study, "SeriesInstanceUID": row["SeriesInstanceUID"]}
    listed = {uid: kind for uid, kind in list_instances(pacs, query).items() if may_be_image(kind)}
    query |= {"SOPInstanceUID": min(listed)} if listed else {}
    found: list[dict[str, str]] = []

    def look(instance: BinaryIO) -> None:
        found.append(texts_in(instance, _KEYWORDS))

    try:
        if settings.dicomweb or settings.retrieve == "get":
            pacs.retrieve(query, look, settings.series_seconds, set(listed.values()))
            return next(iter(found), None)
        with workspace.spool.claim(query["SeriesInstanceUID"]):
            started = time.time()
            pacs.retrieve(query, look, settings.series_seconds)
            return _take_back(workspace, query, started)
    except UnreadableError as error:
        raise PacsError(f"it sent an unusable instance: {error}") from error


def _take_back(workspace: Workspace, query: Query, started: float) -> dict[str, str] | None:
    """Finds what C-MOVE sent to the listener. Alone in the spool, it would pass for a series."""
    spool = workspace.spool
    for series in (s for s in spool.arriving() if s.series_uid == query["SeriesInstanceUID"]):
        with spool.lock(series.key):
            for file in spool.folder.glob(f"incoming/{series.key}/*.dcm"):
                texts = read_texts(file, _KEYWORDS) if arrived_since(file, started) else None
                if texts and "SOPInstanceUID" not in query:
                    return texts
                if texts and texts["SOPInstanceUID"] == query["SOPInstanceUID"]:
                    file.unlink()
                    return texts
    return None
