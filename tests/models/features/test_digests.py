import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.models.features.copy_code import copy_code
from dejascan.models.features.digests import CHUNK, digest
from dejascan.models.volume import unpadded
from support import blob, changed

seeds = st.integers(0, 10_000)


def test_is_sha256_of_the_shape_and_float32_values():
    volume = blob(1, (60, 50, 40))
    content = np.array([60, 50, 40], "<i8").tobytes() + volume.voxels.astype("<f4").tobytes("F")
    assert digest(volume).values == hashlib.sha256(content).hexdigest()


@given(st.sampled_from([0, CHUNK - 1, CHUNK, CHUNK + 1, 119_999]) | st.integers(0, 119_999))
def test_any_one_voxel_counts(place):
    volume = blob(1, (60, 50, 40))
    other = changed(volume, volume.voxels.copy(order="F"))
    other.voxels.ravel("F")[place] += 1
    assert digest(other).values != digest(volume).values


@given(seeds, st.floats(0.01, 1000), st.floats(-2000, 2000))
def test_ranks_survive_scaling(seed, slope, intercept):
    volume = blob(seed)
    assert digest(changed(volume, volume.voxels * slope + intercept)).ranks == digest(volume).ranks


@given(seeds)
def test_ranks_differ_for_other_scans_and_for_negatives(seed):
    volume = blob(seed)
    assert (
        len({digest(v).ranks for v in (volume, blob(seed + 1), changed(volume, -volume.voxels))})
        == 3
    )


def test_signed_zeros_and_kinds_of_nan_are_alike():
    one, other = blob(1), blob(1)
    one.voxels[0, 0, :2], other.voxels[0, 0, :2] = [0.0, np.nan], [-0.0, -np.nan]
    assert digest(one) == digest(other)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_one_value_throughout_is_blank(value):
    assert digest(changed(blob(1), np.full((5, 5, 5), value))).blank
    assert not digest(blob(1)).blank


def test_copy_code_marks_cells_above_the_median():
    cells = np.random.default_rng(0).random((16, 16, 16))
    code = copy_code(changed(blob(1), np.kron(cells, np.ones((2, 3, 1)))))
    assert code == np.packbits(np.median(cells) < cells.T).tobytes()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=3, max_size=3))
def test_padding_is_trimmed_whatever_its_widths(widths):
    voxels = blob(1).voxels
    padded = np.pad(voxels, widths, constant_values=-5)
    assert np.array_equal(padded[unpadded(padded)], voxels)
