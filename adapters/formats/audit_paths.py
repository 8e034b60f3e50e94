"""The paths that `audit` can be given."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import UnreadableError, UserError
from .archives import list_members
from .folders import absence, with_header
from .names import TABLE_SUFFIXES, is_archive, is_volume


def check_audit_paths(paths: Sequence[Path]) -> None:
    """Fails before a workspace is made for a mistyped path, or an archive past the limits."""
    for path in paths:
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist.")
        if not (has_files(path) or is_volume(with_header(path).name) or is_manifest(path)):
            raise UserError(f"{path} is not a folder, an archive, a volume file or a manifest.")
        try:
            if is_archive(path.name) and not (path.is_dir() or absence(path)):
                list_members(Path(absolute(path)))
        except UnreadableError as error:
            raise UserError(f"{path}: {error}.") from error


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def absolute(path: str | Path) -> str:
    """Makes a path absolute without resolving links, behind which git-annex hides names."""
    return os.path.abspath(path)  # noqa: PTH100


def has_files(path: Path) -> bool:
    return path.is_dir() or is_archive(path.name)
