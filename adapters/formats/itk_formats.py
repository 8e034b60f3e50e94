"""NRRD and MetaImage, which SimpleITK reads."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from ..errors import SkippedError, UnreadableError
from ..limits import check_shape
from .geometry import LPS_TO_RAS, Stored
from .names import companions_of

MAX_HEADER_BYTES = 4 << 20
_itk: Any = SimpleITK
_DATA_FILE = re.compile(rb"(?i)(ElementDataFile\s*[=:]|data ?file:)[ \t]*([^\r\n]*)")
_HEADER_END = {
    "NrrdImageIO": re.compile(rb"\n\r?\n"),
    "MetaImageIO": re.compile(rb"(?m)^ElementDataFile[^\n]*"),
}

_itk.ProcessObject.SetGlobalWarningDisplay(False)


def read(path: Path) -> dict[str, Stored]:
    library = "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"
    reader = _itk.ImageFileReader()
    reader.SetImageIO(library)
    with tempfile.TemporaryDirectory() as scratch:
        reader.SetFileName(str(_confined(path, library, Path(scratch))))
        try:
            reader.ReadImageInformation()
            channels = reader.GetNumberOfComponents()
            check_shape((*reader.GetSize(), channels))
            image = reader.Execute()
        except RuntimeError as error:  # its text is mostly ITK's own source paths
            raise ValueError("its header or its voxels are incomplete") from error
    if image.GetDimension() < 3:
        raise SkippedError("not a volume: a single slice")
    voxels = _itk.GetArrayFromImage(image).T
    if voxels.dtype.kind == "c" or (voxels.dtype == np.uint8 and channels == 3):
        raise SkippedError("colour or complex voxels")
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:3] = np.c_[axes[:3, :3], image.GetOrigin()[:3]]
    return {"": Stored(np.moveaxis(voxels, 0, -1) if channels > 1 else voxels, LPS_TO_RAS @ affine)}


def _confined(path: Path, library: str, scratch: Path) -> Path:
    """A stand-in for the file, whose header can lead ITK to no file but one that lies beside it."""
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    end = _HEADER_END[library].search(start)
    if not end and len(start) == MAX_HEADER_BYTES:
        raise ValueError("its header has no end")
    header, stand_in = start[: end.end() if end else None], scratch / f"volume{path.suffix.lower()}"
    named = {match[1].strip() for match in _DATA_FILE.findall(header)}
    if not named or (library == "MetaImageIO" and named <= {b"LOCAL", b"Local", b"local"}):
        stand_in.symlink_to(path.absolute())
        return stand_in
    name = min(named).decode(errors="surrogateescape").replace("\\", "/").rpartition("/")[2]
    if len(named) > 1 or name.startswith("LIST") or "%" in name:
        raise UnreadableError("its voxels are spread over many files, which is not read")
    # An archive's or upload's files have other names here than where they came from.
    halves = (path.with_name(n) for n in (name, *companions_of(path.name)) if ".json" not in n)
    if not (half := next(filter(Path.is_file, halves), None)):
        raise FileNotFoundError
    (scratch / "voxels").symlink_to(half.absolute())
    stand_in.write_bytes(_DATA_FILE.sub(rb"\1 voxels", header) + b"\n")
    return stand_in
