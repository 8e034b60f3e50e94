"""The plain words for kinds and answers, shared by SRs, pages and reports."""

from dejascan.models.methods import METHODS
from dejascan.models.types import CaseStatus, Kind

TITLES = {
    Kind.EXACT: "Same scan stored twice",
    Kind.COPY: "Altered copy",
    Kind.UID_CLASH: "Same UID on other pixels",
    Kind.SAME_PERSON: "Same person, two IDs",
    Kind.SAME_OBJECT: "Phantom or template",
    Kind.MIXED_RECORD: "Two people, one ID",
}
QUESTIONS = {
    Kind.EXACT: "Is this one person's scan, stored under both IDs?",
    Kind.COPY: "Are these copies of one person's scan?",
    Kind.UID_CLASH: "Do these show the same person?",
    Kind.SAME_PERSON: "Do these show the same person?",
    Kind.SAME_OBJECT: "Do these show the same person?",
    Kind.MIXED_RECORD: "Do these show two different people?",
}
FINDINGS = {
    Kind.EXACT: "the same scan is also stored under another patient ID",
    Kind.COPY: "a copy of this scan is stored under another patient ID",
    Kind.UID_CLASH: "images under another patient ID have the same UIDs but other pixels",
    Kind.SAME_PERSON: "a scan of the same person is stored under another patient ID",
    Kind.SAME_OBJECT: "a scan of the same object is stored under another patient ID",
    Kind.MIXED_RECORD: "the scans under this patient ID show more than one person",
}
STATUSES = {
    CaseStatus.OPEN: "Open",
    CaseStatus.YES: "Yes",
    CaseStatus.NO: "No",
    CaseStatus.MAYBE: "Maybe",
    CaseStatus.RELATIVE: "Twin or relative",
    CaseStatus.NOT_A_PERSON: "Not a person",
    CaseStatus.RESOLVED: "Resolved",
}
CHECKS = {
    "exact": "The same voxel values",
    "copy_code": "Copies on the same grid",
    "keypoints": "Altered copies and rescans, by keypoints",
    **{method.name: f"The same person, by {method.anatomy}" for method in METHODS},
    "mixed_record": "Fit to show two people under one ID",
}
