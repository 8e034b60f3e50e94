import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from dejascan.adapters.errors import UserError
from dejascan.adapters.schema import VectorsRow
from dejascan.models import fit_encoder, retrieval
from dejascan.models.encoder import Encoder, Shape
from dejascan.service import train
from dejascan.service.progress import silently
from support import changed, dejascan, flagged, head, manifest, side

TINY = fit_encoder.Preset(Shape(2.0, 4, 1), 3, 4, 4e-3)


def read(path):
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_the_loss_is_supervised_contrastive():
    vectors = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    loss = fit_encoder.contrastive_loss(vectors, torch.tensor([0, 1, 0, 1]))
    assert float(loss) == pytest.approx(np.log(np.exp(10) + 2))


def test_the_paper_s_preset_gives_512_numbers():
    encoder = Encoder(fit_encoder.PRESETS["paper"].shape).eval().requires_grad_(False)
    assert encoder(torch.zeros(1, 160, 192, 32)).shape == (1, 512)


def test_training_resumes_to_the_same_weights(tmp_path):
    sides = [side(head(n)) for n in range(3)]
    subjects = [[lambda s=s: (s.image, s.image.tensor(s.features.head.transform))] for s in sides]
    epochs = []

    def interrupt(epoch, _):
        raise KeyboardInterrupt

    whole = fit_encoder.fit_encoder(subjects, TINY, tmp_path / "a.pt")
    with pytest.raises(KeyboardInterrupt):
        fit_encoder.fit_encoder(subjects, TINY, tmp_path / "b.pt", report=interrupt)
    resumed = fit_encoder.fit_encoder(
        subjects, TINY, tmp_path / "b.pt", report=lambda n, _: epochs.append(n)
    )
    assert epochs == [2, 3]
    assert all(map(torch.equal, whole.state_dict().values(), resumed.state_dict().values()))


@given(st.lists(st.booleans(), min_size=1).filter(any))
def test_average_precision_by_its_definition(ranked):
    expected = np.mean([np.mean(ranked[: n + 1]) for n, hit in enumerate(ranked) if hit])
    assert retrieval.average_precision(-np.arange(len(ranked)), np.array(ranked)) == pytest.approx(
        expected
    )


def test_intervals():
    assert retrieval.wilson_interval(54, 54) == pytest.approx(
        (0.934, 1), abs=0.001
    )  # as HAPPEN gives
    scores = np.tanh(np.random.default_rng(0).normal(0, 0.05, 2000))
    _, low, high = retrieval.tail_chance(scores, np.tanh(0.2), "normal")
    assert low < 3.2e-5 < high < retrieval.tail_chance(scores, np.tanh(0.2), "exponential")[0]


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
    with pytest.raises(UserError, match="20 people, and there are 10"):
        train.train(workspace, weights, "small", None, 0, silently)
    monkeypatch.setattr(train, "FEWEST_PEOPLE", 10)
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
        assert all(db.scalars(select(VectorsRow.encoded)))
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
