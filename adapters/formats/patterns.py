"""The patterns that choose an audit's files, and say where their paths name the record."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from ..errors import UserError
from .names import stem_of

DERIVED = {"derivatives", "sourcedata"}
_FIELDS = {name: name for name in ("dataset", "subject", "session")}
_FIELDS |= {"site": "dataset", "visit": "session"}


@dataclass(frozen=True)
class Patterns:
    """Shell patterns for paths below the audited folder, in which `*` also matches `/`."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    layout: str = ""  # such as `{dataset}/{subject}/{session}`

    def __post_init__(self) -> None:
        _layout(self.layout)

    def names(self, relative: str) -> dict[str, str] | None:
        """The fields of `layout` in a path, or None if it does not start like that."""
        bare = "/".join(map(stem_of, relative.split("/")))  # of an archive too
        found = _layout(self.layout).match(bare) or _layout(self.layout).match(relative)
        return found.groupdict() if found else None

    def enters(self, archive: str, in_bids: str) -> bool:
        """Whether an archive may hold a file that is wanted."""
        derived = not self.include and DERIVED.intersection(in_bids.split("/"))
        return not (derived or _matches(archive, self.exclude))

    def objection(self, relative: str, in_bids: str = "") -> str:
        """Why the file is left out, or nothing. `in_bids` is its path below a BIDS root."""
        if _matches(relative, self.exclude):
            return "excluded by a pattern"
        if self.include:
            return "" if _matches(relative, self.include) else "matches no include pattern"
        folders = in_bids.split("/")[:-1]
        if DERIVED.intersection(folders):
            return "in BIDS derivatives/ or sourcedata/"
        return "not in a BIDS anat/ folder" if in_bids and "anat" not in folders else ""


@cache
def _layout(text: str) -> re.Pattern[str]:
    parts = re.split(r"(\{[^{}]*\}|\*)", text.replace("\\", "/").strip("/ "))
    fields = [_FIELDS.get(part[1:-1].strip().lower()) for part in parts[1::2] if part != "*"]
    if text and ("subject" not in fields or None in fields or len(set(fields)) < len(fields)):
        raise UserError(
            f'The pattern "{text}" needs {{subject}}, and may have {{dataset}} and {{session}},'
            " each once."
        )
    names = iter(fields)
    parts[0::2] = map(re.escape, parts[0::2])
    parts[1::2] = ("[^/]*" if part == "*" else f"(?P<{next(names)}>[^/]+?)" for part in parts[1::2])
    return re.compile("".join(parts) + r"(?:/|$)", re.I)


def _matches(relative: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the whole path or any run of its parts."""
    return any(fnmatchcase(f"/{relative}/", f"*/{pattern.strip('/')}/*") for pattern in patterns)
