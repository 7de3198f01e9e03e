"""The routes that hosts use. 410 tells one to drop the task."""

from __future__ import annotations

import asyncio
from importlib.metadata import version
from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import BaseModel, ValidationError

from crossplace.kernels.errors import Refused
from crossplace.service.api.dependencies import read_body
from crossplace.service.lab.hub import Hub
from crossplace.service.lab.messages import Call, Echo, Heartbeat
from crossplace.service.lab.parcels import DIGEST, Parcel
from crossplace.service.schemas.sweep import SweepReport

Model = TypeVar("Model", bound=BaseModel)
Digest = Annotated[str, Path(pattern=DIGEST)]

_MESSAGE_BYTES = 2**28
_POLL_SECONDS = 20
_BEATS_PER_TIMEOUT = 5


async def _read(request: Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await read_body(request, _MESSAGE_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refused(".".join(map(str, problem["loc"])), f"{problem['msg']}.") from None


def _not_yours() -> HTTPException:
    return HTTPException(410, "the task has ended, or is another host's.")


def lab_routes(hub: Hub) -> APIRouter:
    router, dispatch, ours = APIRouter(prefix="/lab"), hub.dispatch, version("crossplace")

    @router.put("/hosts/{host}")
    async def heartbeat(host: str, request: Request) -> Echo:
        beat = await _read(request, Heartbeat)
        if beat.version != ours:
            raise HTTPException(409, f"the service runs crossplace {ours}, and this host {beat.version[:40]}.")
        if beat.leaving:
            dispatch.release(host)
        drop = dispatch.renew(host, beat.tasks)
        await run_in_threadpool(hub.roster.hear, host, beat)
        return Echo(drop=drop, period=min(hub.limits.host_timeout, hub.limits.host_wait) / _BEATS_PER_TIMEOUT)

    @router.put("/hosts/{host}/tasks/{task_id}")
    async def claim(host: str, task_id: str) -> None:
        if not dispatch.claim(task_id, host):
            raise _not_yours()

    @router.put("/hosts/{host}/tasks/{task_id}/progress")
    async def progress(host: str, task_id: str, request: Request) -> None:
        report = await _read(request, SweepReport)
        if report.state == "cancelled":  # its task is gone by now
            await run_in_threadpool(hub.keep_cancelled, report)
        elif task := dispatch.held(task_id, host):
            await run_in_threadpool(task.progress, report)
        else:
            raise _not_yours()

    @router.put("/hosts/{host}/tasks/{task_id}/answer")
    async def answer(host: str, task_id: str, request: Request) -> None:
        dispatch.finish(task_id, host, await _read(request, Parcel))

    @router.put("/hosts/{host}/calls/{task_id}")
    async def call(host: str, task_id: str, request: Request) -> Parcel | None:
        """Null if there is no answer yet: the same request then waits again."""
        asked = await _read(request, Call)
        if not (task := hub.call(task_id, host, asked)):
            raise _not_yours()
        await asyncio.wait([asyncio.wrap_future(task.answer)], timeout=_POLL_SECONDS)
        if not task.answer.done():
            return None
        dispatch.remove(task_id)
        if (reply := task.answer.result()) is None:
            raise _not_yours()
        return reply if reply.failure is None else await run_in_threadpool(hub.failed_call, asked.place, reply.failure)

    @router.put("/bundles/{digest}")
    async def put_bundle(digest: Digest, request: Request) -> None:
        # A job's inputs, and each place's results with their references and budgets, all in float64.
        room = 8 * 8 * hub.limits.max_total_elements + _MESSAGE_BYTES
        with hub.transit.receiving(digest) as write:
            async for chunk in request.stream():
                if (room := room - len(chunk)) < 0:
                    raise Refused("", "these tensors are past the limit (max_total_elements).")
                await run_in_threadpool(write, chunk)

    @router.get("/bundles/{digest}")
    async def get_bundle(digest: Digest) -> Response:
        if not hub.transit.path(digest).exists():
            raise HTTPException(404, "no bundle has this SHA-256.")
        return FileResponse(hub.transit.path(digest), media_type="application/octet-stream")

    return router
