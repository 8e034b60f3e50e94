"""MGH, MINC and PAR/REC, which nibabel reads and scales."""

import warnings
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from .geometry import Stored, check_header


def read(path: Path) -> dict[str, Stored]:
    with warnings.catch_warnings(action="ignore"):
        image: Any = nib.load(path)
        check_header(list(map(int, image.shape)), image.get_data_dtype())
        voxels = np.asarray(image.dataobj)
    if isinstance(image, nib.Minc1Image) and voxels.ndim == 4:  # MINC has time first
        voxels = np.moveaxis(voxels, 0, -1)
    return {"": Stored(voxels, image.affine)}
