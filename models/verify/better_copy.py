"""Which of two copies of one acquisition to keep: the more complete, and else the less altered."""

from collections.abc import Iterator

import numpy as np
import torch

from ..evidence import Change, Evidence
from ..fingerprint import lacks_header
from ..imaging.grid import Grid, apply_affine
from ..imaging.loaded_scan import LoadedScan
from ..imaging.preview import AIR
from ..volume import Volume, evenly_sampled, unpadded

BLANK = 0.02
# Of the steps to the next voxel and the one after. Interpolating brings it near a half.
INTERPOLATED_BELOW = 0.56
Merit = tuple[float, float, float]  # of each copy, and the difference that counts


def better_copy(a: LoadedScan, b: LoadedScan, evidence: Evidence) -> int:
    """1 for the first, -1 for the second, and 0 if nothing tells them apart."""
    for first, second, tolerance in _merits(a, b, evidence):
        if abs(first - second) > tolerance:
            return 1 if first > second else -1
    return 0


def _merits(a: LoadedScan, b: LoadedScan, evidence: Evidence) -> Iterator[Merit]:
    """The weightiest comes first."""
    forward = np.array(evidence.transform or np.eye(4))
    changes = evidence.noise.changes if evidence.noise else ()
    grids = a.image, b.image
    yield _lost(*grids, forward), _lost(*grids[::-1], np.linalg.inv(forward)), 0.01
    if Change.VOXEL_SIZE in changes:
        yield not lacks_header(a.features.spacing), not lacks_header(b.features.spacing), 0
    yield len(a.fingerprint.signatures), len(b.fingerprint.signatures), 0  # it lies as it should
    one, other = a.load_original(), b.load_original()
    if not (one and other):
        yield np.log(a.preview.native_shape.prod()), np.log(b.preview.native_shape.prod()), 0.02
        return
    yield -_clipped(one), -_clipped(other), 0.005
    rough = _roughness(one), _roughness(other)
    if Change.SUBSAMPLED in changes or Change.RESAMPLED in changes:
        sizes = np.log([_body(one), _body(other)])
        larger = int(sizes.argmax())
        quantised = _is_quantised(one), _is_quantised(other)
        if quantised[larger] or (rough[larger] > INTERPOLATED_BELOW and not any(quantised)):
            yield sizes[0], sizes[1], 0.3
        yield *quantised, 0
        yield *rough, 0.005
    if Change.NOISE_OR_SHADING in changes:
        yield -rough[0], -rough[1], 0.01
    yield np.log2(_levels(one)), np.log2(_levels(other)), 0.5
    if Change.CROPPED not in changes:  # then one whose voxels reach its borders was not padded
        yield _fills_its_box(one), _fills_its_box(other), 0
    yield np.log(one.first.size), np.log(other.first.size), 0.001


def _lost(image: Grid, other: Grid, forward: np.ndarray) -> float:
    """The share of the image's foreground that the other has cut off or blanked."""
    inside = torch.nonzero(image.values[::2, ::2, ::2] > 2 * AIR) * 2
    points = apply_affine(image.position(inside), image.tensor(forward))
    shown = other.contains(points) & (other.sample(points) > BLANK)
    return 1 - float(shown.float().mean()) if len(points) else 0


def _sample(volume: Volume) -> np.ndarray:
    values = evenly_sampled(volume.first, 1 << 16)
    return values[values > values.min()] if np.ptp(values.astype(float)) else values


def _clipped(volume: Volume) -> float:
    return float(np.mean((values := _sample(volume)) == values.max()))


def _levels(volume: Volume) -> int:
    return len(np.unique(_sample(volume)))


def _is_quantised(volume: Volume) -> bool:
    """Whether its values repeat, as a scanner's do and interpolated ones do not."""
    return _levels(volume) < len(_sample(volume)) / 2 and _roughness(volume) > 0.52


def _body(volume: Volume) -> float:
    values = evenly_sampled(volume.first, 1 << 16)
    return max(float(np.mean(values > values.mean())) * volume.first.size, 1)


def _roughness(volume: Volume) -> float:
    ratios = []
    for axis in range(3):
        rows = np.moveaxis(volume.first, axis, 0)[:, ::4, ::4].astype(np.float32)
        steps = [float(np.abs(rows[n:] - rows[:-n]).mean()) for n in (1, 2)]
        ratios.append(steps[0] / max(steps[1], 1e-30))
    return float(np.mean(ratios))


def _fills_its_box(volume: Volume) -> bool:
    return volume.first[unpadded(volume.first)].shape == volume.first.shape
