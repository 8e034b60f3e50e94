"""NIfTI files and pairs, Analyze, and JSON sidecars."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy

from ..errors import SkippedError, UnreadableError
from ..files import durable
from ..limits import MAX_SIDECAR_BYTES
from .geometry import Stored, check_header
from .names import stem_of
from .readers import READERS

BEST_DEFLATE_RATIO = 1032
_MM = {1: 1000, 3: 0.001}  # by the code in xyzt_units: metres, and micrometres
PLAUSIBLE_MM = (0.02, 50)  # outside this, the unit is a tool's slip and the numbers are mm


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
    PhotometricInterpretation: str = ""
    PixelPadding: list[float] = field(default_factory=list)  # its lowest and highest value, scaled


def sidecar_path(path: Path) -> Path:
    return path.with_name(stem_of(path.name) + ".json")


def read(path: Path) -> dict[str, Stored]:
    image = nib.load(path)
    if not isinstance(image, nib.AnalyzeImage):
        raise SkippedError("not a volume: a surface or a matrix")
    proxy, affine = cast(ArrayProxy, image.dataobj), np.array(image.affine)
    check_header(proxy.shape, proxy.dtype)
    offset = proxy.offset
    if isinstance(image, nib.Nifti1Image):  # some tools leave vox_offset at 0
        offset = offset or image.header.single_vox_offset + int(
            image.header.extensions.get_sizeondisk()
        )
    else:
        halves = (Path(stem_of(str(path)) + suffix) for suffix in READERS[".hdr"].voxels)
        path = next(filter(Path.exists, halves), Path(proxy.file_like))
    if isinstance(image, nib.Nifti1Pair):
        mm = _MM.get(int(image.header["xyzt_units"]) % 8, 1)
        if PLAUSIBLE_MM[0] < mm * nib.affines.voxel_sizes(affine).min() < PLAUSIBLE_MM[1]:
            affine[:3] *= mm
    return {"": Stored(_voxels(path, proxy, offset), affine, proxy.slope, proxy.inter)}


def _voxels(path: Path, proxy: ArrayProxy, offset: int) -> np.ndarray:
    """The unscaled voxels, inflated by ISA-L at about twice the speed of zlib."""
    zipped = path.suffix.lower() == ".gz"
    buffer = np.empty(math.prod(proxy.shape) * proxy.dtype.itemsize, np.uint8)
    if path.stat().st_size * (BEST_DEFLATE_RATIO if zipped else 1) >= buffer.size:
        with igzip.open(path) if zipped else path.open("rb") as file:
            file.read(offset)
            if file.readinto(buffer.data) == buffer.size:
                file.read(1)  # reaches gzip's checksum
                return buffer.view(proxy.dtype).reshape(proxy.shape, order="F")
    raise UnreadableError("truncated: it holds fewer voxels than its header says")


def write_nifti(path: Path, voxels: np.ndarray, affine: np.ndarray, sidecar: Sidecar) -> None:
    image = nib.Nifti1Image(voxels, affine)
    image.set_qform(affine, code="scanner")
    image.set_sform(affine, code="scanner")  # this one also holds the shear of a tilted gantry
    image.header.set_xyzt_units("mm")
    image.update_header()
    image.header["vox_offset"], image.header["scl_slope"], image.header["scl_inter"] = 352, 1, 0
    with durable(path) as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as zipped:
        zipped.write(image.header.binaryblock + bytes(4))
        for volume in voxels.T if voxels.ndim > 3 else [voxels.T]:
            for start in range(0, len(volume), 8):
                zipped.write(
                    np.ascontiguousarray(volume[start : start + 8]).reshape(-1).view("u1").data
                )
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
        shown, padding = (
            str(fields.get("PhotometricInterpretation", "")),
            fields.get("PixelPadding"),
        )
        padding = [float(min(padding)), float(max(padding))] if padding else []
        return Sidecar(study, series, sop_class, modality, slices, places, shown, padding), ""
    except FileNotFoundError:
        return Sidecar(), ""
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return Sidecar(), "its JSON sidecar is unreadable, so no UIDs were compared"
