"""The job that makes a preview again after an upgrade."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dejascan.adapters.dicom.frames import read_frames
from dejascan.adapters.dicom.volumes import build_stacks
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.geometry import Stored
from dejascan.adapters.formats.volume_files import as_volume
from dejascan.models.volume import Volume

from .read import sidecar_of
from .scan_files import ScanFiles, load_original, own_volume

Holder = tuple[ScanFiles, Sequence[Path]]  # a scan, and the DICOM files that it was read from


def remake_preview(holders: Sequence[Holder]) -> bool:
    """Takes the voxels from any scan that has this preview. Returns whether it found them."""
    from dejascan.models.imaging.preview import make_preview

    for scan, files in holders:
        if volume := load_original(scan) or own_volume(scan, _from_dicom(scan, files)):
            scan.store.save_preview(scan.key, make_preview(volume))
            return True
    return False


def _from_dicom(scan: ScanFiles, files: Sequence[Path]) -> Iterator[Volume]:
    instances = []
    for path in files:
        with suppress(UnreadableError, SkippedError):
            instances.append(read_frames(path))
    for stack in build_stacks(instances, scan.modality):
        with suppress(UnreadableError, SkippedError):
            yield as_volume(Stored(stack.voxels(), stack.affine), sidecar_of(stack, {}))
