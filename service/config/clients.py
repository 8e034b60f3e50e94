"""From settings to TLS contexts and PACS clients."""

import ssl
from pathlib import Path

import requests

from dejascan.adapters.errors import UserError
from dejascan.adapters.network.dicomweb_client import WebPacs
from dejascan.adapters.network.dimse_client import DimsePacs
from dejascan.adapters.network.pacs import Pacs
from dejascan.adapters.network.tokens import Bearer, ClientCredentials

from .settings import DicomSettings, PacsSettings, PortSettings, Settings


def connect(settings: Settings, name: str, scratch: Path | None = None) -> Pacs:
    """`scratch` is where large instances lie while they arrive."""
    pacs = settings.pacs[name]
    if pacs.dicomweb:
        session = _session(pacs)
        if pacs.username and pacs.password:
            login = pacs.username.encode(), pacs.password.get_secret_value().encode()
            session.auth = requests.auth.HTTPBasicAuth(*login)
        if token := pacs.token:
            session.auth = Bearer(lambda _: token.get_secret_value())
        if pacs.token_url and (secret := pacs.client_secret):
            client = {"client_id": pacs.client_id, "scope": pacs.scope}
            session.auth = Bearer(
                ClientCredentials(
                    pacs.token_url,
                    lambda: client | {"client_secret": secret.get_secret_value()},
                    _session(pacs),
                    pacs.timeout_seconds,
                )
            )
        return WebPacs(pacs.dicomweb, session, pacs.timeout_seconds, scratch)
    tls = None
    try:
        if pacs.tls:
            tls = ssl.create_default_context(cafile=pacs.authority)
            if pacs.client_certificate:
                tls.load_cert_chain(pacs.client_certificate)
    except OSError as error:
        raise UserError(f"The certificates of pacs.{name} cannot be loaded: {error}.") from error
    assert pacs.host and pacs.port and pacs.ae_title
    own_title, move = settings.dicom.ae_title, pacs.retrieve == "move"
    return DimsePacs(
        pacs.host, pacs.port, pacs.ae_title, own_title, pacs.timeout_seconds, tls, move
    )


def _session(pacs: PacsSettings) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # patients' images go by no proxy that the shell happens to name
    session.verify = str(pacs.authority) if pacs.authority else True
    session.cert = str(pacs.client_certificate) if pacs.client_certificate else None
    return session


def server_tls(port: PortSettings) -> ssl.SSLContext | None:
    if not port.certificate:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(port.certificate, port.private_key)
        if isinstance(port, DicomSettings) and port.client_authority:
            context.load_verify_locations(port.client_authority)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise UserError(f"{port.certificate} and its key cannot be loaded: {error}.") from error
    return context
