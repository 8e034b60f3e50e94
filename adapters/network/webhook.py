"""Posts JSON to a webhook."""

import requests

TIMEOUT_SECONDS = 10


class WebhookError(OSError):
    """Says what went wrong without the URL, which is often a webhook's secret."""


def post_json(url: str, body: object, token: str | None = None) -> None:
    """A redirect counts as a failure, as following it would drop the body or give it away."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        reply = requests.post(
            url, json=body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False
        )
    except OSError as error:
        raise WebhookError(type(error).__name__) from error
    if reply.status_code >= 300:
        raise WebhookError(f"HTTP {reply.status_code}")
