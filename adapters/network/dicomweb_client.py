"""A PACS reached by DICOMweb (PS3.18)."""

import io
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import pydicom
import requests
import urllib3
from dicomweb_client import DICOMwebClient
from pydicom.tag import Tag

from ..errors import PacsError, UnreadableError
from .multipart import Parts
from .pacs import MAX_RESULTS, Level, NotOfferedError, Query

_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'


class WebPacs:
    def __init__(self, url: str, session: requests.Session, timeout: float) -> None:
        self._url, self._session, self._timeout = url.rstrip("/"), session, timeout
        self._client = DICOMwebClient(self._url, session, timeout=timeout, permissive_uid=True)
        self._client.set_http_retry_params(retry=False)  # its retries resend an empty body

    def echo(self) -> None:
        self.find("STUDY", {"StudyInstanceUID": "2.25.0"})

    def find(self, level: Level, query: Query) -> list[dict[str, str]]:
        """Writes the URL itself: the library escapes `*`, which Orthanc then takes literally."""
        filters = {name: value for name, value in query.items() if value}
        path = "studies"
        if level == "SERIES":
            path += f"/{quote(filters.pop('StudyInstanceUID'), safe='')}/series"
        wanted = [("includefield", name) for name, value in query.items() if not value]
        words = urlencode(
            [*filters.items(), *wanted, ("limit", MAX_RESULTS)], safe="*/:()", quote_via=quote
        )
        headers = {"Accept": "application/dicom+json"}
        with _failures():
            reply = self._session.get(
                f"{self._url}/{path}?{words}", headers=headers, timeout=self._timeout
            )
            if reply.status_code in (404, 405, 501):
                raise NotOfferedError("it does not answer QIDO-RS at this URL")
            reply.raise_for_status()
            rows = json.loads(reply.content or "[]")
            return [{name: _value(row, name) for name in query} for row in rows]

    def retrieve(self, series: Query, receive: Callable[[bytes], None], seconds: float) -> None:
        """Reads the reply itself, as the client library lets a cut part pass for a whole one."""
        deadline = time.monotonic() + seconds
        study_uid, series_uid = (
            quote(series[f"{n}InstanceUID"], safe="") for n in ("Study", "Series")
        )
        url = f"{self._url}/studies/{study_uid}/series/{series_uid}"
        headers = {"Accept": _AS_STORED}
        with (
            _failures(),
            self._session.get(url, headers=headers, stream=True, timeout=self._timeout) as reply,
        ):
            if reply.status_code == 404 and "PatientID" in series:
                self._retrieve_from_orthanc(series, receive)
                return
            reply.raise_for_status()
            parts = Parts(reply.headers.get("Content-Type", ""))
            while chunk := reply.raw.read1(1 << 20, decode_content=True):
                for instance in parts.feed(chunk):
                    receive(instance)
                if time.monotonic() > deadline:
                    raise PacsError("the series took longer than series_seconds")
            if not parts.complete:
                raise PacsError("its answer was cut short")

    def _retrieve_from_orthanc(self, series: Query, receive: Callable[[bytes], None]) -> None:
        """Orthanc's WADO cannot tell the same UIDs under two PatientIDs apart. Its own API can."""
        root = self._url.rpartition("/")[0]
        request = {"Level": "Series", "Query": dict(series), "Expand": True}
        reply = self._session.post(f"{root}/tools/find", json=request, timeout=self._timeout)
        reply.raise_for_status()
        for name in [name for found in reply.json() for name in found["Instances"]]:
            file = self._session.get(
                f"{root}/instances/{quote(name, safe='')}/file", timeout=self._timeout
            )
            file.raise_for_status()
            receive(file.content)

    def store(self, instance: bytes) -> None:
        dataset = pydicom.dcmread(io.BytesIO(instance))
        with _failures():
            reply = self._client.store_instances([dataset])
        stored = [item.ReferencedSOPInstanceUID for item in reply.get("ReferencedSOPSequence", [])]
        if dataset.SOPInstanceUID not in stored:
            raise PacsError("it did not confirm storing the report")


def _value(row: dict, name: str) -> str:
    values = row.get(f"{Tag(name):08X}", {}).get("Value") or []
    texts = (value.get("Alphabetic", "") if isinstance(value, dict) else value for value in values)
    return "\\".join(str(text).strip() for text in texts if text is not None)


@contextmanager
def _failures() -> Iterator[None]:
    """Turns the library's errors into `PacsError`, since its own quote URLs that hold IDs."""
    try:
        yield
    except requests.HTTPError as error:
        status = error.response.status_code
        hint = ": check username and password, or token" if status in (401, 403) else ""
        raise PacsError(f"it answered HTTP {status}{hint}") from error
    except requests.exceptions.SSLError as error:
        raise PacsError("the TLS handshake failed: check the certificates") from error
    except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
        raise PacsError("it did not answer in time") from error
    except (ValueError, KeyError, AttributeError, SyntaxError, UnreadableError) as error:
        raise PacsError("its answer is not DICOMweb") from error
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise PacsError("it cannot be reached, or dropped the connection") from error
