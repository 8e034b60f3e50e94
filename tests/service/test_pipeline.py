from contextlib import closing

import pytest
from sqlalchemy import event

from dejascan.adapters.formats.patterns import Patterns
from dejascan.service.audit import queue_paths
from dejascan.service.pipeline import Pipeline
from dejascan.service.reports.tables import write_reports
from dejascan.service.workers.progress import silently
from support import blob, flagged, live_cases, manifest, save


@pytest.mark.parametrize("step", ["Reading", "Indexing", "Checking"])
def test_an_interrupted_run_resumes(tmp_path, audited, reads, step):
    def interrupt(current, done, total):
        if current == step:
            raise KeyboardInterrupt

    listed = manifest(tmp_path, [("d", str(n), blob(n % 3)) for n in range(4)])
    with pytest.raises(KeyboardInterrupt):
        audited(listed, progress=interrupt)
    reads.clear()
    assert flagged(audited(listed)) == [("exact", "0", "3")]
    assert len(reads) == (3 if step == "Reading" else 0)


def test_a_removed_file_holds_up_no_check_and_makes_no_case(tmp_path, workspace, audited):
    audited(manifest(tmp_path, [("d", "A", blob(1)), ("d", "B", blob(2))]))
    rows = [("d", "A", blob(1)), ("d", "B", blob(2)), ("d", "C", blob(1)), ("d", "D", blob(2))]
    listed = manifest(tmp_path, [*rows, ("d", "E", blob(3))])
    listed.write_text(listed.read_text().replace("1.nii,d,B,\n", ""))
    with closing(Pipeline(workspace)) as pipeline:
        queue_paths(workspace, pipeline, [listed], Patterns(), silently)
        pipeline.fingerprint(limit=3)
        pipeline.check()
    write_reports(workspace)
    assert live_cases(workspace.folder) == [("exact", "open", "AC")]


def test_skipped_files_are_listed_in_short_transactions(tmp_path, workspace, audited):
    save(blob(1), tmp_path / "data" / "a.nii")
    for number in range(5000):
        (tmp_path / "data" / f"{number}.txt").write_text("not a scan")
    with closing(Pipeline(workspace)) as pipeline:
        queue_paths(workspace, pipeline, [tmp_path / "data"], Patterns(), silently)
        statements = []
        event.listen(workspace.engine, "commit", lambda *_: statements.append("\n"))
        event.listen(workspace.engine, "before_cursor_execute", lambda *_: statements.append("x"))
        pipeline.fingerprint()
    assert max(map(len, "".join(statements).split())) < 50
    assert write_reports(workspace).statuses["skipped"] == 5000
