"""Records that must not be taken in again, as empty files named by a salted digest."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from dejascan.models.types import Record

from ..files import durable


@dataclass(frozen=True)
class Forgotten:
    folder: Path
    salt: str

    def __contains__(self, record: Record) -> bool:
        return self.folder.exists() and self._path(record).exists()

    def add(self, record: Record) -> None:
        with durable(self._path(record)):
            pass

    def discard(self, record: Record) -> None:
        self._path(record).unlink(missing_ok=True)

    def _path(self, record: Record) -> Path:
        name = json.dumps([self.salt, record.dataset, record.subject])
        return self.folder / hashlib.sha256(name.encode()).hexdigest()
