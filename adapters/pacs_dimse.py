"""A PACS reached by DICOM associations (PS3.7)."""

import io
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pydicom
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from .errors import PacsError
from .listener import no_delay


@dataclass(frozen=True)
class DimsePacs:
    host: str
    port: int
    ae_title: str
    own_ae_title: str
    timeout: float
    tls: ssl.SSLContext | None = None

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
                evt_handlers=[(evt.EVT_CONN_OPEN, no_delay), *(handlers or [])],
                tls_args=(self.tls, self.host) if self.tls else None,
                **options,
            )
        except OSError as error:
            raise PacsError(f"it cannot be reached: {error.strerror}") from error
        if association.is_rejected:
            raise PacsError("it rejected the association: check both AE titles")
        if not association.is_established:
            raise PacsError("it cannot be reached, or does not offer this service")
        try:
            yield association
        except (RuntimeError, ValueError) as error:  # aborted meanwhile, or no context accepted
            raise PacsError("it dropped the association, or does not offer this service") from error
        finally:
            association.release()


def _check(status: pydicom.Dataset) -> None:
    if "Status" not in status:
        raise PacsError("it did not answer in time, or dropped the association")
    if code_to_category(status.Status) not in ("Success", "Warning"):
        raise PacsError(f"it answered with status 0x{status.Status:04X}")
