"""NumPy arrays. They have no geometry, so their voxels are taken for 1 mm cubes."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..errors import SkippedError
from ..limits import check_shape
from .geometry import Stored, check_header

MAX_CHANNELS = 8  # a first axis as short as this holds channels, as in PyTorch and nnU-Net


def read(path: Path) -> dict[str, Stored]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            arrays = {"": _array(file)}
    else:
        with zipfile.ZipFile(path) as packed:
            check_shape((1000, 1000, sum(e.file_size for e in packed.infolist()) // 8_000_000))
            arrays = {n.removesuffix(".npy"): _array(packed.open(n)) for n in packed.namelist()}
    volumes = {name: stored(array) for name, array in arrays.items() if array is not None}
    if not volumes:
        raise SkippedError("not a volume: it holds no array of three dimensions")
    return volumes if len(volumes) > 1 else {"": volumes.popitem()[1]}


def stored(array: np.ndarray) -> Stored:
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 4 and len(array) <= MAX_CHANNELS < min(array.shape[1:]):
        array = np.moveaxis(array, 0, -1)
    return Stored(array, np.eye(4))


def _array(file: IO[bytes]) -> np.ndarray | None:
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code")
    if len(shape) < 3:
        return None
    check_header(shape, dtype)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
