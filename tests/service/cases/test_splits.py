import itertools
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.models.types import Record
from dejascan.service.api import read_splits
from dejascan.service.cases.splits import deal, repair
from support import blob, dejascan, save


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1, max_size=5))
def test_a_repair_takes_the_fewest_moves(sides):
    families = [[Record("d", f"{n}.{k}") for k in range(len(own))] for n, own in enumerate(sides)]
    before = list(zip(itertools.chain(*families), itertools.chain(*sides), strict=True))
    after = repair(families, before)
    assert all(len({after[record] for record in family}) == 1 for family in families)
    fewest = sum(min(len(own) - own.count(side) for side in "abc") for own in sides)
    assert sum(after[record] != side for record, side in before) == fewest


@given(st.lists(st.sampled_from("xyz"), min_size=5, max_size=60), st.integers(2, 5), st.integers())
def test_each_stratum_and_the_whole_are_spread_evenly(classes, count, seed):
    strata = {Record("d", str(n)): value for n, value in enumerate(classes)}
    shares = dict.fromkeys("abcde"[:count], 1)
    dealt = deal([[record] for record in strata], shares, strata, seed)
    for wanted in ("x", "y", "z", "xyz"):
        sizes = Counter(fold for record, fold in dealt.items() if strata[record] in wanted)
        assert max(sizes[fold] for fold in shares) - min(sizes[fold] for fold in shares) <= 1


@pytest.mark.slow
def test_the_commands_on_an_nnunet_dataset(tmp_path, audited):
    task = tmp_path / "task"
    for number, seed in enumerate((1, 1, 2, 3, 4, 5, 5)):
        folder = task / ("imagesTr" if number < 6 else "imagesTs")
        save(blob(seed), folder / f"c{number}_0000.nii")
        save(blob(seed + 10 * (number + 1)), folder / f"c{number}_0001.nii")
    (task / "dataset.json").write_text('{"channel_names": {"0": "CT", "1": "PET"}}')
    out = audited(task)
    dejascan("split", tmp_path / "splits_final.json", "--folds", 2, "-w", out)
    one, other = json.loads((tmp_path / "splits_final.json").read_text())
    assert (one["train"], one["val"]) == (other["val"], other["train"])
    assert sorted(one["train"] + one["val"]) == [f"c{n}" for n in range(6)]
    assert ("c0" in one["val"]) == ("c1" in one["val"])

    rows = [f"task;c{n};{'test' if n in (1, 4) else 'train'};{'AB'[n in (2, 3)]}" for n in range(6)]
    (old := tmp_path / "old.csv").write_text(
        "\n".join(["Dataset;Subject;Split;Tumour Grade", *rows])
    )
    said = dejascan("split", new := tmp_path / "new.csv", "--repair", old, "-w", out).stdout
    assert said.count("Moved") == 1 and "from test to train: task/c1" in said
    dejascan("split", new, "--folds", 2, "--records", old, "--stratify", "Tumour Grade", "-w", out)
    folds = {record.subject: fold for record, fold in read_splits(new)}
    assert folds["c2"] != folds["c3"] and len(folds) == 6

    sides = task / "imagesTr", task / "imagesTs"
    done = dejascan("overlap", *sides, "-w", out, check=False)
    assert (done.returncode, "task/c5 (train), task/c6 (test)" in done.stdout) == (1, True)
    (sides[1] / "c6_0000.nii").write_bytes(bytes(2000))
    assert dejascan("overlap", *sides, "-w", out, check=False).returncode == 2
    (sides[1] / "c6_0000.nii").unlink()
    assert dejascan("overlap", *sides, "-w", out, check=False).returncode == 0
