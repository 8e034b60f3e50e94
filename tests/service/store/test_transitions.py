import re

import pytest
from sqlalchemy import select

from dejascan.adapters.db.schema import ScanRow
from dejascan.models.types import Status
from dejascan.service.store.scans import SCAN_STATES, ScanEvent
from support import ROOT, blob, manifest


def test_an_event_changes_only_the_rows_that_it_applies_to(tmp_path, workspace, audited):
    listed = manifest(tmp_path, [("d", "A", blob(1)), ("d", "B", blob(2))])
    (tmp_path / "1.nii").unlink()
    audited(listed)
    with workspace.db() as db:
        checked, failed = db.scalars(select(ScanRow).order_by(ScanRow.status))
        assert SCAN_STATES.fire(db, ScanEvent.CHECK_AGAIN) == [checked.id]
        assert (checked.status, failed.status) == (Status.PENDING, Status.FAILED)
        with pytest.raises(ValueError, match="does not apply"):
            SCAN_STATES.apply(failed, ScanEvent.CHECK_AGAIN)
        with pytest.raises(ValueError, match="does not lead to"):
            SCAN_STATES.fire(db, ScanEvent.CHECKED, to=Status.SKIPPED)


def test_only_the_store_writes_states_pairs_and_evidence():
    write = re.compile(
        r"\.(job_state|status|state)\b[\w., ]* = |values\([^)]*\b(job_state|status|state)="
        r"|(insert|update|delete)\((PairRow|ComparisonRow)"
    )
    assert write.search("row.status, row.reason = 1, 2") and write.search("delete(PairRow)")
    steps = [p for p in ROOT.glob("service/*/*.py") if p.parent.name not in ("store", "web")]
    assert len(steps) > 50
    assert [(p.name, found[0]) for p in steps if (found := write.search(p.read_text()))] == []
