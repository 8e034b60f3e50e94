"""A classic series of 176 slices to NIfTI, beside dcm2niix."""

from functools import partial
from pathlib import Path

import nibabel as nib

from dejascan.adapters.dicom_frames import read_frames
from dejascan.adapters.dicom_stacks import build_stacks
from dejascan.adapters.nifti import Sidecar, Slice, write_nifti
from demo.series import dicom_series, save_series

from .common import cpu_seconds, print_table, run, scanner_sized_head, system_program


def main(scratch: Path) -> None:
    folder = save_series(dicom_series(scanner_sized_head(0), "P"), scratch / "series")

    def ours(zipped: bool) -> None:
        (stack,) = build_stacks([read_frames(path)[1] for path in folder.iterdir()], "MR")
        if zipped:
            sidecar = Sidecar(Slices=[Slice(frame.sop_uid) for frame in stack.frames])
            write_nifti(scratch / "ours.nii.gz", stack.voxels(), stack.affine, sidecar)
        else:
            nib.save(nib.Nifti1Image(stack.voxels(), stack.affine), scratch / "ours.nii")

    def theirs(zipped: bool) -> None:
        run(
            system_program("dcm2niix"),
            "-w",
            1,
            "-1",
            "-z",
            "i" if zipped else "n",
            "-o",
            scratch,
            folder,
        )

    rows = (
        [name, *(cpu_seconds(partial(convert, zipped), 5) for convert in (ours, theirs))]
        for name, zipped in (("Uncompressed", False), ("With gzip", True))
    )
    print_table(("CPU seconds", "dejascan", "dcm2niix"), rows)
