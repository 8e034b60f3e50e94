"""An instance on its way in. A large one goes to disk as it comes."""

import io
import tempfile
from pathlib import Path
from typing import BinaryIO, cast

IN_MEMORY_BYTES = 2 << 20


class Arriving:
    """A full disk is reported once the instance has ended, when the sender can be answered."""

    def __init__(self, scratch: Path | None) -> None:
        self._scratch, self.size = scratch, 0
        self._file: BinaryIO = io.BytesIO()
        self._problem: OSError | None = None

    def write(self, piece: bytes | memoryview) -> None:
        self.size += len(piece)
        if self._problem:
            return
        try:
            if self.size > IN_MEMORY_BYTES and isinstance(held := self._file, io.BytesIO):
                self._file = cast(BinaryIO, tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
                self._file.write(held.getbuffer())
            self._file.write(piece)
        except OSError as error:
            self._problem = error

    def whole(self) -> BinaryIO:
        """The file, which has no name, and is gone once it is closed."""
        if self._problem:
            raise self._problem
        self._file.seek(0)
        return self._file
