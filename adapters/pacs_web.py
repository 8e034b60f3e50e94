"""A PACS reached by DICOMweb (PS3.18)."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import pydicom
import requests
from dicomweb_client import DICOMwebClient

from .errors import PacsError


class WebPacs:
    def __init__(self, url: str, session: requests.Session, timeout: float) -> None:
        self._client = DICOMwebClient(
            url.rstrip("/"), session, timeout=timeout, permissive_uid=True
        )
        self._client.set_http_retry_params(retry=False)  # its retries resend an empty body

    def store(self, instance: bytes) -> None:
        dataset = pydicom.dcmread(io.BytesIO(instance))
        with _failures():
            reply = self._client.store_instances([dataset])
        stored = [item.ReferencedSOPInstanceUID for item in reply.get("ReferencedSOPSequence", [])]
        if dataset.SOPInstanceUID not in stored:
            raise PacsError("it did not confirm storing the report")


@contextmanager
def _failures() -> Iterator[None]:
    """The library's own messages hold URLs, and those may hold IDs."""
    try:
        yield
    except requests.HTTPError as error:
        raise PacsError(f"it answered HTTP {error.response.status_code}") from error
    except requests.exceptions.SSLError as error:
        raise PacsError("the TLS handshake failed: check the certificates") from error
    except requests.Timeout as error:
        raise PacsError("it did not answer in time") from error
    except (ValueError, KeyError, SyntaxError) as error:
        raise PacsError("its answer is not DICOMweb") from error
    except requests.RequestException as error:
        raise PacsError("it cannot be reached, or dropped the connection") from error
