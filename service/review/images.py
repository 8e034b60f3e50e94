"""A pair's two scans on one grid, for people to look at."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from dejascan.adapters.errors import UnreadableError
from dejascan.models.evidence import Transform, stretch_of
from dejascan.models.fingerprint import Preview, lacks_header
from dejascan.models.types import Units
from dejascan.models.volume import evenly_sampled, unpadded

from ..workers.scan_files import ScanFiles, load_original

if TYPE_CHECKING:  # `compare` has no database, and would wait for its imports
    from ..store.pairs import Pair
    from ..workspace import Workspace

MAX_SHARP_VOXELS = 20_000_000
_ENDS = ("RL", "AP", "SI")
# The Hounsfield value of each byte in which two CTs are shown. Most bytes go to soft tissue.
HOUNSFIELD_LEVELS = np.interp(
    range(256), [0, 50, 80, 170, 200, 255], [-1000, -160, -10, 90, 240, 1700]
)


@dataclass(frozen=True)
class Shown:
    """All that it takes to picture a pair. It can be a cache's key."""

    a: ScanFiles
    b: ScanFiles
    transform: Transform | None

    @classmethod
    def of(cls, workspace: "Workspace", pair: "Pair") -> "Shown":
        return cls(pair.a.files(workspace), pair.b.files(workspace), pair.evidence.transform)


@dataclass(frozen=True)
class Aligned:
    volumes: tuple[np.ndarray, np.ndarray]  # uint8, RAS+
    spacing: np.ndarray
    focus: np.ndarray  # the voxel to look at first
    mirrored: int | None  # which of the two is shown as its mirror image, to match the other
    # For each scan and axis, the letters that its own header gives the axis's far and near end.
    directions: tuple[list[str] | None, ...]
    sharp: bool  # made from the scans themselves, not their previews
    hounsfield: bool  # both are CTs, whose bytes stand for `HOUNSFIELD_LEVELS`


def align_pair(shown: Shown, *, sharp: bool = False, one_slice: bool = False) -> Aligned:
    """Keeps the grid of the scan that has a header, or shows more, and brings the other onto it."""
    from scipy import ndimage  # slow to import, and most audits have nothing to picture

    scans = shown.a, shown.b
    previews = [scan.store.preview(scan.key) for scan in scans]
    forward = np.diag([*previews[1].extent / previews[0].extent, 1])
    forward = np.array(shown.transform) if shown.transform else forward
    scale, headerless = abs(np.linalg.det(forward)), _headerless(scans, previews, forward)
    fixed = int(previews[1].extent.prod() > 1.05 * scale * previews[0].extent.prod())
    fixed = fixed if headerless is None else 1 - headerless
    transform = np.linalg.inv(forward) if fixed else forward
    if hounsfield := all(preview.units is Units.HOUNSFIELD for preview in previews):
        previews = [replace(p, voxels=_hounsfield_bytes(p.levels)[p.voxels]) for p in previews]
    originals = [
        _original(scan, preview, hounsfield=hounsfield)
        for scan, preview in zip(scans, previews, strict=True)
        if sharp
    ]
    at_hand = [original for original in originals if original]
    still, moving = (at_hand if len(at_hand) == 2 else previews)[:: -1 if fixed else 1]

    centre = np.append(next(_foci(scans[fixed]), np.linalg.inv(transform)[:3, 3]), 1)
    focus = (np.linalg.inv(_to_mm(still)) @ centre)[:3].round().astype(int)
    focus = focus.clip(0, np.array(still.voxels.shape) - 1)
    mapping, voxels = np.linalg.inv(_to_mm(moving)) @ transform @ _to_mm(still), still.voxels
    if one_slice:
        mapping[:, 3] += focus[2] * mapping[:, 2]
        voxels = voxels[:, :, focus[2], None]
    other = ndimage.affine_transform(
        moving.voxels, mapping, 0, voxels.shape, order=1, mode="grid-constant"
    )
    if not hounsfield:
        other = _with_brightness_of(voxels, other)
    return Aligned(
        (other, voxels) if fixed else (voxels, other),
        still.extent / still.voxels.shape,
        focus,
        mirrored=1 - fixed if np.linalg.det(forward) < 0 else None,
        directions=tuple(
            None if n == headerless else _directions(np.eye(4) if n == fixed else transform)
            for n in (0, 1)
        ),
        sharp=len(at_hand) == 2,
        hounsfield=hounsfield,
    )


@dataclass(frozen=True)
class Picture:
    """A PNG file's content, which notebooks show."""

    png: bytes = field(repr=False)

    def _repr_png_(self) -> bytes:
        return self.png


def faceless_png(shown: Shown, height: int = 120) -> bytes:
    """One axial slice of each, side by side, from which no face can be rebuilt."""
    from PIL import Image

    aligned = align_pair(shown, one_slice=True)
    pixels = np.hstack([volume[::-1, ::-1, 0].T for volume in aligned.volumes])
    width = round(
        height * pixels.shape[1] * aligned.spacing[0] / (pixels.shape[0] * aligned.spacing[1])
    )
    encoded = io.BytesIO()
    Image.fromarray(pixels).resize((min(max(width, 2), 4 * height), height)).save(encoded, "PNG")
    return encoded.getvalue()


def _headerless(
    scans: tuple[ScanFiles, ...], previews: list[Preview], forward: np.ndarray
) -> int | None:
    """Which scan has 1 mm cubes that are no longer of the other's shape or order, if either has."""
    if stretch_of(forward) < 0.1 and not _swaps(forward):
        return None
    cubes = [lacks_header(preview.native_spacing) for preview in previews]
    if all(cubes):  # then it is the one that no identity method recognised as it lies
        cubes = [next(_foci(scan), None) is None for scan in scans]
    return cubes.index(True) if sum(cubes) == 1 else None


def _swaps(transform: np.ndarray) -> bool:
    return any(
        own not in (usual, usual[::-1])
        for own, usual in zip(_directions(transform), _ENDS, strict=True)
    )


def _directions(transform: np.ndarray) -> list[str]:
    """Where each axis of the transform's source points in its target."""
    nearest = ((column, np.abs(column).argmax()) for column in transform[:3, :3].T)
    return [_ENDS[axis][:: 1 if column[axis] > 0 else -1] for column, axis in nearest]


def _foci(scan: ScanFiles) -> Iterator[np.ndarray]:
    """The places that identity methods would show first."""
    with suppress(UnreadableError):
        yield from (own.focus for own in scan.store.fingerprint(scan.key).signatures.values())


def _hounsfield_bytes(values: np.ndarray) -> np.ndarray:
    return np.interp(values, HOUNSFIELD_LEVELS, range(256)).round().astype(np.uint8)


def _original(scan: ScanFiles, preview: Preview, *, hounsfield: bool) -> Preview | None:
    if not (volume := load_original(scan)):
        return None
    voxels = volume.first[unpadded(volume.first)]
    while voxels.size > MAX_SHARP_VOXELS:
        finest = int(np.argmin(preview.extent / voxels.shape))
        voxels = voxels.take(range(0, voxels.shape[finest], 2), finest)
    low, high = np.percentile(evenly_sampled(voxels, 1 << 15), [0.5, 99.5])
    if volume.units is Units.HOUNSFIELD:  # a soft-tissue window
        low, high = -160, 240
    if hounsfield:
        grey = _hounsfield_bytes(voxels)
    else:
        grey = ((voxels - low) * (255 / max(high - low, 1e-9))).clip(0, 255).astype(np.uint8)
    return Preview(np.ascontiguousarray(grey), preview.extent, preview.native_shape)


def _to_mm(preview: Preview) -> np.ndarray:
    spacing = preview.extent / preview.voxels.shape
    matrix = np.diag([*spacing, 1])
    matrix[:3, 3] = (spacing - preview.extent) / 2
    return matrix


def _with_brightness_of(model: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Matches brightness where both show tissue, so that a difference shows anatomy."""
    wanted, seen = (evenly_sampled(volume.T, 1 << 15) for volume in (model, voxels))
    shared = (wanted > 20) & (seen > 20)
    if shared.sum() < 100:
        return voxels
    source, target = (
        np.quantile(grey[shared], np.linspace(0.05, 0.95, 7)) for grey in (seen, wanted)
    )
    return (
        np.interp(range(256), [0, *source, 255], [0, *target, 255]).round().astype(np.uint8)[voxels]
    )
