from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.alterations import window
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.ct import comparison
from dejascan.models.ct.comparison import compare_cts
from dejascan.models.decision import match_of
from dejascan.models.thresholds import SHIPPED, STRICTEST
from dejascan.models.training.ct_rescans import simulate_rescan, windowed
from dejascan.models.types import Kind, Matcher
from dejascan.models.verify.cascade import verify
from demo.chests import synthetic_chest
from support import is_mixed, kind_of, loaded

HEADS = ("openkbp/kbp_pt_39", "openkbp/kbp_pt_94")
CHEST = "tcia_chest/R01-001"


@pytest.fixture
def ct(real_data):
    return cache(lambda name: read_volume(real_data / "body" / f"{name}_CT.nii.gz"))


def later(volume, bend_mm=12):
    return simulate_rescan(volume, np.random.default_rng(1), bend_mm).volume


def without_noise(volume):
    """A simulated rescan holds the first scan's noise, which would make it a copy."""
    return replace(loaded(volume), load_original=lambda: None)


@pytest.mark.parametrize("name", [HEADS[1], CHEST])
def test_a_bent_body_is_one_person(ct, name):
    first, second = loaded(ct(name)), without_noise(later(ct(name)))
    assert kind_of(first, second) is Kind.SAME_PERSON
    assert not is_mixed(first, second)


def test_a_windowed_rescan_is_found_but_never_shows_a_second_person(ct):
    own, other = (windowed(later(ct(name)), np.random.default_rng(0)) for name in HEADS)
    assert kind_of(loaded(ct(HEADS[0])), without_noise(own)) is Kind.SAME_PERSON
    assert not is_mixed(loaded(ct(HEADS[0])), loaded(other))


def test_strangers_are_told_apart(ct):
    first, second = (loaded(ct(name)) for name in HEADS)
    assert kind_of(first, second) is None
    assert is_mixed(first, second)


def test_regions_that_do_not_overlap_are_not_two_people(ct):
    chest = ct(CHEST)
    halves = np.array_split(chest.voxels, 2, axis=2)
    lower, upper = (loaded(replace(chest, voxels=np.asfortranarray(v))) for v in halves)
    assert not is_mixed(lower, upper)
    assert not is_mixed(upper, loaded(ct(HEADS[0])))


def test_one_table_and_holder_under_two_strangers_make_no_match(ct):
    def on_the_table(volume):
        voxels = np.pad(volume.voxels, ((0, 0), (16, 0), (0, 0)), constant_values=-1000)
        x, y, z = np.indices(voxels.shape) * volume.spacing[:, None, None, None]
        depth = y - 0.002 * (x - x.mean()) ** 2
        knots = np.random.default_rng(0).uniform(200, 1200, (97, 97))
        ribs = knots[(x // 12).astype(int) % 97, (z // 12).astype(int) % 97]
        table = (depth > 5) & (depth < 30) & (voxels < -500)
        return loaded(
            replace(volume, voxels=np.asfortranarray(np.where(table, ribs, voxels), "f4"))
        )

    first, second = (on_the_table(ct(name)) for name in HEADS)
    assert "ct" in first.fingerprint.signatures
    assert kind_of(first, second) is None


@pytest.mark.parametrize("name", ["IXI255", "IXI013"])
def test_a_head_mri_at_8_bits_is_not_taken_for_a_ct(real_data, name):
    volume = window(read_volume(real_data / "head" / "ixi" / f"{name}_T1w.nii.gz"), None)
    assert list(loaded(volume).fingerprint.signatures) == ["head"]


def test_a_score_near_the_bar_is_the_mean_of_both_orders(ct, monkeypatch):
    a, b = loaded(ct("ibsi_sts/STS_001")), loaded(ct("ibsi_sts/STS_012"))
    one_way = [compare_cts(*scans)[0].score for scans in ((a, b), (b, a))]
    assert abs(one_way[0] - one_way[1]) > 0.001 and kind_of(a, b) is None
    monkeypatch.setattr(comparison, "GATES", replace(comparison.GATES, ct_near_the_bar=(0, 1)))
    assert compare_cts(a, b)[0].score == pytest.approx(np.mean(one_way))


@pytest.mark.parametrize("matchers", [list(Matcher), [Matcher.KEYPOINTS]])
def test_an_overlay_that_is_only_just_enough_still_matches_in_a_large_archive(matchers):
    chest = synthetic_chest(3)
    smoothed = replace(chest, voxels=ndimage.gaussian_filter(chest.voxels, 0.9))
    evidence = verify(loaded(chest), loaded(smoothed), matchers)
    overlaid = replace(evidence, identity=None)
    assert match_of(overlaid, SHIPPED) and not match_of(overlaid, STRICTEST)
    assert match_of(evidence, STRICTEST).kind is Kind.SAME_PERSON
