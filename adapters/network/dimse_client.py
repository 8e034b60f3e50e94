"""A PACS reached by DICOM associations (PS3.7)."""

import io
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pydicom
from pydicom import uid
from pynetdicom import AE, _config, build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from ..dicom.header import dataset_of, text
from ..errors import PacsError
from .pacs import MAX_RESULTS, Level, NotOfferedError, Query
from .scp import OUT_OF_RESOURCES, VERIFICATION, acknowledge_at_once, store_status

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{n}" for n in (1, 2, 3))  # Study Root
_CANCELLED = 0xFE00
# C-GET must name beforehand what it will take, in at most 128 contexts of one syntax each.
GET_CLASSES = [
    uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage,
    uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage,
    uid.PositronEmissionTomographyImageStorage, uid.SecondaryCaptureImageStorage,
]  # fmt: skip
GET_SYNTAXES = [
    uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian,
    uid.RLELossless, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless,
    uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K,
]  # fmt: skip

# These handlers would log identifiers, and cost time even when nothing is logged.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


@dataclass(frozen=True)
class DimsePacs:
    host: str
    port: int
    ae_title: str
    own_ae_title: str
    timeout: float
    tls: ssl.SSLContext | None = None
    move: bool = False  # have it send series to the listener, instead of on the same association

    def echo(self) -> None:
        with self._association([build_context(VERIFICATION)]) as association:
            _check(association.send_c_echo())

    def find(self, level: Level, query: Query) -> list[dict[str, str]]:
        rows = []
        with self._association([build_context(FIND)]) as association:
            for status, found in association.send_c_find(_identifier(level, query), FIND):
                if found is not None:
                    rows.append({name: text(found, name) for name in query})
                elif status.get("Status") not in (_CANCELLED, *[OUT_OF_RESOURCES] * bool(rows)):
                    _check(status)  # those two are how servers end a list at their limit
                if len(rows) == MAX_RESULTS:
                    association.abort()
                    break
        return rows

    def retrieve(self, series: Query, receive: Callable[[bytes], None], seconds: float) -> None:
        deadline, identifier = time.monotonic() + seconds, _identifier("SERIES", series)
        contexts = [build_context(MOVE if self.move else GET)]
        contexts += [
            build_context(c, s) for c in GET_CLASSES for s in GET_SYNTAXES if not self.move
        ]
        roles = [build_role(c, scp_role=True) for c in GET_CLASSES if not self.move]
        handlers = [(evt.EVT_C_STORE, lambda e: store_status(lambda: receive(e.encoded_dataset())))]
        with self._association(contexts, handlers, ext_neg=roles) as association:
            if self.move:
                replies = association.send_c_move(identifier, self.own_ae_title, MOVE)
            else:
                replies = association.send_c_get(identifier, GET)
            for status, _ in replies:
                if time.monotonic() > deadline:
                    association.abort()
                    raise PacsError("the series took longer than series_seconds")
                if status.get("Status") != 0xFF00:
                    _check(status)
                    if failed := status.get("NumberOfFailedSuboperations"):
                        raise PacsError(f"it could not send {failed} instances")

    def store(self, instance: bytes) -> None:
        dataset = pydicom.dcmread(io.BytesIO(instance))
        with self._association([build_context(dataset.SOPClassUID)]) as association:
            _check(association.send_c_store(dataset))

    @contextmanager
    def _association(
        self, contexts: list[PresentationContext], handlers: list | None = None, **options: Any
    ) -> Iterator[Association]:
        entity = AE(self.own_ae_title)
        entity.connection_timeout = entity.acse_timeout = min(self.timeout, 15)
        entity.dimse_timeout = entity.network_timeout = self.timeout
        try:
            association = entity.associate(
                self.host,
                self.port,
                contexts,
                self.ae_title,
                max_pdu=1 << 20,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, prepare_requestor),
                    (evt.EVT_DATA_RECV, lambda event: acknowledge_at_once(_socket(event))),
                    *(handlers or []),
                ],
                tls_args=(self.tls, self.host) if self.tls else None,
                **options,
            )
        except OSError as error:
            raise PacsError(f"it cannot be reached: {error.strerror}") from error
        if association.is_rejected:
            raise PacsError("it rejected the association: check both AE titles")
        if contexts[0].abstract_syntax in [
            c.abstract_syntax for c in association.rejected_contexts
        ]:
            association.release()
            raise NotOfferedError("it does not offer this service")
        if not association.is_established:
            raise PacsError("it cannot be reached")
        try:
            yield association
        except RuntimeError as error:
            raise PacsError("it dropped the association") from error
        finally:
            association.release()


def _identifier(level: Level, query: Query) -> pydicom.Dataset:
    identifier = dataset_of(QueryRetrieveLevel=level, **query)
    if not all(value.isascii() for value in query.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier


def _check(status: pydicom.Dataset) -> None:
    if "Status" not in status:
        raise PacsError("it did not answer in time, or dropped the association")
    if code_to_category(status.Status) not in ("Success", "Warning"):
        raise PacsError(f"it answered with status 0x{status.Status:04X}")


def prepare_requestor(event: Event) -> None:
    """Turns Nagle's algorithm off, and keeps pynetdicom from losing replies.

    Its background thread polls for requests, and on a busy machine can take and discard the reply
    that a `send_*` call waits for. A requestor gets no requests but inside those calls.
    """
    _socket(event).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    provider: Any = event.assoc.dimse
    take = provider.get_msg
    provider.get_msg = lambda block=False: take(block=True) if block else (None, None)


def _socket(event: Event) -> socket.socket:
    assert event.assoc.dul.socket and event.assoc.dul.socket.socket
    return event.assoc.dul.socket.socket
