"""The files of a job: its tensors, and a test that reproduces one of its results."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse, StreamingResponse

from crossplace.kernels.errors import unknown
from crossplace.service.api import runs
from crossplace.service.api.dependencies import RunId, Service
from crossplace.service.reporting.cells import severity_and_ratio
from crossplace.service.reporting.pytest_file import pytest_file
from crossplace.service.scheduling.records import plan_posted_job
from crossplace.service.scheduling.scheduler import Scheduler

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["jobs"], responses=runs.PROBLEMS)

_BYTES = "application/octet-stream"


def _file_of(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


@router.get("/tensors")
def list_tensors(job_id: RunId, service: Service) -> dict[str, list[str]]:
    """The names of the stored tensors, by place."""
    runs.must_exist(service, "job", job_id)
    names: dict[str, list[str]] = {}
    for place, name in service.store.jobs.tensor_files(job_id):
        names.setdefault(place, []).append(name)
    return names


@router.get("/tensors/{place}/{tensor:path}", **_file_of(_BYTES))
def get_tensor(job_id: RunId, place: str, tensor: str, service: Service) -> Response:
    """A `.npy` file. `reference` also holds the inputs and cotangents, and `budget` each element's budget."""
    # Joined, because either name may hold a slash.
    files = {"/".join(key): path for key, path in _files(service, job_id).items()}
    key = f"{place}/{tensor}"
    if key not in files:
        raise HTTPException(404, unknown("", "stored tensor", key, files).message)
    return FileResponse(_present(files[key]), media_type=_BYTES, filename=f"{key.replace('/', '-')}.npy")


@router.get("/tensors.npz", **_file_of(_BYTES))
def get_all_tensors(job_id: RunId, service: Service) -> Response:
    """Every stored tensor, under the key `place/tensor`."""
    files = {key: _present(path) for key, path in _files(service, job_id).items()}
    packed = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for key, path in files.items():
            archive.write(path, "/".join(map(_path_part, key)) + ".npy")
    return StreamingResponse(_chunks(packed), media_type=_BYTES, headers=_attachment(f"tensors_{job_id}.npz"))


@router.get("/pytest", **_file_of("text/x-python"))
def get_pytest(job_id: RunId, service: Service, place: str | None = None, tensor: str | None = None) -> Response:
    """A standalone test of the worst result, or of the worst on `place` and for `tensor`."""
    report = runs.stored_job(service, job_id)
    results = [r for r in report.results if r.tensor and place in (None, r.place) and tensor in (None, r.tensor)]
    if not results:
        raise HTTPException(404, f"the job has no such result. It is {report.state}.")
    body = runs.stored_request(service, "job", job_id)
    result, plan = max(results, key=severity_and_ratio), plan_posted_job(body, service.executor, stored=True)
    source = pytest_file(plan, result, service.executor.argument_of(result.place))
    return Response(source, media_type="text/x-python", headers=_attachment(f"test_{job_id}.py"))


def _files(service: Scheduler, job_id: str) -> dict[tuple[str, str], Path]:
    files = service.store.jobs.tensor_files(job_id)
    if not files:
        raise HTTPException(404, f"the job is {runs.stored_job(service, job_id).state}, and has no tensors.")
    return files


def _present(path: Path) -> Path:
    if not path.exists():
        raise HTTPException(404, "the tensor's file is no longer in the service's data folder: it was pruned.")
    return path


def _path_part(name: str) -> str:
    """A user's name, such as `../a`, must not lead out of the folder that the archive is unpacked in."""
    return quote(name, safe="@: ").replace(".", "%2E")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
