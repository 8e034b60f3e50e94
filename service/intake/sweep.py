"""Sweeps a PACS: lists its studies, and fetches the series that are new or grown."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import HoldingRow, SourceRow, SweepRow
from dejascan.adapters.db.values import SweepOutcome
from dejascan.adapters.errors import PacsError, SkippedError, UnreadableError
from dejascan.adapters.files import short_digest
from dejascan.adapters.network.listing import Row, StudyListing, list_series
from dejascan.adapters.storage.spool import Series
from dejascan.models.types import Filing

from ..config.clients import connect
from ..config.cron import within_hours
from ..config.filing import had_an_issuer, place_of
from ..store.sources import register_received, set_whole
from ..workers.progress import Progress, silently
from ..workspace import Workspace
from .receive import Intake
from .reconcile import Departures, sources_of, study_of

USUAL_BYTES = {"CT": 530_000, "MR": 300_000}  # an uncompressed instance, for dry runs
_FILTERS = {"modalities", "descriptions", "skip_descriptions"}


def describe_sweep(name: str, outcome: SweepOutcome) -> list[str]:
    """A line of counts, and a line for each problem."""
    fetched = f"{outcome.series:,} series, {outcome.bytes / 1e6:,.0f} MB"
    changes = f"{outcome.refiled} re-filed, {outcome.removed} removed, {outcome.failed} failed"
    counts = f"{outcome.studies:,} studies. Fetched {fetched}; {changes}"
    return [f"{name}: {words}." for words in (counts, *outcome.problems)]


class _StoppedError(Exception):
    pass


@dataclass
class Sweep:
    """Commits after each series, so the next sweep goes on where this one ended."""

    workspace: Workspace
    name: str
    dry_run: bool = False
    any_hour: bool = False
    progress: Progress = silently
    stop: threading.Event = field(default_factory=threading.Event)

    def run(self) -> SweepOutcome:
        self._settings = self.workspace.settings.pacs[self.name]
        self._pacs = connect(self.workspace.settings, self.name)
        self._outcome, finished = SweepOutcome(), False
        lock = FileLock(self.workspace.folder / f"sweep-{short_digest(self.name)[:8]}.lock")
        with lock, self.workspace.db() as db:
            done_before = db.scalar(select(SweepRow.id).filter_by(pacs=self.name, finished=True))
            self._baseline = self._settings.baseline and not done_before
            here = self.workspace
            self._intake = Intake(
                here.settings, here.spool, here.forgotten, self.name, self._baseline
            )
            self._departures = departures = Departures(db, self.name)
            try:
                self._sweep(db)
                finished = True
            except (PacsError, _StoppedError) as error:
                self._outcome.note(f"stopped early: {error}")
            except OSError as error:
                self._outcome.note(f"stopped early: {error.strerror}")
            db.rollback()
            self._outcome.removed, self._outcome.refiled = departures.removed, departures.refiled
            if not self.dry_run:
                db.add(SweepRow(pacs=self.name, finished=finished, outcome=self._outcome))
                db.commit()
        return self._outcome

    def _sweep(self, db: Session) -> None:
        self._go_on()
        listing = StudyListing(self._pacs, self._settings.since, self._settings.until)
        if not listing.complete:
            self._outcome.note("the PACS caps its answers, and some could not be split any further")
        studies = {study_of(row): row for row in listing.studies}
        studies = {key: study for key, study in studies.items() if not self._forgotten(key[1])}
        self._outcome.studies = len(studies)
        if not (self.dry_run or self._departures.follow(self._pacs, studies, self._go_on)):
            self._outcome.note("most known studies are missing from the PACS, so none was removed")
        holdings = db.scalars(select(HoldingRow).filter_by(pacs=self.name))
        held = {(holding.study_uid, holding.subject): holding for holding in holdings}
        patients = Counter(study_uid for study_uid, _ in studies)
        for done, ((study_uid, subject), study) in enumerate(studies.items(), 1):
            holding = held.get((study_uid, subject)) or HoldingRow(
                pacs=self.name, study_uid=study_uid, subject=subject, signature="", series={}
            )
            query = {"StudyInstanceUID": study_uid}
            if patients[study_uid] > 1:
                query["PatientID"] = study["PatientID"]
            self._study(db, holding, study, query)
            self.progress(f"Sweeping {self.name}", done, len(studies))
        if not (self.dry_run or self._outcome.failed):
            self._departures.drop_unfetched()

    def _study(self, db: Session, holding: HoldingRow, study: Row, query: Row) -> None:
        counts = [study[f"NumberOfStudyRelated{name}"] for name in ("Series", "Instances")]
        signature = short_digest([counts, self._settings.model_dump(include=_FILTERS)])
        if all(counts) and holding.signature == signature:
            return
        self._go_on()
        failed_before = self._outcome.failed
        try:
            series, complete = list_series(self._pacs, query, _number(counts[0]))
        except PacsError as error:
            self._failed(error)
            return
        present = {row["SeriesInstanceUID"] for row in series}
        if not complete:
            self._failed(PacsError("it lists fewer series than a study is said to have"))
        elif series and not self.dry_run:
            deleted = holding.series.keys() - present
            self._departures.let_go(
                (holding.study_uid, holding.subject), SourceRow.label.in_(deleted)
            )
            holding.series = {uid: count for uid, count in holding.series.items() if uid in present}
            db.commit()
        for row in series:
            if not self._settings.filter_against(row["Modality"], row["SeriesDescription"]):
                self._series(db, holding, query, row)
        if not self.dry_run:
            holding.signature = signature if self._outcome.failed == failed_before else ""
            db.add(holding)
            db.commit()

    def _series(self, db: Session, holding: HoldingRow, query: Row, row: Row) -> None:
        uid, count = row["SeriesInstanceUID"], _number(row["NumberOfSeriesRelatedInstances"])
        query = query | {"SeriesInstanceUID": uid}
        if holding.series.get(uid) == count:
            return
        sources = sources_of((holding.study_uid, holding.subject)).where(SourceRow.label == uid)
        routed = any(len(source.files) == count > 0 for source in db.scalars(sources))
        if self.dry_run:
            self._outcome.series += not routed
            self._outcome.bytes += (not routed) * count * USUAL_BYTES.get(row["Modality"], 300_000)
            return
        if not routed:
            self._go_on()
            try:
                self._fetch(query, holding.subject, shrunk=count < holding.series.get(uid, 0))
            except PacsError as error:
                self._failed(error)
                return
            self._outcome.series += 1
            ids = sources.with_only_columns(SourceRow.id)
            set_whole(db, True, SourceRow.id.in_(ids))
        holding.series = holding.series | {uid: count}
        db.add(holding)
        db.commit()

    def _fetch(self, query: Row, subject: str, *, shrunk: bool) -> None:
        started, bytes_before, spool = time.time(), self._outcome.bytes, self.workspace.spool

        def pace(size: int) -> None:
            self._outcome.bytes += size
            megabytes = (self._outcome.bytes - bytes_before) / 1e6
            allowed = megabytes / self._settings.megabytes_per_second
            self.stop.wait(allowed - (time.time() - started))

        def receive(instance: bytes) -> None:
            if self.stop.is_set():
                raise PacsError("the service is stopping")
            try:
                self._intake.receive(instance, self._settings.ae_title or "")
            except (UnreadableError, SkippedError) as error:
                raise PacsError(f"it sent an unusable instance: {error}") from error
            pace(len(instance))

        def hand_over(series: Series, files: list[Path]) -> None:
            fetched = [file for file in files if file.stat().st_mtime >= started - 0.05]
            for file in set(files) - set(fetched) if shrunk else ():
                file.unlink()
            if self._outcome.bytes == bytes_before:  # C-MOVE went by the listener
                self._outcome.bytes += sum(file.stat().st_size for file in fetched)
            series = replace(series, pacs=self.name, baseline=self._baseline)
            register_received(self.workspace, series, fetched if shrunk else files)

        with spool.claim(query["SeriesInstanceUID"]):
            self._pacs.retrieve(query, receive, self._settings.series_seconds)
            spool.take(
                lambda s, _: (s.series_uid, s.subject) == (query["SeriesInstanceUID"], subject),
                hand_over,
            )
        pace(0)

    def _forgotten(self, subject: str) -> bool:
        """Whether the subject was forgotten, as far as a listing can tell.

        Where only the images tell the record, they are fetched, and dropped on arrival.
        """
        datasets, forgotten = self.workspace.settings.datasets, self.workspace.forgotten
        record = place_of(datasets, Filing(subject, ae_title=self._settings.ae_title or "")).record
        by_images = datasets.by_issuer or datasets.by_institution or datasets.from_trial
        return not by_images and record in forgotten and not had_an_issuer(record, forgotten)

    def _failed(self, error: PacsError) -> None:
        """Notes a failure. The sweep goes on unless the PACS no longer answers."""
        self._outcome.failed += 1
        self._outcome.note(str(error))
        self._go_on()
        self._pacs.echo()

    def _go_on(self) -> None:
        if self.stop.is_set():
            raise _StoppedError("the service is stopping")
        if not (self.any_hour or within_hours(self._settings.hours, datetime.now().time())):
            raise _StoppedError(f"it is outside the hours {self._settings.hours}")


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
