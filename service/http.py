"""What the client and a lab's hosts have in common when they ask the service."""

from __future__ import annotations

import re

import httpx

from crossplace.kernels.errors import Refused


def authorization(token: str | None) -> dict[str, str]:
    """Checked here, because the HTTP library's own complaint would quote the token."""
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
