"""Fetches one series into the spool, and holds what arrived against what the PACS has."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import SourceRow
from dejascan.adapters.dicom.header import may_be_image, read_header
from dejascan.adapters.errors import PacsError, SkippedError, UnreadableError
from dejascan.adapters.network.pacs import Pacs, Query, RefusedError
from dejascan.adapters.storage.spool import Series, arrived_since

from ..store.sources import register_received, set_expected, set_whole
from ..workspace import Workspace
from .receive import Intake


@dataclass
class Fetch:
    workspace: Workspace
    pacs: Pacs
    intake: Intake
    stop: threading.Event
    query: Query  # as `Pacs.retrieve` takes it
    count: int  # of its instances, if the PACS gives that
    listed: dict[str, str]  # the classes of those that the PACS lists, by their UIDs
    shrunk: bool  # so the instances that do not come again are let go
    bytes: int = 0
    subjects: set[str] = field(default_factory=set)  # that its instances name
    _unusable: int = 0

    def run(self, db: Session, subject: str) -> None:
        """Whatever arrives is handed to the pipeline, but it is an error if that is not all."""
        self._settings = self.workspace.settings.pacs[self.intake.swept]
        self._images = {uid for uid, kind in self.listed.items() if may_be_image(kind)}
        expected = len(self._images) + max(self.count - len(self.listed), 0)
        self.intake, self._started = replace(self.intake, expected=expected), time.time()
        self._held: dict[str, tuple[int, int]] = {}  # by key: its files, and the instances it lacks
        uid, spool, sent = self.query["SeriesInstanceUID"], self.workspace.spool, 0
        with spool.claim(uid):
            try:
                sent = self._retrieve() - self._unusable
            finally:
                spool.take(self._is_own, self._hand_over)
                if not self._held:  # what came by another way is all that there is
                    own = SourceRow.label == uid, SourceRow.patient_id == subject
                    set_expected(db, 0 if sent else expected, *own)
                for key, (files, lacking) in self._held.items():
                    set_expected(db, lacking and files + lacking, SourceRow.key == key)
                    if not lacking:
                        set_whole(db, True, SourceRow.key == key)
                db.commit()
        self._pace(0)
        # A forgotten patient's instances are sent, but not kept.
        lacking = min((n for _, n in self._held.values()), default=max(expected, 1) - sent)
        if lacking > 0:
            raise PacsError("it sent fewer instances of a series than it holds")

    def _retrieve(self) -> int:
        """A PACS stops at an object that it cannot send. The other images then come one by one."""
        classes, seconds = set(self.listed.values()), self._settings.series_seconds
        try:
            return self.pacs.retrieve(self.query, self._receive, seconds, classes)
        except RefusedError:
            if not self._images:
                raise
        spool, sent = self.workspace.spool, 0
        files = (f for s in spool.arriving() if self._is_own(s, 0) for f in spool.instances(s.key))
        for uid in sorted(self._images - _uids(filter(self._is_fetched, files))):
            if (left := self._started + seconds - time.time()) > 0 and not self.stop.is_set():
                with suppress(RefusedError):
                    one = {**self.query, "SOPInstanceUID": uid}
                    sent += self.pacs.retrieve(one, self._receive, left, classes)
        return sent

    def _is_own(self, series: Series, _: float) -> bool:
        return series.series_uid == self.query["SeriesInstanceUID"] and any(
            map(self._is_fetched, self.workspace.spool.instances(series.key))
        )

    def _is_fetched(self, file: Path) -> bool:
        return arrived_since(file, self._started)

    def _receive(self, instance: BinaryIO) -> None:
        if self.stop.is_set():
            raise PacsError("the service is stopping")
        try:
            self.intake.receive(instance, self._settings.ae_title or "")
        except (UnreadableError, SkippedError):
            self._unusable += 1  # the others are still worth having
            return
        self._pace(instance.seek(0, 2))

    def _pace(self, size: int) -> None:
        self.bytes += size
        allowed = self.bytes / 1e6 / self._settings.megabytes_per_second
        self.stop.wait(allowed - (time.time() - self._started))

    def _hand_over(self, series: Series, files: list[Path]) -> None:
        fetched = list(filter(self._is_fetched, files))
        self.bytes = self.bytes or sum(file.stat().st_size for file in fetched)  # if by C-MOVE
        if self.shrunk and not self._lacking(fetched):
            for file in set(files) - set(fetched):
                file.unlink()
            files = fetched
        lacking = self._lacking(files)
        self._held[series.key] = len(files), lacking
        self.subjects.add(series.subject)
        own = replace(series, pacs=self.intake.swept, baseline=self.intake.baseline)
        register_received(
            self.workspace, replace(own, expected=lacking and len(files) + lacking), files
        )

    def _lacking(self, files: list[Path]) -> int:
        arrived = _uids(files)
        # The files count too, as some series have one UID on all their slices.
        short = self.intake.expected - (len(files) if len(arrived) == 1 else len(arrived))
        # Where the PACS lists no instances, an unusable one may have been an image.
        return max(len(self._images - arrived), short, 0 if self.listed else self._unusable)


def _uids(files: Iterable[Path]) -> set[str]:
    uids = set()
    for file in files:
        with suppress(UnreadableError, SkippedError):
            uids.add(read_header(file).sop_uid)
    return uids
