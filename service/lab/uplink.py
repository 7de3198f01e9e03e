"""A worker's requests to the service."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx
from kombu.utils.functional import retry_over_time

from crossplace.kernels.errors import Refused
from crossplace.service.check.runner import Cancelled
from crossplace.service.config import Limits
from crossplace.service.http import authorization, error_message
from crossplace.service.lab.messages import RELEASE, Answer, Call, Introduction, Offer, Reply
from crossplace.service.schemas.packing import Message, pack, unpack


class Unreachable(Exception):
    """For now."""


class TurnedAway(Refused):
    """The service takes nothing from this worker."""


class Uplink:
    """With no `address`, it uses the one in the service's invitation. An ended task's requests raise Cancelled."""

    def __init__(self, address: str | None, token: str | None) -> None:
        self.address, self.follows_invitations = address, address is None
        self.name = f"{secrets.token_hex(4)}@{socket.gethostname()}"
        # Each call holds a connection while it waits.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=3)
        self._http = httpx.Client(headers=authorization(token), limits=limits)

    def introduce(self, offers: list[Offer]) -> Limits:
        body = Introduction(version=RELEASE, offers=offers).model_dump_json()
        return Limits.model_validate_json(self._request("PUT", "", body, timeout=10).content)

    def start(self, task_id: str, kind: type[Message]) -> Message:
        return unpack(kind, bytearray(self._request("POST", f"/tasks/{task_id}").content))

    def report_progress(self, task_id: str, so_far: Answer) -> None:
        self._request("PUT", f"/tasks/{task_id}/progress", pack(so_far), timeout=5)

    def answer(self, task_id: str, cancelled: Callable[[], bool], answer: Answer) -> None:
        _patiently(lambda: self._request("PUT", f"/tasks/{task_id}/answer", pack(answer)), cancelled)

    def call(self, task_id: str, cancelled: Callable[[], bool], call: Call) -> Reply:
        """204 says that the reply was sent before, and so lost on the way. The call is then made again."""
        response = None
        while response is None or response.status_code != 200:
            if cancelled():
                raise Cancelled
            if response is None or response.status_code == 204:
                response = _patiently(lambda: self._request("POST", f"/tasks/{task_id}/calls", pack(call)), cancelled)
            else:
                response = _patiently(partial(self._request, "GET", f"/{response.headers['Location']}"), cancelled)
        return unpack(Reply, bytearray(response.content))

    def _request(
        self, method: str, path: str, body: str | Iterator[bytes] | None = None, timeout: float = 60
    ) -> httpx.Response:
        if self.address is None:
            raise Unreachable(f"no service has been heard from through this broker. It must run crossplace {RELEASE}")
        url = f"{self.address.rstrip('/')}/lab/hosts/{quote(self.name, safe='')}{path}"
        try:
            response = self._http.request(method, url, content=body, timeout=httpx.Timeout(timeout, connect=5))
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise TurnedAway("--server", f"{self.address!r} is not a URL: {error}") from None
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach {self.address}: {error!r}") from None
        if response.is_success:
            return response
        status = response.status_code
        said = f"{self.address} answered {status}: {error_message(response)}"
        if status == 410:
            raise Cancelled
        if status in (502, 503, 504):
            raise Unreachable(said)
        raise (TurnedAway if status in (401, 403, 404, 409) else Refused)("", said)


def _patiently(request: Callable[[], httpx.Response], cancelled: Callable[[], bool]) -> httpx.Response:
    """Repeating the whole task would throw its work away."""

    def give_up_if_cancelled() -> None:
        if cancelled():
            raise Cancelled

    waits: dict[str, Any] = {"interval_start": 1, "interval_step": 1, "interval_max": 10}
    response: httpx.Response = retry_over_time(request, (Unreachable,), callback=give_up_if_cancelled, **waits)
    return response
