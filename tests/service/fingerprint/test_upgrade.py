"""New versions of the preview, of a method, and of the verifier."""

import shutil
from dataclasses import replace

import pytest
from sqlalchemy import select, update

from dejascan.adapters.db.schema import FingerprintRow
from dejascan.models import fingerprint
from dejascan.models.evidence import Evidence
from dejascan.models.head import method
from dejascan.service.check import decide, mixed_records, verifier
from demo.series import dicom_series, save_series
from support import blob, configured, flagged, head, manifest, table, turn


def test_previews_are_remade_from_the_best_that_is_left(tmp_path, workspace, audited):
    configured(workspace, "[storage]\nkeep_nifti_days = 0")
    for seed, name in enumerate(("dicom", "gone")):
        audited(save_series(dicom_series(blob(seed), name), tmp_path / name))
    audited(manifest(tmp_path / "files", [("d", "nifti", blob(2))]))
    here = configured(workspace)
    audited(save_series(dicom_series(blob(3), "converted"), tmp_path / "converted"))
    for name in ("gone", "converted"):
        shutil.rmtree(tmp_path / name)
    with here.db() as db:
        keys = db.scalars(select(FingerprintRow.key).order_by(FingerprintRow.id)).all()
        db.execute(update(FingerprintRow).values(preview_version=1))
        db.commit()
    for key in keys:
        here.fingerprints.save_preview(key, replace(here.fingerprints.preview(key), version=1))
    assert [row["status"] for row in turn(here)] == ["checked"] * 4
    new = fingerprint.PREVIEW_VERSION
    assert [here.fingerprints.preview(key).version for key in keys] == [new, 1, new, new]
    assert [here.fingerprints.fingerprint(k).versions["preview"] for k in keys[:2]] == [
        str(new),
        "1",
    ]


@pytest.fixture
def listed(tmp_path):
    rows = [("d", "1", head(1)), ("d", "2", head(1, 1)), ("d", "3", head(2)), ("d", "3", head(3))]
    return manifest(tmp_path, rows)


def test_a_new_method_version_measures_again_and_keeps_the_cases(
    listed, workspace, audited, reads, registered, monkeypatch
):
    cases = table(out := audited(listed), "cases")
    monkeypatch.setattr(method, "VERSION", 99)
    reads.clear()
    registered.clear()
    assert (table(audited(listed), "cases"), len(cases), reads) == (cases, 3, [])
    assert registered
    keys = [path.name.partition(".")[0] for path in out.glob("fingerprints/*/*.features.*")]
    assert [workspace.fingerprints.fingerprint(key).versions["head"] for key in keys] == ["99"] * 4


def test_pairs_that_a_new_verifier_rejects_go(listed, audited, monkeypatch):
    assert len(flagged(audited(listed))) == 2
    monkeypatch.setattr(decide, "VERIFIER_VERSION", 99)
    monkeypatch.setattr(verifier, "compare", lambda *_: Evidence())
    monkeypatch.setattr(mixed_records, "tell_apart", lambda *_: Evidence())
    assert (flagged(out := audited(listed)), table(out, "cases")) == ([], [])


def test_a_pair_that_cannot_be_registered_again_stays(listed, audited, monkeypatch):
    pairs = flagged(audited(listed))
    monkeypatch.setattr(decide, "VERIFIER_VERSION", 99)
    monkeypatch.setattr(verifier, "compare", lambda *_: [][0])
    assert flagged(out := audited(listed)) == pairs
    assert [row["status"] for row in table(out, "scans")][:2] == ["failed"] * 2
