"""Received instances, safe on disk before they are acknowledged.

    series/KEY/about.json   whose series it is
    series/KEY/*.dcm        instances that were handed to the pipeline
    incoming/KEY/*.dcm      instances that wait for their series to go quiet
    notes/*.json            rejection notes that are yet to be followed

Names are digests, so no UID or ID ever becomes part of a path, and a resent instance takes the
place of its twin while a different one with the same UID does not.
"""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, cast

from filelock import FileLock, Timeout

from dejascan.models.types import Filing, Rejection

from ..files import durable, make_folder, short_digest, sync_folder

CLOCK_SLACK = 0.05  # seconds by which a file's time may lag the clock


def arrived_since(file: Path, started: float) -> bool:
    return file.stat().st_mtime >= started - CLOCK_SLACK


@dataclass(frozen=True)
class Series:
    dataset: str
    subject: str  # its PatientID
    study_uid: str
    series_uid: str
    pacs: str = ""  # where it first came from, if that is a configured PACS
    baseline: bool = False  # it came with that PACS's first sweep
    facts: dict[str, str] = field(default_factory=dict, compare=False)  # those of its `Filing`
    family: str = ""  # see `Header.family`
    expected: int = 0  # the instances that its PACS held, if a sweep began it

    @property
    def filing(self) -> Filing:
        return Filing(
            **self.facts
            or {"patient_id": self.subject, "study_uid": self.study_uid, "dataset": self.dataset}
        )

    @property
    def key(self) -> str:
        return short_digest([self.dataset, self.subject, self.study_uid, self.series_uid])


@dataclass(frozen=True)
class Spool:
    folder: Path

    def store(self, series: Series, instance: BinaryIO) -> None:
        """Writes the instance. It is on disk for good only after `settle`."""
        instance.seek(0)
        key, name = series.key, hashlib.file_digest(cast(Any, instance), "sha256").hexdigest()[:32]
        path = Path(f"{self.folder}/incoming/{key}/{name}.dcm")
        with self.lock(key, fcntl.LOCK_SH):
            if (
                not path.parent.exists()
                and not (about := self.series_folder(key) / "about.json").exists()
            ):
                with durable(about) as file:
                    file.write(json.dumps(asdict(series)).encode())
            with durable(path, sync_name=False) as file:
                instance.seek(0)
                shutil.copyfileobj(instance, file, 1 << 20)

    def settle(self, series: Series) -> None:
        with suppress(FileNotFoundError):  # handed over meanwhile, which synced its new folder
            sync_folder(self.folder / "incoming" / series.key)

    def take(
        self,
        ready: Callable[[Series, float], bool],
        hand_over: Callable[[Series, list[Path]], None],
    ) -> None:
        """Hands over, with all its files, each series that is `ready` after so many quiet seconds.

        Its incoming folder goes only after the handover, so a crash repeats that.
        """
        for incoming in self.waiting():
            home = self.series_folder(incoming.name)
            with suppress(FileNotFoundError):  # taken, or forgotten, meanwhile
                series = self.about(home)
                if not ready(series, time.time() - incoming.stat().st_mtime):
                    continue
                with self.lock(series.key):
                    for file in incoming.glob("*.dcm"):
                        file.replace(home / file.name)
                    sync_folder(home)
                    if files := self.files(home):
                        hand_over(series, files)
                    shutil.rmtree(incoming)  # with writes that a crash cut short, unacknowledged

    def instances(self, key: str) -> list[Path]:
        """Lists the instances of a series, whether they wait or were handed over."""
        return [*self.files(self.series_folder(key)), *self.folder.glob(f"incoming/{key}/*.dcm")]

    def store_note(self, pacs: str, rejection: Rejection) -> None:
        with durable(self.folder / "notes" / f"{short_digest([pacs, rejection])}.json") as file:
            file.write(json.dumps([pacs, rejection]).encode())

    def notes(self) -> Iterator[tuple[str, Rejection]]:
        """Yields each note with its PACS. It goes once the next is asked for."""
        for path in sorted(self.folder.glob("notes/*.json")):
            pacs, fields = json.loads(path.read_bytes())
            yield pacs, Rejection(*fields)
            path.unlink()

    def files(self, series_folder: Path) -> list[Path]:
        """Lists the instances of a series that were handed over, oldest first."""
        return sorted(series_folder.glob("*.dcm"), key=lambda f: (f.stat().st_mtime_ns, f.name))

    @contextmanager
    def lock(self, key: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
        """Locks a series: shared among its writers, and exclusive while its files move or go."""
        make_folder(self._locks)
        descriptor = os.open(f"{self._locks}/{key[:2]}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, mode)
            yield
        finally:
            os.close(descriptor)

    @cached_property
    def _locks(self) -> Path:
        return self.folder / "locks"

    def claim(self, series_uid: str) -> FileLock:
        """The lock that a sweep holds while it fetches the series, however long that takes."""
        return FileLock(
            self.folder / "claims" / hashlib.sha256(series_uid.encode()).hexdigest()[:2]
        )

    def is_claimed(self, series_uid: str) -> bool:
        with suppress(Timeout), self.claim(series_uid).acquire(blocking=False):
            return False
        return True

    def about(self, series_folder: Path) -> Series:
        return Series(**json.loads((series_folder / "about.json").read_bytes()))

    def held(self) -> list[Path]:
        return sorted(path.parent for path in self.folder.glob("series/*/*/about.json"))

    def idle_seconds(self, key: str) -> float:
        """The time since the series was last handed over, or -1 while more is coming in."""
        if (self.folder / "incoming" / key).exists():
            return -1
        return time.time() - self.series_folder(key).stat().st_mtime

    def remove(self, key: str) -> None:
        for folder in (self.folder / "incoming" / key, self.series_folder(key)):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)

    def arriving(self) -> Iterator[Series]:
        for incoming in self.waiting():
            with suppress(FileNotFoundError):
                yield self.about(self.series_folder(incoming.name))

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("incoming/*"))

    def series_folder(self, key: str) -> Path:
        return self.folder / "series" / key[:2] / key
