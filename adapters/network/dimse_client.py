"""A PACS reached by DICOM associations (PS3.7)."""

import io
import itertools
import socket
import ssl
import time
from collections.abc import Collection, Iterator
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

from ..dicom.header import NOT_IMAGES, dataset_of, may_be_image, text
from ..errors import PacsError
from .pacs import MAX_RESULTS, Level, NotOfferedError, Query, Receive, RefusedError
from .scp import OUT_OF_RESOURCES, VERIFICATION, acknowledge_at_once, store_status

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{n}" for n in (1, 2, 3))  # Study Root
_CANCELLED = 0xFE00
# C-GET must name beforehand what it will take, in at most 128 contexts of one syntax each. These
# classes fill the room that those leave which the PACS has named.
MAX_CONTEXTS = 128
GET_CLASSES = [
    uid.MRImageStorage, uid.CTImageStorage, uid.EnhancedMRImageStorage, uid.EnhancedCTImageStorage,
    uid.SecondaryCaptureImageStorage, uid.PositronEmissionTomographyImageStorage,
    uid.LegacyConvertedEnhancedMRImageStorage, uid.LegacyConvertedEnhancedCTImageStorage,
]  # fmt: skip
GET_SYNTAXES = [
    uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1,
    uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless, uid.JPEGLossless,
    uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian, uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless,
    uid.JPEG2000, uid.HTJ2K,
]  # fmt: skip
_PLAIN = GET_SYNTAXES[:2]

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
                    _check(status, RefusedError)  # those two end a list at a server's limit
                if len(rows) == MAX_RESULTS[level]:
                    association.abort()
                    break
        return rows

    def retrieve(
        self, series: Query, receive: Receive, seconds: float, classes: Collection[str] = ()
    ) -> int:
        deadline, sent = time.monotonic() + seconds, 0
        identifier = _identifier("IMAGE" if "SOPInstanceUID" in series else "SERIES", series)
        wanted = [] if self.move else _storage(classes)
        contexts = [
            build_context(MOVE if self.move else GET),
            *itertools.starmap(build_context, wanted),
        ]
        roles = [build_role(sop_class, scp_role=True) for sop_class in dict(wanted)]

        def store(event: Event) -> int:
            return store_status(lambda: receive(io.BytesIO(event.encoded_dataset())))

        with self._association(contexts, [(evt.EVT_C_STORE, store)], ext_neg=roles) as association:
            if self.move:
                replies = association.send_c_move(identifier, self.own_ae_title, MOVE)
            else:
                replies = association.send_c_get(identifier, GET)
            for status, _ in replies:
                if time.monotonic() > deadline:
                    association.abort()
                    raise PacsError("the series took longer than series_seconds")
                sent = max(sent, status.get("NumberOfCompletedSuboperations") or 0)
                if status.get("Status") != 0xFF00:
                    _check(status, RefusedError)
                    if failed := status.get("NumberOfFailedSuboperations"):
                        raise RefusedError(f"it could not send {failed} instances")
        return sent

    def store(self, instance: bytes) -> None:
        dataset = pydicom.dcmread(io.BytesIO(instance))
        # Offered big endian too, some receivers choose it, and pynetdicom cannot convert to that.
        with self._association([build_context(dataset.SOPClassUID, [*_PLAIN])]) as association:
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


def _storage(named: Collection[str]) -> list[tuple[str, uid.UID]]:
    """The classes and syntaxes to propose for C-GET, the most needed first."""
    classes = sorted(name for name in named if uid.UID(name).is_valid)
    pairs = [(c, s) for s in GET_SYNTAXES for c in classes if s in _PLAIN or may_be_image(c)]
    pairs += [(c, s) for c in (*GET_CLASSES, *NOT_IMAGES) for s in _PLAIN]
    pairs += itertools.product(GET_CLASSES, GET_SYNTAXES)
    return list(dict.fromkeys(pairs))[: MAX_CONTEXTS - 1]


def _identifier(level: Level, query: Query) -> pydicom.Dataset:
    identifier = dataset_of(QueryRetrieveLevel=level, **query)
    if not all(value.isascii() for value in query.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier


def _check(status: pydicom.Dataset, refusal: type[PacsError] = PacsError) -> None:
    if "Status" not in status:
        raise PacsError("it did not answer in time, or dropped the association")
    if code_to_category(status.Status) not in ("Success", "Warning"):
        raise refusal(f"it answered with status 0x{status.Status:04X}")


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
