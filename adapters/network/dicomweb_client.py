"""A PACS reached by DICOMweb (PS3.18)."""

import io
import json
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import requests
import urllib3
from pydicom.tag import Tag
from requests.adapters import HTTPAdapter

from ..dicom.header import parse_header
from ..errors import PacsError, UnreadableError
from .arriving import Arriving
from .multipart import Parts
from .pacs import MAX_RESULTS, Level, NotOfferedError, Query, Receive, RefusedError, Whole
from .tokens import Bearer

PAGE = 200  # the most that Azure lets a query ask for
# A busy server is given the pause that it asks for, up to a minute, five times over.
PATIENCE = urllib3.Retry(
    total=5, connect=0, read=False, other=0, status_forcelist=(429, 503), allowed_methods=None,
    backoff_factor=0.5, retry_after_max=60, raise_on_status=False,
)  # fmt: skip
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_JSON = "application/dicom+json"
_PATH = {
    "StudyInstanceUID": "studies",
    "SeriesInstanceUID": "series",
    "SOPInstanceUID": "instances",
}
_HELD_ALREADY = {0x0111, 45070}  # the standard's reason for a duplicate, and Azure's
_CHUNK = 1 << 20


class WebPacs:
    def __init__(
        self, url: str, session: requests.Session, timeout: float, scratch: Path | None = None
    ) -> None:
        self._url, self._session, self._timeout = url.rstrip("/"), session, timeout
        self._scratch, self._paged = scratch, False
        session.mount(self._url.rpartition("/")[0], HTTPAdapter(max_retries=PATIENCE))

    def echo(self) -> None:
        self.find("STUDY", {"StudyInstanceUID": "2.25.0"})

    def find(self, level: Level, query: Query) -> list[dict[str, str]]:
        filters = {name: value for name, value in query.items() if value}
        *above, (_, last) = list(_PATH.items())[: list(MAX_RESULTS).index(level) + 1]
        path = "".join(f"{part}/{quote(filters.pop(key), safe='')}/" for key, part in above)
        words = [
            *filters.items(),
            *(("includefield", n) for n, value in query.items() if not value),
        ]
        rows: dict[tuple[str, ...], dict[str, str]] = {}
        offset = 0
        with _failures():
            while True:
                page, more = self._page(path + last, words, MAX_RESULTS[level], offset)
                found = [{name: _value(row, name) for name in query} for row in page]
                before = len(rows)
                rows |= {tuple(row.values()): row for row in found}
                if not more or len(rows) == before:  # the latter, if it ignores the offset
                    paged = offset and not more and len(page) < offset
                    return Whole(rows.values()) if paged else list(rows.values())
                offset += len(page)

    def _page(
        self, path: str, words: list[tuple[str, str]], most: int, offset: int
    ) -> tuple[list[dict], bool]:
        """The results from `offset` on, and whether there may be more."""
        for limit in (PAGE,) if self._paged else (most, PAGE):
            paging = [("limit", str(limit)), *[("offset", str(offset))] * bool(offset)]
            # Orthanc takes an escaped * literally.
            text = urlencode([*words, *paging], safe="*/:()", quote_via=quote)
            reply = self._request("GET", f"{self._url}/{path}?{text}", headers={"Accept": _JSON})
            if reply.status_code != 400:
                break
        if reply.status_code in (404, 405, 501):
            raise NotOfferedError("it does not answer QIDO-RS at this URL")
        if reply.status_code in (400, 413):
            raise RefusedError(f"it answered HTTP {reply.status_code}")
        reply.raise_for_status()
        self._paged = limit == PAGE
        page = json.loads(reply.content or "[]")
        warned = "additional results" in reply.headers.get("Warning", "")  # PS3.18 8.3.4.4.1
        return page, len(page) == limit == PAGE or (warned and len(page) < most)

    def retrieve(
        self, series: Query, receive: Receive, seconds: float, classes: Collection[str] = ()
    ) -> int:
        deadline, sent = time.monotonic() + seconds, 0
        path = "".join(
            f"/{part}/{quote(series[k], safe='')}" for k, part in _PATH.items() if k in series
        )
        with _failures():
            for instance in self._instances(self._url + path, series):
                if instance:
                    with instance.whole() as file:
                        receive(file)
                    sent += 1
                if time.monotonic() > deadline:
                    raise PacsError("the series took longer than series_seconds")
        return sent

    def _instances(self, url: str, series: Query) -> Iterator[Arriving | None]:
        """Also yields None now and then, while an instance is still arriving."""
        with self._request("GET", url, headers={"Accept": _AS_STORED}, stream=True) as reply:
            if reply.status_code == 404 and "PatientID" in series:
                yield from self._from_orthanc(series)
                return
            reply.raise_for_status()
            parts = Parts(reply.headers.get("Content-Type", ""), self._scratch)
            while chunk := reply.raw.read1(_CHUNK, decode_content=True):
                yield from parts.feed(chunk)
                yield None
            if not parts.complete:
                raise PacsError("its answer was cut short")

    def _from_orthanc(self, series: Query) -> Iterator[Arriving]:
        """Orthanc's WADO cannot tell the same UIDs under two PatientIDs apart. Its own API can."""
        root = self._url.rpartition("/")[0]
        reply = self._request(
            "POST", f"{root}/tools/find", json={"Level": "Instance", "Query": dict(series)}
        )
        reply.raise_for_status()
        for name in reply.json():
            with self._request(
                "GET", f"{root}/instances/{quote(name, safe='')}/file", stream=True
            ) as file:
                file.raise_for_status()
                instance = Arriving(self._scratch)
                for chunk in file.iter_content(_CHUNK):
                    instance.write(chunk)
            yield instance

    def store(self, instance: bytes) -> None:
        header = parse_header(io.BytesIO(instance))
        body, kind = _multipart(instance)
        with _failures():
            reply = self._request(
                "POST",
                f"{self._url}/studies",
                data=body,
                headers={"Accept": _JSON, "Content-Type": kind},
            )
            if reply.status_code != 409:
                reply.raise_for_status()
            if _confirms(reply, header.sop_uid):
                return
        own = dict(zip(_PATH, (header.study_uid, header.series_uid, header.sop_uid), strict=True))
        with suppress(NotOfferedError, RefusedError):
            if any(row["SOPInstanceUID"] == header.sop_uid for row in self.find("IMAGE", own)):
                return
        raise PacsError(
            f"it answered HTTP {reply.status_code}, and did not confirm storing the report"
        )

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        reply = self._session.request(method, url, timeout=self._timeout, **options)
        if reply.status_code == 401 and isinstance(self._session.auth, Bearer):
            reply.close()
            self._session.auth.again = True
            return self._session.request(method, url, timeout=self._timeout, **options)
        return reply


def _multipart(instance: bytes) -> tuple[bytes, str]:
    part = urllib3.fields.RequestField("", instance, headers={"Content-Type": "application/dicom"})
    body, kind = urllib3.encode_multipart_formdata([part])
    return body, kind.replace("form-data", 'related; type="application/dicom"')


def _confirms(reply: requests.Response, sop_uid: str) -> bool:
    """Whether the reply, which may be XML or empty, says that the instance is stored."""
    if not reply.content.strip():
        return reply.status_code in (200, 201, 204)
    if "json" not in reply.headers.get("Content-Type", ""):
        return reply.status_code == 200 and sop_uid.encode() in reply.content
    said = json.loads(reply.content)
    said = (said or [{}])[0] if isinstance(said, list) else said
    stored, failed = (_values(said, f"{name}SOPSequence") for name in ("Referenced", "Failed"))
    if failed:
        return all(
            _HELD_ALREADY.intersection(map(int, _values(item, "FailureReason"))) for item in failed
        )
    named = any(_value(item, "ReferencedSOPInstanceUID") == sop_uid for item in stored)
    return named or (not said and reply.status_code == 200)


def _values(row: dict, name: str) -> list:
    return row.get(f"{Tag(name):08X}", {}).get("Value") or []


def _value(row: dict, name: str) -> str:
    values = _values(row, name)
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
