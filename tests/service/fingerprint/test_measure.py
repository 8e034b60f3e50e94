from sqlalchemy import select, update

from dejascan.adapters.db.schema import FingerprintRow, VectorsRow
from support import head, manifest, table


def test_a_new_method_version_measures_again_and_keeps_the_cases(
    tmp_path, workspace, audited, reads
):
    out = audited(listed := manifest(tmp_path, [("d", "1", head(1)), ("d", "2", head(1, 1))]))
    cases = table(out, "cases")
    with workspace.db() as db:
        db.execute(update(FingerprintRow).values(version=0))
        db.execute(update(VectorsRow).values(embedding=bytes(4096)))
        db.commit()
        reads.clear()
        audited(listed)
        assert all(any(embedding) for embedding in db.scalars(select(VectorsRow.embedding)))
    assert (table(out, "cases"), reads) == (cases, [])
