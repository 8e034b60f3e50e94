from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from dejascan.models.evidence import Digest, Evidence
from dejascan.models.types import Matcher
from dejascan.service.check.candidates import MAX_STRANGERS, ONE_WAY_STRANGERS, _propose

USUAL = MAX_STRANGERS[Matcher.KEYPOINTS]


@pytest.mark.parametrize(
    ("well_measured", "matching", "tried"),
    [
        ((), (), ONE_WAY_STRANGERS),
        ((), (2,), ONE_WAY_STRANGERS + 1),
        ((1, 3), (2,), ONE_WAY_STRANGERS + 1),
        ((2,), (2,), USUAL + 1),
        ((10,), (10,), 10),
        ((0,), (), USUAL),
    ],
)
def test_more_strangers_are_tried_only_until_a_well_measured_scan_is_found(
    well_measured, matching, tried
):
    holders = {
        n: [SimpleNamespace(record_id=n, well_measured=n in well_measured)] for n in range(30)
    }
    neighbours, limits = {Matcher.KEYPOINTS: range(1, 30)}, {Matcher.KEYPOINTS: ONE_WAY_STRANGERS}
    proposer = _propose(holders[0][0], neighbours, limits, holders, Mock())
    proposed, result = [], None
    with suppress(StopIteration):
        while True:
            proposed.append(proposer.send(result).b.record_id)
            result = Evidence(digest=Digest.VALUES if proposed[-1] in matching else None)
    assert proposed == list(range(1, tried + 1))
