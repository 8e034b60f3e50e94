"""Where a worker finds the files of one scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.nifti import read_nifti
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.features.digests import digest
from dejascan.models.volume import Volume

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class ScanFiles:
    """Where a worker finds one scan."""

    store: FingerprintStore
    key: str
    original: Path | None
    sha256: str


def load_original(scan: ScanFiles) -> Volume | None:
    try:
        volume = scan.original and read_nifti(scan.original)
    except (UnreadableError, SkippedError):
        return None
    return volume if volume and digest(volume).values == scan.sha256 else None
