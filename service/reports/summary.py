"""What a workspace holds, in a few lines."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dejascan.models.types import IdentityStatus, Kind, Record, Status

SHOWN = 8  # reasons, or names


def counted(counts: dict) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


@dataclass(frozen=True)
class Summary:
    folder: Path
    pairs: Counter[Kind]
    cases: Counter[Kind]
    statuses: Counter[Status] = field(default_factory=Counter)
    reasons: Counter[tuple[Status, str]] = field(default_factory=Counter)
    checks: Counter[str] = field(default_factory=Counter)
    identities: Counter[IdentityStatus] = field(default_factory=Counter)  # of visits
    removed: list[str] = field(default_factory=list)  # the scans that an audit no longer found
    layouts: list[str] = field(default_factory=list)  # by which an audit named the records
    records: dict[str, set[Record]] = field(default_factory=dict)  # by audited path
    unchecked: list[Record] = field(default_factory=list)  # with an image that was not checked

    def lines(self) -> Iterator[str]:
        yield from self.layouts
        yield f"Scans:  {counted(self.statuses)}"
        for (status, reason), count in self.reasons.most_common(SHOWN):
            yield f"        {count:,} {status}: {reason}"
        if len(self.reasons) > SHOWN:
            yield "        more reasons are in scans.csv"
        if self.unchecked:
            named = ", ".join(f"{r.dataset}/{r.subject}" for r in self.unchecked[:SHOWN])
            more = " and more" * (len(self.unchecked) > SHOWN)
            yield f"Unchecked records: {len(self.unchecked):,} ({named}{more})"
        if self.removed:
            yield f"Gone:   {len(self.removed):,} scans are no longer there, and were removed"
            yield from (f"        {label}" for label in self.removed[:SHOWN])
        share = self.identities[IdentityStatus.CANNOT_TELL] / max(self.identities.total(), 1)
        yield f"Visits: {counted(self.identities)}; {share:.1%} could not be judged"
        yield f"Checks: {counted(self.checks)}"
        yield f"Pairs:  {counted(self.pairs)}"
        yield f"Cases:  {counted(self.cases)}"
        yield f"Report: {self.folder / 'index.html'}"
        if self.cases:
            yield "Decide the cases in the pages of `dejascan serve`, after `dejascan user add`."
