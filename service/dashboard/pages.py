"""The list of jobs, and one job's results by place."""

from __future__ import annotations

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from crossplace.service import wording
from crossplace.service.api.dependencies import Filter, JobId, Service
from crossplace.service.api.jobs import stored_report

_HERE = Path(__file__).parent
_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; frame-ancestors 'none'"}

router = APIRouter(include_in_schema=False)
static_files = StaticFiles(directory=_HERE / "static")
templates = Environment(loader=FileSystemLoader(_HERE / "templates"), autoescape=True, undefined=StrictUndefined)
templates.filters.update(figure=wording.figure, notes=wording.notes)


def _page(template: str, **values: object) -> HTMLResponse:
    return HTMLResponse(templates.get_template(template).render(values), headers=_POLICY)


@router.get("/")
def jobs_page(request: Request, wanted: Filter, service: Service) -> HTMLResponse:
    page = service.store.page(wanted)
    older = page.next_cursor and request.url.include_query_params(cursor=page.next_cursor).query
    live = any(job.state in ("queued", "running") for job in page.jobs)
    return _page("jobs.html", jobs=page.jobs, older=older, live=live, base_url=request.base_url)


@router.get("/jobs/{job_id}")
def job_page(job_id: JobId, service: Service) -> HTMLResponse:
    job = stored_report(service, job_id)
    return _page("job.html", job=job, live=job.state in ("queued", "running"))
