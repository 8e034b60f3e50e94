"""The one way into the spool, for C-STORE, STOW-RS and sweeps."""

import errno
import logging
import multiprocessing
import os
import shutil
import signal
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import BinaryIO

from dejascan.adapters.dicom.header import Header, parse_header
from dejascan.adapters.dicom.rejections import read_rejection
from dejascan.adapters.errors import UserError
from dejascan.adapters.network.scp import Listener
from dejascan.adapters.storage.forgotten import Forgotten
from dejascan.adapters.storage.spool import Series, Spool

from ..config.clients import server_tls
from ..config.filing import place_of
from ..config.logs import start_logging
from ..config.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intake:
    settings: Settings
    spool: Spool
    forgotten: Forgotten
    swept: str = ""  # the PACS, if it is a sweep that fetches
    baseline: bool = False
    expected: int = 0  # the instances of the series that it fetches

    def receive(self, instance: BinaryIO, ae_title: str) -> None:
        """Returns once the instance is on disk for good."""
        if series := self.keep(parse_header(instance), instance, ae_title):
            self.spool.settle(series)

    def keep(self, header: Header, instance: BinaryIO, ae_title: str) -> Series | None:
        """Gives the series to settle before answering. Reports are let go, or they would loop."""
        filing = header.filing(ae_title)
        place = place_of(self.settings.datasets, filing)
        named = (name for name, pacs in self.settings.pacs.items() if pacs.ae_title == ae_title)
        origin = self.swept or next(named, "")
        if place.is_in(self.forgotten):
            return None
        if header.is_report:
            if origin and (rejection := read_rejection(header, instance)):
                self.spool.store_note(origin, rejection)
            return None
        free = shutil.disk_usage(self.spool.folder.parent).free - instance.seek(0, os.SEEK_END)
        if free < self.settings.storage.least_free_gb * 1e9:
            raise OSError(errno.ENOSPC, "free disk is below storage.least_free_gb")
        series = Series(
            place.record.dataset,
            header.subject,
            header.study_uid,
            header.series_uid,
            origin,
            self.baseline,
            vars(filing),
            header.family,
            self.expected,
        )
        self.spool.store(series, instance)
        return series

    def listen(self) -> Listener:
        dicom = self.settings.dicom
        tls, scratch = server_tls(dicom), self.spool.folder.parent
        listener = Listener(self.receive, dicom.admits, dicom.allow_ae_titles, tls, scratch)
        return listener.start(dicom.bind, dicom.port)


class ListenerProcess:
    """In a process of its own, so that no other work can stall an association."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_listen_until_closed, args=(self._intake, theirs))
        self._process.start()
        theirs.close()
        if problem := self._pipe.recv():
            raise UserError(problem)

    def revive(self) -> None:
        if not self._process.is_alive():
            log.error("The listener died, and is started again")
            self._start()

    def problems(self) -> list[str]:
        return [] if self._process.is_alive() else ["the listener is down"]

    def close(self) -> None:
        self._pipe.close()
        self._process.join(10)
        self._process.kill()


def _listen_until_closed(intake: Intake, parent: Connection) -> None:
    """Runs the listener's process, which reports any problem and ends when its parent does."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    start_logging()
    try:
        intake.listen()
    except UserError as error:
        parent.send(str(error))
        return
    parent.send("")
    parent.poll(None)
    os._exit(0)  # an instance that is not yet acknowledged is still its sender's
