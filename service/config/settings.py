"""Every setting, once, with its default and its help."""

import ipaddress
import re
import socket
from contextlib import suppress
from datetime import date, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from .cron import next_time, parse_hours


def _shaped(pattern: str, help_: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(help_)
        return value

    return AfterValidator(check)


def _parsed_by(parse: Any) -> AfterValidator:
    return AfterValidator(lambda value: (parse(value), value)[1])


class _FileSecret(SecretStr):
    """Is read again each time, as a token in a file is renewed."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        super().__init__(path.read_text().strip())

    def get_secret_value(self) -> str:
        with suppress(OSError):  # it is just being replaced
            self._secret_value = self._path.read_text().strip() or self._secret_value
        return self._secret_value


def _secret(value: Any) -> Any:
    """Reads a secret that is given as `file:PATH`."""
    if isinstance(value, str) and value.startswith("file:"):
        try:
            return _FileSecret(Path(value.removeprefix("file:")))
        except OSError as error:
            raise ValueError(f"{error.filename} cannot be read: {error.strerror}") from error
    return value


_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
AeTitle = Annotated[str, _shaped(r"[ -\[\]-~]{1,16}", "an AE title has 1 to 16 ASCII characters")]
Url = Annotated[
    str,
    _shaped(
        r"https?://[^\s/@]+(/\S*)?", "a URL starts with http:// or https://, and holds no password"
    ),
]
Port = Annotated[int, Field(ge=1, le=65535)]
Cron = Annotated[str, _parsed_by(lambda expression: next_time(expression, datetime.now()))]
Hours = Annotated[str, _parsed_by(parse_hours)]
Secret = Annotated[SecretStr, BeforeValidator(_secret), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class PortSettings(Section):
    allow: list[IPvAnyNetwork] = []
    """The addresses or networks that may connect. If you name none, only this machine can."""
    certificate: FilePath | None = None
    """A PEM certificate chain, which turns TLS on."""
    private_key: FilePath | None = None
    """The certificate's PEM key, unless that is in the same file."""

    @property
    def bind(self) -> str:
        return "0.0.0.0" if self.allow else "127.0.0.1"

    @property
    def is_networked(self) -> bool:
        return not all(network.is_loopback for network in self.allow)

    def admits(self, address: str) -> bool:
        peer = ipaddress.ip_address(address)
        return peer.is_loopback or any(peer in network for network in self.allow)


class DicomSettings(PortSettings):
    """The DICOM listener."""

    ae_title: AeTitle = "DEJASCAN"
    """This node's AE title."""
    port: Port = 11112
    """The port for C-ECHO and C-STORE."""
    allow_ae_titles: list[AeTitle] = []
    """If any are named, only these calling AE titles may connect."""
    client_authority: FilePath | None = None
    """With TLS, senders must show a certificate signed by an authority in this PEM file."""
    quiet_seconds: float = Field(default=30, ge=0)
    """A series counts as complete once no new instance has come for this long."""

    @model_validator(mode="after")
    def _tls_is_on(self) -> Self:
        if self.client_authority and not self.certificate:
            raise ValueError(
                "client_authority needs a certificate, or nobody would be asked for one"
            )
        return self


class WebSettings(PortSettings):
    """The review pages, the API and STOW-RS."""

    port: Port = 8080
    """The port for the pages, the API, STOW-RS, `/health` and `/metrics`."""
    url: Url | None = None
    """The address at which reviewers reach the pages, for the links in reports. If you set
    `allow`, you need either this or a certificate."""
    stow_tokens: dict[str, Secret] = {}
    """The bearer tokens that may send by STOW-RS. Each token's name serves as its AE title."""
    proxy_user_header: str | None = None
    """The header in which a trusted proxy names the user, such as `X-Remote-User`."""
    trusted_proxies: list[IPvAnyNetwork] = []
    """The addresses of the proxies that may name the user in that header."""
    login_hours: float = Field(default=12, gt=0)
    """How long a login lasts."""

    @property
    def base(self) -> str:
        if self.url:
            return self.url.rstrip("/")
        host = socket.getfqdn() if self.is_networked else "localhost"
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _not_in_the_clear_by_oversight(self) -> Self:
        if self.is_networked and not (self.certificate or self.url):
            raise ValueError(
                "allow would send passwords and images over the network unencrypted. Set"
                " certificate, or set url to the address of the proxy that encrypts them"
            )
        return self


class CheckSettings(Section):
    """How scans are matched. A change also applies to the scans that were checked before."""

    every_seconds: float = Field(default=60, gt=0)
    """How often new fingerprints are checked against the index."""
    include_derived: bool = False
    """Also check localizers, and reformats of a series that is present."""
    encoder: FilePath | None = None
    """A file from `dejascan train`. Heads are then searched by that network, which knows only T1,
    and not by their fold patterns. If you change this, all scans are fingerprinted again."""
    least_cosine: float | None = Field(default=None, gt=0, le=1)
    """Two heads are compared if their embeddings are at least this alike. The default is 0.18, or
    the value that was stored with the encoder. If you change it, all scans are searched for again,
    and the pairs that were already verified stay."""
    least_score: float = Field(default=0, ge=0, le=1)
    """`same_person` pairs with a lower score are not flagged. At 0, every verified pair is
    flagged. A change takes effect at the next check, and no scan has to be compared again."""
    compare: list[list[str]] = []
    """Lists of the datasets that are compared with each other. If you give none, all are compared.
    A dataset is always compared with itself."""

    def compares(self, a: str, b: str) -> bool:
        return a == b or not self.compare or any({a, b} <= set(group) for group in self.compare)


class ReviewSettings(Section):
    """What follows a decision."""

    undo_seconds: float = Field(default=10, ge=0)
    """A decision's SR waits this long, so that a slip can be undone first."""
    organisation: str = Field(default="Not stated", min_length=1, max_length=64)
    """The verifying organisation that SRs name."""


class ComputeSettings(Section):
    """Where the work runs."""

    device: Annotated[Literal["auto", "cpu", "cuda"], _ANY_CASE] = "auto"
    """Where workers compute: `cpu`, `cuda`, or `auto` for a GPU if there is one. Each worker on a
    GPU needs 4 GiB on the card and 3 GiB on the machine. Those that do not fit use the CPU."""
    workers: int | None = Field(default=None, ge=1)
    """How many worker processes to run. By default there is one for each core, as long as each
    gets 1 GiB of memory."""
    scheduler: str | None = None
    """The address of a Dask scheduler, to work on a cluster instead. Needs the `dask` extra."""
    timeout_seconds: float = Field(default=600, gt=0)
    """A worker is ended if it takes longer than this over one series or comparison."""


class StorageSettings(Section):
    """The workspace."""

    database: Secret | None = None
    """A PostgreSQL URL, instead of SQLite in the workspace. Needs the `postgresql` extra, and an
    empty database for each workspace."""
    keep_nifti_days: float = Field(default=30, ge=0)
    """How long the NIfTI made from a DICOM series is kept. It is kept longer while a case
    on it is open."""
    keep_spool_days: float = Field(default=7, ge=0)
    """How long received DICOM is kept once it is read. What could not be read stays."""
    least_free_gb: float = Field(default=2, ge=0)
    """With less free disk than this, instances are refused as out of resources."""


class DatasetSettings(Section):
    """Which dataset each DICOM series belongs to. A change also applies to earlier series."""

    default: str = Field(default="pacs", min_length=1)
    """The dataset of DICOM that no mapping below names."""
    by_issuer: dict[str, str] = {}
    """The dataset for each IssuerOfPatientID. Issuers with the same dataset share their IDs."""
    by_ae_title: dict[str, str] = {}
    """The dataset for each calling AE title. It is used if `by_issuer` gives none."""
    by_institution: dict[str, str] = {}
    """The dataset for each InstitutionName. It is used if neither of the above gives one."""
    from_trial: bool = False
    """Take the dataset, subject and visit from ClinicalTrialSiteID, ClinicalTrialSubjectID and
    ClinicalTrialTimePointID, where a series has them."""


class DigestSettings(Section):
    """A message about new cases. It holds counts and case numbers, and no identifiers."""

    schedule: Cron = "0 7 * * *"
    """When it goes out, in cron syntax and local time."""
    webhook: Url | None = None
    """A URL to post it to as JSON."""
    email_to: list[str] = []
    """Addresses to mail it to."""
    email_from: str = "dejascan@localhost"
    """The sender of that mail."""
    smtp_host: str = "localhost"
    """The mail server."""
    smtp_port: Port = 25
    """The mail server's port."""
    smtp_username: str | None = None
    """If you set this, dejascan logs in to the mail server, over STARTTLS."""
    smtp_password: Secret | None = None
    """The password for the mail server."""


class WebhookSettings(Section):
    """A message for each upload's verdict, and for each case that opens or changes."""

    url: Url | None = None
    """Where to post them as JSON. A verdict holds the upload's dataset, subject and session."""
    token: Secret | None = None
    """A bearer token to send with them."""


class PacsSettings(Section):
    """A PACS or QA node, under a name of your choice."""

    dicomweb: Url | None = None
    """The root URL of its DICOMweb service. If you set it, it is used in place of `host`."""
    ae_title: AeTitle | None = None
    """Its AE title. This also tells which received series and rejection notes came from it."""
    host: str | None = None
    """Its host, for DICOM associations."""
    port: Port | None = None
    """Its DICOM port."""
    retrieve: Annotated[Literal["get", "move"], _ANY_CASE] = "get"
    """How sweeps fetch over DICOM associations: `get` for C-GET, `move` for C-MOVE."""
    username: str | None = None
    """The user name for HTTP basic authentication."""
    password: Secret | None = None
    """The password for HTTP basic authentication."""
    token: Secret | None = None
    """A bearer token. If you give it as `file:PATH`, it is read again for each request."""
    token_url: Url | None = None
    """Where to get and renew bearer tokens, by OAuth 2 client credentials."""
    client_id: str | None = None
    """The client that asks for those tokens."""
    client_secret: Secret | None = None
    """That client's secret."""
    scope: str | None = None
    """The scope to ask for, such as `https://dicom.healthcareapis.azure.com/.default`."""
    tls: bool = False
    """Use TLS for DICOM associations."""
    authority: FilePath | None = None
    """A PEM file of the authorities to trust for it, instead of the usual ones."""
    client_certificate: FilePath | None = None
    """A PEM file with the certificate and key by which dejascan identifies itself to it."""
    timeout_seconds: float = Field(default=60, gt=0)
    """How long dejascan waits for it to answer."""
    reports: Annotated[bool | Literal["confirmed"], _ANY_CASE] = False
    """With `true`, SRs go here as cases arise. With `"confirmed"`, they go only after a Yes. An SR
    cannot be recalled, so choose `"confirmed"` for a PACS that clinicians read."""
    name_other_records: bool = False
    """Put the other patient's ID into SRs. This can re-identify a research subject."""
    daily_cap: int = Field(default=200, ge=0)
    """The most SRs that go here in 24 hours. Withdrawals are never held back."""
    sweep: Cron | None = None
    """When to sweep it, in cron syntax and local time."""
    baseline: bool = True
    """SRs for cases within the first sweep wait for `dejascan release`."""
    modalities: list[str] = ["MR", "CT"]
    """The modalities that sweeps fetch."""
    since: date | None = None
    """Sweeps leave out studies before this date."""
    until: date | None = None
    """Sweeps leave out studies after this date."""
    descriptions: list[str] = []
    """If any are given, sweeps fetch only series whose description matches, as with `*t1*`."""
    skip_descriptions: list[str] = []
    """Sweeps leave out series whose description matches."""
    hours: Hours | None = None
    """The time of day to which sweeps keep, such as `20:00-06:00`."""
    megabytes_per_second: float = Field(default=20, gt=0)
    """The most that sweeps fetch."""
    series_seconds: float = Field(default=1800, gt=0)
    """A sweep gives up on a series after this long, and goes on with the next."""

    def filter_against(self, modality: str, description: str) -> str:
        """The name of the setting by which sweeps leave such a series out, if any."""

        def matches(patterns: list[str]) -> bool:
            return any(fnmatchcase(description.lower(), pattern.lower()) for pattern in patterns)

        if modality and modality.upper() not in map(str.upper, self.modalities):
            return "modalities"
        if self.descriptions and not matches(self.descriptions):
            return "descriptions"
        return "skip_descriptions" if matches(self.skip_descriptions) else ""

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not (self.dicomweb or (self.ae_title and self.host and self.port)):
            raise ValueError("needs dicomweb, or all of ae_title, host and port")
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        if not bool(self.token_url) == bool(self.client_id) == bool(self.client_secret):
            raise ValueError("token_url, client_id and client_secret go together")
        return self


class FolderSettings(Section):
    """A folder or manifest that is audited on a schedule, under a name of your choice."""

    path: Path
    """The folder, archive or manifest to audit."""
    sweep: Cron | None = None
    """When to sweep it, in cron syntax and local time."""
    include: list[str] = []
    """If you give any patterns, only the paths that match one are taken."""
    exclude: list[str] = []
    """The paths that match one of these patterns are left out."""
    pattern: str = ""
    """Where the names stand in a path, as in `{dataset}/{subject}/{session}`."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DEJASCAN_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    dicom: DicomSettings = DicomSettings()
    web: WebSettings = WebSettings()
    check: CheckSettings = CheckSettings()
    review: ReviewSettings = ReviewSettings()
    compute: ComputeSettings = ComputeSettings()
    storage: StorageSettings = StorageSettings()
    datasets: DatasetSettings = DatasetSettings()
    digest: DigestSettings = DigestSettings()
    webhook: WebhookSettings = WebhookSettings()
    pacs: dict[str, PacsSettings] = {}
    folder: dict[str, FolderSettings] = {}

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
        """Lets the environment override the file."""
        return sources["env_settings"], sources["init_settings"]

    @model_validator(mode="after")
    def _one_dataset_by_any_route(self) -> Self:
        for name, pacs in self.pacs.items():
            if self.datasets.by_ae_title and pacs.sweep and not pacs.ae_title:
                raise ValueError(
                    f"pacs.{name} needs an ae_title, as datasets are mapped by AE title"
                )
        return self
