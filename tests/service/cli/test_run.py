import json
import stat
import tomllib

import pytest

from support import ROOT, blob, changed, dejascan, flagged, head, manifest, table


@pytest.mark.slow
def test_the_command_finds_each_kind_and_keeps_the_workspace_private(tmp_path):
    rows = [
        ("a", "1", head(1)),
        ("b", "2", head(1)),
        ("a", "3", head(2)),
        ("a", "4", head(2, 1)),
        ("a", "5", blob(1)),
        ("b", "=1+1", changed(blob(1), blob(1).voxels * 2)),
        ("a", "7", head(3)),
        ("a", "7", head(4)),
        ("a", "8", head(5)),
        ("a", "8", head(5, 1)),
    ]
    out = tmp_path / "workspace"
    done = dejascan("audit", manifest(tmp_path, rows), "--workspace", out)
    assert flagged(out) == [
        ("copy", "'=1+1", "5"),
        ("exact", "1", "2"),
        ("mixed_record", "7", "7"),
        ("same_person", "3", "4"),
    ]
    assert "10 checked" in done.stdout
    assert [(g["dataset"], g["subject"]) for g in table(out, "groups")] == [("a", "1"), ("b", "2")]
    assert json.loads((out / "runs" / "0001.json").read_text())["settings"]["check"][
        "every_seconds"
    ]
    assert not any(
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (out, *out.glob("report/*"))
    )


@pytest.mark.parametrize(
    ("words", "config", "cause"),
    [
        (["audit", "nowhere"], "", "nowhere does not exist"),
        (["audit", "empty"], "", "holds no DICOM or volume"),
        (["audit", "c.toml"], "", "not a folder, an archive, a volume file or a manifest"),
        (["audit", "."], "[check]\nevery_second = 1", "Perhaps every_seconds"),
        (["serve"], "[dicom]\nport = 99999", "dicom.port"),
        (["status"], "", "not a workspace"),
    ],
)
def test_a_mistake_gives_one_line(tmp_path, words, config, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "c.toml").write_text(config)
    done = dejascan(*words, "-w", "w", "--config", "c.toml", check=False, cwd=tmp_path)
    assert done.returncode == 2
    (line,) = done.stderr.strip().splitlines()
    assert cause in line


def test_the_version_is_shown():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert dejascan("--version").stdout == f"dejascan {version}\n"
