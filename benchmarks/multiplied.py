"""Makes a workspace several times as large, in minutes where generating it would take an hour.

Its checked scans are copied with their rows, fingerprint files and index segments, under new IDs.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np
from sqlalchemy import Table, insert, select

from dejascan.adapters.db import schema
from dejascan.adapters.search.keypoints import MAX_KEYPOINTS
from dejascan.adapters.search.segment import size_of
from dejascan.service.store.index import list_segments, listed_segments
from dejascan.service.workspace import Workspace

STEP = 10_000_000  # between a row's ID and its next copy's
_ROWS = ("RecordRow", "SourceRow", "FingerprintRow", "DescriptorsRow", "SignatureRow", "ScanRow")
_IDS = ("id", "record_id", "source_id", "fingerprint_id")
_NAMES = ("key", "subject", "ranks", "origin")


def multiply(workspace: Workspace, times: int) -> None:
    with workspace.db() as db:
        keys = db.scalars(select(schema.FingerprintRow.key)).all()
        segments = listed_segments(workspace, db)
        originals, path = list(segments), workspace.fingerprints.path
        for copy in range(1, times):
            for table in (getattr(schema, name).__table__ for name in _ROWS):
                db.execute(insert(table).from_select(table.c.keys(), _copied_rows(table, copy)))
            for key in keys:
                for part in ("preview", "features"):
                    os.link(path(key, part), path(f"{key}+{copy}", part))
            for folder in originals:
                _copy_segment(folder, new := Path(f"{folder}{copy}"), copy * STEP)
                segments[new] = size_of(new)
            list_segments(workspace, db, segments, whole=True)


def _copied_rows(table: Table, copy: int) -> object:
    changes: dict = dict.fromkeys(_IDS, copy * STEP) | dict.fromkeys(_NAMES, f"+{copy}")
    columns = (c + changes[c.name] if c.name in changes else c for c in table.c)
    return select(*columns).where(table.primary_key.columns[0] < STEP)


def _copy_segment(folder: Path, new: Path, shift: int) -> None:
    shutil.copytree(folder, new, ignore=shutil.ignore_patterns("keypoints", "codes"))
    for path in new.glob("*ids"):
        np.load(path, "r+")[:] += shift
    _relabel(folder, new, "keypoints", faiss.read_index, faiss.write_index, shift * MAX_KEYPOINTS)
    _relabel(folder, new, "codes", faiss.read_index_binary, faiss.write_index_binary, shift)


def _relabel(folder: Path, new: Path, name: str, read: Callable, write: Callable, by: int) -> None:
    index = read(str(folder / name))
    for number in range(index.nlist):
        if size := index.invlists.list_size(number):
            faiss.rev_swig_ptr(index.invlists.get_ids(number), size)[:] += by
    write(index, str(new / name))
