from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.adapters.db.columns import adapter
from dejascan.models.decision import Judgement, decide, judge, stranger_chance
from dejascan.models.evidence import (
    Change,
    Digest,
    Evidence,
    Identity,
    Noise,
    Overlay,
    People,
    SharedUids,
)
from dejascan.models.thresholds import SHIPPED

GOOD = Overlay(0.8, sharpness=0.3, share=0.9, voxels=50_000, resolution=2)
PERSON = Evidence(overlay=GOOD, anatomy=True)
ACROSS = ("T2", "T1")
STRANGERS = Identity("head", 0.05, share=0.9, stretch=0.1, well_measured=True, contrasts=ACROSS)
TWO = People((1,), (2,))


def weaker(**numbers):
    return replace(PERSON, overlay=replace(GOOD, **numbers))


def folds(**numbers):
    return Evidence(identity=replace(STRANGERS, **numbers), anatomy=True)


@pytest.mark.parametrize(
    ("evidence", "between_records", "within_one"),
    [
        (Evidence(), None, None),
        (Evidence(Digest.VALUES), "exact", "exact"),
        (Evidence(Digest.VALUES, uids=SharedUids(9, 9, 0)), "exact", "exact"),
        (Evidence(Digest.RANKS), "copy", "copy"),
        (PERSON, "same_person", None),
        (replace(PERSON, anatomy=False), "same_object", None),
        (replace(PERSON, noise=Noise(0.95)), "copy", "copy"),
        (replace(PERSON, noise=Noise(0.3, strength=1.05)), "copy", "copy"),
        (replace(PERSON, noise=Noise(0.3, strength=0.7)), "same_person", None),
        (replace(PERSON, noise=Noise(None, changes=(Change.CROPPED,))), "copy", "copy"),
        (replace(PERSON, noise=Noise(None)), "same_person", None),
        (weaker(resolution=5), None, None),
        (weaker(correlation=0.6), None, None),
        (weaker(correlation=0.6, backed_by="head"), "same_person", None),
        (weaker(correlation=0.7, stretch=0.1), None, None),
        (weaker(sharpness=0.1), None, None),
        (folds(score=0.32, stretch=0), "same_person", None),
        (folds(score=0.32), None, None),
        (folds(score=0.45, stretch=0, contrasts=()), None, None),
        (folds(score=0.32, stretch=0, translated=True), None, None),
        (replace(folds(score=0.5), anatomy=False), "same_object", None),
        (Evidence(identity=STRANGERS, people=TWO), None, "mixed_record"),
        (Evidence(identity=replace(STRANGERS, well_measured=False), people=TWO), None, None),
        (Evidence(identity=replace(STRANGERS, share=0.2), people=TWO), None, None),
        (replace(PERSON, identity=STRANGERS, people=TWO), "same_person", None),
        (Evidence(uids=SharedUids(9, 3, 6)), "uid_clash", "uid_clash"),
        (Evidence(uids=SharedUids(9, 0, 9)), "copy", "copy"),
        (Evidence(uids=SharedUids(9, 0, 0)), "uid_clash", None),
    ],
)
def test_the_kind_that_evidence_gives(evidence, between_records, within_one):
    stored = adapter(Evidence).validate_json(adapter(Evidence).dump_json(evidence))
    verdicts = [decide(stored, SHIPPED, same_record=same) for same in (False, True)]
    assert [verdict and verdict.kind for verdict in verdicts] == [between_records, within_one]


@given(st.floats(0, 1), st.floats(1, 6), st.floats(0, 1))
def test_min_score_drops_exactly_the_weaker_pairs(correlation, resolution, min_score):
    evidence = weaker(correlation=correlation, resolution=resolution)
    usual = decide(evidence, SHIPPED, same_record=False)
    strict = decide(evidence, replace(SHIPPED, min_score=min_score), same_record=False)
    assert strict == (usual if usual and usual.score >= min_score else None)


@pytest.mark.parametrize(
    ("numbers", "judgement"),
    [
        ({}, "different_people"),
        ({"score": 0.6}, "same_person"),
        ({"score": 0.22}, "inconclusive"),
        ({"well_measured": False}, "poor_quality"),
        ({"share": 0.1, "score": 0.9}, "too_little_in_common"),
        ({"method": "ct", "fit": 0.7, "span": 200}, "different_people"),
        ({"method": "ct", "fit": 0.7, "span": 50}, "too_little_in_common"),
        ({"method": "ct", "fit": 0.3, "span": 200}, "too_little_in_common"),
    ],
)
def test_a_method_gives_one_of_three_answers_or_its_reason(numbers, judgement):
    assert judge(replace(STRANGERS, **numbers), SHIPPED) == judgement


@given(st.sampled_from(["head", "ct"]), st.floats(0, 1), st.floats(0, 1), st.integers(3, 7))
def test_false_cases_stay_as_rare_at_any_size(method, score, share, digits):
    identity, thresholds = Identity(method, score, share), replace(SHIPPED, scans=10**digits)
    if judge(identity, thresholds) is Judgement.SAME_PERSON:
        assert stranger_chance(identity, thresholds) * thresholds.scans / 2 <= 1.001e-4


def test_a_larger_archive_asks_for_more_but_not_for_the_impossible():
    huge = replace(SHIPPED, scans=5_000_000)
    weak, usual = (
        Identity("head", score, 1, well_measured=True, contrasts=ACROSS) for score in (0.31, 0.5)
    )
    assert judge(weak, SHIPPED) is judge(usual, huge) is Judgement.SAME_PERSON
    assert judge(weak, huge) is Judgement.INCONCLUSIVE
