from dejascan.service.config.file import load_settings
from dejascan.service.config.settings import Settings
from demo.servers import free_port
from support import dejascan


def test_init_writes_the_defaults_and_doctor_finds_a_dead_pacs(tmp_path, service):
    dejascan("init", "-w", tmp_path / "w")
    assert load_settings(tmp_path / "w" / "dejascan.toml") == Settings()
    service.configure(pacs_main={"dicomweb": f"http://127.0.0.1:{free_port()}/dicom-web"})
    seen = dejascan("doctor", "-w", service.workspace, check=False)
    assert (seen.returncode, seen.stdout.count("ok  ")) == (1, 5)
    assert "FAIL  pacs.main: it cannot be reached" in seen.stdout


def test_adding_a_user_needs_a_workspace_and_warns_of_unknown_datasets(tmp_path):
    words = "user", "add", "rev", "--reviewer", "trail", "--no-password", "-w", tmp_path / "typo"
    assert "not a workspace" in dejascan(*words, check=False).stderr
    assert not (tmp_path / "typo").exists()
    assert "no dataset trail" in dejascan(*words, "--create").stdout
