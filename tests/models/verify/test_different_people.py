import numpy as np
import pytest
from scipy import ndimage

from benchmarks import alterations
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.head.method import HeadMri
from dejascan.models.verify.different_people import tell_apart
from support import changed, head, is_mixed, loaded, measured


def test_strangers_are_told_apart():
    assert is_mixed(measured(1), measured(2))


@pytest.mark.parametrize(
    "alter",
    [lambda v: v, lambda v: v[::-1], lambda v: (v.max() - v) * (v > 60)],
    ids=["rescan", "mirror", "T2"],
)
def test_one_person_is_never_told_apart(alter):
    assert not is_mixed(measured(1), loaded(changed(head(1), alter(head(1, 1).voxels))))


def test_a_poorly_covered_stranger_is_no_evidence():
    assert not is_mixed(measured(1), loaded(changed(head(2), head(2).voxels[:, :, 45:65])))


@pytest.mark.parametrize("label", alterations.ONE_PERSON)
def test_surgery_motion_and_growth_are_no_second_person(real_data, label):
    volume = read_volume(real_data / "head" / "ixi" / "IXI014_T1w.nii.gz")
    later = alterations.ONE_PERSON[label](volume, np.random.default_rng(0))
    assert not is_mixed(loaded(volume), loaded(later))


@pytest.mark.parametrize(("sigma", "noise"), [(2, 0), (4, 0), (2.5, 0.1), (0, 0.6)])
def test_a_blurred_or_noisy_brain_is_no_second_person(real_data, sigma, noise):
    volume = read_volume(real_data / "head" / "ds002748" / "dep23_T1w.nii.gz")
    grain = np.random.default_rng(0).normal(1, noise, volume.voxels.shape)
    spoiled = changed(volume, ndimage.gaussian_filter(volume.voxels, sigma) * grain)
    assert loaded(volume).fingerprint.signatures["head"].well_measured
    assert not is_mixed(loaded(volume), loaded(spoiled))


def test_two_people_are_never_shown_mirrored():
    mirror = changed(head(2), head(2).voxels[::-1])  # one of the two is more alike when mirrored
    for other in (head(2), mirror):
        assert np.linalg.det(tell_apart(loaded(head(1)), loaded(other), HeadMri()).transform) > 0
