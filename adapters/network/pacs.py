"""What dejascan asks of a PACS, by whichever protocol."""

from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from ..errors import PacsError

Query = Mapping[str, str]  # by DICOM keyword; an empty value asks for the attribute
Level = Literal["STUDY", "SERIES"]

MAX_RESULTS = 2000  # of one query; a longer list is cut, and then split like any capped one


class NotOfferedError(PacsError):
    """It is up, but does not do this, as a plain receiver does not answer queries."""


class Pacs(Protocol):
    def echo(self) -> None: ...

    def store(self, instance: bytes) -> None: ...

    def find(self, level: Level, query: Query) -> list[dict[str, str]]: ...

    def retrieve(self, series: Query, receive: Callable[[bytes], None], seconds: float) -> None:
        """Fetches a series, and hands each instance to `receive`.

        `series` gives the Study and Series UIDs, and PatientID where those are not enough.
        """
