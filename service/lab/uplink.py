"""A host's requests to the service."""

from __future__ import annotations

import secrets
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from crossplace.kernels.errors import Refused
from crossplace.service.check.runner import Cancelled
from crossplace.service.http import authorization, error_message
from crossplace.service.lab.parcels import Bundle

_PAUSE = 0.5  # seconds before another try
_PASSING = (502, 503, 504)


class Unreachable(Exception):
    """For now."""


class ServiceFault(Exception):
    """The same request would only fail again."""


class Uplink:
    """With no `address`, it follows the one that the service leaves at the broker."""

    def __init__(self, address: str | None, token: str | None, *, use_proxies: bool = True) -> None:
        self.address, self.follows_broker = address, address is None
        self.path = "hosts/" + quote(f"{socket.gethostname()}-{secrets.token_hex(4)}", safe="")
        self._http = httpx.Client(
            headers=authorization(token),
            # Each call holds a connection while it waits, and none may keep a heartbeat waiting.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=3),
            trust_env=use_proxies,
        )

    def request(self, method: str, path: str, content: BaseModel | Bundle | None = None, timeout: float = 120) -> bytes:
        if self.address is None:
            raise Unreachable("no service has left its address at this broker")
        body: str | Iterable[bytes] | None = content.model_dump_json() if isinstance(content, BaseModel) else content
        url = f"{self.address.rstrip('/')}/lab/{path}"
        try:
            answer = self._http.request(method, url, content=body, timeout=httpx.Timeout(timeout, connect=5))
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise Refused("--server", f"{self.address!r} is not a URL: {error}") from None
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach {self.address}: {error!r}") from None
        if answer.status_code == 410:
            raise Cancelled
        if answer.is_success:
            return answer.content
        said = f"{self.address} answered {answer.status_code}: {error_message(answer)}"
        if answer.is_server_error:
            raise (Unreachable if answer.status_code in _PASSING else ServiceFault)(said)
        raise Refused("", said)


@dataclass(frozen=True)
class Errand:
    """The requests of one task. Each may be repeated, and is, until the service answers or the task is dropped."""

    uplink: Uplink
    task_id: str
    dropped: Callable[[], bool]

    def tell(self, what: str = "", content: BaseModel | None = None) -> None:
        self.insist("PUT", f"{self.uplink.path}/tasks/{self.task_id}{what}", content)

    def put(self, digest: str, bundle: Bundle) -> None:
        self.insist("PUT", f"bundles/{digest}", bundle)

    def get(self, digest: str) -> bytearray:
        return bytearray(self.insist("GET", f"bundles/{digest}"))

    def insist(self, method: str, path: str, content: BaseModel | Bundle | None = None) -> bytes:
        while not self.dropped():
            try:
                return self.uplink.request(method, path, content)
            except Unreachable:
                time.sleep(_PAUSE)
        raise Cancelled
