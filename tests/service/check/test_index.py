import shutil

import pytest

from dejascan.adapters.search.segment import ids_in
from dejascan.models.types import Record
from dejascan.service.admin.forget import forget
from dejascan.service.check import index, run
from support import blob, changed, flagged, head, manifest, table

BODY = blob(99, (44, 44, 30))
MIRRORED = changed(BODY, BODY.voxels[::-1])


def segments(workspace):
    return {folder.name: len(ids_in(folder)) for folder in workspace.index.iterdir()}


def strangers(folder, numbers):
    return manifest(folder, [("d", str(n), blob(n)) for n in numbers])


@pytest.mark.slow
def test_it_is_added_to_in_place_and_small_segments_are_merged(tmp_path, workspace, audited):
    audited(strangers(tmp_path / "a", range(9)), manifest(tmp_path / "A", [("d", "A", BODY)]))
    first = segments(workspace)
    audited(strangers(tmp_path / "b", [10]))
    out = audited(manifest(tmp_path / "B", [("d", "B", MIRRORED)]))
    assert flagged(out) == [("copy", "A", "B")]
    assert first.items() <= segments(workspace).items()
    assert sorted(segments(workspace).values()) == [2, 10]
    audited(strangers(tmp_path / "c", range(20, 24)))
    assert list(segments(workspace).values()) == [16]


@pytest.mark.parametrize("part", ["", "keypoints", "codes", "ids"])
def test_what_is_lost_or_cut_short_is_built_again(tmp_path, workspace, audited, part):
    audited(strangers(tmp_path / "a", range(4)), manifest(tmp_path / "A", [("d", "A", BODY)]))
    (folder,) = workspace.index.iterdir()
    (folder / part).write_bytes(b"short") if part else shutil.rmtree(workspace.index)
    out = audited(manifest(tmp_path / "B", [("d", "B", MIRRORED)]))
    assert flagged(out) == [("copy", "A", "B")]
    assert list(segments(workspace).values()) == [6]


def test_matches_are_found_across_batches_and_full_segments(
    tmp_path, workspace, audited, monkeypatch
):
    monkeypatch.setattr(index, "MAX_SEGMENT", 2)
    monkeypatch.setattr(run, "BATCH", 1)
    volumes = [head(1), BODY, head(2), MIRRORED, head(1, 1)]
    out = audited(manifest(tmp_path, [("d", str(n), volume) for n, volume in enumerate(volumes)]))
    assert flagged(out) == [("copy", "1", "3"), ("same_person", "0", "4")]
    assert sorted(segments(workspace).values()) == [1, 2, 2]


def test_a_forgotten_scan_leaves_even_a_large_index(tmp_path, workspace, audited, monkeypatch):
    monkeypatch.setattr(index, "STALE_AMONG", 1)
    audited(strangers(tmp_path / "a", range(3)), manifest(tmp_path / "A", [("d", "A", BODY)]))
    (tmp_path / "a" / "manifest.csv").unlink()
    audited(strangers(tmp_path / "a", range(2)))
    assert list(segments(workspace).values()) == [4]
    forget(workspace, Record("d", "1"))
    assert segments(workspace) == {}
    out = audited(manifest(tmp_path / "B", [("d", "B", MIRRORED)]))
    assert (flagged(out), list(segments(workspace).values())) == ([("copy", "A", "B")], [3])


@pytest.mark.parametrize("copy_first", [False, True])
def test_a_head_and_a_copy_that_is_no_head_meet_in_a_large_audit(
    tmp_path, audited, monkeypatch, copy_first
):
    monkeypatch.setattr(run, "BATCH", 1)
    swapped = changed(head(1), head(1).voxels.transpose(2, 0, 1))
    listed = [manifest(tmp_path / "copy", [("d", "copy", swapped)])]
    if copy_first:
        audited(*listed)
    out = audited(*listed, manifest(tmp_path / "heads", [("d", str(n), head(n)) for n in (1, 2)]))
    assert [pair["routes"] for pair in table(out, "pairs")] == ["keypoints"]
    assert flagged(out) == [("copy", "1", "copy")]
