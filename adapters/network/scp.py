"""The listener: C-ECHO and C-STORE (PS3.4 A and B). pynetdicom negotiates each association."""

import io
import logging
import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from pydicom.uid import UID, AllTransferSyntaxes, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import (
    PYNETDICOM_IMPLEMENTATION_UID,
    build_context,
    pdu,
    pdu_primitives,
)
from pynetdicom.presentation import PresentationContext, negotiate_as_acceptor
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from ..errors import SkippedError, UnreadableError, UserError
from . import scp_messages
from .arriving import Arriving

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4 Table B.2-1
MAX_ASSOCIATIONS = 64
REQUEST_SECONDS, IDLE_SECONDS = 30, 300
VERIFICATION = "1.2.840.10008.1.1"
# The first of these that the sender offers is taken. Lossy syntaxes come last, so that no sender
# is ever asked to change voxel values.
TRANSFER_SYNTAXES = sorted(
    AllTransferSyntaxes,
    key=lambda syntax: (
        syntax.is_compressed and ("Lossless" not in syntax.name or "Near" in syntax.name),
        syntax != ExplicitVRLittleEndian,
        syntax != ImplicitVRLittleEndian,
    ),
)
# Result, source and reason: PS3.8 Table 9-21.
_UNKNOWN_ADDRESS, _UNKNOWN_TITLE, _BUSY = (1, 1, 1), (1, 1, 3), (2, 3, 2)

Receive = Callable[[BinaryIO, str], object]  # a DICOM file, and the calling AE


def store_status(store: Callable[[], object]) -> int:
    """Runs `store`, and gives the status to answer with."""
    try:
        store()
    except (UnreadableError, SkippedError) as error:
        log.warning("Refused an instance: %s", error)
        return CANNOT_UNDERSTAND
    except OSError as error:
        log.error("Refused an instance: %s", error.strerror)
        return OUT_OF_RESOURCES
    return SUCCESS


@dataclass
class Listener:
    """Serves each association in a thread of its own."""

    receive: Receive
    admits: Callable[[str], bool]  # judges the sender's IP address
    calling_ae_titles: Collection[str] = ()
    tls: ssl.SSLContext | None = None
    scratch: Path | None = None  # where large instances lie while they arrive

    def start(self, host: str, port: int) -> "Listener":
        self._places = threading.Semaphore(MAX_ASSOCIATIONS)
        try:
            self._server = _Server((host, port), self._serve)
        except OSError as error:
            raise UserError(f"Cannot listen for DICOM on port {port}: {error.strerror}.") from error
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, connection: socket.socket, peer: tuple[str, int], _: object) -> Any:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(REQUEST_SECONDS)
        with suppress(OSError):  # the peer went away, fell silent, or failed the TLS handshake
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection, io.BufferedReader(_Acknowledging(connection)) as stream:
                try:
                    self._associate(connection, stream, peer[0])
                except scp_messages.ProtocolError as error:
                    log.warning("Aborted an association from %s: %s", peer[0], error)
                    connection.sendall(scp_messages.ABORTED)

    def _associate(self, connection: socket.socket, stream: BinaryIO, address: str) -> None:
        request = _association_request(stream)
        title = request.calling_ae_title.strip()
        if not self.admits(address):
            _reject(connection, _UNKNOWN_ADDRESS, f"{address}, which dicom.allow does not name")
        elif self.calling_ae_titles and title not in self.calling_ae_titles:
            _reject(connection, _UNKNOWN_TITLE, f"{title}, which allow_ae_titles does not name")
        elif not self._places.acquire(blocking=False):
            _reject(connection, _BUSY, f"{title}, as {MAX_ASSOCIATIONS} are open")
        else:
            try:
                self._exchange(connection, stream, self._accept(connection, request), title)
            finally:
                self._places.release()

    def _accept(self, connection: socket.socket, request: pdu_primitives.A_ASSOCIATE) -> dict:
        """Returns the transfer syntax of each accepted presentation context."""
        proposed = request.presentation_context_definition_list
        classes = {context.abstract_syntax for context in proposed if context.abstract_syntax}
        offered = [_context(sop_class) for sop_class in classes if _is_offered(sop_class)]
        results, _ = negotiate_as_acceptor(proposed, offered)
        reply = pdu_primitives.A_ASSOCIATE()
        reply.application_context_name = request.application_context_name
        reply.calling_ae_title = request.calling_ae_title
        reply.called_ae_title = request.called_ae_title
        reply.presentation_context_definition_results_list = results
        reply.maximum_length_received = scp_messages.MAX_PDU_BYTES
        reply.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
        connection.sendall(pdu.A_ASSOCIATE_AC(reply).encode())
        return {c.context_id: c.transfer_syntax[0] for c in results if c.result == 0}

    def _exchange(
        self, connection: socket.socket, stream: BinaryIO, syntaxes: dict, title: str
    ) -> None:
        connection.settimeout(IDLE_SECONDS)
        for request in scp_messages.requests(stream, syntaxes, self.scratch):
            status = SUCCESS
            if request.field == scp_messages.C_STORE:
                status = store_status(partial(self._store, request.instance, title))
            connection.sendall(request.response(status))
        connection.sendall(scp_messages.RELEASED)

    def _store(self, instance: Arriving, title: str) -> None:
        with instance.whole() as file:
            self.receive(file, title)


def _is_offered(sop_class: UID) -> bool:
    """Any class of storage is, even a private one: a sender stops at the first that is refused."""
    service = uid_to_service_class(sop_class)
    return sop_class == VERIFICATION or service in (StorageServiceClass, ServiceClass)


@lru_cache(maxsize=512)
def _context(sop_class: UID) -> PresentationContext:
    return build_context(sop_class, [*TRANSFER_SYNTAXES])


def _association_request(stream: BinaryIO) -> pdu_primitives.A_ASSOCIATE:
    kind, body = scp_messages.read_pdu(stream)
    if kind != scp_messages.ASSOCIATE:
        raise scp_messages.ProtocolError("no association request")
    try:
        (request := pdu.A_ASSOCIATE_RQ()).decode(struct.pack(">BxI", kind, len(body)) + body)
        return request.to_primitive()
    except Exception as error:  # pynetdicom has no one class for what malformed bytes raise
        raise scp_messages.ProtocolError("a malformed association request") from error


def _reject(connection: socket.socket, cause: tuple[int, int, int], whom: str) -> None:
    log.warning("Rejected an association from %s", whom)
    connection.sendall(struct.pack(">BxIx3B", 0x03, 4, *cause))


def acknowledge_at_once(connection: socket.socket) -> None:
    """Turns delayed acknowledgement off.

    Otherwise a peer that uses Nagle's algorithm, as DCMTK does, waits 40 ms for each instance.
    """
    if hasattr(socket, "TCP_QUICKACK"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class _Acknowledging(socket.SocketIO):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection, "rb")
        self._connection = connection

    def readinto(self, buffer: Any) -> int | None:
        acknowledge_at_once(self._connection)
        return super().readinto(buffer)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_ASSOCIATIONS
