"""Reads the files inside zip and tar archives where they lie.

A member is known by a path through its archive, such as `/data/a.zip/sub/t1.nii`. That is only a
key to look it up by: no member's name is ever used as a path on disk.
"""

import atexit
import bz2
import lzma
import os
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from isal import igzip

from ..errors import UnreadableError
from ..files import BROKEN_GZIP
from ..limits import ANY_ARCHIVE_BYTES, MAX_INFLATION, MAX_MEMBER_BYTES, MAX_NESTING
from .names import is_archive, split_suffix

KEPT_OPEN = 4  # archives, in each thread
_BROKEN = (
    zipfile.BadZipFile,
    tarfile.TarError,
    lzma.LZMAError,
    RuntimeError,
    ValueError,
    *BROKEN_GZIP,
)
_CHUNK = 1 << 20
_TOO_LARGE = (
    f"too large: an archive may inflate to {MAX_INFLATION} times its size, and a file in it to"
    f" {MAX_MEMBER_BYTES >> 30} GiB"
)


class Archive:
    """One open archive. A tar is listed only as far as is needed, as that may mean inflating it."""

    def __init__(
        self,
        file: IO[bytes],
        room: list[float] | None = None,
        depth: int = 1,
        *,
        in_order: bool = False,
    ) -> None:
        """`room` holds the bytes left to inflate, which nested archives share."""
        self._opened = ExitStack()
        self._opened.enter_context(file)
        size = os.fstat(file.fileno()).st_size
        self._room = room or [max(ANY_ARCHIVE_BYTES, MAX_INFLATION * size)]
        self._depth, self._in_order, self._counted = depth, in_order, set[str]()
        self._members: dict[str, Any] = {}
        self._unlisted = self._entries(file)
        self._problem: UnreadableError | None = None
        self._inner: tuple[str, Archive] | None = None

    def close(self) -> None:
        if self._inner:
            self._inner[1].close()
        self._opened.close()

    def names(self) -> Iterator[str]:
        """Yields every file in the archive's order, with those of nested archives in theirs."""
        self._find("")
        for name in list(self._members):
            if is_archive(name):
                yield from (f"{name}/{inner}" for inner in self._nested(name).names())
            else:
                yield name

    def open(self, name: str) -> IO[bytes]:
        parts = name.split("/")
        for count in range(1, len(parts)):
            if is_archive(outer := "/".join(parts[:count])) and self._find(outer):
                return self._nested(outer).open("/".join(parts[count:]))
        if not (member := self._find(name)):
            raise FileNotFoundError(2, "no such file")
        if isinstance(member, zipfile.ZipInfo):
            return self._reader.open(member)
        with suppress(KeyError, RecursionError):  # a link to nothing, or to itself
            if file := self._reader.extractfile(member):
                return file
        raise UnreadableError("not a plain file, nor a link to one in its archive")

    def _find(self, name: str) -> Any:
        try:
            while name not in self._members and (entry := next(self._unlisted, None)):
                self._add(*entry)
        except UnreadableError as error:
            self._problem = error
            self._unlisted = iter(())
        if self._problem and name not in self._members:
            raise self._problem
        return self._members.get(name)

    def _add(self, given: str, size: int, member: Any) -> None:
        self._room[0] -= size + tarfile.BLOCKSIZE
        if self._room[0] < 0 or size > MAX_MEMBER_BYTES:
            raise UnreadableError(_TOO_LARGE)
        parts = [part for part in given.replace("\\", "/").split("/") if part not in ("", ".")]
        parts = ["__" if part == ".." else part for part in parts]
        if member and parts and not any(p.startswith((".", "__MACOSX")) for p in parts):
            name = "/".join(parts)
            while name in self._members:  # an archive may hold two files of one name
                name = f"again{len(self._members)}/{name}"
            self._members[name] = member

    def _entries(self, file: IO[bytes]) -> Iterator[tuple[str, int, Any]]:
        with _reading():
            magic = os.pread(file.fileno(), 6, 0)
            if magic.startswith(b"PK"):
                self._reader: Any = self._opened.enter_context(zipfile.ZipFile(file))
                for entry in self._reader.infolist():
                    if entry.flag_bits & 1:
                        raise UnreadableError("an encrypted archive")
                    yield entry.filename, entry.file_size, None if entry.is_dir() else entry
                return
            stream = self._opened.enter_context(_inflated(file, magic, self._in_order))
            self._reader = tar = tarfile.TarFile(fileobj=stream)
            for member in tar:
                # A long tar would take long to reach its limit, so its start is held to that too.
                read = os.lseek(file.fileno(), 0, os.SEEK_CUR) if self._in_order else member.offset
                if member.offset > max(2 * ANY_ARCHIVE_BYTES, MAX_INFLATION * read):
                    raise UnreadableError(_TOO_LARGE)
                yield member.name, member.size, None if member.isdir() else member
            require_end(tar)

    def _nested(self, name: str) -> "Archive":
        """Copies an inner archive to a nameless file, since it can only be read by seeking."""
        if self._inner and self._inner[0] == name:
            return self._inner[1]
        if self._depth == MAX_NESTING:
            raise UnreadableError(f"archives are nested more than {MAX_NESTING} deep")
        if self._inner:
            self._inner[1].close()
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - the inner archive closes it
        with _reading(), self.open(name) as packed:
            shutil.copyfileobj(packed, copy, _CHUNK)
        copy.seek(0)
        # Only its first opening counts against the limit.
        room = [float("inf")] if name in self._counted else self._room
        self._counted.add(name)
        self._inner = name, Archive(copy, room, self._depth + 1, in_order=self._in_order)
        return self._inner[1]


def _inflated(file: IO[bytes], magic: bytes, in_order: bool) -> Any:
    if magic.startswith(b"\x1f\x8b"):
        if in_order:
            return igzip.open(file)
        import rapidgzip  # unlike gzip, it can seek back without starting over

        return rapidgzip.open(file, parallelization=1)
    if magic.startswith(b"BZh"):
        return bz2.open(file)
    return lzma.open(file) if magic == b"\xfd7zXZ\0" else file


def require_end(tar: tarfile.TarFile) -> None:
    """Fails on an archive that was cut between two files, which reading it does not notice."""
    tar.fileobj.seek(tar.offset + tarfile.BLOCKSIZE)  # the second of its two closing blocks
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (*_BROKEN, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2's has none
            raise
        raise UnreadableError(f"a damaged archive ({type(error).__name__})") from error


class _Open(threading.local):
    """The archives that a thread has used last."""

    def __init__(self) -> None:
        self.archives: dict[tuple[str, int, int], Archive] = {}

    def get(self, path: str) -> Archive:
        status = Path(path).stat()
        key = path, status.st_size, status.st_ctime_ns
        archive = self.archives.pop(key, None) or Archive(Path(path).open("rb"))  # noqa: SIM115
        self.archives[key] = archive
        if len(self.archives) > KEPT_OPEN:
            self.archives.pop(next(iter(self.archives))).close()
        return archive

    def close(self) -> None:
        while self.archives:
            self.archives.popitem()[1].close()


_OPEN = _Open()
close_archives = atexit.register(_OPEN.close)  # those of the calling thread


def list_members(path: Path) -> list[str]:
    """The names of an archive's files, in its order. It is refused whole if it is past a limit."""
    return _listed(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=KEPT_OPEN)
def _listed(path: Path, _changed: int) -> list[str]:
    with ExitStack() as stack:
        stack.callback((archive := Archive(path.open("rb"), in_order=True)).close)
        return list(archive.names())


def archive_of(path: str | Path) -> str:
    """The archive on disk that the path leads through, or nothing."""
    outer = str(path)
    while outer := outer.rpartition("/")[0]:
        if is_archive(outer) and os.path.isfile(outer):  # noqa: PTH113 - called for every file
            return outer
    return ""


@contextmanager
def open_file(path: Path) -> Iterator[BinaryIO]:
    """Opens a file on disk, or a member."""
    if not (outer := archive_of(path)):
        with path.open("rb") as file:
            yield file
        return
    with _reading(), _OPEN.get(outer).open(str(path)[len(outer) + 1 :]) as member:
        yield cast(BinaryIO, member)


@contextmanager
def on_disk(path: Path, companions: Iterable[str] = ()) -> Iterator[Path]:
    """The file itself, or for a member a passing copy of it and of those companions that exist."""
    if not archive_of(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="dejascan-") as scratch:
        for name in (path.name, *companions):
            copy = Path(scratch, "volume" + split_suffix(name)[1])
            with (
                suppress(FileNotFoundError),
                open_file(path.with_name(name)) as member,
                copy.open("wb") as file,
            ):
                shutil.copyfileobj(member, file, _CHUNK)
        if not (real := Path(scratch, "volume" + split_suffix(path.name)[1])).exists():
            raise UnreadableError("no such file")
        yield real
