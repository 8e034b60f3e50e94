"""Visits' identities, uploads, the worklist, the activity log and the webhook's outbox.

The next check files received series by their issuers, and gives each case its topic.
"""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table, name, length in (
        ("records", "issuer", None),
        ("sources", "study_uid", None),
        ("sources", "patient_id", None),
        ("scans", "content", None),
        ("cases", "topic", 20),
        ("cases", "contents", None),
        ("cases", "announced", None),
    ):
        op.add_column(table, sa.Column(name, sa.String(length), nullable=False, server_default=""))
    op.add_column("sources", sa.Column("filing", sa.JSON()))
    op.add_column("scans", sa.Column("person", sa.Integer()))
    op.add_column("cases", sa.Column("stray", sa.JSON()))
    op.create_index("ix_sources_study_uid", "sources", ["study_uid"])
    op.execute("UPDATE scans SET content = substr(sha256, 1, 8) WHERE sha256 IS NOT NULL")
    op.execute("UPDATE cases SET topic = kind")
    op.execute("UPDATE state SET value = 'yes' WHERE name = 'cases stale'")
    _filings()
    _places()
    _new_tables()


def _filings() -> None:
    db, known = op.get_bind(), sa.MetaData()
    sources, scans, records = (
        sa.Table(name, known, autoload_with=db) for name in ("sources", "scans", "records")
    )
    query = sa.select(
        sources.c.id, sources.c.session, records.c.dataset, records.c.subject, scans.c.study_tags
    )
    joined = sources.join(records).outerjoin(scans, scans.c.source_id == sources.c.id)
    rows: dict[int, dict[str, Any]] = {}
    for row in db.execute(query.select_from(joined).where(sources.c.format == "received")):
        issuer = (row.study_tags or {}).get("IssuerOfPatientID", "")
        if issuer or row.id not in rows:
            names = {"patient_id": row.subject, "study_uid": row.session}
            filing = names | {"issuer": issuer, "dataset": row.dataset}
            rows[row.id] = names | {"number": row.id, "filing": filing}
    if rows:
        change = sources.update().where(sources.c.id == sa.bindparam("number"))
        db.execute(change, list(rows.values()))


def _places() -> None:
    """Lets each answer find its scans again if they go and come back with new IDs."""
    db, known = op.get_bind(), sa.MetaData()
    cases, scans = (sa.Table(name, known, autoload_with=db) for name in ("cases", "scans"))
    for case in db.execute(sa.select(cases).where(cases.c.answer.is_not(None))).all():
        places = []
        for scan_id, content in case.answered_on.get("contents", {}).items():
            visit = sa.select(scans.c.record_id, scans.c.session).filter_by(id=int(scan_id))
            named = json.dumps([*db.execute(visit).one(), content])
            places.append(hashlib.sha256(named.encode()).hexdigest()[:12])
        db.execute(
            cases.update().filter_by(id=case.id),
            {"answered_on": case.answered_on | {"places": places}},
        )


def _new_tables() -> None:
    op.create_table(
        "uploads",
        _id(),
        _required("key", sa.String()),
        _required("record_id", sa.Integer(), _record("CASCADE")),
        _required("session", sa.String()),
        _required("replaces", sa.Boolean()),
        _required("state", sa.String(20)),
        _required("problem", sa.String()),
        _required("ignored", sa.JSON()),
        sa.UniqueConstraint("key", name="uq_uploads_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_uploads_state", "uploads", ["state"])
    op.create_table(
        "tasks",
        _id(),
        _required("case_id", sa.Integer(), sa.ForeignKey("cases.id")),
        _required("task", sa.String(20)),
        _required("record_id", sa.Integer(), _record("CASCADE")),
        sa.Column("other_id", sa.Integer(), _record("SET NULL")),
        _required("study", sa.JSON()),
        _required("opened", sa.DateTime()),
        sa.Column("closed", sa.DateTime()),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tasks_case_id", "tasks", ["case_id"])
    op.create_table(
        "activity",
        _id(),
        _required("at", sa.DateTime()),
        *(_required(name, sa.String()) for name in ("user", "action", "what")),
    )
    op.create_table(
        "announcements",
        _id(),
        sa.Column("record_id", sa.Integer(), _record("CASCADE")),
        _required("attempts", sa.Integer()),
        _required("problem", sa.String()),
        _required("due", sa.DateTime()),
        _required("body", sa.JSON()),
        sqlite_autoincrement=True,
    )


def _id() -> sa.Column:
    return sa.Column("id", sa.Integer(), primary_key=True)


def _required(name: str, *definition: Any) -> sa.Column:
    return sa.Column(name, *definition, nullable=False)


def _record(on_delete: str) -> sa.ForeignKey:
    return sa.ForeignKey("records.id", ondelete=on_delete)
