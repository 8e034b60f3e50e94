import pytest
from sqlalchemy import select

from dejascan.adapters.db.schema import SignatureRow
from dejascan.adapters.errors import UserError
from dejascan.service.learning import train
from dejascan.service.workers.progress import silently
from support import TINY, changed, dejascan, flagged, head, manifest


def read(path):
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.slow
def test_train_then_search_and_evaluate_with_the_encoder(tmp_path, workspace, audited, monkeypatch):
    rows = [("d", f"P{n}", head(n)) for n in range(10)] + [
        ("d", f"P{n}", head(n, 1)) for n in range(3)
    ]
    rows += [
        ("e", "again", head(9, 1)),
        ("e", "repeat", head(8)),
        ("d", "P7", changed(head(7), head(7).voxels)),
    ]
    out, weights = audited(listed := manifest(tmp_path, rows)), tmp_path / "encoder.npz"
    with pytest.raises(UserError, match="20 people, but there are 10"):
        train.train(workspace, weights, "small", None, 0, silently)
    monkeypatch.setattr(train, "MIN_PEOPLE", 10)
    splits = train.split_people(workspace, 0)
    assert [len(people) for people in splits.values()] == [8, 1, 1]
    assert sum(len(person) for people in splits.values() for person in people) == 13

    monkeypatch.setitem(train.PRESETS, "small", TINY)
    monkeypatch.setattr(
        train, "split_people", lambda *_: splits | {"validation": splits["train"][:3]}
    )
    train.train(workspace, weights, "small", None, 0, silently)
    before = flagged(out)
    (out / "dejascan.toml").write_text(f'[check]\nencoder = "{weights}"')
    (tmp_path / "known.csv").write_text(
        "dataset_a,subject_a,dataset_b,subject_b\nd,P9,e,again\nd,P1,d,P2"
    )
    dejascan("evaluate", listed, "-w", out, "--known-pairs", tmp_path / "known.csv")
    with workspace.db() as db:
        assert sum(map(bool, db.scalars(select(SignatureRow.indexed)))) == 14
    assert flagged(audited(listed)) == before
    methods = {row["method"]: row for row in read(out / "evaluation" / "methods.csv")}
    assert set(methods) == {"folds (default)", "PCA", "keypoints", str(weights)}
    assert (methods["folds (default)"]["mAP"], methods["folds (default)"]["queries"]) == (
        "1.0",
        "6",
    )
    assert read(out / "evaluation" / "known_pairs.csv")[0]["sensitivity"] == "0.5"
    thresholds = read(out / "evaluation" / "thresholds.csv")
    assert (thresholds[0]["pairs_kept"], thresholds[0]["cases"]) == ("3", "2")
    assert len(read(out / "evaluation" / "false_cases.csv")) == 4
