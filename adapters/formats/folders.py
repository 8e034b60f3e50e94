"""Walks a folder or an archive, and lists its files without reading them."""

import errno
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import UnreadableError
from .archives import archive_of, list_members
from .names import headers_of, is_archive, may_hold_images, without_companions

BIDS_MARKER = "dataset_description.json"
MAX_VISITS = 100  # to one folder by different links, which could otherwise multiply without end
_POINTER_BYTES = 1024

Tree = dict[str, tuple[list[str], list[str]]]  # an archive's files and subfolders, by folder


@dataclass(frozen=True)
class Folder:
    path: Path
    relative: str  # below the audited folder; empty, or ending in a slash
    bids_root: Path | None
    names: list[str]  # of its files, without hidden ones and those that accompany a volume
    problem: str = ""
    loop: bool = False  # its problem is only that a link leads back to where it lies


def walk(
    root: Path,
    avoid: Path,
    *,
    companions: bool = False,
    enters: Callable[[str, str], bool] = lambda *_: True,
) -> Iterator[Folder]:
    """Follows links, goes into archives, and stays out of `avoid`.

    Only with `companions` does it list the files that accompany volumes. `enters` judges an archive
    by its path below the root, and below its BIDS root.
    """
    avoided, visits = os.path.realpath(avoid), Counter[str]()
    # An audit may start inside a BIDS dataset, at one subject.
    above = next((p for p in root.parents if (p / BIDS_MARKER).exists()), None)
    inside = root.name.startswith(("sub-", "ses-", "anat"))
    stack: list[tuple[Path, str, Path | None, tuple[str, ...], Tree | None]]
    stack = [(root, "", above if inside else None, (), None)]
    while stack:
        path, relative, bids_root, ancestors, tree = stack.pop()
        real = str(path) if tree else os.path.realpath(path)
        visits[real] += 1
        if real == avoided:
            continue
        try:
            if real in ancestors:
                raise OSError(errno.ELOOP, "")
            if visits[real] > MAX_VISITS:
                raise UnreadableError(f"more than {MAX_VISITS} links lead to this folder")
            if not tree and is_archive(path.name) and not path.is_dir():
                tree = _tree(path)
            names, folders = tree[str(path)] if tree else _listed(path)
        except (OSError, UnreadableError) as error:
            loop = isinstance(error, OSError) and error.errno == errno.ELOOP
            problem = f"cannot be listed: {error.strerror}" if isinstance(error, OSError) else error
            yield Folder(
                path, relative, bids_root, [], "a link loop" if loop else str(problem), loop
            )
            continue
        bids_root = bids_root or (path if BIDS_MARKER in names else None)
        in_bids = f"{path}/"[len(str(bids_root)) + 1 :] if bids_root else ""
        packed = {n for n in names if is_archive(n) and enters(relative + n, in_bids)}
        names = [name for name in names if name not in packed]
        if not companions:
            names = without_companions(names)
            if bids_root and "sourcedata" not in relative.split("/"):
                names = list(filter(may_hold_images, names))
        yield Folder(path, relative, bids_root, names)
        for name in sorted((*folders, *packed), reverse=True):
            stack.append((path / name, f"{relative}{name}/", bids_root, (*ancestors, real), tree))


def _listed(path: Path) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(path) as listing:
        for entry in (entry for entry in listing if entry.name[0] != "."):
            try:
                (folders if entry.is_dir() else files).append(entry.name)
            except OSError:  # a link to itself: listing it will tell
                folders.append(entry.name)
    return sorted(files), folders


def _tree(archive: Path) -> Tree:
    """Files stay in the archive's order, which is the quickest to read them in."""
    if absent := absence(archive):
        raise UnreadableError(absent)
    tree: Tree = defaultdict(lambda: ([], []))
    tree[str(archive)] = [], []
    for member in list_members(archive):
        folder, _, name = f"{archive}/{member}".rpartition("/")
        new, below = folder not in tree, folder
        tree[folder][0].append(name)
        while new:
            below, _, name = below.rpartition("/")
            new = below not in tree
            tree[below][1].append(name)
    return tree


def with_header(path: Path) -> Path:
    """The header that goes with a file of bare voxels, or else the file itself."""
    return next(filter(Path.exists, map(path.with_name, headers_of(path.name))), path)


def stamp(path: str | Path) -> str:
    """Changes whenever the file does, even if its modification time is put back."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of 100,000 files costs seconds
    except NotADirectoryError:  # a member changes with its archive
        return stamp(archive_of(path))
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def absence(path: Path) -> str:
    """Why the file's content is not there, or nothing."""
    unfetched = "git-annex content is not fetched: run `datalad get` or `git annex get`"
    try:
        if not path.exists():
            if archive_of(path):
                return ""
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


def size_of(path: Path) -> int:
    """0 for a file that is not there, or lies in an archive."""
    try:
        return path.stat().st_size
    except OSError:
        return 0
