from dejascan.service.admin import quarantine
from dejascan.service.fingerprint import read
from demo.series import dicom_series, save_series
from support import blob, by_name, configured, receive, turn


def test_old_nifti_goes_unless_its_case_is_open(tmp_path, workspace, audited):
    (workspace.folder / "dejascan.toml").write_text("[storage]\nkeep_nifti_days = 0")
    for patient, seed in (("A", 1), ("B", 1), ("C", 2)):
        save_series(dicom_series(blob(seed), patient), tmp_path / "data" / patient)
    rows = by_name(out := audited(tmp_path / "data"))
    assert {name for name, row in rows.items() if row["nifti"]} == {"A", "B"}
    assert len(list(out.glob("nifti/*/*/*"))) == 4


def test_quarantine_outlasts_retention_and_is_replayed(workspace, monkeypatch):
    here = configured(workspace, "[storage]\nkeep_spool_days = 0")
    receive(here, dicom_series(blob(1), "A"))
    with monkeypatch.context() as broken:
        broken.setattr(read, "read_dicom_source", lambda *_, **__: [][0])
        assert turn(here)[0]["status"] == "failed"
    assert "internal error (IndexError)" in quarantine.quarantined(here)[0]
    assert quarantine.replay(here) == 1
    assert [(row["scan_id"], row["status"]) for row in turn(here)] == [("1", "checked")]
    assert not list(here.folder.glob("spool/**/*.dcm"))


def test_what_comes_after_the_spool_let_go_does_not_replace_the_scan(workspace):
    here, instances = (
        configured(workspace, "[storage]\nkeep_spool_days = 0"),
        dicom_series(blob(1), "A"),
    )
    for arriving, shapes in [
        (instances[:8], ["28x26x8"]), (instances[:8], ["28x26x8"]), (instances[:9], ["28x26x9"]),
        (instances[9:], ["28x26x9", "28x26x3"]),
    ]:  # fmt: skip
        receive(here, arriving)
        assert [row["shape"] for row in turn(here)] == shapes
