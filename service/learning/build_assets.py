"""Makes the shipped template and statistics from the `train` split: `make template`."""

import itertools
import json
import sys
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.processing import resample_from_to
from torch import nn

from dejascan.adapters.formats.csv_files import Row, read_table
from dejascan.adapters.formats.nifti import canonical, read_nifti
from dejascan.models import impostor_scores
from dejascan.models.features.extract import measure
from dejascan.models.fingerprint import Preview
from dejascan.models.head import template, translation
from dejascan.models.head.alignment import align
from dejascan.models.head.comparison import compare_folds
from dejascan.models.head.method import HeadMri
from dejascan.models.head.template import Template
from dejascan.models.imaging.grid import Grid
from dejascan.models.imaging.loaded_scan import LoadedScan
from dejascan.models.imaging.preview import as_grid, make_preview
from dejascan.models.training.template import fit_contrast, fit_template, with_translations
from dejascan.models.training.translation import fit_translator, real_example, synthetic_example
from dejascan.models.types import Contrast
from dejascan.models.verify.image_similarity import overlay
from dejascan.models.volume import unpadded

STRANGER_PAIRS = 400
SYNTHESISED_FROM_EVERY = 3
LABELS = {Contrast.T2: "T2w", Contrast.FLAIR: "FLAIR"}

Scans = list[tuple[Row, Grid]]


def main(volumes: Path, mni: Path, assets: Path) -> None:
    listed = read_table(
        volumes, ("path", "person", "session", "contrast", "use", "split"), ("skull",)
    )
    rows = [row for _, row in listed if row["split"] == "train" and row["use"] in ("t1", "rescan")]
    previews = [make_preview(read_nifti(volumes.parent / row["path"])) for row in rows]
    scans = [(row, as_grid(preview, "cpu")) for row, preview in zip(rows, previews, strict=True)]
    heads = [(image, row["skull"] == "yes") for row, image in scans if row["use"] == "t1"]
    t1 = fit_template(_start(mni), [image for image, _ in heads], [whole for _, whole in heads])
    templates, networks = {Contrast.T1: t1}, {}
    for contrast in LABELS:
        templates[contrast], networks[contrast] = _fit(contrast, t1, scans)
    template.save_templates(templates, assets / template.SHIPPED.name)
    translation.save_translators(networks, assets / translation.SHIPPED.name)
    template.SHIPPED, translation.SHIPPED = (
        assets / m.SHIPPED.name for m in (template, translation)
    )
    template.shipped_template.cache_clear()
    translation.shipped_translator.cache_clear()
    counts = _strangers([p for p, row in zip(previews, rows, strict=True) if row["use"] == "t1"])
    (assets / impostor_scores.SHIPPED.name).write_text(json.dumps(counts) + "\n")


def _fit(contrast: Contrast, t1: Template, scans: Scans) -> tuple[Template, nn.Module]:
    own = [(row, image) for row, image in scans if row["contrast"] == LABELS[contrast]]
    t1s = {(r["person"], r["session"]): image for r, image in scans if r["contrast"] == "T1w"}
    partners = [t1s.get((row["person"], row["session"])) for row, _ in own]
    # Two scans of one session with about the same slices have their heads in the same place.
    seeds = [
        (image, align([partner], t1)[0].transform)
        for (_, image), partner in zip(own, partners, strict=True)
        if partner and abs(np.log(partner.extent[2] / image.extent[2])) < 0.15
    ]
    fitted, placed = fit_contrast(t1, seeds, [image for _, image in own])
    real = [
        real_example(image, transform, partner, align([partner], t1)[0].transform, t1)
        for (image, transform), partner in zip(placed, partners, strict=True)
        if partner
    ]
    rng, sources = np.random.default_rng(0), list(t1s.values())[::SYNTHESISED_FROM_EVERY]
    synthetic = [
        synthetic_example(s, align([s], t1)[0].transform, t1, contrast, rng) for s in sources
    ]
    network = fit_translator(real, synthetic)
    return with_translations(fitted, placed, partial(translation.translate, network)), network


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


def _strangers(previews: list[Preview]) -> dict[str, list[int]]:
    """Histograms of the scores that pairs of these unrelated heads get."""
    scans = map(_loaded, previews)
    heads = [scan for scan in scans if HeadMri.name in scan.fingerprint.signatures]
    pairs = list(itertools.combinations(heads, 2))
    scores: dict[str, list[float]] = {"overlay": [], HeadMri.name: []}
    for a, b in pairs[:: max(len(pairs) // STRANGER_PAIRS, 1)]:
        if found := overlay(a.image, b.image, compare_folds(a, b).transform, HeadMri.name):
            scores["overlay"].append(found[0].correlation)
        scores[HeadMri.name].append(compare_folds(a, b, register=True).correlation)
    return {
        name: np.histogram(np.clip(own, 0, 1), impostor_scores.BINS, (0, 1))[0].tolist()
        for name, own in scores.items()
    }


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
