"""How strangers score, for reviewers to hold a pair's score against."""

import json
from functools import cache
from pathlib import Path

SHIPPED = Path(__file__).parent / "assets" / "strangers.json"
BINS = 50  # equal ones from 0 to 1; the first also holds the scores below 0


@cache
def shipped_strangers() -> dict[str, list[int]]:
    """The count of pairs in each bin, for `overlay` and for each identity method."""
    return json.loads(SHIPPED.read_text())
