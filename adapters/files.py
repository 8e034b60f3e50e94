"""Writes that survive a crash whole or not at all."""

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from isal import isal_zlib

BROKEN_GZIP = (EOFError, gzip.BadGzipFile, zlib.error, cast(type[Exception], isal_zlib.error))


@contextmanager
def durable(path: Path, *, sync_name: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, on disk for good, when the block ends well.

    Without `sync_name`, the caller must sync the folder, as it may do once for many files.
    """
    make_folder(parent := path.parent)
    folder, temporary = os.open(parent, os.O_RDONLY), f".{os.urandom(8).hex()}.part"
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(temporary, dir_fd=folder)
            raise
        if sync_name:
            os.fsync(folder)
    finally:
        os.close(folder)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
