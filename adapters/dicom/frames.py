"""One DICOM instance as slices in space, whether classic, enhanced or tiled by its vendor."""

import hashlib
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut, pixel_array
from pydicom.tag import Tag
from pydicom.uid import UID, ImplicitVRLittleEndian

from ..errors import SkippedError, UnreadableError
from ..formats.archives import open_file
from ..limits import check_shape
from . import codecs
from .fast_reader import PlainReader
from .header import NOT_IMAGES, text, value_of

MAX_PLAIN_BYTES = 4 << 20  # a larger file is no single slice, or too few to matter
CINE = "not a volume: a cine loop of one plane"
_PADDING = ("PixelPaddingValue", "PixelPaddingRangeLimit")
_ATTRIBUTES = (
    "SOPClassUID", "SOPInstanceUID", "ImageType", "FrameType", "ImagePositionPatient",
    "ImageOrientationPatient", "PixelSpacing", "SpacingBetweenSlices", "SliceThickness",
    "RescaleSlope", "RescaleIntercept", "ComplexImageComponent", "EchoNumbers", "EffectiveEchoTime",
    "StackID", "AcquisitionNumber", "TemporalPositionIndex", "TemporalPositionIdentifier",
    "InstanceNumber", "PhotometricInterpretation", *_PADDING,
)  # fmt: skip
_TAGS = {Tag(name): name for name in _ATTRIBUTES}
_PLAIN = PlainReader((*_ATTRIBUTES, "Manufacturer"))
_UIH_FRAMES = 0x00651051
_COMPONENTS = {
    "P": "phase", "PHASE": "phase", "R": "real", "REAL": "real", "I": "imaginary",
    "IMAGINARY": "imaginary", "FIELD_MAP": "field map", "ADC": "ADC", "W": "water",
    "WATER": "water", "F": "fat", "FAT": "fat", "IP": "in phase", "IN_PHASE": "in phase",
    "OP": "opposed phase", "OUT_PHASE": "opposed phase",
}  # fmt: skip
_REFORMATS = {"REFORMATTED", "MPR", "MIP", "MIP_SAG", "MIP_COR", "MIP_TRA", "PROJECTION IMAGE"}


@dataclass(frozen=True)
class Frame:
    sop_uid: str
    number: int  # from 1; a tiled image is one frame, however many slices it holds
    pixels: np.ndarray  # (rows, columns) as stored
    slope: float
    intercept: float
    position: np.ndarray  # (3,) LPS mm of the first pixel
    steps: np.ndarray  # (2, 3) LPS mm from one column to the next, and from one row to the next
    thickness: float
    contrast: tuple[str, ...]  # frames that differ in this belong to different scans
    acquisition: int
    time_order: tuple[float, ...]
    localizer: bool
    reformat: bool
    content: int  # a digest of the whole instance's pixels
    photometric: str
    padding: tuple[int, ...]  # as stored: one value, or the two ends of a range

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal)


def read_frames(path: Path) -> list[Frame]:
    with _reading(), open_file(path) as file:
        content = file.read(MAX_PLAIN_BYTES)
        small = len(content) < MAX_PLAIN_BYTES
        if small and (plain := _PLAIN.read(content)) and not _may_be_tiled(plain[0]):
            values, pixels = plain
            return [_frame(values, 1, pixels, _digest(pixels))]
        file.seek(0)
        dataset = pydicom.dcmread(file, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
        try:
            return _frames(dataset)
        except Exception as error:
            if (
                (kind := UID(text(dataset, "SOPClassUID")))
                and kind.is_private
                and not isinstance(error, MemoryError)
            ):
                raise SkippedError("not an image: a private class") from error
            raise


def read_texts(path: Path, keywords: Iterable[str]) -> dict[str, str]:
    with _reading(), open_file(path) as file:
        return texts_in(file, keywords)


def texts_in(file: BinaryIO, keywords: Iterable[str]) -> dict[str, str]:
    with _reading():
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=True)
        return {keyword: text(dataset, keyword) for keyword in keywords}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (SkippedError, UnreadableError, MemoryError):
        raise
    except OSError as error:
        raise UnreadableError(f"truncated or unreadable: {error.strerror or error}") from error
    except Exception as error:  # each decoder has errors of its own
        problem = " ".join(str(error).split())[:200]
        raise UnreadableError(f"truncated or damaged DICOM: {problem}") from error


def _frames(dataset: Dataset) -> list[Frame]:
    sop_class = UID(text(dataset, "SOPClassUID"))
    kind, has_pixels = sop_class.name, "PixelData" in dataset or "FloatPixelData" in dataset
    if "Image Storage" not in kind and ((sop_class and not has_pixels) or sop_class in NOT_IMAGES):
        raise SkippedError(f"not an image: {kind.removesuffix(' Storage')}")
    if not has_pixels:
        raise UnreadableError("truncated: it has no pixel data")
    placed = "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
    if "Secondary Capture" in kind and not placed:
        raise SkippedError("a screenshot or dose report (Secondary Capture)")
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise SkippedError("a colour image")
    count = int(dataset.get("NumberOfFrames") or 1)
    check_shape((dataset.Rows, dataset.Columns, math.isqrt(count) + 1, math.isqrt(count)))

    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    if count > 1 and len(own) < count:
        timed = any(name in dataset for name in ("FrameTime", "FrameTimeVector", "CineRate"))
        raise SkippedError(
            CINE if timed else "not a volume: its frames have no positions in the patient"
        )
    groups = _flattened((dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
    shared = _values([*groups, dataset])
    if _UIH_FRAMES in dataset:
        shared.setdefault("ImagePositionPatient", (0, 0, 0))
    views = [shared | _values(_flattened(item)) for item in own[:count]] or [shared]
    pixels = _decoded(dataset).reshape(count, dataset.Rows, dataset.Columns)
    digest = _digest(pixels)
    if dataset.get("ModalityLUTSequence"):
        padding = [view.pop(name) for view in views for name in _PADDING if name in view][:2]
        pixels = np.array([apply_modality_lut(plane, dataset) for plane in pixels])
        looked_up = apply_modality_lut(np.array(padding, int), dataset).tolist()
        unscaled = {
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
            **dict(zip(_PADDING, looked_up, strict=False)),
        }
        views = [view | unscaled for view in views]
    frames = [_frame(view, n + 1, pixels[n], digest) for n, view in enumerate(views)]
    if "MOSAIC" in _words(value_of(dataset, "ImageType")):
        return _siemens_tiles(dataset, frames[0])
    if _UIH_FRAMES in dataset and count == 1 and "UIH" in text(dataset, "Manufacturer"):
        return _uih_tiles(dataset, frames[0])
    return frames


def _decoded(dataset: Dataset) -> np.ndarray:
    if dataset.file_meta.TransferSyntaxUID in codecs.LOSSLESS_JPEG:
        with suppress(RuntimeError):  # the slower decoders forgive more
            return pixel_array(dataset, decoding_plugin=codecs.PLUGIN)
    return pixel_array(dataset)


def _digest(pixels: np.ndarray) -> int:
    content = hashlib.sha256(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<")).data)
    return int.from_bytes(content.digest()[:8], signed=True)


def _values(places: list[Dataset]) -> dict[str, Any]:
    """Each attribute from the first of the places that gives it."""
    held = ((place, _TAGS[tag]) for place in places[::-1] for tag in place.keys() & _TAGS.keys())
    found = ((name, value_of(place, name)) for place, name in held)
    return {name: value for name, value in found if value is not None and value != ""}


def _flattened(groups: Dataset) -> list[Dataset]:
    """The items of the public functional groups (PS3.3 C.7.6.16)."""
    public = (groups[tag] for tag in groups.keys() if not tag.is_private)  # noqa: SIM118
    return [group.value[0] for group in public if group.VR == "SQ" and group.value]


def _frame(values: dict[str, Any], number: int, pixels: np.ndarray, content: int) -> Frame:
    """Builds a frame from its pixels and the `values` of `_ATTRIBUTES`."""

    def get(name: str, other: str = "", default: Any = None) -> Any:
        value = values.get(name, values.get(other))
        return default if value is None or value == "" else value

    words = _words(get("FrameType", "ImageType"))
    localizer = bool({"LOCALIZER", "SCOUT"} & set(words))
    position, directions = get("ImagePositionPatient"), get("ImageOrientationPatient")
    if position is None or directions is None:
        raise SkippedError(
            "a localizer" if localizer else "not a volume: no position in the patient"
        )
    component = [_COMPONENTS.get(word) for word in (*words[2:], get("ComplexImageComponent"))]
    echo = get("EchoNumbers", "EffectiveEchoTime")
    acquisition = int(get("AcquisitionNumber", default=0))
    return Frame(
        sop_uid=str(get("SOPInstanceUID", default="")).strip(),
        number=number,
        pixels=pixels,
        slope=float(get("RescaleSlope", default=1)) or 1,
        intercept=float(get("RescaleIntercept", default=0)),
        position=np.array(position, float).reshape(3),
        steps=_steps(tuple(directions), tuple(get("PixelSpacing", default=(1, 1)))),
        thickness=abs(float(get("SpacingBetweenSlices", "SliceThickness", default=1))) or 1,
        contrast=(
            next(filter(None, component), ""),
            f"echo {echo}" if echo is not None else "",
            f"stack {get('StackID')}" if get("StackID") else "",
        ),
        acquisition=acquisition,
        time_order=(
            float(get("TemporalPositionIndex", "TemporalPositionIdentifier", default=0)),
            acquisition,
            float(get("InstanceNumber", default=0)),
            number,
        ),
        localizer=localizer,
        reformat="DERIVED" in words and bool(_REFORMATS & set(words)),
        content=content,
        photometric=get("PhotometricInterpretation", default=""),
        padding=tuple(_stored(values[name], pixels.dtype) for name in _PADDING if name in values),
    )


def _stored(value: int | bytes, kind: np.dtype) -> int:
    """A value whose VR is US or SS, as the pixels' sign says. Writers often take the wrong one."""
    number = int.from_bytes(value, "little") if isinstance(value, bytes) else value
    return int(np.array(number).astype(kind))


@lru_cache
def _steps(directions: tuple[float, ...], spacing: tuple[float, ...]) -> np.ndarray:
    row_mm, column_mm = (float(mm) or 1 for mm in spacing)
    steps = np.array(directions, float).reshape(2, 3) * [[column_mm], [row_mm]]
    if not np.linalg.norm(np.cross(*steps)) > 0:
        raise UnreadableError("damaged DICOM: its orientation spans no plane")
    return steps


def _may_be_tiled(values: dict[str, Any]) -> bool:
    return "MOSAIC" in _words(values.get("ImageType")) or "UIH" in values.get("Manufacturer", "")


def _words(value: Any) -> list[str]:
    return [word.upper() for word in ([value] if isinstance(value, str) else value or [])]


def _siemens_tiles(dataset: Dataset, mosaic: Frame) -> list[Frame]:
    with warnings.catch_warnings(action="ignore"):  # it calls its DICOM readers experimental
        from nibabel.nicom import csareader

    csa = csareader.get_csa_header(dataset)
    count, normal = (
        (csareader.get_n_mosaic(csa), csareader.get_slice_normal(csa)) if csa else (0, 0)
    )
    if not count or normal is None:
        return [mosaic]  # without the private header, the tiles' places are unknown
    tiles = _tiles(mosaic.pixels, *[math.ceil(math.sqrt(count))] * 2)
    # The stated position is that of a slice as large as the whole mosaic, with the same centre.
    margin = (np.array(mosaic.pixels.shape) - tiles.shape[1:])[::-1] / 2
    first = mosaic.position + margin @ mosaic.steps
    step = np.array(normal, float) * mosaic.thickness
    return [replace(mosaic, pixels=tiles[n], position=first + n * step) for n in range(count)]


def _uih_tiles(dataset: Dataset, grid: Frame) -> list[Frame]:
    items = dataset[_UIH_FRAMES].value
    columns = math.ceil(math.sqrt(len(items)))
    tiles = _tiles(grid.pixels, math.ceil(len(items) / columns), columns)
    return [
        replace(grid, pixels=tile, position=np.array(item.ImagePositionPatient, float))
        for tile, item in zip(tiles, items, strict=False)
    ]


def _tiles(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    height, width = pixels.shape[0] // rows, pixels.shape[1] // columns
    return pixels.reshape(rows, height, columns, width).swapaxes(1, 2).reshape(-1, height, width)
