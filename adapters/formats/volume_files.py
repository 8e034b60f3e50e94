"""Reads a volume file of any format, on disk or inside an archive."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dejascan.models.volume import Display, Volume

from ..errors import UnreadableError
from .archives import on_disk
from .folders import absence
from .geometry import Stored, canonical
from .names import companions_of, split_suffix
from .nifti import Sidecar, read_sidecar
from .readers import read_stored


class VolumeFile(NamedTuple):
    volumes: dict[str, Volume]  # by name; a lone one has none
    sidecar: Sidecar
    note: str  # if there is a sidecar that cannot be used


def as_volume(stored: Stored, sidecar: Sidecar) -> Volume:
    display = Display(
        sidecar.PhotometricInterpretation == "MONOCHROME1", tuple(sidecar.PixelPadding)
    )
    return replace(
        canonical(*stored, sidecar.SlicePlaces), modality=sidecar.Modality, display=display
    )


def read_volume_file(path: Path) -> VolumeFile:
    if absent := absence(path):
        raise UnreadableError(absent)
    with on_disk(path, companions_of(path.name)) as real:
        sidecar, note = read_sidecar(real)
        stored = read_stored(real, split_suffix(path.name)[1])
        volumes = {name: as_volume(own, sidecar) for name, own in stored.items()}
    return VolumeFile(volumes, sidecar, note)


def read_volume(path: Path) -> Volume:
    """The file's only volume, or its first."""
    return next(iter(read_volume_file(path).volumes.values())).as_float()
