"""Decoders from imagecodecs, which are several times as fast as pydicom's and know 12-bit JPEG.

This module is also a plug-in in the form that pydicom asks for.
"""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

PLUGIN = "imagecodecs"
LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
DECODER_DEPENDENCIES = dict.fromkeys((*LOSSLESS_JPEG, uid.JPEGExtended12Bit), (PLUGIN,))
SYNTAXES = (*DECODER_DEPENDENCIES, uid.JPEGLSLossless, uid.RLELossless)
_END_OF_IMAGE = b"\xff\xd9"


def decode(syntax: str, frame: bytes) -> np.ndarray:
    """The stored bits of one grey frame. RLE must have 16 bits allocated."""
    if syntax == uid.RLELossless:
        return np.frombuffer(imagecodecs.dicomrle_decode(frame, "<u2"), "<u2")
    if _END_OF_IMAGE not in frame[-16:]:  # the decoders would fill the rest with grey
        raise ValueError("a compressed frame is cut short")
    if syntax == uid.JPEGLSLossless:
        return imagecodecs.jpegls_decode(frame)
    return imagecodecs.jpeg8_decode(frame)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(frame: bytes, runner: Any) -> bytearray:
    pixels = decode(runner.transfer_syntax, frame).reshape(runner.rows, runner.columns)
    return bytearray(pixels.astype(f"<u{runner.bits_allocated // 8}"))


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
