import json
from collections import Counter

import nbformat
import nibabel as nib
import pytest
from nbclient import NotebookClient

from dejascan.adapters.db.schema import CaseRow
from dejascan.models.types import Answer
from dejascan.service import pipeline
from dejascan.service.api import Archive, Record, UserError, compare, read_splits
from dejascan.service.cases import decisions
from dejascan.service.reports.tables import write_reports
from support import BODY, ROOT, blob, changed, decide, dejascan, manifest, save, table


@pytest.fixture
def out(tmp_path, audited):
    """Subjects 001 and 002 share an altered copy. The file of 011 is missing."""
    rows = [("d", "001", BODY), ("e", "002", changed(BODY, BODY.voxels[::-1]))]
    listed = manifest(tmp_path, rows + [("d", f"{n:03}", blob(n)) for n in range(3, 12)])
    (tmp_path / "10.nii").unlink()
    return audited(listed)


@pytest.mark.parametrize(
    ("lines", "status", "said"),
    [
        ("d;001;train\ne;002;Test\nd;011;test", 1, "Leak, one person: d/001 (train), e/002 (test)"),
        ("d;003;train\nd;003;test", 1, "d/003 (test), d/003 (train)"),
        ("d;001;Train\ne;002;TRAIN\nd;003;test", 0, "Leaks: 0"),
        ("d;001;train\nd;011;test", 2, "Never checked: d/011"),
        ("d;001;train\ne;2;test", 2, "there is e/002"),
    ],
)
def test_leakage_command(out, tmp_path, lines, status, said):
    (tmp_path / "splits.csv").write_text(f"\ufeffDataset;Subject;Split\n\n{lines}\n")
    done = dejascan("leakage", tmp_path / "splits.csv", "-w", out, check=False)
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout + done.stderr


def test_which_answers_count_as_links(out, workspace):
    archive, splits = Archive(out), {Record("d", "001"): "train", Record("e", "002"): "test"}
    for answer, by_default, confirmed in [
        (Answer.MAYBE, [False], []), (Answer.YES, [False], [False]), (Answer.NO, [], []),
        (Answer.RELATIVE, [True], [True]), (Answer.NOT_A_PERSON, [], []),
    ]:  # fmt: skip
        with workspace.db() as db:
            case = db.get(CaseRow, 1)
            decisions.decide(db, case, case.revision, answer, "rev", "")
        assert [leak.relatives_only for leak in archive.leakage(splits).leaks] == by_default
        assert [
            leak.relatives_only for leak in archive.leakage(splits, confirmed_only=True).leaks
        ] == confirmed


def test_splits_and_folds_do_not_leak(out, tmp_path):
    archive = Archive(out)
    dealt = [archive.folds(3, seed=seed) for seed in range(10)]
    assert all(folds[Record("d", "001")] == folds[Record("e", "002")] for folds in dealt)
    assert all(sorted(Counter(folds.values()).values()) == [3, 4, 4] for folds in dealt)
    assert dealt[0] == archive.folds(3) != dealt[1]
    done = dejascan("split", tmp_path / "s.csv", "--shares", "train=80%, test=20%", "-w", out)
    assert "Never checked: d/011" in done.stdout
    assert Counter(split for _, split in read_splits(tmp_path / "s.csv")) == {"train": 9, "test": 2}
    assert archive.leakage(read_splits(tmp_path / "s.csv")).leaks == []


@pytest.mark.slow
def test_codes_between_sites(out, tmp_path):
    theirs = [
        blob(3),
        changed(blob(4), blob(4).voxels * 3),
        changed(blob(5), blob(5).voxels.clip(0, 760)),
        blob(99),
    ]
    listed = manifest(
        tmp_path / "other", [("site", f"PRIVATE{n}", v) for n, v in enumerate(theirs)]
    )
    dejascan("audit", listed, "-w", tmp_path / "theirs")
    dejascan("export-codes", codes := tmp_path / "codes.csv", "-w", tmp_path / "theirs")
    header, *rows = codes.read_text().splitlines()
    assert header == "format,sha256,ranks,copy_code"
    assert all(set(row.removeprefix("dejascan-1")) <= set("0123456789abcdef,") for row in rows)
    dejascan("check-codes", codes, "-w", out)
    assert [(row["subject"], row["match"]) for row in table(out, "matches")] == [
        ("003", "exact"),
        ("004", "copy"),
        ("005", "hint"),
    ]
    codes.write_text(codes.read_text()[:-9])
    assert (
        "line 5: a digest or code is damaged"
        in dejascan("check-codes", codes, "-w", out, check=False).stderr
    )


def test_provenance_profile(out):
    profile = json.loads(dejascan("profile", "e", "--source", "a trial", "-w", out).stdout)
    assert profile["overlaps"] == [
        {
            "with": "d",
            "records": 1,
            "scans": 1,
            "pairs": {"copy": 1},
            "changes_seen": {"mirrored left-right": 1},
        }
    ]
    assert (profile["sources"]["declared"], profile["duplicate_handling"]["cases"]) == (
        ["a trial"],
        {"open": 1},
    )


def test_an_interrupted_audit_hides_no_leak(tmp_path, audited, monkeypatch):
    monkeypatch.setattr(pipeline, "gather_cases", lambda _: None)
    rows = [("d", "A", BODY), ("d", "B", changed(BODY, BODY.voxels[::-1]))]
    archive = Archive(audited(manifest(tmp_path, rows)))
    assert len(archive.leakage({Record("d", "A"): "train", Record("d", "B"): "test"}).leaks) == 1


def test_records_may_be_tuples_but_not_bare_ids(out):
    assert len(Archive(out).leakage({("d", "001"): "train", ("e", "002"): "test"}).leaks) == 1
    with pytest.raises(UserError, match="neither a Record"):
        Archive(out).leakage({"001": "train", "002": "test"})


def test_compare_takes_arrays_images_and_paths(tmp_path):
    image = nib.load(path := save(BODY, tmp_path / "a.nii"))
    assert compare(path, image).verdict == "exact"
    found = compare(BODY.voxels[::-1], str(path), spacing=BODY.spacing)
    assert (found.verdict, found.picture.png[:4]) == ("copy", b"\x89PNG")
    with pytest.raises(UserError, match="three axes"):
        compare(BODY.voxels[0], path)


def test_group_labels_refuse_what_was_not_checked(out, tmp_path):
    samples = [tmp_path / "0.nii", ("d", "003"), str(tmp_path / "1.nii")]
    assert Archive(out).group_labels(samples) == [0, 1, 0]
    for unknown in (tmp_path / "10.nii", "nothing.nii"):
        with pytest.raises(UserError, match="not checked"):
            Archive(out).group_labels([unknown])


@pytest.mark.slow
def test_the_example_notebook():
    notebook = nbformat.read(ROOT / "examples" / "clean_a_dataset.ipynb", 4)
    options = {"resources": {"metadata": {"path": ROOT / "examples"}}, "kernel_name": "python3"}
    cells = NotebookClient(notebook, **options).execute().cells
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 1
    assert any("same_person" in data.get("text/html", "") for data in shown)


def test_rows_are_those_of_the_reports(out, workspace):
    decide(workspace, 1, Answer.YES)
    write_reports(workspace)
    archive = Archive(out)
    listed = {"scans": archive.scans(), "pairs": archive.pairs(), "cases": archive.cases()}
    for name, rows in (listed | {"groups": archive.group_rows()}).items():
        shown = [
            {key: "" if cell is None else str(cell) for key, cell in row.items()} for row in rows
        ]
        assert shown == table(out, name) != []
