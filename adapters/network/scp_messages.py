"""C-STORE and C-ECHO messages on an established association (PS3.7 9.3, PS3.8 9.3.5).

pynetdicom's own loop polls two threads once a millisecond, which holds a sender to about a third
of Orthanc's rate. Here one thread blocks on the socket.
"""

import io
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom.filereader import data_element_generator
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID

from ..limits import MAX_OBJECT_BYTES
from .arriving import Arriving

ASSOCIATE, DATA, RELEASE, ABORT = 0x01, 0x04, 0x05, 0x07  # PDU types
RELEASED = struct.pack(">BxI4x", 0x06, 4)
ABORTED = struct.pack(">BxI4x", ABORT, 4)
C_STORE, C_ECHO = 0x0001, 0x0030
MAX_PDU_BYTES = 1 << 20
_NO_DATA_SET = b"\x01\x01"
_IS_COMMAND, _IS_LAST = 1, 2


class ProtocolError(Exception):
    """The peer broke the protocol or a limit, or went away."""


@dataclass(frozen=True)
class Request:
    context_id: int
    command: dict[int, bytes]  # the values of group 0000, by element
    instance: Arriving  # in the DICOM file format; empty if the request has no data set

    @property
    def field(self) -> int:
        return int.from_bytes(self.command.get(0x0100, b""), "little")

    def preamble(self, transfer_syntax: str) -> bytes:
        """What makes a DICOM file of the untouched data set (PS3.10 7.1)."""
        uids = {
            0x0002: self.command.get(0x0002, b"")[:64],
            0x0003: self.command.get(0x1000, b"")[:64],
            0x0010: transfer_syntax.encode(),
            0x0012: PYNETDICOM_IMPLEMENTATION_UID.encode(),
        }
        meta = struct.pack("<HH2s2xI2s", 2, 1, b"OB", 2, b"\0\1")
        for element, uid in uids.items():
            padded = uid + b"\0" * (len(uid) % 2)
            meta += struct.pack("<HH2sH", 2, element, b"UI", len(padded)) + padded
        start = struct.pack("<128x4sHH2sHI", b"DICM", 2, 0, b"UL", 4, len(meta))
        return start + meta

    def response(self, status: int) -> bytes:
        """Encodes the reply as one P-DATA-TF PDU."""
        values = {
            0x0002: self.command.get(0x0002),
            0x0100: struct.pack("<H", self.field | 0x8000),
            0x0120: self.command.get(0x0110),
            0x0800: _NO_DATA_SET,
            0x0900: struct.pack("<H", status),
            0x1000: self.command.get(0x1000),
        }
        body = b"".join(struct.pack("<HHI", 0, e, len(v)) + v for e, v in values.items() if v)
        command = struct.pack("<HHII", 0, 0, 4, len(body)) + body
        size, flags = len(command), _IS_COMMAND | _IS_LAST
        return struct.pack(">BxIIBB", DATA, size + 6, size + 2, self.context_id, flags) + command


def read_pdu(stream: BinaryIO) -> tuple[int, bytes]:
    """Reads one PDU. Returns its type, and what follows its six bytes of header."""
    header = stream.read(6)
    length = int.from_bytes(header[2:])
    if length > MAX_PDU_BYTES:
        raise ProtocolError("a PDU of more than 1 MiB, or not DICOM")
    body = stream.read(length)
    if len(header) < 6 or len(body) < length:
        raise ConnectionResetError
    return header[0], body


def requests(
    stream: BinaryIO, syntaxes: Mapping[int, str], scratch: Path | None
) -> Iterator[Request]:
    """Yields each whole request, until the peer asks for release. `syntaxes` is by context."""
    request, command, size = None, bytearray(), 0
    for context_id, flags, fragment in _fragments(stream):
        size += len(fragment) + 6  # so that empty fragments count too
        if bool(flags & _IS_COMMAND) != (request is None):
            raise ProtocolError("a command and its data set out of order")
        if size > (MAX_OBJECT_BYTES if request else MAX_PDU_BYTES):
            raise ProtocolError("an object of more than 4 GiB, or an endless command")
        if request:
            request.instance.write(fragment)
        else:
            command += fragment
        if not flags & _IS_LAST:
            continue
        if not request:
            elements = data_element_generator(io.BytesIO(command), True, True)
            values = {e.tag & 0xFFFF: bytes(e.value or b"") for e in elements}
            request = Request(context_id, values, Arriving(scratch))
            if request.field not in (C_ECHO, C_STORE) or context_id not in syntaxes:
                raise ProtocolError("a request that was not negotiated")
            if values.get(0x0800) != _NO_DATA_SET:
                request.instance.write(request.preamble(syntaxes[context_id]))
                continue
        yield request
        request, command, size = None, bytearray(), 0


def _fragments(stream: BinaryIO) -> Iterator[tuple[int, int, memoryview]]:
    while (pdu := read_pdu(stream))[0] == DATA:
        rest = memoryview(pdu[1])
        while rest:
            length = int.from_bytes(rest[:4])
            if not 2 <= length <= len(rest) - 4:
                raise ProtocolError("a malformed P-DATA PDU")
            yield rest[4], rest[5], rest[6 : 4 + length]
            rest = rest[4 + length :]
    if pdu[0] != RELEASE:
        raise ConnectionAbortedError
