"""The files of a job: its tensors, and a test that reproduces one of its results."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import IO, Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse, StreamingResponse

from crossplace.kernels.errors import unknown
from crossplace.kernels.fusion.schedule import likely_to_recur
from crossplace.kernels.graph import Array
from crossplace.service.api import runs
from crossplace.service.api.dependencies import RunId, Service
from crossplace.service.check.one_case import Tensors, reference_tensors
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.reporting.cells import severity_and_ratio
from crossplace.service.reporting.pytest_file import pytest_file
from crossplace.service.scheduling.records import plan_posted_job
from crossplace.service.scheduling.scheduler import Scheduler
from crossplace.service.scheduling.tasks import keeps_no_tensors
from crossplace.service.schemas.tensors import npy_bytes
from crossplace.service.store.blobs import StoredTensor
from crossplace.workers.place import Outcome

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["jobs"], responses=runs.PROBLEMS)

_BYTES = "application/octet-stream"
_NOT_KEPT = ' A large job that passes keeps nothing that a place computed, unless it has "keep_tensors": true.'


def _file_of(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


@router.get("/tensors")
def list_tensors(job_id: RunId, service: Service) -> dict[str, list[str]]:
    """The names of the tensors that can be had, by place."""
    runs.must_exist(service, "job", job_id)
    names: dict[str, list[str]] = {}
    files = service.store.jobs.tensor_files(job_id)
    for place, name in files or _recomputable(service, job_id):
        names.setdefault(place, []).append(name)
    return names


@router.get("/tensors/{place}/{tensor:path}", **_file_of(_BYTES))
def get_tensor(job_id: RunId, place: str, tensor: str, service: Service) -> Response:
    """A `.npy` file. `reference` also holds the inputs and cotangents, and `budget` each element's budget."""
    # Joined, because either name may hold a slash.
    files = {"/".join(key): source for key, source in _files(service, job_id).items()}
    key = f"{place}/{tensor}"
    if key not in files:
        was_kept = all(isinstance(source, StoredTensor) for source in files.values())
        raise HTTPException(404, unknown("", "stored tensor", key, files).message + _NOT_KEPT * (not was_kept))
    source, name = files[key], f"{key.replace('/', '-')}.npy"
    if isinstance(source, StoredTensor) and source.start is None:
        return FileResponse(_present(source).path, media_type=_BYTES, filename=name)
    return Response(_content(source), media_type=_BYTES, headers=_attachment(name))


@router.get("/tensors.npz", **_file_of(_BYTES))
def get_all_tensors(job_id: RunId, service: Service) -> Response:
    """Every stored tensor, under the key `place/tensor`."""
    files = _files(service, job_id)
    packed = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for key, source in files.items():
            name = "/".join(map(_path_part, key)) + ".npy"
            if isinstance(source, StoredTensor) and source.start is None:
                archive.write(_present(source).path, name)
            else:
                archive.writestr(name, _content(source))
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
    argument_of = service.executor.argument_of
    source = pytest_file(plan, result, argument_of(result.place), argument_of, service.limits)
    return Response(source, media_type="text/x-python", headers=_attachment(f"test_{job_id}.py"))


def _files(service: Scheduler, job_id: str) -> Mapping[tuple[str, str], StoredTensor | Callable[[], Array]]:
    if files := service.store.jobs.tensor_files(job_id) or _recomputable(service, job_id):
        return files
    raise HTTPException(404, f"the job is {runs.stored_job(service, job_id).state}, and has no tensors.")


def _recomputable(service: Scheduler, job_id: str) -> dict[tuple[str, str], Callable[[], Array]]:
    """Of a large job that passed, all that its request gives again: everything but what the places computed."""
    report = runs.stored_job(service, job_id)
    if report.verdict != "pass" or (body := service.store.runs.request(job_id)) is None:
        return {}
    plan = plan_posted_job(body, service.executor, stored=True)
    if not keeps_no_tensors(plan, report):
        return {}
    given = {place: Outcome({name: x.array() for name, x in each.items()}) for place, each in plan.recorded.items()}
    names = {place: list(each.tensors) for place, each in given.items()}
    names |= {"reference": [*plan.case.tensors, *plan.case.traced.results], "budget": list(plan.case.traced.results)}

    @cache
    @likely_to_recur()  # as when it was judged, so that the last bits are the same
    def tensors() -> Tensors:
        return {place: each.tensors for place, each in given.items()} | reference_tensors(Oracle(plan.case))

    def one(place: str, name: str) -> Array:
        return tensors()[place][name]

    return {(place, name): partial(one, place, name) for place in names for name in names[place]}


def _content(source: StoredTensor | Callable[[], Array]) -> bytes:
    return _present(source).read() if isinstance(source, StoredTensor) else npy_bytes(source())


def _present(tensor: StoredTensor) -> StoredTensor:
    if not tensor.path.exists():
        raise HTTPException(404, "the tensor's file is no longer in the service's data folder: it was pruned.")
    return tensor


def _path_part(name: str) -> str:
    """A user's name, such as `../a`, must not lead out of the folder that the archive is unpacked in."""
    return quote(name, safe="@: ").replace(".", "%2E")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


def _attachment(name: str) -> dict[str, str]:
    field = f'filename="{name}"' if quote(name) == name else f"filename*=utf-8''{quote(name)}"
    return {"Content-Disposition": f"attachment; {field}"}
