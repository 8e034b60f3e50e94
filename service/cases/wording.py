"""The plain words for kinds and answers, shared by SRs, pages and reports."""

import re

from dejascan.models.methods import METHODS
from dejascan.models.types import CaseStatus, IdentityStatus, Task, Topic

# A kind finds the words of the topic that has its name.
TITLES: dict[str, str] = {
    Topic.EXACT: "Same scan stored twice",
    Topic.COPY: "Altered copy",
    Topic.UID_CLASH: "Same UID on other pixels",
    Topic.SAME_PERSON: "Same person, two IDs",
    Topic.SAME_OBJECT: "Phantom or template",
    Topic.MIXED_RECORD: "Two people, one ID",
    Topic.MISFILED_VISIT: "Misfiled visit",
    Topic.REPEATED_VISIT: "One scan, two visits",
    Topic.CORRECTED_ID: "Study sent again under another ID",
}
QUESTIONS = {
    Topic.EXACT: "Is this one person's scan, stored under both IDs?",
    Topic.COPY: "Are these copies of one person's scan?",
    Topic.UID_CLASH: "Are these different images, although they have the same UIDs?",
    Topic.SAME_PERSON: "Do these show the same person?",
    Topic.SAME_OBJECT: "Do these show the same person?",
    Topic.MIXED_RECORD: "Do these show two different people?",
    Topic.MISFILED_VISIT: "Does the stray visit show another person than the rest of its record?",
    Topic.REPEATED_VISIT: "Is this one scan, filed under two visits?",
    Topic.CORRECTED_ID: "Is this one study, sent again after its patient ID was changed?",
}
FINDINGS = {
    Topic.EXACT: "the same scan is also stored under another patient ID",
    Topic.COPY: "a copy of this scan is stored under another patient ID",
    Topic.UID_CLASH: "images under another patient ID have the same UIDs but other pixels",
    Topic.SAME_PERSON: "a scan of the same person is stored under another patient ID",
    Topic.SAME_OBJECT: "a scan of the same object is stored under another patient ID",
    Topic.MIXED_RECORD: "the scans under this patient ID show more than one person",
    Topic.MISFILED_VISIT: "these images may not be this patient's, as they show another person"
    " than the other scans under this patient ID",
    Topic.REPEATED_VISIT: "these images repeat a scan of another of this patient's studies",
    Topic.CORRECTED_ID: "this study is also stored, with the same UIDs, under another patient ID",
}
TASKS = {
    Task.MOVE_STUDY: "Move this study",
    Task.FIND_STRAY: "Find out whether this study is this patient's, and move it if not",
    Task.MERGE_IDS: "Merge these IDs",
    Task.REMOVE_COPY: "Remove this copy",
    Task.RENEW_UIDS: "Give these series new UIDs",
}
OTHER_RECORD = {
    Task.MOVE_STUDY: "probably to",
    Task.MERGE_IDS: "with",
    Task.REMOVE_COPY: "which is also under",
    Task.RENEW_UIDS: "as they are also used under",
}
IDENTITIES = {
    IdentityStatus.MISMATCH: "Mismatch",
    IdentityStatus.VERIFIED: "Verified",
    IdentityStatus.CANNOT_TELL: "Cannot tell",
    IdentityStatus.NO_REFERENCE: "No reference",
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
    "exact": "For exact copies",
    "copy_code": "For copies with small changes",
    "keypoints": "For cropped, turned or mirrored copies",
    **{method.name: f"For the same person, by {method.anatomy}" for method in METHODS},
    "mixed_record": "For another person under the same ID",
}


def visit_name(session: str, study_uid: str, day: str) -> str:
    """A session by its name or, where that is only a study's UID, by its date."""
    by_date = day and (session == study_uid or not session)
    return f"the study of {written_date(day)}" if by_date else session


def written_date(text: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
