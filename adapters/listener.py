"""The DICOM listener: C-ECHO and C-STORE (PS3.4 A and B)."""

import logging
import socket
import ssl
from collections.abc import Callable, Collection

from pydicom.uid import AllTransferSyntaxes, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, _config, evt
from pynetdicom.events import Event
from pynetdicom.transport import ThreadedAssociationServer

from .errors import SkippedError, UnreadableError, UserError
from .limits import LARGEST_OBJECT_BYTES

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4 Table B.2-1
MOST_ASSOCIATIONS = 64
VERIFICATION = "1.2.840.10008.1.1"
STORAGE_CLASSES = [str(context.abstract_syntax) for context in AllStoragePresentationContexts]
# The first that the sender offers is taken. Lossy syntaxes come last, so that no sender is ever
# asked to change voxel values.
TRANSFER_SYNTAXES = sorted(
    AllTransferSyntaxes,
    key=lambda syntax: (
        syntax.is_compressed and ("Lossless" not in syntax.name or "Near" in syntax.name),
        syntax != ExplicitVRLittleEndian,
        syntax != ImplicitVRLittleEndian,
    ),
)

Receive = Callable[[bytes, str], object]  # an instance in the DICOM file format, and the calling AE

# These handlers would log identifiers, and cost time even when nothing is logged.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


def listen(
    address: tuple[str, int],
    ae_title: str,
    receive: Receive,
    *,
    admits: Callable[[str], bool],
    calling_ae_titles: Collection[str] = (),
    tls: ssl.SSLContext | None = None,
) -> ThreadedAssociationServer:
    """Starts the listener in threads of its own. `admits` judges the sender's IP address."""
    entity = AE(ae_title)
    entity.maximum_associations = MOST_ASSOCIATIONS
    entity.maximum_pdu_size = 1 << 20
    entity.require_calling_aet = list(calling_ae_titles)
    for sop_class in (VERIFICATION, *STORAGE_CLASSES):
        entity.add_supported_context(sop_class, TRANSFER_SYNTAXES)
    handlers: list = [
        (evt.EVT_CONN_OPEN, no_delay),
        (evt.EVT_REQUESTED, _admit, [admits]),
        (evt.EVT_DATA_RECV, acknowledge),
        (evt.EVT_C_STORE, store, [receive]),
    ]
    try:
        server = entity.start_server(address, block=False, ssl_context=tls, evt_handlers=handlers)
    except OSError as error:
        raise UserError(
            f"Cannot listen for DICOM on port {address[1]}: {error.strerror}."
        ) from error
    assert server is not None
    return server


def store(event: Event, receive: Receive) -> int:
    try:
        receive(event.encoded_dataset(), event.assoc.remote["ae_title"])
    except (UnreadableError, SkippedError) as error:
        log.warning("Refused an instance: %s", error)
        return CANNOT_UNDERSTAND
    except OSError as error:
        log.error("Refused an instance: %s", error.strerror)
        return OUT_OF_RESOURCES
    return SUCCESS


def no_delay(event: Event) -> None:
    _socket(event).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _admit(event: Event, admits: Callable[[str], bool]) -> None:
    if not admits(address := event.assoc.requestor.address):
        log.warning("Refused an association from %s, which dicom.allow does not name", address)
        event.assoc.acse.send_reject(0x01, 0x01, 0x01)  # permanent, no reason: PS3.8 Table 9-21
        event.assoc.kill()


def acknowledge(event: Event) -> None:
    """Keeps senders that use Nagle's algorithm from waiting, and ends an endless object."""
    if hasattr(socket, "TCP_QUICKACK"):
        _socket(event).setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    message = event.assoc.dimse.message
    if message and message.data_set and message.data_set.tell() > LARGEST_OBJECT_BYTES:
        log.warning("Dropped an association that sent an object of more than 4 GiB")
        _socket(event).shutdown(socket.SHUT_RDWR)


def _socket(event: Event) -> socket.socket:
    assert event.assoc.dul.socket and event.assoc.dul.socket.socket
    return event.assoc.dul.socket.socket
