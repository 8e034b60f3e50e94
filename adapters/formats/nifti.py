"""NIfTI files and their JSON sidecars."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel import orientations
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from dejascan.models.volume import Volume

from ..errors import SkippedError, UnreadableError
from ..files import BROKEN_GZIP, durable
from ..limits import MAX_SIDECAR_BYTES, check_shape
from .names import stem_of

BEST_DEFLATE_RATIO = 1032
MAX_EVENED = 4  # times as many slices; beyond that, a series is mostly gaps
_BROKEN = (ImageFileError, HeaderDataError, ValueError, *BROKEN_GZIP)


@dataclass(frozen=True)
class Slice:
    """Where one slice of a NIfTI file came from. The names are DICOM's, as in the sidecar."""

    SOPInstanceUID: str
    Frame: int = 1


@dataclass(frozen=True)
class Sidecar:
    StudyInstanceUID: str = ""
    SeriesInstanceUID: str = ""
    SOPClassUID: str = ""
    Modality: str = ""
    Slices: list[Slice] = field(default_factory=list)  # along the third axis, then through time
    SlicePlaces: list[float] = field(default_factory=list)  # in slice steps, if they are uneven


def sidecar_path(path: Path) -> Path:
    return path.with_name(stem_of(path.name) + ".json")


def read_nifti(path: Path, modality: str = "", places: Sequence[float] = ()) -> Volume:
    try:
        image = nib.load(path)
        if not isinstance(image, nib.Nifti1Image):
            raise SkippedError("not a volume: a surface or a matrix")
        proxy = cast(ArrayProxy, image.dataobj)
        volume = canonical(_stored(path, proxy), image.affine, proxy.slope, proxy.inter, places)
        return replace(volume, modality=modality)
    except _BROKEN as error:
        raise UnreadableError(f"damaged, or not NIfTI: {error}") from error
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror or error}") from error


def _stored(path: Path, proxy: ArrayProxy) -> np.ndarray:
    """The unscaled voxels, inflated by ISA-L at about twice the speed of zlib."""
    if proxy.dtype.kind not in "iuf":
        raise SkippedError("colour or complex voxels")
    if not proxy.shape or min(proxy.shape) < 1:
        raise UnreadableError("damaged: its header gives no voxels")
    check_shape(proxy.shape)
    zipped = path.suffix.lower() == ".gz"
    buffer = np.empty(int(np.prod(proxy.shape)) * proxy.dtype.itemsize, np.uint8)
    if path.stat().st_size * (BEST_DEFLATE_RATIO if zipped else 1) >= buffer.size:
        with igzip.open(path) if zipped else path.open("rb") as file:
            file.read(proxy.offset)
            if file.readinto(buffer.data) == buffer.size:
                file.read(1)  # reaches gzip's checksum
                return buffer.view(proxy.dtype).reshape(proxy.shape, order="F")
    raise UnreadableError("truncated: it holds fewer voxels than its header says")


def canonical(
    stored: np.ndarray,
    affine: np.ndarray,
    slope: float = 1,
    inter: float = 0,
    places: Sequence[float] = (),
) -> Volume:
    """Turns the axes to RAS+ without interpolation, scales in float64, and rounds to float32.

    `places` are those of unevenly spaced slices, as in a sidecar.
    """
    stored = stored.reshape((*(*stored.shape, 1, 1)[:3], -1), order="F")
    if stored.shape[3] == 1:
        stored = stored[..., 0]
    if sorted(stored.shape)[-3] == 1:
        raise SkippedError("not a volume: a single slice")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        affine = np.eye(4)
    turn = orientations.io_orientation(affine)
    turned = orientations.apply_orientation(stored, turn)
    spacing = nib.affines.voxel_sizes(affine)[np.argsort(turn[:, 0])]
    voxels = np.empty(turned.shape, np.float32, order="F")
    # A slab at a time, so that transposing and scaling stay in cache.
    for start in range(0, turned.shape[1], 16):
        slab = turned[:, start : start + 16]
        if (slope, inter) != (1, 0):
            slab = slab.astype(np.float64) * float(slope) + float(inter)
        voxels[:, start : start + 16] = slab
    even = _evened(stored, np.array(places))
    return Volume(
        voxels, spacing, "", None if even is None else canonical(even, affine, slope, inter).voxels
    )


def _evened(stored: np.ndarray, places: np.ndarray) -> np.ndarray | None:
    """The first time point, interpolated at whole slice steps. None if `places` do not fit it."""
    count = stored.shape[2]
    rising = len(places) == count > 1 and places[0] == 0 and (np.diff(places) > 0).all()
    if not (rising and 1 <= places[-1] <= MAX_EVENED * count):
        return None
    first = stored if stored.ndim == 3 else stored[..., 0]
    indices = np.interp(np.arange(int(places[-1] + 1.01)), places, np.arange(count))
    even = np.empty((*first.shape[:2], len(indices)), np.float32, order="F")
    for number, index in enumerate(indices):
        before, share = first[..., int(index)], index % 1
        even[..., number] = before * (1 - share) + first[..., math.ceil(index)] * share
    return even


def write_nifti(path: Path, voxels: np.ndarray, affine: np.ndarray, sidecar: Sidecar) -> None:
    image = nib.Nifti1Image(voxels, affine)
    image.set_qform(affine, code="scanner")
    image.set_sform(affine, code="scanner")  # this one also holds the shear of a tilted gantry
    image.header.set_xyzt_units("mm")
    with durable(path) as file:
        file.write(igzip.compress(image.to_bytes(), compresslevel=1))
    with durable(sidecar_path(path)) as file:
        file.write(json.dumps(sidecar, default=vars).encode())


def read_sidecar(path: Path) -> tuple[Sidecar, str]:
    """The UIDs beside a NIfTI file, and a note if there is a sidecar that cannot be used.

    Takes this program's `Slices`, or a list of `SOPInstanceUIDs` from another converter.
    """
    try:
        with sidecar_path(path).open("rb") as file:
            fields: dict[str, Any] = json.loads(file.read(MAX_SIDECAR_BYTES))
        slices = [
            Slice(str(s["SOPInstanceUID"]), int(s["Frame"])) for s in fields.get("Slices", [])
        ]
        slices = slices or [Slice(str(uid)) for uid in fields.get("SOPInstanceUIDs", [])]
        names = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "Modality")
        study, series, sop_class, modality = (str(fields.get(name) or "") for name in names)
        places = list(map(float, fields.get("SlicePlaces", [])))
        return Sidecar(study, series, sop_class, modality, slices, places), ""
    except FileNotFoundError:
        return Sidecar(), ""
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return Sidecar(), "its JSON sidecar is unreadable, so no UIDs were compared"
