"""Evidence is stored once, and decided on as often as needed."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import Answer
from dejascan.service.check import decide as deciding
from dejascan.service.config import method
from demo.series import dicom_series, save_series
from support import BODY, changed, configured, decide, flagged, head, manifest, receive, table, turn

MIRRORED = changed(BODY, BODY.voxels[::-1])


def cases(out):
    return sorted({(row["case"], row["kind"], row["status"]) for row in table(out, "cases")})


@pytest.mark.parametrize("setting", ["least_score = 0.99", 'compare = [["a", "c"]]'])
def test_settings_apply_both_ways_without_registering(
    tmp_path, audited, reads, registered, setting
):
    out = audited(listed := manifest(tmp_path, [("a", "1", head(1)), ("b", "2", head(1, 1))]))
    before = table(out, "pairs"), table(out, "cases")
    (out / "dejascan.toml").write_text(f"[check]\n{setting}")
    assert flagged(audited(listed)) == []
    (out / "dejascan.toml").unlink()
    assert (table(audited(listed), "pairs"), table(out, "cases")) == before
    assert (len(before[0]), len(reads), len(registered)) == (1, 2, 1)


def test_a_new_threshold_relabels_a_pair_and_its_answer_stays(
    tmp_path, workspace, audited, registered, monkeypatch
):
    out = audited(listed := manifest(tmp_path, [("d", "A", BODY), ("d", "B", MIRRORED)]))
    decide(workspace, 1, Answer.NO)
    strict = replace(SHIPPED, min_noise_correlation=2, min_diluted_correlation=2)
    monkeypatch.setattr(method, "SHIPPED", strict)
    assert cases(audited(listed)) == [("1", "same_person", "no")]
    assert len(registered) == 1
    assert "the noise differs" in table(out, "pairs")[0]["evidence"]


@pytest.fixture
def expired(workspace):
    """A rejected copy of which nothing is left but the previews."""
    here = configured(workspace, "[storage]\nkeep_nifti_days = 0\nkeep_spool_days = 0")
    for patient, volume in (("A", BODY), ("B", MIRRORED)):
        receive(here, dicom_series(volume, patient))
    turn(here)
    decide(here, 1, Answer.NO)
    turn(here)
    assert not [*here.folder.rglob("*.nii.gz"), *here.folder.rglob("*.dcm")]
    return here


@pytest.mark.parametrize("setting", ["least_score = 0.1", "least_cosine = 0.2"])
def test_a_copy_stays_one_when_checked_again_without_originals(expired, setting):
    turn(configured(expired, f"[check]\n{setting}"))
    assert cases(expired.folder) == [("1", "copy", "no")]


def test_the_same_voxels_sent_again_are_still_a_copy(expired):
    receive(expired, dicom_series(MIRRORED, "B"))
    turn(expired)
    assert flagged(expired.folder) == [("copy", "A", "B"), ("copy", "A", "B"), ("exact", "B", "B")]
    assert cases(expired.folder) == [("1", "copy", "open"), ("2", "exact", "open")]


def test_a_refiled_copy_stays_one_though_its_partner_has_expired(tmp_path, workspace, audited):
    configured(workspace, "[storage]\nkeep_nifti_days = 0")
    for name, volume in (("a", BODY), ("b", MIRRORED)):
        save_series(dicom_series(volume, name), tmp_path / name)
    (listed := tmp_path / "m.csv").write_text("path,dataset,subject\nb,d,B\n")
    audited(tmp_path / "a", listed)
    decide(workspace, 1, Answer.NO)
    audited(listed)
    shutil.rmtree(tmp_path / "a")
    listed.write_text("path,dataset,subject\nb,d,C\n")
    assert flagged(out := audited(listed)) == [("copy", "C", "a")]
    assert cases(out) == [("1", "copy", "no")]


def test_other_voxels_under_the_same_scan_reopen_the_case(tmp_path, workspace, audited):
    audited(manifest(tmp_path, [("d", "A", BODY), ("d", "B", MIRRORED)]))
    decide(workspace, 1, Answer.NO)
    out = audited(manifest(tmp_path, [("d", "A", BODY), ("d", "B", BODY)]))
    assert cases(out) == [("1", "exact", "open")]


@pytest.mark.parametrize("answered", [False, True])
def test_a_growing_archive_raises_the_bar_but_keeps_a_decided_case(
    tmp_path, workspace, audited, monkeypatch, answered
):
    rescan = changed(BODY, BODY.voxels + np.random.default_rng(0).normal(0, 60, BODY.voxels.shape))
    no_copies = replace(SHIPPED, min_noise_correlation=2, min_diluted_correlation=2)
    monkeypatch.setattr(method, "SHIPPED", replace(no_copies, sure_correlation=2))
    out = audited(listed := manifest(tmp_path, [("d", "A", BODY), ("d", "B", rescan)]))
    assert cases(out) == [("1", "same_person", "open")]
    if answered:
        decide(workspace, 1, Answer.YES)
    monkeypatch.setattr(deciding, "SHIPPED", replace(SHIPPED, scans=10**15))
    assert flagged(audited(listed)) == [("same_person", "A", "B")] * answered
