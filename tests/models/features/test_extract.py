from dataclasses import replace

import numpy as np
import pytest
import torch

from dejascan.models.features.extract import measure
from dejascan.models.head.method import HeadMri, mirrored
from dejascan.models.imaging.preview import make_preview
from dejascan.models.verify.keypoint_transform import find_consensus
from dejascan.models.volume import Volume
from demo.heads import synthetic_phantom
from support import blob, changed, head, loaded


def embedding(volume):
    return loaded(volume).fingerprint.signatures["head"].embedding


def test_embeddings_tell_a_person_from_a_stranger():
    assert embedding(head(1)) @ embedding(head(1, 1)) > 0.7
    assert abs(embedding(head(1)) @ embedding(head(2))) < 0.25


def test_a_mirror_image_needs_no_second_pass():
    flipped = embedding(changed(head(1), head(1).voxels[::-1]))
    assert flipped @ mirrored(embedding(head(1))) > 0.95
    assert flipped @ embedding(head(1)) < 0.3


@pytest.mark.parametrize("size", [0.75, 1.15])
def test_small_and_large_heads_are_aligned(size):
    assert embedding(Volume(head(1).voxels, head(1).spacing * size)) @ embedding(head(1)) > 0.7


def test_keypoints_keep_their_places_when_voxels_change_size():
    finer = Volume(np.kron(head(1).voxels, np.ones((2, 1, 2), np.float32)), np.array([1.0, 2, 1]))
    found = find_consensus(loaded(head(1)).features.keypoints, loaded(finer).features.keypoints)
    assert found.votes > 80
    assert np.allclose(found.transform, np.eye(4), atol=0.3)


def test_keypoints_are_bounded_and_their_descriptors_are_ranks():
    keypoints = loaded(blob(1, (110, 110, 70))).features.keypoints
    assert 300 < len(keypoints) <= 600
    assert (np.sort(keypoints.descriptors) == np.arange(64)).all()


@pytest.mark.parametrize(
    "voxels",
    [
        lambda: synthetic_phantom(0).voxels,
        lambda: head(1).voxels > 200,
        lambda: (np.indices((60, 60, 60)) // 10).sum(0) % 2,
        lambda: np.random.default_rng(0).random((60, 60, 60)),
        lambda: head(1).voxels + head(1).voxels[::-1],
    ],
    ids=["phantom", "mask", "test pattern", "noise", "symmetric template"],
)
def test_what_is_not_anatomy(voxels):
    assert loaded(head(1)).fingerprint.anatomy
    assert not loaded(changed(head(1), voxels())).fingerprint.anatomy


@pytest.mark.parametrize("spacing", [(1e-3, 1e-3, 1e-3), (500, 500, 500), (0.01, 1, 900)])
@pytest.mark.parametrize("shape", [(3, 3, 3), (200, 3, 40)])
def test_odd_geometry_and_gaps_are_measured_without_error(shape, spacing):
    voxels = blob(1, shape).voxels
    voxels[1, 1, 1], voxels[2, 2, 2] = np.nan, np.inf
    assert loaded(Volume(voxels, np.array(spacing, float))).fingerprint.signatures == {}


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        ),
    ],
)
def test_a_batch_gives_each_scan_the_fingerprint_that_the_cpu_gives_it_alone(device):
    cropped = changed(head(2), head(2).voxels[4:, :-9, 12:])
    thick = Volume(head(3).voxels[:, :, ::2], np.array([2.0, 2, 4]))
    volumes = [
        head(1),
        blob(1, (44, 44, 30)),
        cropped,
        blob(2, (50, 40, 28)),
        thick,
        blob(3, (3, 3, 3)),
    ]
    previews = list(map(make_preview, volumes))
    for preview, together in zip(previews, measure(previews, device), strict=True):
        (alone,) = measure([preview], "cpu")
        assert (alone.signatures.keys(), alone.anatomy) == (
            together.signatures.keys(),
            together.anatomy,
        )
        for name, signature in alone.signatures.items():
            assert signature.embedding @ together.signatures[name].embedding > 0.999
        alone, together = alone.features, together.features
        assert np.abs(alone.thumbnail - together.thumbnail).max() <= 1
        own, other = ({tuple(p) for p in f.keypoints.positions.round(1)} for f in (alone, together))
        assert len(own ^ other) <= 0.03 * len(own)


def test_a_new_version_of_one_part_leaves_the_others_alone():
    preview = make_preview(head(1))
    (old,) = measure([preview], "cpu")
    (new,) = measure([preview], "cpu", [HeadMri(encoder_digest="other")], [old])
    assert new.features is old.features and new.signatures["head"] is not old.signatures["head"]
    (new,) = measure(
        [preview], "cpu", earlier=[replace(old, versions=old.versions | {"features": "0"})]
    )
    assert new.features is not old.features and new.signatures["head"] is old.signatures["head"]
    (new,) = measure([replace(preview, version=99)], "cpu", earlier=[old])
    assert new.features is not old.features and new.signatures["head"] is not old.signatures["head"]


@pytest.mark.parametrize("noise", [2, 30])
def test_a_bottle_of_water_with_faint_ripples_is_no_anatomy(noise):
    x, y, z = np.indices((128, 128, 30)) - np.array([64, 64, 15])[:, None, None, None]
    water = 900 * (np.hypot(x, y) < 50) * (1 + x / 900 + 0.015 * np.cos(y / 1.5) * np.cos(x / 2))
    voxels = np.abs(water + np.random.default_rng(0).normal(0, noise, z.shape))
    assert not loaded(
        Volume(np.asfortranarray(voxels, "f4"), np.array([2.0, 2, 4]))
    ).fingerprint.anatomy
