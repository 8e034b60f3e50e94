"""Which record and visit a DICOM series belongs to, by the settings."""

from dataclasses import dataclass

from dejascan.adapters.storage.forgotten import Forgotten
from dejascan.models.types import Filing, Record

from .settings import DatasetSettings


@dataclass(frozen=True)
class Place:
    record: Record  # unless another issuer's patient has that name
    session: str
    authority: str  # who issued the subject's ID, if that is known

    @property
    def qualified(self) -> Record:
        """The record's name with its issuer, as HL7 writes that."""
        return _beside(self.record, self.authority)

    def is_in(self, forgotten: Forgotten) -> bool:
        if self.authority and self.qualified in forgotten:
            return True
        if self.record not in forgotten:
            return False
        by_issuer = self.authority and had_an_issuer(self.record, forgotten)
        return not by_issuer or _beside(self.record, f"^{self.authority}") in forgotten


def place_of(settings: DatasetSettings, filing: Filing) -> Place:
    named = settings.by_issuer.get(filing.issuer) or settings.by_ae_title.get(filing.ae_title)
    named = named or settings.by_institution.get(filing.institution) or filing.dataset
    trial = filing if settings.from_trial else Filing("")
    record = Record(
        trial.trial_site or named or settings.default, trial.trial_subject or filing.patient_id
    )
    authority = "" if trial.trial_subject else authority_of(settings, filing.issuer)
    return Place(record, trial.trial_visit or filing.study_uid, authority)


def authority_of(settings: DatasetSettings, issuer: str) -> str:
    return settings.by_issuer.get(issuer, issuer).upper()


def add_forgotten(forgotten: Forgotten, record: Record, authority: str) -> None:
    """Refuses the record from now on, but not another issuer's patient with the same ID."""
    for name in ("", f"^{authority}") if authority else ():
        forgotten.add(_beside(record, name))
    forgotten.add(Record("", record.subject))  # by which paths are masked
    forgotten.add(record)


def had_an_issuer(record: Record, forgotten: Forgotten) -> bool:
    return _beside(record, "") in forgotten


def _beside(record: Record, authority: str) -> Record:
    return Record(record.dataset, f"{record.subject}^^^{authority}")
