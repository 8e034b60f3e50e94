from pathlib import Path

import pytest

from dejascan.adapters.errors import UserError
from dejascan.models.types import Record
from dejascan.service.admin.forget import forget
from demo.series import dicom_series, save_series
from support import blob, configured, receive, table, turn


def test_forgetting_leaves_no_trace_and_lasts(workspace):
    here, leaving = configured(workspace), dicom_series(blob(1), "WITHDRAWN")
    for instances in (leaving, dicom_series(blob(2), "WITHDRAWN"), dicom_series(blob(1), "STAYS")):
        receive(here, instances)
    turn(here)
    receive(here, dicom_series(blob(3), "WITHDRAWN"))
    assert forget(here, Record("pacs", "WITHDRAWN")) == (2, 0)
    content = b"".join(path.read_bytes() for path in here.folder.rglob("*") if path.is_file())
    assert b"STAYS" in content
    assert b"WITHDRAWN" not in content
    assert leaving[0].SeriesInstanceUID.encode() not in content
    assert [
        len(list(here.folder.glob(p))) for p in ("fingerprints/*/*.preview.*", "nifti/*/*/*.gz")
    ] == [1, 1]
    receive(here, leaving)
    assert ([row["subject"] for row in turn(here)], table(here.folder, "cases")) == (["STAYS"], [])
    with pytest.raises(UserError, match="no subject"):
        forget(here, Record("pacs", "stays"))


def test_a_forgotten_patient_in_an_audited_folder_leaves_no_trace(tmp_path, workspace, audited):
    for seed, patient in enumerate(("WITHDRAWN", "STAYS")):
        save_series(dicom_series(blob(seed), patient), tmp_path / "data" / str(seed))
    audited(tmp_path / "data")
    forget(workspace, Record("pacs", "WITHDRAWN"))
    assert [row["subject"] for row in table(audited(tmp_path / "data"), "scans")] == ["STAYS"]
    files = filter(Path.is_file, workspace.folder.rglob("*"))
    assert b"WITHDRAWN" not in b"".join(path.read_bytes() for path in files)
