"""Groups: records that are known to be one person."""

from collections.abc import Sequence

from dejascan.adapters.schema import CaseRow, PairRow
from dejascan.models.words import Kind, Record

from .clusters import Sets


def find_groups(cases: Sequence[CaseRow], pairs: Sequence[PairRow]) -> list[list[Record]]:
    people = {case.id for case in cases if case.person}
    misfiled = {n for p in pairs if p.kind is Kind.MIXED_RECORD for n in (p.a_id, p.b_id)}
    sets: Sets[Record] = Sets()
    for pair in pairs:
        original_anatomy = all(
            s.fingerprint and s.fingerprint.anatomy and not s.facts.get("derived")
            for s in (pair.a, pair.b)
        )
        sure = (
            pair.kind is Kind.EXACT and original_anatomy and not {pair.a_id, pair.b_id} & misfiled
        )
        if pair.case_id in people and sure:
            sets.join(pair.a.record.record, pair.b.record.record)
    return sorted(sorted(members) for members in sets.all())
