"""Makes the shipped templates, weights and statistics from the `train` split: `make template`."""

import itertools
import json
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.processing import resample_from_to

from dejascan.adapters.formats.csv_files import Row, read_table
from dejascan.adapters.formats.geometry import canonical
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models import impostor_scores
from dejascan.models.ct import landmarks
from dejascan.models.ct.method import Ct
from dejascan.models.features.extract import measure
from dejascan.models.fingerprint import Preview
from dejascan.models.head import template, translation
from dejascan.models.head.alignment import align
from dejascan.models.head.comparison import compare_folds
from dejascan.models.head.method import HeadMri
from dejascan.models.head.template import shipped_template
from dejascan.models.imaging.grid import Grid
from dejascan.models.imaging.loaded_scan import LoadedScan
from dejascan.models.imaging.preview import as_grid, make_preview
from dejascan.models.imaging.weights import save_weights
from dejascan.models.training.head_contrasts import anatomy_of
from dejascan.models.training.landmarks import fit_describer, landmark_pairs
from dejascan.models.training.template import fit_contrast, fit_template
from dejascan.models.training.translation import fit_translator, synthetic_example, synthetic_scan
from dejascan.models.types import Contrast
from dejascan.models.verify.image_similarity import overlay
from dejascan.models.volume import Volume, unpadded

STRANGER_PAIRS = 400
# The translator sees each head in these. FLAIR and PD are the hardest to read.
SYNTHESISED = (Contrast.T1, Contrast.T2, *[Contrast.FLAIR, Contrast.PD] * 2)
CT_RESCANS = 10  # of each scan, and twice as many of those without a skull, which are few


def main(volumes: Path, mni: Path, assets: Path) -> None:
    """Fits all on the `train` split's T1 heads and CTs. No other real contrast is used."""
    listed = read_table(volumes, ("path", "contrast", "use", "split"), ("skull",))
    rows = [row for _, row in listed if row["split"] == "train"]
    for module in (template, translation, landmarks):
        module.SHIPPED = assets / module.SHIPPED.name  # type: ignore[attr-defined]

    def read(row: Row) -> Volume:
        return read_volume(volumes.parent / row["path"])

    heads = [(make_preview(read(r)), r["skull"] == "yes") for r in rows if r["use"] == "t1"]
    cts = [(read(row), row["skull"] == "yes") for row in rows if row["contrast"] == "CT"]
    _fit_head(heads, _start(mni))
    _fit_ct(cts)
    for loader in (shipped_template, translation.shipped_translator, landmarks.shipped_describer):
        loader.cache_clear()
    counts = _head_strangers([preview for preview, _ in heads])
    counts |= _ct_strangers([make_preview(volume) for volume, skull in cts if skull])
    (assets / impostor_scores.SHIPPED.name).write_text(json.dumps(counts) + "\n")


def _fit_head(heads: list[tuple[Preview, bool]], start: Grid) -> None:
    images, rng = [as_grid(preview, "cpu") for preview, _ in heads], np.random.default_rng(0)
    t1 = fit_template(start, images, [whole for _, whole in heads])
    people = [
        anatomy_of(preview, align([image], t1)[0].transform, t1)
        for (preview, _), image in zip(heads, images, strict=True)
    ]
    network = fit_translator(
        [synthetic_example(p, c, t1, rng) for p in people for c in SYNTHESISED]
    )
    templates = {Contrast.T1: t1}
    for contrast in list(Contrast)[1:]:
        placed = [(synthetic_scan(person, contrast, rng)[0], person.placed) for person in people]
        templates[contrast] = fit_contrast(t1, placed, network)
    template.save_templates(templates, template.SHIPPED)
    save_weights(network, translation.SHIPPED)


def _fit_ct(cts: list[tuple[Volume, bool]]) -> None:
    rng = np.random.default_rng(0)
    pairs = [landmark_pairs(v, rng, CT_RESCANS * (2 - skull)) for v, skull in cts]
    save_weights(fit_describer(pairs), landmarks.SHIPPED)


def _start(mni: Path) -> Grid:
    corner = np.array(template.CENTRE_MNI) - template.STEP_MM * (np.array(template.SHAPE) - 1) / 2
    affine = nib.affines.from_matvec(template.STEP_MM * np.eye(3), corner)
    image = nib.Nifti1Image.from_filename(mni)
    placed = resample_from_to(
        nib.Nifti1Image(image.get_fdata(), image.affine), (template.SHAPE, affine), 1
    )
    volume = canonical(placed.get_fdata(), affine)
    normalised = np.zeros(template.SHAPE, np.uint8)
    normalised[unpadded(volume.first)] = make_preview(volume).voxels
    return as_grid(
        Preview(normalised, volume.spacing * template.SHAPE, np.array(template.SHAPE)), "cpu"
    )


def _loaded(preview: Preview) -> LoadedScan:
    return LoadedScan(measure([preview], "cpu")[0], lambda: preview, lambda: None, "cpu")


def _stranger_pairs(previews: list[Preview], method: str) -> list[tuple[LoadedScan, LoadedScan]]:
    scans = [scan for scan in map(_loaded, previews) if method in scan.fingerprint.signatures]
    pairs = list(itertools.combinations(scans, 2))
    return pairs[:: max(len(pairs) // STRANGER_PAIRS, 1)]


def _head_strangers(previews: list[Preview]) -> dict[str, list[int]]:
    pairs = _stranger_pairs(previews, HeadMri.name)
    overlays = (
        overlay(a.image, b.image, compare_folds(a, b).transform, HeadMri.name) for a, b in pairs
    )
    return {
        "overlay": _histogram([found[0].correlation for found in overlays if found]),
        HeadMri.name: _histogram([HeadMri().compare(a, b)[0].score for a, b in pairs]),
    }


def _ct_strangers(previews: list[Preview]) -> dict[str, list[int]]:
    compared = (Ct().compare(a, b)[0] for a, b in _stranger_pairs(previews, Ct.name))
    return {Ct.name: _histogram([identity.score for identity in compared if identity.share])}


def _histogram(scores: list[float]) -> list[int]:
    return np.histogram(np.clip(scores, 0, 1), impostor_scores.BINS, (0, 1))[0].tolist()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
