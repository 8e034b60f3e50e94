"""The table of volume formats. A reader's module is imported once a file needs it."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import SkippedError, UnreadableError

if TYPE_CHECKING:
    from .geometry import Stored


class Reader(NamedTuple):
    name: str
    module: str  # whose `read` gives a file's arrays by name, where a lone one has none
    voxels: tuple[str, ...] = ()  # the suffixes of the file that holds them, if there are two
    sidecars: tuple[str, ...] = (".json", ".bval", ".bvec")


_PAIR = Reader("NIfTI or Analyze", "nifti", (".img", ".img.gz"), (".json", ".mat"))
_RAW = (".raw", ".zraw", ".raw.gz")
READERS = {
    **dict.fromkeys((".nii", ".nii.gz"), Reader("NIfTI", "nifti")),
    **dict.fromkeys((".hdr", ".hdr.gz"), _PAIR),
    **dict.fromkeys((".mgh", ".mgz"), Reader("MGH", "nibabel_formats")),
    **dict.fromkeys((".mnc", ".mnc.gz"), Reader("MINC", "nibabel_formats")),
    ".par": Reader("PAR/REC", "nibabel_formats", (".rec",)),
    ".nrrd": Reader("NRRD", "itk_formats"),
    ".nhdr": Reader("NRRD", "itk_formats", _RAW),
    ".mha": Reader("MetaImage", "itk_formats"),
    ".mhd": Reader("MetaImage", "itk_formats", _RAW),
    **dict.fromkeys((".npy", ".npz"), Reader("NumPy", "numpy_arrays")),
}


def read_stored(path: Path, suffix: str) -> dict[str, "Stored"]:
    """Reads a file on disk with the reader for that suffix."""
    reader = READERS[suffix]
    read = import_module(f"{__package__}.{reader.module}").read
    try:
        return read(path)
    except (SkippedError, UnreadableError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise UnreadableError("the file with its voxels is missing") from error
    except PermissionError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    except Exception as error:  # each library has errors of its own
        problem = " ".join(str(error).replace(str(path), "it").split())[:200]
        raise UnreadableError(f"damaged, or not {reader.name}: {problem}") from error
