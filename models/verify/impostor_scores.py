"""How strangers score, for reviewers to hold a pair's score against."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "assets" / "strangers.json"
BINS = 50


@dataclass(frozen=True)
class Strangers:
    """Counts of pairs in equal bins from 0 to 1; the first also holds those below 0."""

    detail: list[int]
    folds: list[int]


@cache
def shipped_strangers() -> Strangers:
    return Strangers(**json.loads(SHIPPED.read_text()))
