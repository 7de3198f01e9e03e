"""The middleware checks access, then logs and counts each request."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crossplace.service import metrics
from crossplace.service.api.auth import Access
from crossplace.service.store.database import OUTAGES
from crossplace.service.web.errors import not_served, unavailable

log = logging.getLogger(__name__)

_ROUTINE = ("/lab/", "/healthz", "/metrics", "/static/")


@dataclass(frozen=True)
class RequestMiddleware:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started, status = Request(scope), time.monotonic(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (await self._answerer(request))(scope, receive, noting_status)
        finally:
            _note(request, status, time.monotonic() - started)

    async def _answerer(self, request: Request) -> ASGIApp:
        try:
            await self.access.check(request)
        except HTTPException as refusal:
            return await not_served(request, refusal)
        except OUTAGES as error:
            return await unavailable(request, error)
        return self.app


def _note(request: Request, status: int, seconds: float) -> None:
    path, route = request.scope["path"], request.scope.get("route")
    metrics.REQUESTS.labels(getattr(route, "name", None) or "other", status).inc()
    fields = {"method": request.method, "path": path[:300], "status": status, "seconds": round(seconds, 4)}
    if token := getattr(request.state, "token", None):
        fields["token"] = token.name
    routine = path.startswith(_ROUTINE) and status not in (401, 403) and status < 500
    log.log(logging.DEBUG if routine else logging.INFO, "request", extra=fields)
