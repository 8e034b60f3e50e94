import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph

from dejascan.adapters.db.schema import CaseRow
from dejascan.adapters.errors import UserError
from dejascan.models.types import Answer
from dejascan.service.cases import decisions
from dejascan.service.cases.components import CROWD, DisjointSets
from dejascan.service.cases.known_links import import_links
from demo.heads import synthetic_phantom
from support import BODY, blob, case_of, changed, decide, flagged, groups, manifest, rescan, table


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=25))
def test_sets_are_connected_components(edges):
    sets = DisjointSets()
    for edge in edges:
        sets.join(*edge)
    graph = coo_array((np.ones(len(edges)), np.reshape(edges, (-1, 2)).T.astype(int)), (20, 20))
    labels = csgraph.connected_components(graph, directed=False)[1]
    assert all(sets[n] == set(np.flatnonzero(labels == labels[n])) for n in range(20))


def test_many_scans_of_two_records_are_one_case(tmp_path, audited):
    out = audited(
        manifest(tmp_path, [("d", subject, blob(n)) for n in range(10) for subject in "AB"])
    )
    assert [pair["case"] for pair in table(out, "pairs")] == ["1"] * 10


def test_one_phantom_under_300_ids_is_one_case_and_no_group(tmp_path, audited):
    phantom = changed(blob(1), synthetic_phantom(0).voxels[::3, ::3, ::3] // 100)
    out = audited(manifest(tmp_path, [("qa", str(n), phantom) for n in range(300)]))
    assert {(row["case"], row["person"]) for row in table(out, "cases")} == {("1", "no")}
    assert (len(table(out, "cases")), len(table(out, "pairs")), table(out, "groups")) == (
        300,
        299,
        [],
    )


@pytest.mark.slow
def test_one_person_under_many_ids_costs_linear_time_and_stays_a_person(
    tmp_path, audited, registered
):
    out = audited(manifest(tmp_path / "a", [("qa", str(n), rescan(BODY, n)) for n in range(3)]))
    assert {row["kind"] for row in table(out, "cases")} == {"same_person"}
    count = 3 * CROWD
    audited(manifest(tmp_path / "b", [("qa", str(n), rescan(BODY, n)) for n in range(3, count)]))
    assert {(row["kind"], row["person"]) for row in table(out, "cases")} == {("same_person", "yes")}
    assert len({row["case"] for row in table(out, "cases")}) == 1
    assert len(table(out, "cases")) == count
    assert len(registered) < 4 * count


def test_only_yes_links_and_a_no_in_a_chain_is_a_conflict(tmp_path, workspace, audited):
    out = audited(manifest(tmp_path, [("d", s, rescan(BODY, n)) for n, s in enumerate("ABC")]))
    for subjects, answer, expected in [
        ("AB", Answer.MAYBE, []),
        ("AC", Answer.NO, []),
        ("AB", Answer.YES, [(["A", "B"], [])]),
        ("BC", Answer.YES, [(["A", "B", "C"], [case_of(out, "A", "C")])]),
    ]:
        decide(workspace, case_of(out, *subjects), answer)
        assert groups(workspace) == expected


def test_a_refiled_scan_keeps_its_decision(tmp_path, workspace, audited):
    audited(listed := manifest(tmp_path, [("d", "A", blob(1)), ("d", "B", blob(1))]))
    decide(workspace, 1, Answer.NO)
    listed.write_text(listed.read_text().replace(",B", ",C"))
    cases = [
        (row["case"], row["subject"], row["status"]) for row in table(audited(listed), "cases")
    ]
    assert cases == [("1", "A", "no"), ("1", "C", "no")]


def test_undo_steps_back_and_a_stale_reviewer_is_told(tmp_path, workspace, audited):
    audited(manifest(tmp_path, [("d", "A", blob(1)), ("d", "B", blob(1))]))
    with workspace.db() as late:
        seen = late.get(CaseRow, 1)
        decide(workspace, 1, Answer.YES)
        with pytest.raises(decisions.ConflictError, match="reviewer has decided"):
            decisions.decide(late, seen, 0, Answer.NO, "other", "")
    decide(workspace, 1, Answer.NO)
    with workspace.db() as db:
        with pytest.raises(decisions.ConflictError, match="last answer is reviewer's"):
            decisions.undo(db, db.get(CaseRow, 1), 2, "other")
        assert decisions.last_answer(db, "other") is None
        for revision, answer in ((2, Answer.NO), (3, Answer.YES)):
            assert decisions.last_answer(db, "reviewer")[1] is answer
            decisions.undo(db, db.get(CaseRow, 1), revision, "reviewer")
        with pytest.raises(decisions.ConflictError, match="no decision"):
            decisions.undo(db, db.get(CaseRow, 1), 4, "other")
        steps = [(d.replaced, d.answer) for d in decisions.history(db, 1)]
    assert steps == [(None, "yes"), ("yes", "no"), ("no", "yes"), ("yes", None)]


def test_known_links_raise_no_case(tmp_path, workspace, audited):
    table_path = tmp_path / "links.csv"
    header = "Dataset A;Subject A;Dataset B;Subject B;Relation\n"
    table_path.write_text(header + "d;A;d;B;Merged\nd;C;d;D;Twins\nd;E;d;F;twin\n")
    assert import_links(workspace, table_path, replace=False)[0] == 3
    volumes = [blob(2), blob(2), rescan(BODY, 0), rescan(BODY, 1), blob(3), blob(3)]
    out = audited(manifest(tmp_path, [("d", s, v) for s, v in zip("ABCDEF", volumes, strict=True)]))
    assert len(flagged(out)) == 3
    assert {row["subject"] for row in table(out, "cases")} == {"E", "F"}
    assert (["A", "B"], []) in groups(workspace)
    table_path.write_text(header + "d;A;d;B;friend\n")
    with pytest.raises(UserError, match='line 2: "friend" is not one of'):
        import_links(workspace, table_path, replace=True)
