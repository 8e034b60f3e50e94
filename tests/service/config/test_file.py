import re

import pytest

from dejascan.adapters.errors import UserError
from dejascan.service.config.file import commented_config, load_settings
from support import configured


def test_the_pages_go_on_the_network_unencrypted_only_by_choice(workspace):
    networked = '[web]\nallow = ["192.0.2.0/28"]\n'
    with pytest.raises(UserError, match="unencrypted"):
        configured(workspace, networked)
    chosen = configured(workspace, networked + 'url = "https://proxy.test/"')
    assert chosen.settings.web.base == "https://proxy.test"


def test_every_line_of_the_commented_file_can_be_used(tmp_path):
    (some := tmp_path / "some").write_text("secret")
    text = re.sub(r"/(etc|run)/[\w/.]+", str(some), re.sub(r"(?m)^# ", "", commented_config()))
    (tmp_path / "all.toml").write_text(text)
    pacs = load_settings(tmp_path / "all.toml").pacs["main"]
    assert (pacs.reports, pacs.password.get_secret_value()) == ("confirmed", "secret")


def test_sections_can_be_added_to_the_commented_file(tmp_path):
    text = commented_config().replace("# web.port = 8080", "web.port = 1")
    (tmp_path / "own.toml").write_text(text + "[dicom]\nport = 2\n")
    settings = load_settings(tmp_path / "own.toml")
    assert (settings.web.port, settings.dicom.port) == (1, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[pacs.a]\nhost = "x"', "needs dicomweb"),
        ('[pacs.a]\ndicomweb = "http://u:hunter2@x/"', "holds no password"),
        ('[pacs.a]\ndicomweb = "http://x"\nreports = "confirm"', 'true, false or "confirmed"'),
        ('[pacs.a]\ndicomweb = "http://x"\nsweep = "nightly"', "not cron syntax"),
        ('[pacs.a]\ndicomweb = "http://x"\nreport = true', "Perhaps reports"),
        ("[dicon]", "Perhaps dicom"),
        ("[dicom", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(UserError, match=cause) as raised:
        load_settings(tmp_path / "c.toml")
    assert "hunter2" not in str(raised.value)
