"""Walks a folder of NIfTI, BIDS or DICOM, and says what each file is without reading its voxels."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from ..errors import UserError
from .names import is_nifti, stem_of

BIDS_MARKER = "dataset_description.json"
_DERIVED = {"derivatives", "sourcedata"}
_COMPANIONS = (".json", ".bval", ".bvec")
_ENTITY = r"(?:^|[/_]){}-([A-Za-z0-9+]+)"
_CONTRAST_WORDS = re.compile(
    r"(?:(?:^|[-_. ])(?:(?:t1|t2|pd)w?|t1c|t1ce|t1gd|t1n|t2f|flair|mprage|dwi|adc|swi))+$", re.I
)
_POINTER_BYTES = 1024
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
        found = _layout(self.layout).match(relative)
        return found.groupdict() if found else None

    def objection(self, relative: str, in_bids: str = "") -> str:
        """Why the file is left out, or nothing. `in_bids` is its path below a BIDS root."""
        if _matches(relative, self.exclude):
            return "excluded by a pattern"
        if self.include:
            return "" if _matches(relative, self.include) else "matches no include pattern"
        folders = in_bids.split("/")[:-1]
        if _DERIVED.intersection(folders):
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
    return re.compile("".join(parts) + r"(?:\.nii(?:\.gz)?$|/|$)", re.I)


def _matches(relative: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the whole path or any run of its parts."""
    return any(fnmatchcase(f"/{relative}/", f"*/{pattern.strip('/')}/*") for pattern in patterns)


@dataclass(frozen=True)
class Folder:
    path: Path
    relative: str  # below the audited folder; empty, or ending in a slash
    bids_root: Path | None
    names: list[str]  # of its files, without hidden ones and those that accompany a NIfTI file
    problem: str = ""


def walk(root: Path, avoid: Path, *, companions: bool = False) -> Iterator[Folder]:
    """Follows links, visits each folder once, and stays out of `avoid`.

    Only with `companions` does it list the files that accompany NIfTI files.
    """
    seen = {os.path.realpath(avoid)}
    # An audit may start inside a BIDS dataset, at one subject.
    above = next((p for p in root.parents if (p / BIDS_MARKER).exists()), None)
    inside = root.name.startswith(("sub-", "ses-", "anat"))
    stack = [(root, os.path.realpath(root), "", above if inside else None)]
    while stack:
        path, real, relative, bids_root = stack.pop()
        if real in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(path) as listing:
                entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
        except OSError as error:
            yield Folder(path, relative, bids_root, [], f"cannot be listed: {error.strerror}")
            continue
        names = [entry.name for entry in entries if not entry.is_dir()]
        bids_root = bids_root or (path if BIDS_MARKER in names else None)
        if not companions:
            only_nifti = bids_root and "sourcedata" not in relative.split("/")
            names = list(filter(is_nifti, names)) if only_nifti else without_companions(names)
        yield Folder(path, relative, bids_root, names)
        for entry in (entry for entry in entries[::-1] if entry.is_dir()):
            below = os.path.realpath(entry) if entry.is_symlink() else f"{real}/{entry.name}"
            stack.append((path / entry.name, below, f"{relative}{entry.name}/", bids_root))


def without_companions(names: Sequence[str]) -> list[str]:
    stems = {stem_of(name) for name in names if is_nifti(name)}
    return [n for n in names if not (n.endswith(_COMPANIONS) and n.rpartition(".")[0] in stems)]


def bids_entity(path: str, name: str) -> str:
    """Finds an entity such as `sub-01` in the path. The one nearest the file counts."""
    labels = re.findall(_ENTITY.format(name), path)
    return f"{name}-{labels[-1]}" if labels else ""


def without_contrast(stem: str) -> str:
    """Removes contrast names from a path: `p1/t1`, `T2/p1` and `p1_flair` all give `p1`."""
    parts = (_CONTRAST_WORDS.sub("", part) for part in stem.split("/"))
    return "/".join(filter(None, parts)) or stem


def stamp(path: str | Path) -> str:
    """Changes whenever the file does, even if its modification time is put back."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of 100,000 files costs seconds
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def absence(path: Path) -> str:
    """Why the file's content is not there, or nothing."""
    unfetched = "git-annex content is not fetched: run `datalad get` or `git annex get`"
    try:
        if not path.exists():
            annexed = path.is_symlink() and "annex/objects" in str(path.readlink())
            return unfetched if annexed else "no such file"
        if not path.is_file():
            return "not a regular file"
        if path.stat().st_size < _POINTER_BYTES:
            start = path.read_bytes()
            if b"/annex/objects/" in start[:40]:
                return unfetched
            if start.startswith(b"version https://git-lfs"):
                return "Git LFS content is not fetched: run `git lfs pull`"
            return "" if start else "an empty file"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    return ""
