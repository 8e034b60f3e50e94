import gzip
import io
import random
import tarfile
import tracemalloc
import zipfile

import pytest

from dejascan.adapters.errors import UnreadableError
from dejascan.adapters.formats.archives import list_members, open_file
from dejascan.adapters.formats.folders import walk


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return content.getvalue()


def tarred(members, mode="w"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, data in members:
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


PACKERS = {"a.zip": zipped, "a.tar": tarred} | {
    f"a.tar.{kind}": lambda members, kind=kind: tarred(members, f"w:{kind}")
    for kind in ("gz", "bz2", "xz")
}


def read(path):
    with open_file(path) as file:
        return file.read()


@pytest.mark.parametrize("name", PACKERS)
def test_members_are_read_in_any_order_and_through_other_archives(tmp_path, name):
    rng = random.Random(0)
    files = {f"d{n % 3}/{n}.dcm": rng.randbytes(rng.randrange(40_000)) for n in range(30)}
    inner = zipped([("deep.tar", tarred([("x/y.nii", b"voxels")]))])
    (path := tmp_path / name).write_bytes(PACKERS[name]([*files.items(), ("in.zip", inner)]))
    files["in.zip/deep.tar/x/y.nii"] = b"voxels"
    assert list_members(path) == list(files)
    walked = [f.relative + own for f in walk(path, tmp_path / "workspace") for own in f.names]
    assert sorted(walked) == sorted(files)
    for member in rng.sample(list(files), len(files)):
        assert read(path / member) == files[member]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_no_name_leaves_the_archive_or_hides_another(tmp_path, name):
    names = ["../../up", "/root/abs", "win\\dows", "./same", "same", "__MACOSX/._same"]
    (path := tmp_path / name).write_bytes(PACKERS[name]([(n, n.encode()) for n in names]))
    listed = list_members(path)
    assert [read(path / member).decode() for member in listed] == names[:-1]
    assert not any(".." in member or member.startswith("/") for member in listed)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("share", [0.01, 0.5])
def test_a_cut_archive_is_refused(tmp_path, name, share):
    content = PACKERS[name]([(f"{n}", random.Random(n).randbytes(9728)) for n in range(20)])
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(UnreadableError, match="damaged archive"):
        list_members(tmp_path / name)


def test_archives_past_the_limits_are_refused_without_being_inflated(tmp_path):
    (entry := tarfile.TarInfo("zeros.nii")).size = 5 << 30
    zeros = gzip.compress(bytes(1 << 24))
    (tmp_path / "a.tgz").write_bytes(gzip.compress(entry.tobuf()) + zeros * 320)
    wide = zipped([(f"{n}.nii", bytes(1 << 24)) for n in range(4)])
    (tmp_path / "wide.zip").write_bytes(zipped([(f"{n}.zip", wide) for n in range(1000)]))
    deep = b""
    for _ in range(4):
        deep = zipped([("in.zip" if deep else "a.nii", deep)])
    (tmp_path / "deep.zip").write_bytes(deep)
    tracemalloc.start()
    try:
        for name, why in {
            "a.tgz": "too large",
            "wide.zip": "too large",
            "deep.zip": "nested",
        }.items():
            with pytest.raises(UnreadableError, match=why):
                list_members(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
