"""Where a worker finds the files of one scan, and how it loads them."""

import itertools
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.features.channels import channels
from dejascan.models.features.digests import values_digest
from dejascan.models.fingerprint import Preview
from dejascan.models.volume import Volume

if TYPE_CHECKING:
    from dejascan.models.imaging.loaded_scan import LoadedScan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanFiles:
    store: FingerprintStore
    key: str
    original: Path | None  # its own file or the NIfTI made of it, while there is one
    sha256: str
    modality: str


@lru_cache(maxsize=10)
def load_scan(scan: ScanFiles, device: str) -> "LoadedScan":
    """Loads its fingerprint. A damaged file is made again from what it was made from."""
    from dejascan.models.features.extract import measure
    from dejascan.models.imaging.loaded_scan import LoadedScan

    try:
        fingerprint = scan.store.fingerprint(scan.key)
    except UnreadableError:
        log.warning("The fingerprint file %s was damaged, and is made again", scan.key)
        (fingerprint,) = measure([_load_preview(scan)], device)
        scan.store.save_fingerprint(scan.key, fingerprint)
    return LoadedScan(
        fingerprint, partial(_load_preview, scan), partial(load_original, scan), device
    )


def load_original(scan: ScanFiles) -> Volume | None:
    """Reads the scan's file. Returns None if it is gone, or now holds other voxels."""
    from dejascan.adapters.formats.volume_files import read_volume_file  # slow to import

    try:
        volumes = read_volume_file(scan.original).volumes if scan.original else {}
    except (UnreadableError, SkippedError):
        return None
    return own_volume(scan, volumes.values())


def own_volume(scan: ScanFiles, volumes: Iterable[Volume]) -> Volume | None:
    found = find_volume(volumes, scan.sha256)
    return found and replace(found, modality=scan.modality).as_float()


def find_volume(volumes: Iterable[Volume], sha256: str) -> Volume | None:
    """Finds the voxels with this digest among the volumes and their channels."""
    parts = (own for whole in volumes for _, own in itertools.chain([("", whole)], channels(whole)))
    return next((volume for volume in parts if values_digest(volume) == sha256), None)


def _load_preview(scan: ScanFiles) -> Preview:
    from dejascan.models.imaging.preview import make_preview

    try:
        return scan.store.preview(scan.key)
    except UnreadableError:
        if not (original := load_original(scan)):
            raise
        scan.store.save_preview(scan.key, made := make_preview(original))
        return made
