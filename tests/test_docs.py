"""The manual is held against the code, and its commands are run."""

import os
import re
import sys
from pathlib import Path

import pytest
from pydicom.pixels import get_decoder

from dejascan.adapters.dicom import sr
from dejascan.adapters.network import dimse_client, scp
from dejascan.service.config.file import load_settings
from demo.servers import free_port
from manual.reference import with_reference
from support import ROOT, blob, run, save


def page(name, root=ROOT):
    return (root / "docs" / f"{name}.md").read_text("utf-8")


def blocks(name, language, root):
    return re.findall(rf"```{language}\n(.*?)```", page(name, root), re.S)


def rows(text):
    return [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in text.splitlines()
        if line[:2] == "| "
    ]


@pytest.mark.parametrize("name", ["api", "commands", "configuration"])
def test_the_reference_is_that_of_the_code(name):
    assert with_reference(page(name)) == page(name), "run `make docs`"
    assert with_reference(page(name).replace("| `", "| ")) != page(name).replace("| `", "| ")


def test_the_conformance_statement():
    def decoded(syntax):
        try:
            return get_decoder(syntax).is_available
        except NotImplementedError:
            return False

    text = page("conformance")
    by_uid = {row[1]: row for row in rows(text) if row[1].startswith("1.2.")}
    syntaxes = {syntax for syntax in scp.TRANSFER_SYNTAXES if decoded(syntax)}
    services = {
        scp.VERIFICATION,
        dimse_client.FIND,
        dimse_client.MOVE,
        dimse_client.GET,
        "1.2.840.10008.5.1.4.1.1.88.33",
    }
    assert set(by_uid) == syntaxes | services | set(dimse_client.GET_CLASSES)
    assert {uid for uid in syntaxes if by_uid[uid][2] == "yes"} == set(dimse_client.GET_SYNTAXES)
    tree = [row[1:3] for row in rows(text) if row[0] in ("CONTAINER", "TEXT", "IMAGE")]
    assert tree == [[code.value, code.meaning] for code in sr.CODES.values()]
    statuses = (scp.SUCCESS, scp.OUT_OF_RESOURCES, scp.CANNOT_UNDERSTAND)
    facts = [
        sr.SERIES_DESCRIPTION,
        sr.SCHEME,
        f"Number {sr.SERIES_NUMBER}",
        *(f"| {s:04X} |" for s in statuses),
    ]
    facts += [
        f"{scp.MAX_ASSOCIATIONS} associations",
    ]
    assert [fact for fact in facts if fact not in text] == []


def test_links_into_the_manual_lead_somewhere():
    for file in ROOT.glob("*.md"):
        targets = re.findall(r"\]\((?!http)([^)#]+)", file.read_text("utf-8"))
        assert [target for target in targets if not (file.parent / target).exists()] == []


@pytest.mark.parametrize("manual", ["today's", "released"])
@pytest.mark.slow
def test_the_commands_run(tmp_path, request, manual):
    root = ROOT if manual == "today's" else request.getfixturevalue(manual) / "dejascan"
    for subject, seed in enumerate((1, 1, 2, 3)):
        save(blob(seed), tmp_path / "archive" / f"sub-{subject}_T1w.nii.gz")
    settings = {"DEJASCAN_DICOM__PORT": str(free_port()), "DEJASCAN_WEB__PORT": str(free_port())}
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "".join(
        block
        for name in ("deployment", "datasets", "reports", "review", "visits", "cases", "operations")
        if (root / "docs" / f"{name}.md").exists()
        for block in blocks(name, "sh", root)
    )
    assert (
        "Leaks: 0"
        in run("bash", "-e", "-c", script, cwd=tmp_path, env=os.environ | settings | path).stdout
    )
    assert (
        "Group(" in run(sys.executable, "-c", blocks("api", "python", root)[0], cwd=tmp_path).stdout
    )
    (tmp_path / "example.toml").write_text(blocks("deployment", "toml", root)[0])
    assert load_settings(tmp_path / "example.toml").pacs["main"].reports == "confirmed"
