import pytest

from support import blob, flagged, manifest


@pytest.mark.parametrize("step", ["Reading", "Fingerprinting", "Checking"])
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
