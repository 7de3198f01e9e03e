"""Every error is answered in one shape, or as a page to a browser."""

from __future__ import annotations

import errno
import logging
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from crossplace.kernels.errors import Refused, unknown
from crossplace.service.dashboard.matrix import MatrixFilter
from crossplace.service.dashboard.rendering import page
from crossplace.service.scheduling.scheduler import QueueFull
from crossplace.service.schemas.listings import RunFilter
from crossplace.service.schemas.problem import Problem
from crossplace.service.store.database import OUTAGES, cause_of, is_full
from crossplace.service.store.disk import DiskFull

log = logging.getLogger(__name__)

_LATER = {"Retry-After": "5"}


def _answer(to: Request, status: int, field: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    if "text/html" not in to.headers.get("accept", "") or to.scope["path"].startswith("/v1/"):
        return JSONResponse(Problem(field=field, message=message).model_dump(), status, headers)
    if status == 401:
        answer = page(to, "sign_in.html", status=status, then=_address(to) if to.method == "GET" else "/")
    else:
        answer = page(to, "problem.html", status=status, field=field, message=message)
    answer.headers.update(headers or {})
    return answer


def _address(request: Request) -> str:
    return f"{request.url.path}?{request.url.query}".removesuffix("?")


async def not_served(request: Request, error: HTTPException) -> Response:
    return _answer(request, error.status_code, "", error.detail, error.headers)


async def unavailable(request: Request, error: Exception) -> Response:
    """The cause is logged, not answered: it can name the database's host and user."""
    log.warning("the database failed", extra={"cause": cause_of(error)})
    if is_full(error):
        return _answer(request, 507, "", "the database's disk is full. Make room there, and try again.")
    return _answer(request, 503, "", "the database is unavailable; the service's log says why. Try again.", _LATER)


def answer_problems(app: FastAPI) -> None:
    app.exception_handler(HTTPException)(not_served)
    for outage in OUTAGES:
        app.exception_handler(outage)(unavailable)

    @app.exception_handler(Refused)
    async def refused(request: Request, error: Refused) -> Response:
        return _answer(request, 422, error.field, error.message)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        name = str(problem["loc"][1])
        if problem["type"] == "extra_forbidden":
            known = (MatrixFilter if request.url.path == "/" else RunFilter).model_fields
            return _answer(request, 422, name, unknown(name, "filter", name, known).message)
        return _answer(request, 422, name, f"{problem['msg']}.")

    @app.exception_handler(QueueFull)
    async def queue_full(request: Request, error: QueueFull) -> Response:
        return _answer(request, 429, "", str(error), _LATER)

    @app.exception_handler(OSError)
    async def disk_full(request: Request, error: OSError) -> Response:
        if isinstance(error, DiskFull):
            return _answer(request, 507, "", str(error))
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _answer(request, 507, "", "the service's disk is full. Run crossplace prune there, or make room.")
        raise error

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, error: ClientDisconnect) -> Response:
        return _answer(request, 400, "", "the request was cut short.")
