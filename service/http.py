"""What the client and a lab's hosts share when they make requests to the service."""

from __future__ import annotations

import re

import httpx

from crossplace.kernels.errors import Refused


def authorization(token: str | None) -> dict[str, str]:
    """The token is checked here, because the HTTP library's own error would quote it."""
    if not token:
        return {}
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise Refused("token", "is not one that `crossplace token create` printed: it has spaces or odd characters.")
    return {"Authorization": f"Bearer {token.strip()}"}


def error_message(response: httpx.Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, LookupError, TypeError):
        return response.text[:500]
