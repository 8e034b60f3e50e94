"""Bearer tokens that outlast their hour."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import requests

from ..errors import PacsError

EARLY = 0.9  # the share of its life after which a token is renewed


@dataclass
class Bearer(requests.auth.AuthBase):
    """Asks for the token with each request. `again` says that the last one was refused."""

    token: Callable[[bool], str]
    again: bool = False

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token(self.again)}"
        self.again = False
        return request


@dataclass
class ClientCredentials:
    """OAuth 2's client credentials grant (RFC 6749, 4.4)."""

    url: str
    form: Callable[[], Mapping[str, str | None]]  # client_id, client_secret and scope
    session: requests.Session
    timeout: float
    _token: str = ""
    _until: float = 0

    def __call__(self, again: bool) -> str:
        if again or time.monotonic() >= self._until:
            form = {"grant_type": "client_credentials", **self.form()}
            reply = self.session.post(self.url, form, timeout=self.timeout, allow_redirects=False)
            if reply.status_code != 200:
                raise PacsError(
                    f"token_url answered HTTP {reply.status_code}: check the client and its secret"
                )
            granted = reply.json()
            self._token = granted["access_token"]
            self._until = time.monotonic() + EARLY * float(granted.get("expires_in", 3600))
        return self._token
