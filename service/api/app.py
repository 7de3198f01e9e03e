"""The web application."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from crossplace.service.api import about, jobs
from crossplace.service.api.problems import answer_problems
from crossplace.service.dashboard import pages
from crossplace.service.job import Job
from crossplace.service.scheduler import Scheduler


def create_app(scheduler: Scheduler) -> FastAPI:
    """The app resumes the scheduler when it starts, and closes it, its pool and its store when it stops."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(scheduler.store), scheduler.pool, closing(scheduler):
            scheduler.resume()
            yield

    app = FastAPIOffline(
        title="crossplace",
        summary="Cross-device consistency testing for deep-learning operators",
        version=version("crossplace"),
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # the default sends the schema's address to swagger.io
    )
    app.state.scheduler = scheduler
    for router in (jobs.router, about.router, pages.router):
        app.include_router(router)
    app.mount("/static", pages.static_files)
    answer_problems(app)
    _document_job(app)
    return app


def _document_job(app: FastAPI) -> None:
    """The route reads its body raw, so FastAPI does not find the job's schema by itself."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document, job = generate(), Job.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"].update(job.pop("$defs"), Job=job)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
