"""Rejection notes: the Key Object Selections of IHE's Imaging Object Change Management."""

from typing import BinaryIO

import pydicom
from pydicom.uid import KeyObjectSelectionDocumentStorage

from dejascan.models.types import Rejection

from ..errors import UnreadableError
from .header import Header, text

# For quality, for patient safety, as the wrong worklist entry, and as past its retention period.
REJECTIONS = ("113001", "113037", "113038", "113039")


def read_rejection(header: Header, file: BinaryIO) -> Rejection | None:
    """None unless the instance is a rejection note."""
    if header.sop_class != KeyObjectSelectionDocumentStorage:
        return None
    file.seek(0)
    try:
        note = pydicom.dcmread(file)
        titles = note.get("ConceptNameCodeSequence") or ()
        codes = {text(t, "CodeValue") for t in titles if text(t, "CodingSchemeDesignator") == "DCM"}
        if codes.isdisjoint(REJECTIONS):
            return None
        rejected: dict[str, list[str]] = {}
        for study in note.CurrentRequestedProcedureEvidenceSequence:
            for series in study.ReferencedSeriesSequence:
                uids = [
                    text(one, "ReferencedSOPInstanceUID") for one in series.ReferencedSOPSequence
                ]
                rejected.setdefault(text(series, "SeriesInstanceUID"), []).extend(uids)
    except Exception as error:  # pydicom has no one class for what damaged bytes raise
        raise UnreadableError(f"a damaged rejection note ({type(error).__name__})") from error
    return Rejection(header.subject, rejected)
