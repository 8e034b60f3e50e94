import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks import alterations
from benchmarks.common import scanner_sized_head
from dejascan.adapters.formats.nifti import read_nifti
from dejascan.models.types import Kind, Matcher
from dejascan.models.verify import cascade as verification
from dejascan.models.verify.cascade import verify
from dejascan.models.verify.different_people import tell_apart
from dejascan.models.volume import Volume
from demo.heads import synthetic_phantom
from support import blob, changed, head, measured, side

MATCHERS = list(Matcher)
BODY = blob(5, (70, 64, 40))


def blanked(v):
    v = v.copy()
    v[:, 45:, :18] = v.min()
    return v


@pytest.mark.parametrize(
    ("alter", "words"),
    [
        (lambda v: v[::-1], "mirrored left-right"),
        (lambda v: v[:, ::-1], "mirrored front-back"),
        (lambda v: v[2:-2, 2:-2, 2:-2], "cropped"),
        (lambda v: v[:, :, 10:30], "cropped"),
        (lambda v: np.pad(v, 7), "padded"),
        (lambda v: v.clip(380, 640), "intensities clipped"),
        (lambda v: 3 * v + 100, "intensities rescaled"),
        (lambda v: v**3, "contrast curve changed"),
        (blanked, "parts blanked (as by defacing or skull stripping)"),
        (lambda v: v + np.random.default_rng(0).normal(0, 20, v.shape), "noise or shading changed"),
        (lambda v: v[::-1, 8:].clip(0, 640), "mirrored left-right, cropped, intensities clipped"),
    ],
)
def test_a_copy_is_described(alter, words):
    verdict = verify(side(BODY), side(changed(BODY, alter(BODY.voxels))), MATCHERS)
    assert (verdict.kind, verdict.evidence) == (Kind.COPY, f"The same acquisition: {words}.")


def test_a_cropped_copy_that_lost_its_header_is_found_from_either_side():
    bare = side(Volume(np.asfortranarray(BODY.voxels[6:, 4:].T), np.ones(3)))
    there, back = verify(side(BODY), bare, MATCHERS), verify(bare, side(BODY), MATCHERS)
    assert there.evidence == back.evidence
    assert "axes swapped (a mirror image), voxel size changed, cropped" in there.evidence
    assert np.allclose(np.array(there.transform) @ back.transform, np.eye(4))


def test_a_turned_copy_is_a_copy():
    turned = ndimage.rotate(BODY.voxels, 25, order=1, reshape=False)
    verdict = verify(side(BODY), side(changed(BODY, turned)), [Matcher.KEYPOINTS])
    assert verdict.kind is Kind.COPY
    assert "resampled" in verdict.evidence


@pytest.mark.parametrize("route", [Matcher.EMBEDDING, Matcher.KEYPOINTS])
def test_a_rescan_is_the_same_person_by_either_route(route):
    assert verify(measured(1), measured(1, 1), [route]).kind is Kind.SAME_PERSON


def test_a_rescan_without_any_movement_is_not_a_copy():
    still = ndimage.gaussian_filter(head(1).voxels, 0.8)
    noise = np.random.default_rng(0).normal(0, 12, (2, *still.shape))
    first, second = (side(changed(head(1), still + n)) for n in noise)
    assert verify(first, second, MATCHERS).kind is Kind.SAME_PERSON


def test_without_its_original_a_copy_is_only_said_to_be_the_same_person():
    cropped = replace(side(changed(head(1), head(1).voxels[4:])), load_original=lambda: None)
    verdict = verify(measured(1), cropped, MATCHERS)
    assert verdict.kind is Kind.SAME_PERSON
    assert "no longer at hand" in verdict.evidence


@pytest.mark.parametrize("blur", [0, 1.5, 3])
def test_strangers_are_never_matched_however_smooth(blur):
    a, b = (side(changed(head(n), ndimage.gaussian_filter(head(n).voxels, blur))) for n in (1, 2))
    assert verify(a, b, MATCHERS) is None


def test_two_scans_of_a_phantom_are_no_person():
    verdict = verify(side(synthetic_phantom(0)), side(synthetic_phantom(1)), MATCHERS)
    assert verdict is None or verdict.kind is Kind.SAME_OBJECT


@pytest.mark.parametrize("size", [32, 48, 96])
def test_coarse_strangers_whose_header_claims_fine_voxels_are_not_matched(real_data, size):
    def shrunk(name):
        voxels = read_nifti(real_data / "head" / "ixi" / f"IXI{name}_T1w.nii.gz").voxels
        voxels = ndimage.gaussian_filter(voxels, 0.4 * np.array(voxels.shape) / size)
        return side(
            Volume(ndimage.zoom(voxels, size / np.array(voxels.shape), order=1), np.ones(3))
        )

    for a, b in itertools.combinations(map(shrunk, ("049", "137", "328", "661")), 2):
        assert verify(a, b, MATCHERS) is None


@pytest.mark.parametrize(
    ("name", "label"),
    [("head/ixi/IXI013_T1w", label) for label in alterations.ANY | alterations.HEAD]
    + [("body/ibsi_sts/STS_003_CT", label) for label in alterations.ANY | alterations.CT],
)
def test_real_scans_are_matched_to_their_alterations(real_data, name, label):
    volume = read_nifti(real_data / f"{name}.nii.gz")
    alter = (alterations.ANY | alterations.HEAD | alterations.CT)[label]
    verdict = verify(side(volume), side(alter(volume, np.random.default_rng(0))), MATCHERS)
    assert verdict.kind in (Kind.COPY, Kind.SAME_PERSON)


@pytest.mark.parametrize("contrast", ["T1W", "T2W", "FLAIR"])
def test_real_clinical_rescans(real_data, contrast):
    def visit(person, study):
        folder = real_data / "head" / "ljubljana_ms_long"
        return side(read_nifti(folder / f"ljlong{person}_study{study}_{contrast}.nii.gz"))

    assert verify(visit("01", 1), visit("01", 2), MATCHERS).kind is Kind.SAME_PERSON
    assert verify(visit("01", 1), visit("12", 1), MATCHERS) is None


@pytest.mark.parametrize("contrast", ["T2W", "FLAIR"])
def test_real_scans_across_contrasts_and_visits(real_data, contrast):
    def scan(name):
        return read_nifti(real_data / "head" / "ljubljana_ms_long" / f"ljlong{name}.nii.gz")

    t1, other = side(scan("01_study1_T1W")), scan(f"01_study2_{contrast}")
    assert side(other).features.head.contrast == contrast.removesuffix("W")
    assert "across contrasts" in verify(t1, side(other), MATCHERS).evidence
    assert "mirrored" in verify(t1, side(changed(other, other.voxels[::-1])), MATCHERS).evidence
    assert verify(t1, side(scan(f"12_study2_{contrast}")), MATCHERS) is None
    assert tell_apart(t1, side(other)) is None


def test_what_typical_heads_share_makes_no_match():
    """Synthetic heads are all one average head but for their folds, and so nearly overlay."""
    a, b = (side(scanner_sized_head(person)) for person in (21, 29))
    assert verification.match(a, b, [Matcher.KEYPOINTS])
    assert verify(a, b, [Matcher.KEYPOINTS]) is None
    assert verify(measured(1), side(head(1, 1)), [Matcher.KEYPOINTS]).kind is Kind.SAME_PERSON
