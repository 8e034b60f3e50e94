"""What curators, scanners and patients do to a volume. Tests use these too."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dejascan.models.volume import Volume

Rng = np.random.Generator
Alteration = Callable[[Volume, Rng], Volume]


def _holding(volume: Volume, voxels: np.ndarray) -> Volume:
    return Volume(np.asfortranarray(voxels, np.float32), volume.spacing)


def _millimetres(volume: Volume) -> np.ndarray:
    """Each voxel's place, from the centre of mass of the bright ones."""
    centre = ndimage.center_of_mass(volume.voxels > volume.voxels.mean())
    return (
        np.moveaxis(np.indices(volume.voxels.shape, np.float32), 0, -1) - centre
    ) * volume.spacing


def _field(volume: Volume, knots: int, rng: Rng) -> np.ndarray:
    coarse = ndimage.zoom(rng.standard_normal((knots,) * 3), 16 / knots)
    return ndimage.zoom(coarse / coarse.std(), np.array(volume.voxels.shape) / 16, order=1)


def _moved(volume: Volume, degrees: np.ndarray, size: float = 1, order: int = 1) -> Volume:
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() / size
    matrix = turn * volume.spacing / volume.spacing[:, None]
    centre = (np.array(volume.voxels.shape) - 1) / 2
    moved = ndimage.affine_transform(
        volume.voxels, matrix, centre - matrix @ centre + 0.4, order=order, cval=volume.voxels.min()
    )
    return _holding(volume, moved)


def window(volume: Volume, rng: Rng) -> Volume:
    is_ct = volume.voxels.min() < -500
    low, high = (-160, 240) if is_ct else np.percentile(volume.voxels, [2, 98])
    return _holding(volume, ((volume.voxels.clip(low, high) - low) * 255 / (high - low)).round())


def crop(volume: Volume, rng: Rng) -> Volume:
    box = [
        slice(rng.integers(1, n // 7 + 2), -rng.integers(1, n // 7 + 2))
        for n in volume.voxels.shape
    ]
    return _holding(volume, volume.voxels[tuple(box)])


def flip(volume: Volume, rng: Rng) -> Volume:
    return _holding(volume, np.flip(volume.voxels, rng.integers(3)))


def swap_axes(volume: Volume, rng: Rng) -> Volume:
    order = [[1, 0, 2], [2, 0, 1], [0, 2, 1]][rng.integers(3)]
    return Volume(np.asfortranarray(volume.voxels.transpose(order)), volume.spacing[order])


def lose_spacing(volume: Volume, rng: Rng) -> Volume:
    return Volume(volume.voxels, np.ones(3))


def rotate(volume: Volume, rng: Rng) -> Volume:
    return _moved(volume, rng.uniform(-20, 20, 3), order=3)


def every_other_slice(volume: Volume, rng: Rng) -> Volume:
    return Volume(np.asfortranarray(volume.voxels[:, :, ::2]), volume.spacing * [1, 1, 2])


def resize_to_cube(volume: Volume, rng: Rng) -> Volume:
    """As for training a network: 96³ voxels, and the spacing forgotten."""
    voxels = ndimage.zoom(volume.voxels, 96 / np.array(volume.voxels.shape), order=1)
    return Volume(np.asfortranarray(voxels), np.ones(3))


def smooth(volume: Volume, rng: Rng) -> Volume:
    """By 4 mm at half maximum."""
    return _holding(volume, ndimage.gaussian_filter(volume.voxels, 1.7 / volume.spacing))


def correct_shading(volume: Volume, rng: Rng) -> Volume:
    low = volume.voxels.min()
    return _holding(volume, (volume.voxels - low) * np.exp(0.15 * _field(volume, 3, rng)) + low)


def strip_skull(volume: Volume, rng: Rng) -> Volume:
    """By morphology, as the first brain extraction tools did."""
    bright = ndimage.gaussian_filter(volume.voxels, 1 / volume.spacing) > 1.2 * volume.voxels.mean()
    labels, _ = ndimage.label(ndimage.distance_transform_edt(bright, volume.spacing) > 6)
    core = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    brain = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~core, volume.spacing) < 8)
    return _holding(volume, volume.voxels * brain)


def sharp_kernel(volume: Volume, rng: Rng) -> Volume:
    """The same projections, with edges and noise raised within each slice."""
    soft = ndimage.gaussian_filter(volume.voxels, (1, 1, 0))
    return _holding(
        volume, volume.voxels + 2 * (volume.voxels - soft) + rng.normal(0, 25, soft.shape)
    )


def contrast_phase(volume: Volume, rng: Rng) -> Volume:
    """Soft tissue enhances in patches, all has shifted by about 1.5 mm, and the noise is new."""
    clean = ndimage.gaussian_filter(volume.voxels, 0.7)
    uptake = ndimage.gaussian_filter(((clean > 25) & (clean < 150)) * 1.0, 0.7)
    clean += uptake * (25 + 70 * (_field(volume, 10, rng) > 0.8))
    shift = np.stack([0.9 * _field(volume, 4, rng) / mm for mm in volume.spacing])
    moved = ndimage.map_coordinates(clean, np.indices(clean.shape) + shift, order=1, mode="nearest")
    return _holding(volume, moved + rng.normal(0, 10, moved.shape))


def rescan(volume: Volume, rng: Rng) -> Volume:
    """Another pose, shading, contrast curve and noise. It still holds the first scan's noise."""
    voxels = correct_shading(
        _moved(volume, rng.uniform(-8, 8, 3), rng.uniform(0.99, 1.01)), rng
    ).voxels
    voxels = (voxels.clip(0) / np.percentile(voxels, 99)) ** rng.uniform(0.75, 1.3)
    return _holding(volume, 500 * np.abs(voxels + rng.normal(0, 0.04, voxels.shape)))


def resect(volume: Volume, rng: Rng) -> Volume:
    """A cavity 7 cm across, into which the brain around it has sunk by up to 6 mm."""
    offset = _millimetres(volume) - [rng.choice([-30, 30]), rng.uniform(-30, 20), 35]
    distance = np.linalg.norm(offset, axis=-1, keepdims=True)
    pull = 6 * offset / (distance + 1) * np.exp(-np.square(distance / 60)) / volume.spacing
    places = np.indices(volume.voxels.shape) + np.moveaxis(pull, -1, 0)
    voxels = ndimage.map_coordinates(volume.voxels, places, order=1)
    return _holding(volume, np.where(distance[..., 0] < 35, 0.1 * voxels.mean(), voxels))


def move_during_scan(volume: Volume, rng: Rng) -> Volume:
    """Half of the lines of k-space come from other poses, which blurs and ghosts."""
    spectrum = np.fft.fftn(volume.voxels)
    for _ in range(3):
        lines = rng.random(spectrum.shape[1]) < 0.2
        spectrum[:, lines] = np.fft.fftn(_moved(volume, rng.uniform(-6, 6, 3)).voxels)[:, lines]
    return _holding(volume, np.abs(np.fft.ifftn(spectrum)))


def be_a_child(volume: Volume, rng: Rng) -> Volume:
    """Smaller by a sixth, and of a somewhat other shape."""
    shift = np.stack([1.5 * _field(volume, 4, rng) / mm for mm in volume.spacing])
    voxels = ndimage.map_coordinates(
        volume.voxels, np.indices(volume.voxels.shape) + shift, order=1
    )
    return Volume(np.asfortranarray(voxels), volume.spacing * rng.uniform(0.8, 0.87, 3))


def thicken_slices(volume: Volume, rng: Rng) -> Volume:
    """To about 6 mm along any axis, unless its slices are thick already."""
    if volume.spacing.max() > 2.5:
        return volume
    axis = rng.integers(3)
    merged = round(6 / volume.spacing[axis])
    mean = ndimage.uniform_filter1d(volume.voxels, merged, axis)
    kept = mean.take(range(merged // 2, mean.shape[axis], merged), axis)
    return Volume(
        np.asfortranarray(kept), volume.spacing * np.where(np.arange(3) == axis, merged, 1)
    )


def cover_in_part(volume: Volume, rng: Rng) -> Volume:
    """An axial slab of 8 cm, which ends 2 to 4 cm below the top of the head."""
    bright = (volume.voxels > volume.voxels.mean()).mean((0, 1))
    top = np.flatnonzero(bright > 0.02)[-1] - round(rng.uniform(20, 40) / volume.spacing[2])
    return _holding(volume, volume.voxels[:, :, max(top - round(80 / volume.spacing[2]), 0) : top])


def grow_tumour(volume: Volume, rng: Rng) -> Volume:
    """A mottled mass 5 cm across, which has pushed the brain around it away by up to 6 mm."""
    offset = _millimetres(volume) - [rng.choice([-30, 30]), rng.uniform(-30, 20), 30]
    distance = np.linalg.norm(offset, axis=-1, keepdims=True)
    push = 8 * offset / (distance + 1) * np.exp(-np.square(distance / 45)) / volume.spacing
    places = np.indices(volume.voxels.shape) - np.moveaxis(push, -1, 0)
    voxels = ndimage.map_coordinates(volume.voxels, places, order=1)
    mass = np.percentile(voxels, 95) * (0.8 + 0.25 * _field(volume, 16, rng)).clip(0)
    return _holding(volume, np.where(distance[..., 0] < 25, mass, voxels))


def misstate_spacing(volume: Volume, rng: Rng) -> Volume:
    """By a tenth, along one axis."""
    factors = np.where(np.arange(3) == rng.integers(3), rng.choice([0.9, 1.1]), 1)
    return Volume(volume.voxels, volume.spacing * factors)


def in_turn(*alterations: Alteration) -> Alteration:
    def altered(volume: Volume, rng: Rng) -> Volume:
        for alter in alterations:
            volume = alter(volume, rng)
        return volume

    return altered


# By what they can be done to.
ANY: dict[str, Alteration] = {
    "windowed to 8 bits": window,
    "shading corrected": correct_shading,
    "cropped": crop,
    "flipped": flip,
    "axes swapped": swap_axes,
    "rotated up to 20° an axis": rotate,
    "every other slice": every_other_slice,
    "smoothed by 4 mm": smooth,
    "resized to 96³, spacing lost": resize_to_cube,
    "cropped, flipped, windowed": in_turn(crop, flip, window),
    "cropped, axes swapped, spacing lost": in_turn(crop, swap_axes, lose_spacing),
}
HEAD: dict[str, Alteration] = {
    "skull stripped": strip_skull,
    "stripped, rotated, flipped": in_turn(strip_skull, rotate, flip),
    "rescan (simulated)": rescan,
}
CT: dict[str, Alteration] = {
    "other kernel (simulated)": sharp_kernel,
    "other phase (simulated)": contrast_phase,
}
ONE_PERSON: dict[str, Alteration] = {
    "resection": in_turn(resect, rescan),
    "motion": in_turn(rescan, move_during_scan),
    "growth": in_turn(rescan, be_a_child),
}
