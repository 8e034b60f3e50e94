"""Classic series of 176 slices to NIfTI, beside dcm2niix, with bare and with vendors' headers."""

import copy
from functools import partial
from pathlib import Path

import nibabel as nib
import pydicom

from dejascan.adapters.dicom.frames import read_frames, read_texts
from dejascan.adapters.dicom.volumes import build_stacks
from dejascan.adapters.formats.nifti import Sidecar, Slice, write_nifti
from demo.series import dicom_series, save_series

from .common import cpu_seconds, print_table, real_data, run, scanner_sized_head, system_program

VENDORS = {
    "GE": "ge_classic_t1",
    "Siemens": "siemens_classic_sag",
    "Philips": "philips_classic_asl",
}
REPEATS = 10


def main(scratch: Path) -> None:
    bare = dicom_series(scanner_sized_head(0), "P")
    folders = {"Bare": save_series(bare, scratch / "bare")}
    for vendor, case in VENDORS.items():
        header = pydicom.dcmread(min((real_data() / "dicom" / case).iterdir()))
        folders[vendor] = save_series((_under(header, slice_) for slice_ in bare), scratch / case)
    rows = (
        [
            name,
            *(
                cpu_seconds(partial(convert, folder, scratch, zipped=zipped), REPEATS)
                for zipped in (False, True)
                for convert in (by_dejascan, by_dcm2niix)
            ),
        ]
        for name, folder in folders.items()
    )
    print_table(("CPU seconds", "dejascan", "dcm2niix", "dejascan, gzip", "dcm2niix, gzip"), rows)


def _under(header: pydicom.Dataset, slice_: pydicom.Dataset) -> pydicom.Dataset:
    (instance := copy.deepcopy(header)).update(slice_)
    return instance


def by_dejascan(folder: Path, out: Path, *, zipped: bool) -> None:
    files = list(folder.iterdir())
    (stack,) = build_stacks(map(read_frames, files), read_texts(files[0], ["Modality"])["Modality"])
    if zipped:
        sidecar = Sidecar(Slices=[Slice(frame.sop_uid) for frame in stack.frames])
        write_nifti(out / "ours.nii.gz", stack.voxels(), stack.affine, sidecar)
    else:
        nib.save(nib.Nifti1Image(stack.voxels(), stack.affine), out / "ours.nii")


def by_dcm2niix(folder: Path, out: Path, *, zipped: bool) -> None:
    compression = "i" if zipped else "n"
    run(
        system_program("dcm2niix"),
        "-w",
        1,
        "-1",
        "-z",
        compression,
        "-f",
        "theirs",
        "-o",
        out,
        folder,
    )
