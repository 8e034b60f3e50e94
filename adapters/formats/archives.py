"""Unpacks a file, folder or archive into one flat folder. No name in it is used as a path."""

import hashlib
import lzma
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from ..errors import UserError
from ..files import BROKEN_GZIP, durable, short_digest, sync_folder
from ..limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES
from .folders import absence, walk

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
_KEPT_SUFFIXES = (".nii.gz", ".nii", ".json", ".bval", ".bvec")  # of NIfTI and its companions
_BROKEN = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, NotImplementedError, *BROKEN_GZIP)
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
    members: dict[str, Member] = {}
    room = min(room, MAX_UPLOAD_BYTES)
    try:
        for own, content in _files(source, name, avoid):
            if len(members) == MAX_UPLOAD_FILES:
                raise UserError(f"{name} holds more than {MAX_UPLOAD_FILES:,} files.")
            suffix = next((s for s in _KEPT_SUFFIXES if own.lower().endswith(s)), "")
            stored = short_digest(own[: len(own) - len(suffix)]) + suffix
            if stored in members:
                raise UserError(f"{name} holds two files called {own}.")
            digest = hashlib.sha256()
            with durable(folder / stored, sync_name=False) as file:
                while chunk := content.read(_CHUNK):
                    if (room := room - len(chunk)) < 0:
                        limit = f"{MAX_UPLOAD_BYTES >> 30} GiB"
                        raise UserError(f"{name} is larger than the free disk, or than {limit}.")
                    digest.update(chunk)
                    file.write(chunk)
            members[stored] = Member(own, stored, digest.hexdigest())
    except _BROKEN as error:
        raise UserError(
            f"{name} is a damaged archive, or holds one ({type(error).__name__})."
        ) from error
    if members:
        sync_folder(folder)
    return list(members.values())


def _files(source: Path, name: str, avoid: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if not source.is_dir():
        yield from _contents(source, name)
        return
    for folder in walk(source, avoid, companions=True):
        if folder.problem:
            raise UserError(f"{folder.path} {folder.problem}.")
        for own in folder.names:
            yield from _contents(folder.path / own, f"{name}/{folder.relative}{own}")


def _contents(path: Path, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    if (absent := absence(path)) and not (path.is_file() and path.stat().st_size == 0):
        raise UserError(f"{name}: {absent}.")
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if entry.flag_bits & 1:
                    raise UserError(f"{name} is encrypted.")
                if not entry.is_dir() and _is_wanted(name, entry.filename):
                    yield f"{name}/{entry.filename}", zipped.open(entry)
    elif name.lower().endswith(TAR_SUFFIXES):
        with tarfile.open(path) as tar:
            for member in tar:
                if not member.isdir() and _is_wanted(name, member.name):
                    content = tar.extractfile(member) if member.isfile() else None
                    if not content:
                        raise UserError(f"{name} holds {member.name}, which is not a plain file.")
                    yield f"{name}/{PurePosixPath(member.name)}", content
            require_end(tar)
    else:
        with path.open("rb") as file:
            yield name, file


def require_end(tar: tarfile.TarFile) -> None:
    """Fails on an archive that was cut between two files, which reading it does not notice."""
    tar.fileobj.seek(tar.offset)
    if len(tar.fileobj.read(2 * tarfile.BLOCKSIZE)) < 2 * tarfile.BLOCKSIZE:
        raise tarfile.ReadError


def _is_wanted(archive: str, member: str) -> bool:
    parts = PurePosixPath(member).parts
    if not parts or parts[-1].startswith(".") or "__MACOSX" in parts:
        return False
    if member.lower().endswith(ARCHIVE_SUFFIXES):
        raise UserError(f"{archive} holds another archive, {member}. Unpack that first.")
    return True
