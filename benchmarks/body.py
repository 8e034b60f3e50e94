"""A 512×512×304 CT in each transfer syntax: to NIfTI beside dcm2niix, and to its fingerprints.

It is a real chest, enlarged to that size and given a scanner's noise.
"""

import copy
import itertools
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pydicom
from pydicom import uid
from scipy import ndimage

from dejascan.adapters.compute.processes import Workers
from dejascan.adapters.dicom.header import dataset_of
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.methods import METHODS
from dejascan.models.volume import Volume
from dejascan.service.workers.measure import load_methods, measure_read
from dejascan.service.workers.read import read_dicom_source
from demo.series import dicom_series, save_series

from .common import cpu_seconds, print_table, real_data, run, system_program
from .converting import by_dcm2niix, by_dejascan
from .memory import peak_megabytes

SHAPE = (512, 512, 304)
ENCODERS = {"Lossless JPEG": "dcmcjpeg", "JPEG-LS": "dcmcjpls", "RLE": "dcmcrle"}
REPEATS = 3


def main(scratch: Path) -> None:
    rows = []
    for name, folder in write_series(scratch).items():
        converting = [
            _converting(convert, folder, scratch) for convert in (by_dejascan, by_dcm2niix)
        ]
        os.environ["PYTHONPATH"] = str(
            Path(__file__).parents[1]
        )  # for the worker to find this file
        with Workers(1, 600) as worker:
            rows.append(
                [
                    name,
                    *converting,
                    *worker.submit(fingerprinting, folder, scratch / "out" / name).result(),
                ]
            )
    print_table(
        ("CPU seconds", "To NIfTI", "dcm2niix", "To fingerprints", "A worker's peak MB"), rows
    )


def write_series(scratch: Path) -> dict[str, Path]:
    chest = read_volume(real_data() / "body" / "tcia_chest" / "R01-001_CT.nii.gz")
    zoom = np.divide(SHAPE, chest.voxels.shape)
    voxels = ndimage.zoom(chest.voxels, zoom, order=1)
    voxels += 1024 + 12 * np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    ct = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
    }
    bits = {"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 0}
    series = dicom_series(Volume(voxels.clip(0, 4095), chest.spacing / zoom), "P", **ct, **bits)
    plain = save_series(series, scratch / "plain")
    folders = {"Uncompressed": plain}
    for name, program in ENCODERS.items():
        (folder := scratch / program).mkdir()
        for file in plain.iterdir():
            run(system_program(program), file, folder / file.name)
        folders[name] = folder
    folders["Enhanced"] = save_series([_enhanced(series)], scratch / "enhanced")
    for instance in series:
        instance.compress(uid.JPEG2000Lossless)
    return folders | {"JPEG 2000": save_series(series, scratch / "j2k")}


def _enhanced(series: list[pydicom.Dataset]) -> pydicom.Dataset:
    whole = copy.deepcopy(series[0])
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedCTImageStorage, len(series)
    whole.PerFrameFunctionalGroupsSequence = [
        dataset_of(
            PlanePositionSequence=[dataset_of(ImagePositionPatient=one.ImagePositionPatient)]
        )
        for one in series
    ]
    whole.PixelData = b"".join(one.PixelData for one in series)
    return whole


def _converting(convert: Callable, folder: Path, out: Path) -> float | str:
    try:
        return cpu_seconds(partial(convert, folder, out, zipped=False), REPEATS)
    except subprocess.CalledProcessError:
        return "fails"


def fingerprinting(folder: Path, out: Path) -> tuple[float, int]:
    """Runs in a worker that has done such a series before, so that start-up does not count."""
    numbers = itertools.count()

    def work() -> None:
        store = FingerprintStore(out / str(next(numbers)))
        (scan,) = read_dicom_source(sorted(folder.iterdir()), store, out, include_derived=False)
        measure_read(store, "cpu", METHODS, [[scan]])

    load_methods()
    work()
    return cpu_seconds(work, REPEATS), peak_megabytes(psutil.Process())
