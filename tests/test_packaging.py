import json
import os
import re
import shutil
import sys
import sysconfig

import pytest

from dejascan.service.config.file import load_settings
from demo.servers import orthanc_program
from support import ROOT, flagged, head, lacking, manifest, program, run


@pytest.fixture
def checkout(tmp_path):
    """A repository of the working tree as it stands."""
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in filter(lambda name: (ROOT / name).exists(), names.splitlines()):
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    git = [
        "git",
        "-C",
        tmp_path / "source",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *words)
    return tmp_path / "source"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_works_installed_outside_the_checkout(checkout, tmp_path, way):
    """The new environment borrows this one's dependencies, but not its dejascan."""
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    next(tmp_path.glob("env/lib/*/site-packages")).joinpath("borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    package = f"git+{checkout.as_uri()}"
    if way == "wheel":
        run(
            sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", checkout
        )
        (package,) = tmp_path.glob("dist/*.whl")
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
    )
    shutil.rmtree(checkout)
    place = run(python, "-c", "import dejascan.models as m; print(m.__file__)", cwd=tmp_path).stdout
    assert place.startswith(str(tmp_path / "env"))
    listed = manifest(tmp_path, [("d", "A", head(1)), ("d", "B", head(1, 1))])
    run(python.with_name("dejascan"), "audit", listed, "--workspace", "out", cwd=tmp_path)
    assert flagged(tmp_path / "out") == [("same_person", "A", "B")]


def test_the_compose_file_needs_a_password_and_publishes_on_loopback():
    command = [
        program("docker-compose", "docker-compose"),
        "--profile",
        "gpu",
        "config",
        "--format",
        "json",
    ]
    without = {name: value for name, value in os.environ.items() if name != "ORTHANC_PASSWORD"}
    assert "choose a password" in run(*command, cwd=ROOT, env=without, check=False).stderr
    services = json.loads(run(*command, cwd=ROOT, env=without | {"ORTHANC_PASSWORD": "x"}).stdout)[
        "services"
    ]
    assert set(services) == {"orthanc", "dejascan", "dejascan-gpu"}
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize("with_orthanc", [True, False])
@pytest.mark.slow
def test_the_demo(with_orthanc):
    if with_orthanc and not orthanc_program():
        lacking("install orthanc and orthanc-dicomweb")
    script = (
        f"import demo.__main__ as d, demo.archive as a; a.orthanc_program = lambda: {with_orthanc}"
    )
    shown = run(sys.executable, "-c", f"{script}; d.main()", cwd=ROOT, input="").stdout
    assert "synthetic" in shown
    assert re.findall(r"SR for DEMO-0(\d)", shown) == list("123789")
    assert sorted(re.findall(r"\nCase \d: (.*)", shown)) == [
        "Altered copy (DEMO-02, DEMO-08)",
        "Misfiled visit (DEMO-04, DEMO-05)",
        "Same person, two IDs (DEMO-01, DEMO-07)",
        "Same person, two IDs (DEMO-03, DEMO-09)",
    ]


@pytest.mark.parametrize("password", ['a"b\\c ${HOME} ü', '"quoted"', "12345", "null"])
def test_any_password_reaches_orthanc_and_dejascan(monkeypatch, password):
    monkeypatch.setenv("ORTHANC_PASSWORD", password)
    monkeypatch.setenv("DEJASCAN_PACS__MAIN__PASSWORD", password)
    users = run(
        "sh", ROOT / "orthanc" / "with-password.sh", "printenv", "ORTHANC__REGISTERED_USERS"
    )
    assert json.loads(users.stdout) == {"dejascan": password} and "$" not in users.stdout
    settings = load_settings(ROOT / "orthanc" / "dejascan.toml")
    assert settings.pacs["main"].password.get_secret_value() == password


def test_the_systemd_unit(tmp_path):
    unit = (ROOT / "systemd" / "dejascan.service").read_text()
    (path := tmp_path / "dejascan.service").write_text(unit.replace("/opt/dejascan", sys.prefix))
    assert "dejascan" not in run(program("systemd-analyze", "systemd"), "verify", path).stderr
