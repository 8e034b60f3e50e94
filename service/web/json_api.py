"""The JSON API. `docs/api.md` describes it; the pages use it too."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Path, Query
from pydantic import BaseModel, Field

from dejascan.adapters.db.schema import CaseRow
from dejascan.models.types import Answer, CaseStatus, Kind

from ..admin.status import Overall, overall_status
from ..cases import decisions
from ..review import views
from ..review.tasks import TaskView, task_views
from .dependencies import Database, Here, Log, User

router = APIRouter(prefix="/api")

Number = Annotated[int, Path(ge=0, lt=2**31)]
Search = Annotated[
    str, Query(max_length=200, description="A subject ID, accession number or case number to find.")
]
Offset = Annotated[int, Query(ge=0, description="How many rows to leave out at the start.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most rows to return, up to 1,000.")]
OneDataset = Annotated[str, Query(description="Only those of this dataset.")]
_BY_STATUS = Query(description="`standing` means neither rejected nor resolved.")
_BY_KIND = Query(description="`near` means any match that is not exact.")


def _filters(
    status: Annotated[CaseStatus | Literal["standing", "all"], _BY_STATUS] = CaseStatus.OPEN,
    kind: Annotated[Kind | Literal["near", ""], _BY_KIND] = "",
    dataset: OneDataset = "",
    other_dataset: Annotated[str, Query(description="Only those between the two datasets.")] = "",
    q: Search = "",
) -> views.Filters:
    return views.Filters(str(status), str(kind), dataset, other_dataset, q.strip())


def _case(number: Number, db: Database, user: User) -> CaseRow:
    if case := views.visible_case(db, user, number):
        return case
    raise HTTPException(404, "There is no such case in the datasets that you may see.")


Filtered = Annotated[views.Filters, Depends(_filters)]
Case = Annotated[CaseRow, Depends(_case)]


def _decidable(case: Case, user: User) -> CaseRow:
    if not user.decides(record.dataset for record in case.records):
        raise HTTPException(403, "To decide, you must be a reviewer of every dataset in the case.")
    return case


Decidable = Annotated[CaseRow, Depends(_decidable)]


@dataclass(frozen=True)
class Cases:
    total: int
    cases: list[views.CaseSummary]


class Undo(BaseModel):
    revision: int = Field(ge=0, lt=2**31 - 1, description="The case's revision as you saw it.")


class Decision(Undo):
    answer: Answer = Field(description="Your answer to the case's question.")
    note: str = Field(
        default="", max_length=decisions.MAX_NOTE_LENGTH, description="Any text to keep with it."
    )


@router.get("/cases")
def list_cases(
    db: Database,
    user: User,
    filters: Filtered,
    offset: Offset = 0,
    limit: Limit = 100,
) -> Cases:
    """Lists the cases in the order of the review queue."""
    ids = views.queue(db, user, filters)
    return Cases(len(ids), views.summaries(db, user, ids[offset : offset + limit]))


@router.get("/cases/{number}")
def get_case(db: Database, user: User, case: Case, log: Log) -> views.CaseView:
    """Returns one case with its pairs, its decisions and its `revision`."""
    log("viewed", f"case {case.id}")
    return views.case_view(db, user, case)


@router.post("/cases/{number}/decisions")
def decide(db: Database, user: User, case: Decidable, body: Decision) -> views.CaseSummary:
    """Answers a case.

    The reply is 409 if someone has decided the case since you read it, or if its scans have
    changed.
    """
    decisions.decide(db, case, body.revision, body.answer, user.user, body.note)
    return views.summary_of(case, case.members, user)


@router.post("/cases/{number}/undo")
def undo(db: Database, user: User, case: Decidable, body: Undo) -> views.CaseSummary:
    """Takes back your own answer, so that the one before it stands."""
    decisions.undo(db, case, body.revision, user.user)
    return views.summary_of(case, case.members, user)


@router.get("/groups")
def list_groups(db: Database, user: User, q: Search = "") -> list[views.GroupView]:
    """Lists the groups of records that are known to be one person."""
    return views.group_views(db, user, q.strip())


@router.get("/worklist")
def worklist(db: Database, user: User, log: Log) -> list[TaskView]:
    """Lists what the confirmed cases ask you to correct in the PACS."""
    log("viewed", "the worklist")
    return task_views(db, user)


@router.get("/status")
def status(workspace: Here, user: User) -> Overall:
    """Returns what the Status page shows."""
    return overall_status(workspace, user)
