"""Every setting, once, with its default and its help. Read from TOML, then the environment."""

import difflib
import ipaddress
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    SecretStr,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from dejascan.adapters.errors import UserError

AeTitle = Annotated[str, StringConstraints(pattern=r"^[ -\[\]-~]{1,16}$", strip_whitespace=True)]
Port = Annotated[int, Field(ge=1, le=65535)]
Url = Annotated[str, StringConstraints(pattern=r"^https?://[^\s/@]+(/\S*)?$")]
_PATTERN_HELP = {
    "^[ ": "an AE title has 1 to 16 ASCII characters",
    "^ht": "a URL starts with http:// or https://, and holds no password",
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Listening(Section):
    allow: list[IPvAnyNetwork] = []
    """Addresses or networks that may connect, besides this machine. With none, the port is open on loopback only."""

    @property
    def bind(self) -> str:
        return "0.0.0.0" if self.allow else "127.0.0.1"

    def admits(self, address: str) -> bool:
        peer = ipaddress.ip_address(address)
        return peer.is_loopback or any(peer in network for network in self.allow)


class Dicom(Listening):
    ae_title: AeTitle = "DEJASCAN"
    """This node's AE title."""
    port: Port = 11112
    """The port for C-ECHO and C-STORE."""
    allow_ae_titles: list[AeTitle] = []
    """If any are named, only these calling AE titles may connect."""
    quiet_seconds: float = Field(30, ge=0)
    """A series is taken up after this long without a new instance."""


class Web(Listening):
    port: Port = 8080
    """The port for the pages, the API and `/health`."""
    url: Url | None = None
    """The address at which reviewers reach the pages, for the links in reports."""

    def link(self, case: int) -> str:
        return f"{(self.url or f'http://localhost:{self.port}').rstrip('/')}/cases/{case}"


class Check(Section):
    every_seconds: float = Field(60, gt=0)
    """How often new fingerprints are checked against the index."""
    include_derived: bool = False
    """Also check localizers, and reformats of a series that is present."""
    least_cosine: float = Field(0.28, gt=0, le=1)
    """Heads whose embeddings are this alike are compared. Strangers score 0.01 ± 0.05."""


class Compute(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where previews are measured. `auto` is the GPU if there is one."""
    workers: int | None = Field(None, ge=1)
    """Worker processes. By default, one for each core that the process may use."""
    timeout_seconds: float = Field(600, gt=0)
    """A worker that takes longer over one series or comparison is ended."""


class Storage(Section):
    keep_nifti_days: float = Field(30, ge=0)
    """How long the NIfTI made from a DICOM series is kept, and beyond that while a case on it is open."""


class Datasets(Section):
    default: str = Field("pacs", min_length=1)
    """The dataset, or domain of patient IDs, of DICOM that no mapping below names."""
    by_issuer: dict[str, str] = {}
    """Datasets by IssuerOfPatientID."""
    by_ae_title: dict[str, str] = {}
    """Datasets by calling AE title, where the issuer names none."""
    by_institution: dict[str, str] = {}
    """Datasets by InstitutionName, where neither of those names one."""

    def of(self, issuer: str, ae_title: str, institution: str) -> str:
        named = self.by_issuer.get(issuer) or self.by_ae_title.get(ae_title)
        return named or self.by_institution.get(institution, self.default)


class Pacs(Section):
    dicomweb: Url | None = None
    """Its DICOMweb root. Used in preference to the three settings below."""
    ae_title: AeTitle | None = None
    """Its AE title."""
    host: str | None = None
    """Its host, for DICOM associations."""
    port: Port | None = None
    """Its DICOM port."""
    username: str | None = None
    """For HTTP basic authentication."""
    password: SecretStr | None = None
    """For HTTP basic authentication."""
    timeout_seconds: float = Field(60, gt=0)
    """How long it may stay silent."""
    reports: bool | Literal["confirmed"] = False
    """`true`: SRs go here as cases arise. `"confirmed"`: only after a Yes. An SR cannot be recalled, so choose `"confirmed"` for a PACS that clinicians read."""
    name_other_records: bool = False
    """Put the other patient's ID into SRs. This can re-identify a research subject."""

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not (self.dicomweb or (self.ae_title and self.host and self.port)):
            raise ValueError("needs dicomweb, or all of ae_title, host and port")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DEJASCAN_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    dicom: Dicom = Dicom()
    web: Web = Web()
    check: Check = Check()
    compute: Compute = Compute()
    storage: Storage = Storage()
    datasets: Datasets = Datasets()
    pacs: dict[str, Pacs] = {}

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
        return sources["env_settings"], sources["init_settings"]


def load_settings(path: Path | None) -> Settings:
    try:
        return Settings(**(tomllib.loads(path.read_text("utf-8-sig")) if path else {}))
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


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    place = [str(part) for part in first["loc"] if "[" not in str(part) and part != "bool"]
    name = ".".join(place)
    if first["type"] == "extra_forbidden":
        section = (
            Settings if len(place) == 1 else type(getattr(Settings.model_construct(), place[0]))
        )
        known = (Pacs if section is dict else section).model_fields
        close = difflib.get_close_matches(place[-1].lower(), known, 1)
        return f"there is no setting {name}" + (f". Perhaps {close[0]}" if close else "")
    if first["type"] == "string_pattern_mismatch":
        return f"{name}: {_PATTERN_HELP[first['ctx']['pattern'][:3]]}"
    if place[-1] == "reports":
        return f'{name} must be true, false or "confirmed"'
    return f"{name}: {first['msg'].removeprefix('Value error, ')}"
