"""Fills a workspace with generated strangers, as if it had read and measured them.

What the index holds of each is drawn to follow the real heads of the `train` split. Its files are
links to those of one such head, so that verifying it is real work. Where the index happens to
propose two that share their files, they make a true pair, and cost what one does.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import faiss
import numpy as np
from sqlalchemy import func, insert, select, update

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import (
    DescriptorsRow,
    FingerprintRow,
    ScanRow,
    SignatureRow,
    SourceRow,
)
from dejascan.adapters.db.values import JobState
from dejascan.models.fingerprint import DESCRIPTOR_SIZE
from dejascan.models.head.method import HeadMri
from dejascan.models.types import Status
from dejascan.service.store.fingerprints import INDEXED_KEYPOINTS
from dejascan.service.store.scans import Scan
from dejascan.service.workspace import Workspace

from .generated_codes import generate_codes

NEAR_KEYPOINTS = 64  # with these, generated strangers lie as close to each other as real ones
EMBEDDING_RANK = 530  # gives strangers' cosines the spread of real ones, 0.044


def link_files(models: Sequence[Scan], count: int, folder: Path) -> None:
    """As a BIDS-like tree of one T1 for each subject."""
    for number in range(count):
        (home := folder / f"sub-{number}").mkdir(parents=True)
        os.link(models[number % len(models)].label, home / f"sub-{number}_T1w.nii.gz")


def stand_in_for_reading(
    workspace: Workspace, models: Sequence[Scan], held: Workspace, *, checked: bool = False
) -> None:
    """Turns the waiting sources of `link_files` into scans. `held` has the models."""
    rng = np.random.default_rng(0)
    with held.db() as db:
        rows = [
            {
                table: dict(db.execute(select(table.__table__).filter_by(id=n)).mappings().one())
                for table, n in ((ScanRow, scan.id), (FingerprintRow, scan.fingerprint_id))
            }
            for scan in models
        ]
    real = [held.fingerprints.fingerprint(scan.key).features.keypoints for scan in models]
    descriptors = _descriptors(
        np.concatenate([k.descriptors[:INDEXED_KEYPOINTS] for k in real]), rng
    )
    basis = np.linalg.qr(rng.standard_normal((HeadMri.embedding_size, EMBEDDING_RANK)))[0].T.astype(
        "<f4"
    )
    with workspace.db() as db:
        waiting = select(SourceRow.id, SourceRow.record_id, SourceRow.label).filter_by(
            job_state=JobState.WAITING
        )
        sources = db.execute(waiting).all()
        codes = iter(generate_codes(len(sources), rng))
        first = 1 + max(db.scalar(select(func.max(table.id))) or 0 for table in rows[0])
        for part in in_parts(sources):
            vectors = rng.standard_normal((len(part), EMBEDDING_RANK), np.float32) @ basis
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            new: dict[type, list[dict]] = {
                table: [] for table in (FingerprintRow, DescriptorsRow, SignatureRow, ScanRow)
            }
            for (source_id, record_id, label), vector in zip(part, vectors, strict=True):
                model = rows[int(Path(label).parent.name.removeprefix("sub-")) % len(models)]
                own, key = {"id": first + source_id}, rng.bytes(16).hex()
                for kind in ("preview", "features"):
                    (link := workspace.fingerprints.path(key, kind)).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    os.link(held.fingerprints.path(model[FingerprintRow]["key"], kind), link)
                code = next(codes).tobytes()
                new[FingerprintRow].append(model[FingerprintRow] | own | {"key": key, "code": code})
                new[DescriptorsRow].append(own | {"descriptors": next(descriptors)})
                head = {
                    "method": HeadMri.name,
                    "quality": 1,
                    "well_measured": True,
                    "embedding": vector.tobytes(),
                }
                new[SignatureRow].append(head | {"fingerprint_id": own["id"]})
                place = {"source_id": source_id, "record_id": record_id, "ranks": key}
                new[ScanRow].append(model[ScanRow] | own | place | {"fingerprint_id": own["id"]})
            for table, values in new.items():
                db.execute(insert(table), values)
            db.commit()
        db.execute(
            update(SourceRow).filter_by(job_state=JobState.WAITING).values(job_state=JobState.DONE)
        )
        if not checked:
            db.execute(
                update(ScanRow).filter_by(status=Status.CHECKED).values(status=Status.PENDING)
            )
        db.commit()


def _descriptors(real: np.ndarray, rng: np.random.Generator) -> Iterator[bytes]:
    """A scan's worth at a time, each from the normal distribution around a real one."""
    near = real[faiss.knn(*[real.astype(np.float32)] * 2, NEAR_KEYPOINTS + 1)[1][:, 1:]]
    means = near.mean(1, keepdims=True, dtype=np.float32)
    spreads = (near - means) / np.float32(NEAR_KEYPOINTS**0.5)
    while True:
        points = means + rng.standard_normal((len(real), 50, NEAR_KEYPOINTS), np.float32) @ spreads
        points -= points.mean(2, keepdims=True)
        points *= np.arange(DESCRIPTOR_SIZE).std() / points.std(2, keepdims=True)
        ranks = (points + DESCRIPTOR_SIZE / 2).clip(0, DESCRIPTOR_SIZE - 1).astype(np.uint8)
        shuffled = ranks.reshape(-1, DESCRIPTOR_SIZE)[rng.permutation(50 * len(real))]
        for end in range(INDEXED_KEYPOINTS, len(shuffled), INDEXED_KEYPOINTS):
            yield shuffled[end - INDEXED_KEYPOINTS : end].tobytes()
