"""A shortcut for the commonest file: one little-endian grey slice of 16 bits.

pydicom makes objects of all of a header's hundreds of elements, which takes several times as long
as all else in converting a series. This steps over them (PS3.5 7.1), and decodes the few that place
a slice. Whatever is unusual or damaged, it leaves to pydicom.
"""

import struct
from collections.abc import Collection
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.errors import BytesLengthException
from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from . import codecs
from .header import decoded

_PIXELS = ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation")
_OTHERS = ("TransferSyntaxUID", "SOPClassUID", "SamplesPerPixel", "NumberOfFrames")
_CLASSES = {uid.MRImageStorage, uid.CTImageStorage, uid.PositronEmissionTomographyImageStorage}
_IS_IMPLICIT = {uid.ImplicitVRLittleEndian: True, uid.ExplicitVRLittleEndian: False}
_IS_IMPLICIT |= dict.fromkeys(set(codecs.SYNTAXES) - {uid.JPEGExtended12Bit}, False)
_PIXEL_DATA, _UNDEFINED = b"\xe0\x7f\x10\x00", 0xFFFFFFFF
_ENCAPSULATED, _LAST = _PIXEL_DATA + b"OB\0\0\xff\xff\xff\xff", b"\xfe\xff\xdd\xe0\0\0\0\0"
_MODALITY_LUT = 0x00283000
_ITEMS, _ENDS = 0xFFFE, (0xE00D, 0xE0DD)  # PS3.5 7.5
_LONG = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_SHORT = {vr.encode() for vr in STANDARD_VR} - _LONG
_EXPLICIT, _LENGTH = struct.Struct("<HH2sH").unpack_from, struct.Struct("<I").unpack_from


class PlainReader:
    def __init__(self, wanted: Collection[str]) -> None:
        self._keywords = {int(Tag(name)): name for name in (*wanted, *_PIXELS, *_OTHERS)}

    def read(self, content: bytes) -> tuple[dict[str, Any], np.ndarray] | None:
        """Returns the wanted attributes and the pixels, or None unless the file is plain."""
        try:
            values, place = self._values(content)
            return values, _pixels(values, content, place)
        except (struct.error, ValueError, KeyError, TypeError, RuntimeError, BytesLengthException):
            return None

    def _values(self, content: bytes) -> tuple[dict[str, Any], int]:
        """Reads the wanted elements that lie outside any sequence.

        It stops after the last of them, before vendors' longest parts, and also says where.
        """
        if content[128:132] != b"DICM":
            raise ValueError
        values: dict[str, Any] = {}
        place, depth, implicit, keywords = 132, 0, False, self._keywords
        last = max(*keywords, _MODALITY_LUT)
        while True:
            group, element, vr, length = _EXPLICIT(content, place)
            start, place = place, place + 8
            if group == _ITEMS or (implicit and group != 2):
                vr, (length,) = b"UN", _LENGTH(content, place - 4)
            elif vr not in _SHORT:
                if vr not in _LONG:
                    raise ValueError
                (length,), place = _LENGTH(content, place), place + 4
            if depth:
                depth -= group == _ITEMS and element in _ENDS
            elif (tag := group << 16 | element) > last:
                return values, start
            elif tag == _MODALITY_LUT and length:
                raise ValueError
            elif tag in keywords and length:
                values[keywords[tag]] = decoded(tag, vr.decode(), content[place : place + length])
                implicit = _IS_IMPLICIT[values["TransferSyntaxUID"]]
            if length == _UNDEFINED:
                depth += 1
            else:
                place += length


def _pixels(values: dict[str, Any], content: bytes, place: int) -> np.ndarray:
    """Reads the pixel data, which must be the file's last element, and lie after `place`."""
    rows, columns, allocated, stored, signed = (values[name] for name in _PIXELS)
    syntax, kind = values["TransferSyntaxUID"], "<i2" if signed else "<u2"
    if not (
        values["SOPClassUID"] in _CLASSES
        and values.get("SamplesPerPixel", 1) == values.get("NumberOfFrames", 1) == 1
        and 0 < stored <= allocated == 16
    ):
        raise ValueError
    if syntax in codecs.SYNTAXES:
        start = content.index(_ENCAPSULATED, place) + len(_ENCAPSULATED)
        if not content.endswith(_LAST) or content.count(_ENCAPSULATED, place) > 1:  # an icon
            raise ValueError
        frame = next(generate_frames(content[start:], number_of_frames=1))
        if syntax == uid.JPEGLSLossless and signed and stored < 16:
            raise ValueError  # its sign is where its own header says
        pixels = codecs.decode(syntax, frame).astype("<u2", copy=False).view(kind)
    else:
        start = len(content) - 2 * rows * columns
        tagged = content.startswith(_PIXEL_DATA, start - (8 if _IS_IMPLICIT[syntax] else 12))
        if not (
            place < start and tagged and _LENGTH(content, start - 4)[0] == len(content) - start
        ):
            raise ValueError
        pixels = np.frombuffer(content, kind, offset=start)
    if unused := allocated - stored:  # these bits may hold anything (PS3.5 8.1.1)
        pixels = pixels << unused >> unused
    return pixels.reshape(rows, columns)
