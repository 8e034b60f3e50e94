from dejascan.models.types import Matcher
from dejascan.service.check.strangers import plain_strangers
from dejascan.service.check.verifier import Candidate
from dejascan.service.store.scans import load_scans
from dejascan.service.workers.verify import compare
from support import blob, head, manifest


def test_only_those_are_dismissed_that_a_worker_would_dismiss(tmp_path, workspace, audited):
    volumes = [head(1), head(2), head(1, 1), blob(1, (44, 44, 30))]
    audited(manifest(tmp_path, [("d", str(n), volume) for n, volume in enumerate(volumes)]))
    with workspace.db() as db:
        first, *others = load_scans(db)
        candidates = [Candidate(first, other, frozenset([Matcher.KEYPOINTS])) for other in others]
        by_code = Candidate(first, others[0], frozenset([Matcher.KEYPOINTS, Matcher.COPY_CODE]))
        assert plain_strangers(db, [*candidates, by_code]) == {candidates[0]}
    files = first.files(workspace), others[0].files(workspace)
    assert not compare(*files, [Matcher.KEYPOINTS]).registered
