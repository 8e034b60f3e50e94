"""The code that fits the shipped template and weights, on a few synthetic heads."""

import json

import nibabel as nib
import numpy as np
import pytest

from dejascan.models.ct import landmarks
from dejascan.models.head import template, translation
from dejascan.models.head.method import Head
from dejascan.models.training import landmarks as fit_landmarks
from dejascan.models.training import template as fit_template
from dejascan.models.training import translation as fit_translation
from dejascan.models.types import Kind
from dejascan.service.learning import build_assets
from support import changed, head, kind_of, loaded, save

CURVES = {"T1w": [0, 150, 400, 650], "T2w": [0, 800, 450, 250]}


def scan(person, contrast, visit=0):
    volume = head(person, visit)
    return changed(volume, np.interp(volume.voxels, CURVES["T1w"], CURVES[contrast]))


@pytest.fixture
def own_assets(monkeypatch):
    """Fitting points the models at its result, so this puts the shipped assets back afterwards."""
    for module in (template, translation, landmarks):
        monkeypatch.setattr(module, "SHIPPED", module.SHIPPED)
    yield
    template.shipped_template.cache_clear()
    translation.shipped_translator.cache_clear()
    landmarks.shipped_describer.cache_clear()


@pytest.mark.slow
def test_the_fitted_assets_match_a_new_person_across_contrasts(
    tmp_path, monkeypatch, own_assets, real_data
):
    unseen = {name: scan(9, name, visit) for visit, name in enumerate(CURVES)}
    stranger, lines = scan(8, "T2w"), ["path,person,session,contrast,use,split,skull"]
    for person in range(4):
        save(scan(person, "T1w"), tmp_path / f"{person}.nii")
        lines.append(f"{person}.nii,{person},1,T1w,t1,train,yes")
    for name in ("kbp_pt_39", "kbp_pt_327"):
        lines.append(f"{real_data}/body/openkbp/{name}_CT.nii.gz,{name},1,CT,ct,train,yes")
    lines.append("missing.nii,x,1,FLAIR,rescan,train,yes")  # no other real contrast is read
    lines.append("missing.nii,x,1,T1w,t1,test,yes")  # reading it would fail
    (tmp_path / "volumes.csv").write_text("\n".join(lines))
    mean = template.shipped_template("cpu")
    corner = np.array(template.CENTRE_MNI) - (np.array(template.SHAPE) - 1)
    affine = nib.affines.from_matvec(2 * np.eye(3), corner)
    brain = (mean.head.values * mean.brain.values).numpy()
    nib.save(nib.Nifti1Image(brain, affine), tmp_path / "mni.nii")
    monkeypatch.setattr(fit_template, "ROUNDS", 1)
    monkeypatch.setattr(fit_translation, "STEPS", 60)
    monkeypatch.setattr(fit_landmarks, "STEPS", 10)
    monkeypatch.setattr(build_assets, "CT_RESCANS", 2)

    build_assets.main(tmp_path / "volumes.csv", tmp_path / "mni.nii", tmp_path)

    assert tmp_path / "template.npz" == template.SHIPPED
    counts = json.loads((tmp_path / "strangers.json").read_text())
    assert (sum(counts["head"]), len(counts["ct"])) == (6, 50)
    assert (tmp_path / "landmarks.npz").exists()
    scans = {name: loaded(volume) for name, volume in unseen.items()}
    assert [Head.of(s.fingerprint).contrast == "T1" for s in scans.values()] == [True, False]
    assert kind_of(scans["T1w"], scans["T2w"]) is Kind.SAME_PERSON
    assert kind_of(scans["T1w"], loaded(stranger)) is None
