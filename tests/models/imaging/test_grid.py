import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dejascan.models.imaging.grid import Grid, apply_affine
from dejascan.models.imaging.registration import Target, refine, scattered
from support import blob


def test_blur_is_gaussian_in_millimetres():
    voxels = blob(0, (60, 50, 40)).voxels
    blurred = Grid(torch.tensor(voxels), np.array([60.0, 100, 160])).filtered(4.0).values.numpy()
    expected = ndimage.gaussian_filter(voxels, [4, 2, 1], truncate=3.5)
    assert np.allclose(blurred[15:-15, 8:-8, 4:-4], expected[15:-15, 8:-8, 4:-4], atol=0.1)


@given(st.tuples(*[st.floats(0.7, 5)] * 3))
def test_resampling_keeps_coordinates(step):
    box = Grid(torch.zeros(30, 40, 20), np.array([60.0, 60, 60]))
    slope, points = torch.tensor([1.0, -2, 3]), torch.tensor([[3.0, -7, 5], [0, 0, 0]])
    ramp = box.with_values(box.points() @ slope).at_resolution(step, 1.5)
    assert torch.allclose(ramp.sample(points), points @ slope, atol=0.02)


@given(st.integers(0, 1000))
def test_registration_recovers_a_small_affine(seed):
    rng = np.random.default_rng(seed)
    image = (
        Grid(torch.tensor(blob(seed, (36, 36, 36)).voxels), np.full(3, 72.0))
        .filtered(2)
        .detail(6, 1)
    )
    truth = torch.eye(4)
    turn = Rotation.from_rotvec(rng.uniform(-0.04, 0.04, 3)).as_matrix()
    truth[:3] = image.tensor(np.c_[turn * rng.uniform(0.98, 1.02, 3), rng.uniform(-2, 2, 3)])
    fixed = image.with_values(image.sample(apply_affine(image.points(), truth)))
    target = Target.of(fixed, scattered(fixed, fixed.contains(fixed.points(), 8), 3000))
    found, fit = refine(target, image, torch.eye(4)[None], 30)
    assert fit > 0.99
    assert (
        apply_affine(target.points, found[0]) - apply_affine(target.points, truth)
    ).abs().max() < 0.1


@given(st.integers(0, 10_000))
def test_each_volume_of_a_batch_is_treated_as_if_alone(seed):
    rng = np.random.default_rng(seed)
    images = [
        Grid(torch.tensor(rng.random(rng.integers(2, 30, 3), np.float32)), rng.uniform(20, 60, 3))
        for _ in range(3)
    ]
    batch = Grid.batch(images).at_resolution(2, 1.5).detail(3, 0.1)
    points = torch.tensor(rng.uniform(-40, 40, (3, 2, 50, 3)), dtype=torch.float32)
    for n, image in enumerate(images):
        alone = image.at_resolution(2, 1.5).detail(3, 0.1)
        assert torch.allclose(batch.unbatched()[n].values, alone.values, atol=1e-4)
        assert torch.allclose(batch.sample(points)[n], alone.sample(points[n]), atol=1e-3)
        assert torch.equal(batch.contains(points)[n], alone.contains(points[n]))


@given(st.integers(0, 10**6))
def test_sampling_is_trilinear_and_keeps_to_the_border(seed):
    rng = np.random.default_rng(seed)
    shape, extent = rng.integers(2, 40, 3), rng.uniform(20, 300, 3)
    values = rng.random(shape, np.float32)
    image = Grid(torch.tensor(values.T).permute(2, 1, 0), extent)
    points = rng.uniform(-0.6, 0.6, (2, 150, 3)) * extent
    indices = np.moveaxis((points / extent + 0.5) * shape - 0.5, -1, 0)
    expected = ndimage.map_coordinates(values, indices, order=1, mode="nearest")
    assert np.allclose(image.sample(image.tensor(points)), expected, atol=1e-3)
