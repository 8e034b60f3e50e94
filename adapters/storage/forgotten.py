"""Records that must not be taken in again, as empty files named by a salted digest."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dejascan.models.types import Record

from ..files import durable

MASK = "…"


@dataclass(frozen=True)
class Forgotten:
    folder: Path
    salt: str

    def __contains__(self, record: Record) -> bool:
        return self.folder.exists() and self._path(record).exists()

    def masker(self) -> Callable[[str], str]:
        """Gives a function that takes any dataset's forgotten subjects out of a path."""
        entries = {path.name for path in self.folder.glob("*")}

        @cache
        def masked(name: str) -> str:
            words = list(re.finditer(r"[^\W_]+", name))
            for first, last in itertools.combinations_with_replacement(words, 2):
                if self._name(Record("", name[first.start() : last.end()])) in entries:
                    return name[: first.start()] + MASK + masked(name[last.end() :])
            return name

        return lambda path: "/".join(map(masked, path.split("/"))) if entries else path

    def add(self, record: Record) -> None:
        with durable(self._path(record)):
            pass

    def discard(self, record: Record) -> None:
        self._path(record).unlink(missing_ok=True)

    def _path(self, record: Record) -> Path:
        return self.folder / self._name(record)

    def _name(self, record: Record) -> str:
        name = json.dumps([self.salt, record.dataset, record.subject])
        return hashlib.sha256(name.encode()).hexdigest()
