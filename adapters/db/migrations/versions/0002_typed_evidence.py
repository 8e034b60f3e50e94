"""Typed evidence, a signature for each identity method, and stored states.

Columns are changed in place. Recreating a table on SQLite would delete the rows that refer to it.
"""

import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

# The sentences of version 0.1.0, which were all that it kept of the evidence.
CHANGES = {
    "mirrored[^,]*left-right": "flipped_left_right",
    "mirrored[^,]*front-back": "flipped_front_back",
    "mirrored[^,]*head-foot": "flipped_head_foot",
    r"axes swapped(?! \()": "axes_swapped",
    r"axes swapped \(": "axes_swapped_and_mirrored",
    "resampled": "resampled",
    "slices or voxels left out": "subsampled",
    "voxel size changed": "voxel_size",
    "cropped": "cropped",
    "padded": "padded",
    "parts blanked": "blanked",
    "intensities clipped": "clipped",
    "contrast curve changed": "contrast_curve",
    "intensities rescaled": "rescaled",
    "noise or shading changed": "noise_or_shading",
    "intensities rounded": "rounded",
    "a few voxels changed": "few_voxels",
}


def upgrade() -> None:
    _rename()
    _signatures()
    _comparisons()
    _cases()
    _outbox()


def _rename() -> None:
    op.rename_table("facts", "state")
    op.execute("DELETE FROM state WHERE name = 'check settings'")
    for table, old, new in (
        ("sources", "work", "job_state"),
        ("fingerprints", "work", "job_state"),
        ("fingerprints", "version", "preview_version"),
        ("scans", "facts", "attributes"),
        ("scans", "identity", "study_tags"),
        ("outbox", "about", "content"),
    ):
        op.execute(f'ALTER TABLE {table} RENAME COLUMN "{old}" TO {new}')
        if table in ("sources", "fingerprints"):
            op.drop_index(f"ix_{table}_{old}")
            op.create_index(f"ix_{table}_{new}", table, [new])


def _signatures() -> None:
    """The next check measures every fingerprint again, and rebuilds the index from that."""
    op.create_table(
        "signatures",
        _reference("fingerprint_id", "fingerprints"),
        sa.Column("method", sa.String(), primary_key=True),
        _required("quality", sa.Double()),
        _required("well_measured", sa.Boolean()),
        _required("embedding", sa.LargeBinary()),
        sa.Column("indexed", sa.LargeBinary()),
    )
    op.execute(
        "INSERT INTO signatures SELECT id, 'head', head_fit, well_measured, embedding, encoded"
        " FROM vectors JOIN fingerprints USING (id) WHERE embedding IS NOT NULL"
    )
    for table in ("cells", "division", "vectors"):
        op.drop_table(table)
    op.create_table(
        "descriptors", _reference("id", "fingerprints"), _required("descriptors", sa.LargeBinary())
    )
    op.create_table(
        "assignments", _reference("id", "descriptors"), _required("assignments", sa.LargeBinary())
    )
    op.create_table(
        "centroids",
        sa.Column("scans", sa.Integer(), primary_key=True, autoincrement=False),
        _required("codes", sa.LargeBinary()),
        _required("keypoints", sa.LargeBinary()),
    )
    op.drop_column("fingerprints", "head_fit")
    _add_text("fingerprints", "versions")
    op.create_index("ix_fingerprints_versions", "fingerprints", ["versions"])
    op.execute("UPDATE fingerprints SET preview_version = 1")


def _comparisons() -> None:
    """They get no versions, so the next check registers each pair again."""
    comparisons = op.create_table(
        "comparisons",
        _reference("a_id", "scans"),
        _reference("b_id", "scans"),
        _required("versions", sa.String()),
        _required("matchers", sa.JSON()),
        _required("evidence", sa.JSON()),
    )
    op.create_index("ix_comparisons_b_id", "comparisons", ["b_id"])
    _add_text("pairs", "basis", 20)
    pairs, rows, bases = _table("pairs"), [], []
    for pair in op.get_bind().execute(sa.select(pairs)):
        basis, evidence = _evidence(pair.evidence, pair.score)
        ids = {"a_id": pair.a_id, "b_id": pair.b_id}
        evidence["transform"] = pair.transform
        rows.append(ids | {"versions": "", "matchers": pair.routes.split(), "evidence": evidence})
        bases.append(ids | {"basis": basis})
    if rows:
        op.get_bind().execute(sa.insert(comparisons), rows)
        basis_of = "UPDATE pairs SET basis = :basis WHERE a_id = :a_id AND b_id = :b_id"
        op.get_bind().execute(sa.text(basis_of), bases)
    for column in ("evidence", "routes", "transform"):
        op.drop_column("pairs", column)


def _evidence(text: str, score: float) -> tuple[str, dict[str, Any]]:
    """The basis of a pair's verdict, and as much of its evidence as its sentences tell."""
    found: dict[str, Any] = {"anatomy": "Shapes match" not in text}
    if shared := re.search(r"(\d+) of their slices", text):
        other = re.search(r"different pixels in (\d+)", text)
        found["uids"] = {
            "slices": int(shared[1]),
            "other_pixels": int(other[1]) if other else 0,
            "same_pixels": int(shared[1]) if "UID and pixels" in text else 0,
        }
    if "Every voxel" in text or "only the intensity scale" in text:
        return "digest", found | {"digest": "values" if "Every voxel" in text else "ranks"}
    if contrasts := re.search(r"across contrasts, (\w+) and (\w+)", text):
        identity = {"method": "head", "score": score, "contrasts": contrasts.groups()}
        return "identity", found | {"identity": identity}
    if mixed := re.search(
        r"correlation (\S+)\)\. One person is in (.*), and another in (.*)", text
    ):
        main, stray = (re.findall(r"\d+", mixed[n].partition(" and ")[0]) for n in (2, 3))
        found["people"] = {"main": list(map(int, main)), "stray": list(map(int, stray))}
        identity = {"method": "head", "score": float(mixed[1]), "well_measured": True}
        return "identity", found | {"identity": identity}
    overlay = {"correlation": score, "backed_by": "head" if "Brain folds" in text else ""}
    if "after registration" in text or "One object under many IDs" in text:
        noise: Any = {"correlation": None} if "the noise differs" in text else None
        return "overlay", found | {"overlay": overlay, "noise": noise}
    places = {change: re.search(words, text) for words, change in CHANGES.items()}
    if seen := {change: place.end() for change, place in places.items() if place}:
        noise = {"correlation": None, "changes": sorted(seen, key=seen.__getitem__)}
        return "noise", found | {"overlay": overlay, "noise": noise}
    return "uids", found


def _cases() -> None:
    _add_text("cases", "status", 20)
    op.execute(
        "UPDATE cases SET status = CASE WHEN NOT live THEN 'resolved'"
        " WHEN reopened OR answer IS NULL THEN 'open' ELSE answer END"
    )
    db, cases, scans = op.get_bind(), _table("cases"), _table("scans")
    digests = dict(db.execute(sa.select(scans.c.id, scans.c.sha256)).all())
    pairs = _table("pairs")
    # An answer that still stands covers the case's scans as they are now. That of a reopened case
    # covers the pairs that it had, unless they have become another kind.
    for case in db.execute(sa.select(cases).where(cases.c.answer.is_not(None))).all():
        had, kinds = (case.answered_on.get(name, ()) for name in ("pairs", "kinds"))
        held = db.execute(sa.select(pairs).filter_by(case_id=case.id))
        ids = {
            n
            for pair in held
            if case.status == case.answer or ([pair.a_id, pair.b_id] in had and pair.kind in kinds)
            for n in (pair.a_id, pair.b_id)
        }
        contents = {"contents": {n: digests[n][:8] for n in ids if digests.get(n)}}
        db.execute(
            cases.update().filter_by(id=case.id), {"answered_on": case.answered_on | contents}
        )
    for column in ("live", "reopened"):
        op.drop_column("cases", column)


def _outbox() -> None:
    _add_text("outbox", "state", 20)
    op.execute(
        "UPDATE outbox SET state = CASE WHEN sent IS NOT NULL THEN 'sent'"
        " WHEN dropped THEN 'dropped' ELSE 'queued' END"
    )
    op.drop_column("outbox", "dropped")
    db, outbox = op.get_bind(), _table("outbox")
    for number, content in db.execute(sa.select(outbox.c.id, outbox.c.content)).all():
        content["study_tags"] = content.pop("identity")
        db.execute(outbox.update().filter_by(id=number), {"content": content})


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind(), resolve_fks=False)


def _required(name: str, kind: Any) -> sa.Column:
    return sa.Column(name, kind, nullable=False)


def _reference(name: str, table: str) -> sa.Column:
    """A part of the primary key, whose row goes with the one that it refers to."""
    key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, sa.Integer(), key, primary_key=True, autoincrement=False)


def _add_text(table: str, name: str, length: int | None = None) -> None:
    op.add_column(table, sa.Column(name, sa.String(length), nullable=False, server_default=""))
