"""Unpacks a file, folder or archive into one flat folder. No name in it is used as a path."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import UnreadableError, UserError
from ..files import durable, short_digest, sync_folder
from ..limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES
from .archives import close_archives, open_file
from .folders import absence, walk, with_header
from .names import companions_of, is_archive, is_volume, split_suffix

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Member:
    name: str  # as the sender knows it
    stored: str  # its name in the folder
    digest: str


def unpack(
    source: Path, name: str, folder: Path, avoid: Path, room: float = MAX_UPLOAD_BYTES
) -> list[Member]:
    """Writes the files for good, but for hidden ones and the folder `avoid`. `room` is in bytes."""
    try:
        return _copied(_files(source, name, avoid), name, folder, min(room, MAX_UPLOAD_BYTES))
    finally:
        close_archives()  # or an upload that is deleted would keep its room on the disk


def _copied(
    files: Iterator[tuple[str, Path]], name: str, folder: Path, room: float
) -> list[Member]:
    members: dict[str, Member] = {}
    for own, path in files:
        if len(members) == MAX_UPLOAD_FILES:
            raise UserError(f"{name} holds more than {MAX_UPLOAD_FILES:,} files.")
        stem, suffix = split_suffix(own)
        if (stored := short_digest(stem) + suffix) in members:
            raise UserError(f"{name} holds two files called {own}.")
        digest = hashlib.sha256()
        try:
            if (absent := absence(path)) and not (path.is_file() and path.stat().st_size == 0):
                raise UnreadableError(absent)
            with open_file(path) as content, durable(folder / stored, sync_name=False) as file:
                while chunk := content.read(_CHUNK):
                    if (room := room - len(chunk)) < 0:
                        limit = f"{MAX_UPLOAD_BYTES >> 30} GiB"
                        raise UserError(f"{name} is larger than the free disk, or than {limit}.")
                    digest.update(chunk)
                    file.write(chunk)
        except UnreadableError as error:
            raise UserError(f"{own}: {error}.") from error
        members[stored] = Member(own, stored, digest.hexdigest())
    if members:
        sync_folder(folder)
    return list(members.values())


def _files(source: Path, name: str, avoid: Path) -> Iterator[tuple[str, Path]]:
    if source.is_dir() or is_archive(source.name):
        for folder in walk(source, avoid, companions=True):
            if folder.problem and not folder.loop:
                raise UserError(f"{name}/{folder.relative}".rstrip("/") + f": {folder.problem}.")
            yield from ((f"{name}/{folder.relative}{n}", folder.path / n) for n in folder.names)
        return
    stem, source = split_suffix(name)[0], with_header(source)
    others = map(source.with_name, companions_of(source.name) if is_volume(source.name) else ())
    for path in (source, *filter(Path.exists, others)):
        suffix = split_suffix(path.name)[1]
        yield stem + suffix if suffix else name, path
