"""`dejascan explain`: what became of a patient's series, including those that never arrived."""

import re
from collections.abc import Iterator
from itertools import compress

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import PairRow, RecordRow, ScanRow, SourceRow
from dejascan.adapters.db.values import JobState
from dejascan.adapters.errors import PacsError
from dejascan.adapters.network.listing import STUDY_KEYS, Row, list_series
from dejascan.adapters.network.pacs import NotOfferedError, Pacs
from dejascan.adapters.storage.spool import Series
from dejascan.models.types import Filing, Status

from ..cases.visits import load_visits
from ..config.clients import connect
from ..config.filing import place_of
from ..config.settings import PacsSettings
from ..intake.folders import absolute
from ..intake.identities import study_of
from ..intake.reconcile import sources_of
from ..store.scans import CHECKS
from ..workspace import Workspace

MAX_LISTED = 200


def explain(workspace: Workspace, name: str) -> list[str]:
    """Returns a line on each series that goes by the name.

    `name` is a subject, an accession number, a Study or Series Instance UID, or a path.
    """
    return list(dict.fromkeys(_lines(workspace, name)))  # the PACS also names what is held here


def _lines(workspace: Workspace, name: str) -> Iterator[str]:
    with workspace.db() as db:
        path = absolute(name)
        named = or_(
            RecordRow.subject.in_((name, f"sub-{name}")),
            SourceRow.session == name,
            SourceRow.study_uid == name,
            SourceRow.patient_id == name,
            SourceRow.label.in_((name, path)),
            SourceRow.label.startswith(f"{path}/", autoescape=True),
            SourceRow.id.in_(select(ScanRow.source_id).filter_by(series_uid=name)),
        )
        held = select(SourceRow).join(SourceRow.record).where(named).order_by(SourceRow.id)
        told = db.scalars(held.limit(MAX_LISTED)).all()
        for source in told:
            yield from _of_source(db, source)
        if len(told) == MAX_LISTED:
            yield f"Those are the first {MAX_LISTED}. `dejascan report` lists all in scans.csv."
        for series in workspace.spool.arriving():
            if name in (series.subject, series.study_uid, series.series_uid):
                yield _arriving(series)
        for pacs in workspace.settings.pacs:
            try:
                yield from _of_pacs(workspace, db, pacs, name)
            except NotOfferedError:
                continue
            except PacsError as error:
                yield f"{pacs} could not be asked: {error}"


def _arriving(series: Series) -> str:
    return f"{series.dataset}/{series.subject}, {series.series_uid}: still arriving"


def _of_source(db: Session, source: SourceRow) -> Iterator[str]:
    whose = f"{source.record.dataset}/{source.record.subject}, {source.label}"
    if source.job_state not in (JobState.DONE, JobState.FAILED):
        yield f"{whose}: waits to be {'removed' if source.job_state is JobState.GONE else 'read'}"
        return
    visits = load_visits(db, ScanRow.record_id == source.record_id)
    judged = {scan_id: own for visit in visits for scan_id, own in visit.scans.items()}
    scans = select(ScanRow, *CHECKS.values()).filter_by(source_id=source.id)
    for scan, *got in db.execute(scans.outerjoin(ScanRow.fingerprint).order_by(ScanRow.id)):
        paired: ColumnElement[bool] = (PairRow.a_id == scan.id) | (PairRow.b_id == scan.id)
        cases = sorted(filter(None, db.scalars(select(PairRow.case_id).where(paired).distinct())))
        words = [
            " ".join(filter(None, (f"scan {scan.id}", scan.attributes.description))),
            "waits to be checked" if scan.status is Status.PENDING else scan.status,
            scan.reason,
            any(got) and "checks: " + " ".join(compress(CHECKS, got)),
            cases and "cases: " + " ".join(map(str, cases)),
            (own := judged.get(scan.id)) and f"identity: {own.identity}, as {own.reason}",
        ]
        yield f"{whose}: {'; '.join(str(word) for word in words if word)}"


def _of_pacs(workspace: Workspace, db: Session, pacs_name: str, name: str) -> Iterator[str]:
    pacs = connect(workspace.settings, pacs_name)
    arriving = {series.series_uid: series for series in workspace.spool.arriving()}
    for study in _studies(pacs, name):
        study_uid, subject = study_of(study)
        sources = {source.label: source for source in db.scalars(sources_of((study_uid, subject)))}
        for series in list_series(pacs, {"StudyInstanceUID": study_uid}, 0)[0]:
            if source := sources.get(uid := series["SeriesInstanceUID"]):
                yield from _of_source(db, source)
            elif uid in arriving:
                yield _arriving(arriving[uid])
            elif series["Modality"] != "SR":
                what = f"{series['Modality']} {series['SeriesDescription']}".strip()
                why = _why_not_fetched(workspace, pacs_name, study, series)
                yield f"{subject}, {uid}: {what}; only in {pacs_name}; {why}"


def _studies(pacs: Pacs, name: str) -> list[Row]:
    keys = ["PatientID", "AccessionNumber"] if len(name) <= 16 else ["PatientID"]
    keys += ["StudyInstanceUID"] if re.fullmatch(r"\d+(\.\d+)+", name) else []
    if len(name) > 64 or set(name) & set("*?\\"):  # too long for any of them, or a pattern
        return []
    asked = ((key, pacs.find("STUDY", dict.fromkeys(STUDY_KEYS, "") | {key: name})) for key in keys)
    return list({study_of(r): r for key, rows in asked for r in rows if r[key] == name}.values())


def _why_not_fetched(workspace: Workspace, pacs_name: str, study: Row, series: Row) -> str:
    pacs = workspace.settings.pacs[pacs_name]
    filing = Filing(study_of(study)[1], ae_title=pacs.ae_title or "")
    if place_of(workspace.settings.datasets, filing).is_in(workspace.forgotten):
        return "its record was forgotten"
    setting = _outside_dates(pacs, study["StudyDate"]) or pacs.filter_against(
        series["Modality"], series["SeriesDescription"]
    )
    if setting:
        return f"sweeps leave it out by pacs.{pacs_name}.{setting}"
    return "no sweep has fetched it yet: run `dejascan sweep`, which names any problem"


def _outside_dates(pacs: PacsSettings, day: str) -> str:
    if pacs.since and day < f"{pacs.since:%Y%m%d}":
        return "since"
    return "until" if pacs.until and not "" < day <= f"{pacs.until:%Y%m%d}" else ""
