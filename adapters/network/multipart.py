"""Splits a multipart/related stream into instances, for WADO-RS replies and STOW-RS requests."""

from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from ..errors import UnreadableError
from ..limits import MAX_OBJECT_BYTES
from .arriving import Arriving


class Parts:
    """Holds one part at a time, and never gives out one that was cut short."""

    def __init__(self, content_type: str, scratch: Path | None = None) -> None:
        media_type, options = parse_options_header(content_type)
        if media_type.lower() != b"multipart/related" or not options.get(b"boundary"):
            raise UnreadableError("not multipart/related with a boundary")
        self._scratch, self._part = scratch, Arriving(scratch)
        self._ready: list[Arriving] = []
        self.complete = False
        self._parser = MultipartParser(
            options[b"boundary"],
            {"on_part_data": self._add, "on_part_end": self._end_part, "on_end": self._end},
        )

    def feed(self, chunk: bytes) -> list[Arriving]:
        """The parts that this chunk completed."""
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise UnreadableError("a malformed multipart message") from error
        ready, self._ready = self._ready, []
        return ready

    def _add(self, data: bytes, start: int, end: int) -> None:
        self._part.write(memoryview(data)[start:end])
        if self._part.size > MAX_OBJECT_BYTES:
            raise UnreadableError("too large: an object may have 4 GiB")

    def _end_part(self) -> None:
        self._ready.append(self._part)
        self._part = Arriving(self._scratch)

    def _end(self) -> None:
        self.complete = True
