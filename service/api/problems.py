"""Every error is answered in one shape, or as a page to a browser."""

from __future__ import annotations

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from crossplace.kernels.errors import Refused, unknown
from crossplace.service.dashboard.matrix import MatrixFilter
from crossplace.service.dashboard.rendering import page
from crossplace.service.listings import RunFilter


class Problem(BaseModel):
    field: str = Field(description="The dotted path of the field at fault; empty for the request as a whole.")
    message: str = Field(description="The cause and the fix.")


def _answer(to: Request, status: int, field: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    if "text/html" in to.headers.get("accept", "") and not to.url.path.startswith("/v1/"):
        return page(to, "problem.html", status=status, field=field, message=message)
    return JSONResponse(Problem(field=field, message=message).model_dump(), status, headers)


def answer_problems(app: FastAPI) -> None:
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

    @app.exception_handler(HTTPException)
    async def not_served(request: Request, error: HTTPException) -> Response:
        return _answer(request, error.status_code, "", error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, error: ClientDisconnect) -> Response:
        return _answer(request, 400, "", "the request was cut short.")
