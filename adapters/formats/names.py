"""What a file's name says."""

import re
from collections.abc import Iterable, Sequence

from .readers import READERS

UNREAD = "it looks like an image, but is damaged, has no header, or is in an unknown format"
TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_HALVES = {suffix for reader in READERS.values() for suffix in reader.voxels}
_SIDECARS = {suffix for reader in READERS.values() for suffix in reader.sidecars}
# Volumes, or archives that may hold some, for which there is no reader.
_UNREAD = """.7z .am .b2nd .brik .brik.gz .dcm.gz .gipl .gipl.gz .h5 .hdf5 .mha.gz .mif .mif.gz
    .nia .nii.bz2 .nii.xz .nii.zst .npy.gz .nrrd.gz .rar .tar.zst .tif .tiff .v .vff .vti
    .vtk""".split()  # noqa: SIM905
_IMAGES = (*READERS, *_HALVES, *_UNREAD, *ARCHIVE_SUFFIXES)
_SUFFIX = re.compile(f"(?:{'|'.join(map(re.escape, (*_IMAGES, *_SIDECARS)))})$", re.I)


def split_suffix(name: str) -> tuple[str, str]:
    """The stem, and in lower case the suffix if it is one of an image, archive or sidecar."""
    found = _SUFFIX.search(name, max(len(name) - 8, 0))
    return (name[: found.start()], found[0].lower()) if found else (name, "")


def stem_of(name: str) -> str:
    return split_suffix(name)[0]


def is_volume(name: str) -> bool:
    return split_suffix(name)[1] in READERS


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def may_hold_images(name: str) -> bool:
    """Whether leaving the file unread may leave a scan unchecked."""
    return name.lower().endswith((*_IMAGES, *DICOM_SUFFIXES))


def companions_of(name: str) -> list[str]:
    """The names that the files which belong to this volume may have."""
    stem, suffix = split_suffix(name)
    reader = READERS[suffix]
    return [stem + s for s in (*reader.voxels, *map(str.upper, reader.voxels), *reader.sidecars)]


def headers_of(name: str) -> Iterable[str]:
    """The names that the header of this file of bare voxels may have."""
    stem, suffix = split_suffix(name)
    own = [header for header, reader in READERS.items() if suffix in reader.voxels]
    return (stem + spelt for header in own for spelt in (header, header.upper()))


def without_companions(names: Sequence[str]) -> list[str]:
    taken = {companion for name in names if is_volume(name) for companion in companions_of(name)}
    # These two headers name their other half, which may be called anything.
    any_raw = any(name.lower().endswith((".mhd", ".nhdr")) for name in names)
    halves = READERS[".mhd"].voxels if any_raw else ()
    return [name for name in names if name not in taken and not name.lower().endswith(halves)]
