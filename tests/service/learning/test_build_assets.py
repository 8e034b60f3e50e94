"""The code that fits the shipped template and weights, on a few synthetic heads."""

import json

import nibabel as nib
import numpy as np
import pytest

from dejascan.models.head import template, translation
from dejascan.models.head.method import Head
from dejascan.models.training import template as fit_template
from dejascan.models.training import translation as fit_translation
from dejascan.models.types import Kind
from dejascan.service.learning import build_assets
from support import changed, head, kind_of, loaded, save

CURVES = {"T1w": [0, 150, 400, 650], "T2w": [0, 800, 450, 250], "FLAIR": [0, 100, 600, 400]}


def scan(person, contrast, visit=0):
    volume = head(person, visit)
    return changed(volume, np.interp(volume.voxels, CURVES["T1w"], CURVES[contrast]))


@pytest.fixture
def own_assets(monkeypatch):
    """Fitting points the models at its result, so this puts the shipped assets back afterwards."""
    for module in (template, translation):
        monkeypatch.setattr(module, "SHIPPED", module.SHIPPED)
    yield
    template.shipped_template.cache_clear()
    translation.shipped_translator.cache_clear()


def test_the_fitted_assets_match_a_new_person_across_contrasts(tmp_path, monkeypatch, own_assets):
    unseen = {name: scan(9, name, visit) for visit, name in enumerate(CURVES)}
    stranger, lines = scan(8, "T2w"), ["path,person,session,contrast,use,split,skull"]
    for person, contrast in ((p, c) for p in range(4) for c in CURVES if p < 2 or c == "T1w"):
        save(scan(person, contrast), tmp_path / f"{person}{contrast}.nii")
        use = "t1" if contrast == "T1w" else "rescan"
        lines.append(f"{person}{contrast}.nii,{person},1,{contrast},{use},train,yes")
    lines.append("missing.nii,x,1,T1w,t1,test,yes")  # reading it would fail
    (tmp_path / "volumes.csv").write_text("\n".join(lines))
    mean = template.shipped_template("cpu")
    corner = np.array(template.CENTRE_MNI) - (np.array(template.SHAPE) - 1)
    affine = nib.affines.from_matvec(2 * np.eye(3), corner)
    brain = (mean.head.values * mean.brain.values).numpy()
    nib.save(nib.Nifti1Image(brain, affine), tmp_path / "mni.nii")
    monkeypatch.setattr(fit_template, "ROUNDS", 1)
    monkeypatch.setattr(fit_translation, "STEPS", 40)

    build_assets.main(tmp_path / "volumes.csv", tmp_path / "mni.nii", tmp_path)

    assert tmp_path / "template.npz" == template.SHIPPED
    assert sum(json.loads((tmp_path / "strangers.json").read_text())["head"]) == 6
    scans = {name: loaded(volume) for name, volume in unseen.items()}
    assert [Head.of(s.fingerprint).contrast for s in scans.values()] == ["T1", "T2", "FLAIR"]
    assert kind_of(scans["T1w"], scans["T2w"]) is Kind.SAME_PERSON
    assert kind_of(scans["T1w"], loaded(stranger)) is None
