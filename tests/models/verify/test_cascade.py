import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks import alterations
from benchmarks.common import scanner_sized_head
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.decision import Basis, match_of
from dejascan.models.evidence import Change
from dejascan.models.head.method import Head, HeadMri
from dejascan.models.identity import Screening
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import Kind, Matcher
from dejascan.models.verify import cascade
from dejascan.models.verify.cascade import compare_images, verify
from dejascan.models.volume import Volume
from dejascan.service.cases.sentences import phrases
from demo.heads import synthetic_phantom
from support import blob, changed, head, is_mixed, kind_of, loaded, measured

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
    copy = loaded(changed(BODY, alter(BODY.voxels)))
    evidence = verify(loaded(BODY), copy, MATCHERS)
    assert match_of(evidence, SHIPPED).kind is Kind.COPY
    assert ", ".join(phrases(evidence.noise.changes)) == words


def test_a_cropped_copy_that_lost_its_header_is_found_from_either_side():
    bare = loaded(Volume(np.asfortranarray(BODY.voxels[6:, 4:].T), np.ones(3)))
    there, back = verify(loaded(BODY), bare, MATCHERS), verify(bare, loaded(BODY), MATCHERS)
    expected = Change.AXES_SWAPPED_AND_MIRRORED, Change.VOXEL_SIZE, Change.CROPPED
    assert there.noise.changes == back.noise.changes == expected
    assert np.allclose(np.array(there.transform) @ back.transform, np.eye(4))


def test_a_turned_copy_is_a_copy():
    turned = ndimage.rotate(BODY.voxels, 25, order=1, reshape=False)
    evidence = verify(loaded(BODY), loaded(changed(BODY, turned)), [Matcher.KEYPOINTS])
    assert match_of(evidence, SHIPPED).kind is Kind.COPY
    assert Change.RESAMPLED in evidence.noise.changes


@pytest.mark.parametrize("matcher", [Matcher.EMBEDDING, Matcher.KEYPOINTS])
def test_a_rescan_is_the_same_person_by_either_matcher(matcher):
    assert kind_of(measured(1), measured(1, 1), [matcher]) is Kind.SAME_PERSON


def test_a_rescan_without_any_movement_is_not_a_copy():
    still = ndimage.gaussian_filter(head(1).voxels, 0.8)
    noise = np.random.default_rng(0).normal(0, 12, (2, *still.shape))
    first, second = (loaded(changed(head(1), still + n)) for n in noise)
    assert kind_of(first, second) is Kind.SAME_PERSON


def test_without_its_original_a_copy_is_only_said_to_be_the_same_person():
    cropped = replace(loaded(changed(head(1), head(1).voxels[4:])), load_original=lambda: None)
    assert kind_of(measured(1), cropped) is Kind.SAME_PERSON
    assert verify(measured(1), cropped, MATCHERS).noise is None


def test_what_the_noise_showed_is_kept_only_while_it_cannot_be_measured_again():
    copy, stranger = loaded(changed(head(1), head(1).voxels[4:])), measured(2)
    earlier = verify(measured(1), copy, MATCHERS)
    for other in (copy, stranger):
        expired = replace(other, load_original=lambda: None)
        assert verify(measured(1), expired, MATCHERS, earlier).noise == earlier.noise
    assert earlier.noise.changes
    assert not match_of(verify(measured(1), stranger, MATCHERS, earlier), SHIPPED)


@pytest.mark.parametrize("blur", [0, 1.5, 3])
def test_strangers_are_never_matched_however_smooth(blur):
    a, b = (loaded(changed(head(n), ndimage.gaussian_filter(head(n).voxels, blur))) for n in (1, 2))
    assert kind_of(a, b) is None


def test_a_plain_phantom_is_no_anatomy_and_makes_no_pair():
    first, second = (loaded(synthetic_phantom(visit)) for visit in range(2))
    assert (first.fingerprint.anatomy, kind_of(first, second)) == (False, None)


def test_two_scans_of_a_head_shaped_phantom_are_an_object():
    symmetric = ndimage.gaussian_filter(head(1).voxels + head(1).voxels[::-1], 0.7)
    noise = np.random.default_rng(0).normal(0, 20, (2, *symmetric.shape))
    assert kind_of(*(loaded(changed(head(1), symmetric + n)) for n in noise)) is Kind.SAME_OBJECT


@pytest.mark.parametrize("size", [32, 48, 96])
def test_coarse_strangers_whose_header_claims_fine_voxels_are_not_matched(real_data, size):
    def shrunk(name):
        voxels = read_volume(real_data / "head" / "ixi" / f"IXI{name}_T1w.nii.gz").voxels
        voxels = ndimage.gaussian_filter(voxels, 0.4 * np.array(voxels.shape) / size)
        return loaded(
            Volume(ndimage.zoom(voxels, size / np.array(voxels.shape), order=1), np.ones(3))
        )

    for a, b in itertools.combinations(map(shrunk, ("049", "137", "328", "661")), 2):
        assert kind_of(a, b) is None


@pytest.mark.parametrize(
    ("name", "label"),
    [("head/ixi/IXI013_T1w", label) for label in alterations.ANY | alterations.HEAD]
    + [("body/ibsi_sts/STS_003_CT", label) for label in alterations.ANY | alterations.CT],
)
def test_real_scans_are_matched_to_their_alterations(real_data, name, label):
    volume = read_volume(real_data / f"{name}.nii.gz")
    alter = (alterations.ANY | alterations.HEAD | alterations.CT)[label]
    kind = kind_of(loaded(volume), loaded(alter(volume, np.random.default_rng(0))))
    assert kind in (Kind.COPY, Kind.SAME_PERSON)


@pytest.mark.parametrize("contrast", ["T1W", "T2W", "FLAIR"])
def test_real_clinical_rescans(real_data, contrast):
    def visit(person, study):
        folder = real_data / "head" / "ljubljana_ms_long"
        return loaded(read_volume(folder / f"ljlong{person}_study{study}_{contrast}.nii.gz"))

    assert kind_of(visit("01", 1), visit("01", 2)) is Kind.SAME_PERSON
    assert kind_of(visit("01", 1), visit("12", 1)) is None


@pytest.mark.parametrize("contrast", ["T2W", "FLAIR"])
def test_real_scans_across_contrasts_and_visits(real_data, contrast):
    def scan(name):
        return read_volume(real_data / "head" / "ljubljana_ms_long" / f"ljlong{name}.nii.gz")

    t1, other = loaded(scan("01_study1_T1W")), scan(f"01_study2_{contrast}")
    assert Head.of(loaded(other).fingerprint).contrast == contrast.removesuffix("W")
    for volume, handedness in ((other, 1), (changed(other, other.voxels[::-1]), -1)):
        evidence = verify(t1, loaded(volume), MATCHERS)
        assert match_of(evidence, SHIPPED).basis is Basis.IDENTITY
        assert np.sign(np.linalg.det(evidence.transform)) == handedness
    assert kind_of(t1, loaded(scan(f"12_study2_{contrast}"))) is None
    assert not is_mixed(t1, loaded(other))


def test_what_typical_heads_share_makes_no_match():
    """Synthetic heads are all one average head but for their folds, and so nearly overlay."""
    a, b = (loaded(scanner_sized_head(person)) for person in (21, 29))
    assert match_of(compare_images(a, b, [Matcher.KEYPOINTS], Screening()), SHIPPED)
    assert kind_of(a, b, [Matcher.KEYPOINTS]) is None
    assert kind_of(measured(1), loaded(head(1, 1)), [Matcher.KEYPOINTS]) is Kind.SAME_PERSON


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_a_copy_with_its_spacing_on_the_wrong_axes_is_found(order):
    wrong = Volume(np.asfortranarray(BODY.voxels.transpose(order)), np.array([1.5, 1.5, 5]))
    assert kind_of(loaded(replace(BODY, spacing=wrong.spacing)), loaded(wrong)) is Kind.COPY


@pytest.mark.parametrize("name", ["body/ibsi_sts/STS_006_CT", "head/ixi/IXI013_T1w"])
@pytest.mark.parametrize("step", [2, 3])
def test_a_copy_rebuilt_from_some_of_its_pictures_is_found(real_data, name, step):
    volume = read_volume(real_data / f"{name}.nii.gz")
    pictures = alterations.window(volume, None).voxels[::-1, ::-1, ::step]
    bare = loaded(Volume(np.asfortranarray(pictures), np.ones(3)))
    assert kind_of(loaded(volume), bare, [Matcher.KEYPOINTS]) is Kind.COPY


@pytest.mark.parametrize("number", ["004", "008", "013"])
@pytest.mark.parametrize("share", [0.1, 0.2])
def test_body_mr_with_added_noise_is_a_copy(real_data, number, share):
    volume = read_volume(real_data / "body" / "ibsi_sts" / f"STS_{number}_MR_T1.nii.gz")
    noise = np.random.default_rng(0).normal(0, share * volume.voxels.std(), volume.voxels.shape)
    assert kind_of(loaded(volume), loaded(changed(volume, volume.voxels + noise))) is Kind.COPY


@pytest.mark.parametrize("person", ["07", "19"])
def test_a_scan_with_contrast_agent_is_no_copy_of_the_one_before(real_data, person):
    folder = real_data / "head" / "ljubljana_ms_cross"
    before, after = (
        loaded(read_volume(folder / f"ljcross{person}_{name}.nii.gz")) for name in ("T1", "T1POST")
    )
    assert kind_of(before, after) is kind_of(after, before) is Kind.SAME_PERSON


def test_linked_visits_spare_the_registering_but_let_no_stranger_in(real_data, monkeypatch):
    def scan(name):
        return loaded(
            read_volume(real_data / "head" / "ljubljana_ms_cross" / f"ljcross{name}.nii.gz")
        )

    t1, t2, stranger = map(scan, ("07_T1", "07_T2", "19_T2"))
    assert not match_of(verify(t1, stranger, tuple(Matcher), linked=True), SHIPPED)
    assert verify(t2, t2, tuple(Matcher), linked=True).noise
    monkeypatch.setattr(HeadMri, "screen", None)
    assert match_of(verify(t1, t2, tuple(Matcher), linked=True), SHIPPED).kind is Kind.SAME_PERSON


def test_typical_heads_in_one_pose_make_no_match_by_their_boxes():
    a, b = (loaded(scanner_sized_head(person)) for person in (25, 94))
    assert match_of(compare_images(a, b, [Matcher.COPY_CODE], Screening()), SHIPPED)
    assert kind_of(a, b) is None


def test_heads_with_other_folds_are_not_overlaid_for_their_boxes_alone(monkeypatch):
    a, b = (loaded(scanner_sized_head(person)) for person in (25, 94))
    overlaid = []
    monkeypatch.setattr(cascade, "overlay", lambda *given: overlaid.append(given))
    verify(a, b, [Matcher.COPY_CODE])
    assert not overlaid
    compare_images(a, a, [Matcher.COPY_CODE], Screening(strangers=True))
    assert overlaid
