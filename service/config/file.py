"""The TOML file of settings: reading it, and writing a commented one."""

import difflib
import json
import textwrap
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import SettingsError

from dejascan.adapters.errors import UserError

from .settings import Section, Settings

# What the commented file shows where the default is nothing, or where it proposes another value.
EXAMPLES = {
    "token_url": '"https://login.example.org/oauth2/token"',
    "client_id": '"dejascan"',
    "client_secret": '"file:/run/secrets/client"',
    "scope": '"https://dicom.healthcareapis.azure.com/.default"',
    "allow": '["10.0.0.0/24"]',
    "certificate": '"/etc/dejascan/certificate.pem"',
    "private_key": '"/etc/dejascan/key.pem"',
    "client_authority": '"/etc/dejascan/authority.pem"',
    "authority": '"/etc/dejascan/authority.pem"',
    "client_certificate": '"/etc/dejascan/client.pem"',
    "url": '"https://dejascan.example.org"',
    "stow_tokens": '{ router = "file:/run/secrets/stow" }',
    "proxy_user_header": '"X-Remote-User"',
    "compare": '[["clinic", "trial"]]',
    "encoder": '"/etc/dejascan/encoder.npz"',
    "least_cosine": "0.18",
    "scheduler": '"tcp://127.0.0.1:8786"',
    "database": '"postgresql+psycopg://dejascan@localhost/dejascan"',
    "workers": "4",
    "by_issuer": '{ "ISSUER" = "clinic" }',
    "by_ae_title": '{ "SCANNER1" = "trial" }',
    "by_institution": '{ "North Campus" = "north" }',
    "webhook": '"https://chat.example.org/hook"',
    "smtp_username": '"dejascan"',
    "smtp_password": '"file:/run/secrets/smtp"',
    "dicomweb": '"http://127.0.0.1:8042/dicom-web"',
    "ae_title": '"ORTHANC"',
    "host": '"127.0.0.1"',
    "port": "4242",
    "username": '"dejascan"',
    "password": '"file:/run/secrets/pacs"',
    "token": '"file:/run/secrets/pacs"',
    "reports": '"confirmed"',
    "sweep": '"0 2 * * *"',
    "since": "2015-01-01",
    "until": "2030-12-31",
    "hours": '"20:00-06:00"',
    "pattern": '"{dataset}/{subject}/{session}"',
    "path": '"/data/bids"',
}


def load_settings(path: Path | None) -> Settings:
    try:
        written = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        return Settings(**written)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error
    except SettingsError as error:
        raise UserError(f"A DEJASCAN_ environment variable is not valid JSON: {error}.") from error
    except ValidationError as error:
        raise UserError(f"{path or 'The environment'}: {_explained(error)}.") from error


def sections() -> Iterator[tuple[str, type[Section], bool]]:
    """Each section's name and model, and whether users name several of its kind."""
    for name, field in Settings.model_fields.items():
        several = get_args(field.annotation)
        yield name, several[1] if several else type(field.default), bool(several)


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    place = [str(part) for part in first["loc"] if "[" not in str(part) and part != "bool"]
    name, message = ".".join(place), first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        models = {section: model for section, model, _ in sections()}
        known = models[place[0]].model_fields if len(place) > 1 else models
        close = difflib.get_close_matches(place[-1].lower(), known, 1)
        return f"there is no setting {name}" + (f". Perhaps {close[0]}" if close else "")
    if name.endswith(".reports"):
        return f'{name} must be true, false or "confirmed"'
    return f"{name}: {message}" if name else message


def help_of(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def commented_config() -> str:
    """Changes nothing until a line is uncommented. Dotted names let each line stand alone."""
    lines = [
        "## Settings of dejascan. Values are defaults or examples. Remove one # to use a line,",
        "## or add sections such as [pacs.main] at the end.",
    ]
    for section, model, several in sections():
        lines += ["", "", f"######## {model.__doc__}"]
        for name, field in model.model_fields.items():
            shown = EXAMPLES.get(name) if field.is_required() or not field.default else None
            lines += ["", *(f"## {line}" for line in textwrap.wrap(help_of(field), 97))]
            lines.append(
                f"# {section}{'.main' * several}.{name} = {shown or json.dumps(field.default)}"
            )
    return "\n".join(lines) + "\n"
