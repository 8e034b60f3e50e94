"""Makes the shipped template and statistics from the `train` split: `make template`."""

import itertools
import json
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.processing import resample_from_to

from dejascan.adapters.nifti import canonical, read_nifti
from dejascan.adapters.tables import read_table
from dejascan.models import strangers, template
from dejascan.models.fingerprint import Preview
from dejascan.models.fit_template import fit_template
from dejascan.models.grid import Grid
from dejascan.models.measure import measure
from dejascan.models.overlay import overlay
from dejascan.models.preview import as_grid, make_preview
from dejascan.models.verification import Side, fold_agreement
from dejascan.models.volume import unpadded

STRANGER_PAIRS = 600


def main(volumes: Path, mni: Path, assets: Path) -> None:
    listed = read_table(volumes, ("path", "use", "split"), ("skull",))
    rows = [row for _, row in listed if (row["split"], row["use"]) == ("train", "t1")]
    previews = [make_preview(read_nifti(volumes.parent / row["path"])) for row in rows]
    heads = [as_grid(preview, "cpu") for preview in previews]
    fitted = fit_template(_start(mni), heads, [row["skull"] == "yes" for row in rows])
    fitted.save(assets / template.SHIPPED.name)
    (assets / strangers.SHIPPED.name).write_text(json.dumps(vars(_strangers(previews))) + "\n")


def _start(mni: Path) -> Grid:
    corner = np.array(template.CENTRE_MNI) - template.STEP_MM * (np.array(template.SHAPE) - 1) / 2
    affine = nib.affines.from_matvec(template.STEP_MM * np.eye(3), corner)
    image = nib.Nifti1Image.from_filename(mni)
    placed = resample_from_to(
        nib.Nifti1Image(image.get_fdata(), image.affine), (template.SHAPE, affine), 1
    )
    volume = canonical(placed.get_fdata(), affine)
    toned = np.zeros(template.SHAPE, np.uint8)
    toned[unpadded(volume.first)] = make_preview(volume).voxels
    return as_grid(Preview(toned, volume.spacing * template.SHAPE, np.array(template.SHAPE)), "cpu")


def _strangers(previews: list[Preview]) -> strangers.Strangers:
    sides = [Side(measure(p, "cpu"), lambda p=p: p, lambda: None) for p in previews]  # type: ignore[misc]
    pairs = list(itertools.combinations(sides, 2))
    detail, folds = [], []
    for a, b in pairs[:: len(pairs) // STRANGER_PAIRS]:
        if a.features.head and b.features.head:
            start = b.features.head.transform @ np.linalg.inv(a.features.head.transform)
            found = overlay(a.image, b.image, start)
            detail += [found.correlation] if found else []
            folds.append(max(fold_agreement(a, b) or [0]))
    counts = (
        np.histogram(np.clip(scores, 0, 1), strangers.BINS, (0, 1))[0] for scores in (detail, folds)
    )
    return strangers.Strangers(*(histogram.tolist() for histogram in counts))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
