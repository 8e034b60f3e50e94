import pytest

from dejascan.adapters.errors import UserError
from dejascan.service.admin import backup
from dejascan.service.workspace import Workspace
from demo.series import dicom_series
from support import blob, configured, flagged, receive, turn


def test_a_backup_restores_all_and_goes_on(workspace, tmp_path):
    here = configured(workspace)
    for patient in "AB":
        receive(here, dicom_series(blob(1), patient))
    turn(here)
    receive(here, dicom_series(blob(1), "C"))
    backup.back_up(here, saved := tmp_path / "backup.tar")
    backup.restore(saved, tmp_path / "restored")
    restored = Workspace(tmp_path / "restored")
    assert restored.id == here.id
    assert [row["status"] for row in turn(restored)] == ["checked"] * 3
    assert len(flagged(restored.folder)) == 3
    with pytest.raises(UserError, match="not empty"):
        backup.restore(saved, here.folder)
    saved.write_bytes(saved.read_bytes()[: saved.stat().st_size // 512 * 400 // 512 * 512])
    with pytest.raises(UserError, match="not a whole"):
        backup.restore(saved, tmp_path / "cut")
    assert not (tmp_path / "cut").exists()
