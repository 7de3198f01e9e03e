"""The routes under /v1/jobs."""

from __future__ import annotations

import asyncio

from fastapi import APIRouter, HTTPException, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from crossplace.kernels.errors import unknown
from crossplace.service.api.dependencies import Body, Filter, JobId, Service, Wait
from crossplace.service.api.problems import Problem
from crossplace.service.listings import JobPage
from crossplace.service.report import Report
from crossplace.service.scheduler import Scheduler

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses={404: {"model": Problem}, 422: {"model": Problem}})

_JOB = {"required": True, "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Job"}}}}


def stored_report(service: Scheduler, job_id: str) -> Report:
    if report := service.store.report(job_id):
        return report
    raise HTTPException(404, f"no job has the id {job_id[:80]!r}.")


async def _report_after(service: Scheduler, job_id: str, wait: float) -> Report:
    """The wait is on the event loop, so any number of clients can wait without taking a thread."""
    if wait and (ending := service.ending(job_id)):
        await asyncio.wait([asyncio.wrap_future(ending)], timeout=wait)
    return await run_in_threadpool(stored_report, service, job_id)


@router.post(
    "",
    status_code=202,
    responses={200: {"model": Report, "description": "The job ended within `wait`."}},
    openapi_extra={"requestBody": _JOB},
)
async def post_job(body: Body, service: Service, response: Response, wait: Wait = 0) -> Report:
    """Check an op or a program. The job is stored before it is acknowledged."""
    report = await run_in_threadpool(service.submit, body)
    response.headers["Location"] = f"{router.prefix}/{report.id}"
    if wait:
        report = await _report_after(service, report.id, wait)
    if report.state in ("done", "cancelled"):
        response.status_code = 200
    return report


@router.get("")
def list_jobs(wanted: Filter, service: Service) -> JobPage:
    """Newest first."""
    return service.store.page(wanted)


@router.get("/{job_id}")
async def get_job(job_id: JobId, service: Service, wait: Wait = 0) -> Report:
    return await _report_after(service, job_id, wait)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: JobId, service: Service) -> Report:
    """A job that has already ended stays as it is."""
    service.cancel(job_id)
    return stored_report(service, job_id)


@router.get("/{job_id}/request")
def get_request(job_id: JobId, service: Service) -> Response:
    """The job as it was posted."""
    stored_report(service, job_id)
    return Response(service.store.request(job_id), media_type="application/json")


@router.get("/{job_id}/tensors")
def list_tensors(job_id: JobId, service: Service) -> dict[str, list[str]]:
    """The names of the stored tensors, by place."""
    stored_report(service, job_id)
    names: dict[str, list[str]] = {}
    for place, name in service.store.tensor_files(job_id):
        names.setdefault(place, []).append(name)
    return names


@router.get(
    "/{job_id}/tensors/{place}/{tensor:path}",
    response_class=FileResponse,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def get_tensor(job_id: JobId, place: str, tensor: str, service: Service) -> FileResponse:
    """A `.npy` file. `reference` also holds the inputs and cotangents, and `budget` each element's budget."""
    # Joined, because either name may hold a slash.
    files = {"/".join(key): path for key, path in service.store.tensor_files(job_id).items()}
    key = f"{place}/{tensor}"
    if key not in files:
        state = stored_report(service, job_id).state
        why = unknown("", "stored tensor", key, files).message if state == "done" else f"the job is {state}."
        raise HTTPException(404, why)
    if not files[key].exists():
        raise HTTPException(404, "the tensor's file is no longer in the service's data folder.")
    return FileResponse(files[key], media_type="application/octet-stream", filename=f"{key.replace('/', '-')}.npy")
