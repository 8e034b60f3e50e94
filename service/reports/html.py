"""The self-contained HTML reports: `index.html`, and `counts.html` for sharing."""

import base64
from contextlib import suppress
from pathlib import Path

from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import now
from dejascan.adapters.errors import UnreadableError
from dejascan.adapters.files import durable

from ..cases.groups import Linkage
from ..cases.sentences import describe_pair
from ..review.accounts import OWNER
from ..review.images import Shown, faceless_png
from ..review.overlaps import levels, matrices
from ..review.rendering import STATIC, render
from ..review.views import CaseSummary, Filters, queue, summary_of
from ..store.pairs import strongest_first
from ..workspace import Workspace

PICTURED_CASES = 100  # the strongest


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
        "matrices": matrices(db, OWNER),
        "written": now(),
        "style": (STATIC / "style.css").read_text("utf-8"),
        "script": (STATIC / "report.js").read_text("utf-8"),
    }
    for name, listed in (("index.html", cases), ("counts.html", None)):
        with durable(folder / name) as file:
            file.write(render("report.html", cases=listed, **shared).encode(errors="replace"))
