"""Deals families of records out to splits, so that none is parted."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from dejascan.adapters.errors import UserError
from dejascan.models.types import Record

Family = Sequence[Record]


def deal(
    families: Sequence[Family], shares: Mapping[str, float], strata: Mapping[Record, str], seed: int
) -> dict[Record, str]:
    """The largest family goes first, each to the split that most lacks its strata."""
    if len(shares) < 2 or not all(0 < share < float("inf") for share in shares.values()):
        raise UserError("Name at least two splits, each with a share above 0.")
    if len(families) < len(shares):
        raise UserError(f"{len(families)} people cannot fill {len(shares)} splits.")

    def order(family: Family) -> tuple[int, str, bytes]:
        shuffled = hashlib.sha256(repr((seed, family[0].dataset, family[0].subject)).encode())
        return -len(family), strata.get(family[0], ""), shuffled.digest()

    held: dict[str, Counter[str]] = {name: Counter() for name in shares}
    dealt: dict[Record, str] = {}
    for family in sorted(families, key=order):
        own = Counter(strata.get(record, "") for record in family)
        fullness = {
            name: (
                sum(held[name][s] * n for s, n in own.items()) / share,
                held[name].total() / share,
                -share,
            )
            for name, share in shares.items()
        }
        emptiest = min(shares, key=fullness.__getitem__)
        held[emptiest] += own
        dealt |= dict.fromkeys(family, emptiest)
    return dict(sorted(dealt.items()))


def repair(
    families: Sequence[Family], assignments: Sequence[tuple[Record, str]]
) -> dict[Record, str]:
    """Moves each family to where most of it is, which takes the fewest moves.

    A tie goes to the split that has lost most so far, and then to the largest.
    """
    sides = defaultdict(set)
    for record, split in assignments:
        sides[record].add(split)
    sizes, gained = Counter(split for _, split in assignments), Counter[str]()
    dealt: dict[Record, str] = {}
    for family in families:
        votes = Counter(split for record in family for split in sides[record])
        *_, home = max((n, -gained[split], sizes[split], split) for split, n in votes.items())
        gained.subtract(votes)
        gained[home] += len(family)
        dealt |= dict.fromkeys(family, home)
    return dict(sorted(dealt.items()))
