"""Sweeps a PACS: lists its studies, and fetches the series that are new or grown."""

import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import HoldingRow, SourceRow, SweepRow
from dejascan.adapters.db.values import SweepOutcome
from dejascan.adapters.errors import PacsError
from dejascan.adapters.files import short_digest
from dejascan.adapters.network.listing import Row, StudyListing, list_instances, list_series
from dejascan.models.types import Filing

from ..config.clients import connect
from ..config.cron import within_hours
from ..config.filing import had_an_issuer, place_of
from ..store.sources import set_expected
from ..workers.progress import Progress, silently
from ..workspace import Workspace
from .fetch import Fetch
from .identities import Identities, Study, query_for, study_of
from .receive import Intake
from .reconcile import Departures, sources_of
from .sample import sample_study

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
        self._pacs = connect(self.workspace.settings, self.name, self.workspace.folder)
        self._outcome, finished = SweepOutcome(), False
        lock = FileLock(self.workspace.folder / f"sweep-{short_digest(self.name)[:8]}.lock")
        with lock, self.workspace.db() as db:
            done_before = db.scalar(select(SweepRow.id).filter_by(pacs=self.name, finished=True))
            self._baseline = self._settings.baseline and not done_before
            here = self.workspace
            self._intake = Intake(
                here.settings, here.spool, here.forgotten, self.name, self._baseline
            )
            self._departures = departures = Departures(db, self.name, self._sample_series)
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
        for problem in listing.problems:
            self._outcome.note(problem)
        answers = defaultdict(list)
        for row in (row for row in listing.studies if not self._forgotten(study_of(row)[1])):
            answers[row["StudyInstanceUID"]].append(row)
        self._outcome.studies = sum(map(len, answers.values()))
        self._identities, self._unsure = Identities(db, self.name, self._sample), set[str]()
        studies = {
            key: row for rows in answers.values() for key, row in self._identify(rows).items()
        }
        if not (self.dry_run or self._departures.follow(studies, self._subjects)):
            self._outcome.note("most known studies are missing from the PACS, so none was removed")
        holdings = db.scalars(select(HoldingRow).filter_by(pacs=self.name))
        held = {(holding.study_uid, holding.subject): holding for holding in holdings}
        for done, ((study_uid, subject), study) in enumerate(studies.items(), 1):
            holding = held.get((study_uid, subject)) or HoldingRow(
                pacs=self.name, study_uid=study_uid, subject=subject, signature="", series={}
            )
            self._study(db, holding, study, query_for(study, len(answers[study_uid])))
            self.progress(f"Sweeping {self.name}", done, len(studies))
        if not (self.dry_run or self._outcome.failed):
            self._departures.drop_unfetched()

    def _sample(self, study: Row) -> Row | None:
        self._go_on()
        return None if self.dry_run else sample_study(self.workspace, self.name, self._pacs, study)

    def _sample_series(self, series: Row) -> Row | None:
        """A series that cannot be had goes where the rest of its study was seen to go."""
        with suppress(PacsError):
            return self._sample(series)
        return None

    def _identify(self, rows: list[Row]) -> dict[Study, Row]:
        """A study whose change of identity cannot be confirmed is left as it is."""
        try:
            return self._identities.of(rows)
        except PacsError as error:
            self._unsure.add(rows[0]["StudyInstanceUID"])
            self._failed(error)
            return {}

    def _subjects(self, study_uid: str) -> set[str] | None:
        """Under whom the PACS holds the study now. None if that cannot be told."""
        self._go_on()
        if study_uid in self._unsure:
            return None
        rows = self._pacs.find("STUDY", {"StudyInstanceUID": study_uid, "PatientID": ""})
        found = self._identify([row for row in rows if row["StudyInstanceUID"] == study_uid])
        return None if study_uid in self._unsure else {subject for _, subject in found}

    def _study(self, db: Session, holding: HoldingRow, study: Row, query: Row) -> None:
        counts = [study[f"NumberOfStudyRelated{name}"] for name in ("Series", "Instances")]
        signature = short_digest([counts, self._settings.model_dump(include=_FILTERS)])
        listed_as = study_of(study)[1]
        unchanged = holding.listed_as == listed_as or not holding.series
        if counts[1] and holding.signature == signature and unchanged:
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
        against = self._settings.filter_against
        wanted = [row for row in series if not against(row["Modality"], row["SeriesDescription"])]
        for row in wanted:
            try:
                self._series(db, holding, query, row)
            except PacsError as error:
                self._failed(error)
        if not self.dry_run:
            # Until an image has come, the answer's subject may be a garbled one.
            holding.listed_as = listed_as if holding.series else ""
            holding.signature = signature if self._outcome.failed == failed_before else ""
            db.add(holding)
            db.commit()

    def _series(self, db: Session, holding: HoldingRow, query: Row, row: Row) -> None:
        uid, count = row["SeriesInstanceUID"], _number(row["NumberOfSeriesRelatedInstances"])
        query, listed = query | {"SeriesInstanceUID": uid}, None
        if not count:  # then only its instances show that it has grown
            count = len(listed := list_instances(self._pacs, query))
        sources = sources_of((holding.study_uid, holding.subject)).where(SourceRow.label == uid)
        files = {source.id: len(source.files) for source in db.scalars(sources)}
        # Version 0.1.0 noted no `listed_as`, and took a series that was cut short for whole.
        whole = files and (holding.listed_as or max(files.values()) >= count)
        if count and holding.series.get(uid) == count and whole:
            return
        routed = [number for number, own in files.items() if own == count > 0]
        if self.dry_run:
            self._outcome.series += not routed
            self._outcome.bytes += (not routed) * count * USUAL_BYTES.get(row["Modality"], 300_000)
            return
        if routed:
            set_expected(db, 0, SourceRow.id.in_(routed))
        else:
            self._go_on()
            listed = list_instances(self._pacs, query) if listed is None else listed
            shrunk = 0 < count < holding.series.get(uid, 0)
            fetch = Fetch(
                self.workspace, self._pacs, self._intake, self.stop, query, count, listed, shrunk
            )
            try:
                fetch.run(db, holding.subject)
            except PacsError:
                if holding.series.get(uid) == count:
                    holding.series = holding.series | {uid: 0}
                raise
            finally:
                self._outcome.bytes += fetch.bytes
                if len(fetch.subjects) == 1 and not holding.series and len(query) == 2:
                    (holding.subject,) = fetch.subjects
            self._outcome.series += 1
        holding.series = holding.series | {uid: count}
        db.add(holding)
        db.commit()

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
