"""The self-contained HTML reports: `index.html`, and `counts.html` for sharing."""

import base64
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import RecordRow, now
from dejascan.adapters.db.state import get_state
from dejascan.adapters.errors import UnreadableError
from dejascan.adapters.files import durable

from ..cases.groups import Linkage
from ..cases.sentences import describe_pair
from ..review.accounts import OWNER
from ..review.images import Shown, faceless_png
from ..review.overlaps import Matrix, levels, matrices
from ..review.rendering import STATIC, render
from ..review.views import CaseSummary, Filters, queue, summary_of
from ..store.pairs import strongest_first
from ..workspace import Workspace

PICTURED_CASES = 100  # the strongest
MIN_BIDS_SUBJECTS = 5  # a folder with as many is a study, and its name may be shared


def write_overview(
    workspace: Workspace, db: Session, linkage: Linkage, summary: object, folder: Path
) -> None:
    cases: list[tuple[CaseSummary, str, str]] = []
    for case_id in queue(db, OWNER, Filters("all")):
        if pairs := linkage.pairs_of.get(case_id):
            pair, picture = strongest_first(pairs)[0], ""
            if len(cases) < PICTURED_CASES and pair.a.measured and pair.b.measured:
                with suppress(UnreadableError):
                    png = faceless_png(Shown.of(workspace, pair))
                    picture = base64.b64encode(png).decode()
            case = summary_of(linkage.cases[case_id], linkage.records_of(case_id), OWNER)
            cases.append((case, describe_pair(pair), picture))
    shared = {
        "summary": summary,
        "levels": levels(db, OWNER),
        "written": now(),
        "style": (STATIC / "style.css").read_text("utf-8"),
        "script": (STATIC / "report.js").read_text("utf-8"),
    }
    named = matrices(db, OWNER)
    for name, listed, figures in (
        ("index.html", cases, named),
        ("counts.html", None, _nameless(db, named)),
    ):
        page = render("report.html", cases=listed, matrices=figures, **shared)
        with durable(folder / name) as file:
            file.write(page.encode(errors="replace"))


def _nameless(db: Session, found: list[Matrix]) -> list[Matrix]:
    """Numbers the datasets that are named after a folder, as that may be one patient's."""
    subjects = select(func.count()).where(RecordRow.subject.startswith("sub-"))
    folders = [
        name
        for name in sorted({name for matrix in found for name in matrix.datasets})
        if get_state(db, f"dataset {name}")
        and (db.scalar(subjects.where(RecordRow.dataset == name)) or 0) < MIN_BIDS_SUBJECTS
    ]
    numbered = {name: f"Folder {number}" for number, name in enumerate(folders, 1)}
    return [replace(m, datasets=[numbered.get(n, n) for n in m.datasets]) for m in found]
