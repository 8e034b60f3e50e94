"""Received instances, safe on disk before they are acknowledged.

    series/KEY/about.json   whose series it is
    series/KEY/*.dcm        instances that were handed to the pipeline
    incoming/KEY/*.dcm      instances that wait for their series to go quiet

Names are digests, so no UID or ID ever becomes part of a path, and a resent instance takes the
place of its twin while a different one with the same UID does not.
"""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from .files import durable, sync_folder

_FIRST_WRITE = threading.Lock()


@dataclass(frozen=True)
class Series:
    dataset: str
    subject: str
    study_uid: str
    series_uid: str
    pacs: str = ""  # where it first came from, if that is a configured PACS

    @property
    def key(self) -> str:
        identity = json.dumps([self.dataset, self.subject, self.study_uid, self.series_uid])
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Spool:
    folder: Path

    def store(self, series: Series, instance: bytes) -> None:
        about = self.series_folder(series.key) / "about.json"
        with _FIRST_WRITE:
            if not about.exists():
                with durable(about) as file:
                    file.write(json.dumps(asdict(series)).encode())
        name = hashlib.sha256(instance).hexdigest()[:32] + ".dcm"
        for last_try in (False, False, True):
            try:
                with durable(self.folder / "incoming" / series.key / name) as file:
                    file.write(instance)
                return
            except FileNotFoundError:  # `take_quiet` removed the emptied folder just then
                if last_try:
                    raise

    def take_quiet(self, quiet_seconds: float, take: Callable[[Series, list[Path]], None]) -> int:
        """Hands over each series that had no new instance for that long, with all its files.

        Its incoming folder goes only after `take` returns, so a crash repeats the handover.
        """
        taken = 0
        for incoming in self.waiting():
            if time.time() - incoming.stat().st_mtime < quiet_seconds:
                continue
            home = self.series_folder(incoming.name)
            for file in incoming.glob("*.dcm"):
                file.replace(home / file.name)
            sync_folder(home)
            series = Series(**json.loads((home / "about.json").read_bytes()))
            files = sorted(
                home.glob("*.dcm"), key=lambda file: (file.stat().st_mtime_ns, file.name)
            )
            if files:
                take(series, files)
                taken += 1
            with suppress(OSError):  # not empty: more has arrived
                incoming.rmdir()
        return taken

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("incoming/*"))

    def series_folder(self, key: str) -> Path:
        return self.folder / "series" / key[:2] / key

    def remove_unfinished(self) -> None:
        """Clears writes that a crash cut short. None was acknowledged. Call it before listening."""
        for part in self.folder.glob("incoming/*/.*.part"):
            part.unlink()
