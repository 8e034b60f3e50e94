"""What dejascan asks of a PACS, by whichever protocol."""

from collections.abc import Callable, Collection, Mapping
from typing import BinaryIO, Literal, Protocol

from ..errors import PacsError

Query = Mapping[str, str]  # by DICOM keyword; an empty value asks for the attribute
Level = Literal["STUDY", "SERIES", "IMAGE"]

# Of one query. A longer list of studies is cut, and then split like any capped one.
MAX_RESULTS = {"STUDY": 2000, "SERIES": 2000, "IMAGE": 100_000}
Receive = Callable[[BinaryIO], None]  # takes a DICOM file


class Whole(list[dict[str, str]]):
    """An answer that was paged to its end, and so hides nothing behind a cap."""


class RefusedError(PacsError):
    """It turned down a query, as some do if it would match too much, or part of a retrieval."""


class NotOfferedError(PacsError):
    """It is up, but does not do this, as a plain receiver does not answer queries."""


class Pacs(Protocol):
    def echo(self) -> None: ...

    def store(self, instance: bytes) -> None: ...

    def find(self, level: Level, query: Query) -> list[dict[str, str]]: ...

    def retrieve(
        self, series: Query, receive: Receive, seconds: float, classes: Collection[str] = ()
    ) -> int:
        """Fetches a series, hands each instance to `receive`, and returns how many were sent.

        `series` gives the Study and Series UIDs, and PatientID where those are not enough. With a
        SOPInstanceUID, only that instance comes. `classes` are the SOP classes in it, if known.
        """
