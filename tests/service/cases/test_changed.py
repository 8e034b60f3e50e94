from sqlalchemy import select

from dejascan.adapters.db.schema import RecordRow
from dejascan.service.cases.changed import load_changed
from support import blob, manifest


def test_only_what_is_joined_to_a_changed_record_is_loaded(tmp_path, workspace, audited):
    held = {"A": [1], "B": [1, 2], "C": [2], "D": [3], "E": [3], "F": [4]}
    audited(manifest(tmp_path, [("d", name, blob(n)) for name, own in held.items() for n in own]))
    with workspace.db() as db:
        ids = dict(db.execute(select(RecordRow.subject, RecordRow.id)).all())
        for name, wanted in (("A", ["AB", "BC"]), ("E", ["DE"]), ("F", [])):
            cases, pairs = load_changed(db, {ids[name]})
            assert sorted(pair.a.subject + pair.b.subject for pair in pairs) == wanted
            assert {case.id for case in cases.values()} == {pair.case_id for pair in pairs}
