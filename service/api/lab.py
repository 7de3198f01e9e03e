"""The routes that workers use. 410 tells one to drop the task."""

from __future__ import annotations

import asyncio
import mmap
import uuid
from tempfile import SpooledTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ValidationError

from crossplace.kernels.errors import Refused
from crossplace.service.api.dependencies import read_body
from crossplace.service.check.runner import Cancelled
from crossplace.service.config import Limits
from crossplace.service.lab.dispatch import NotYet, Pending
from crossplace.service.lab.executor import LabExecutor
from crossplace.service.lab.host import CALLS
from crossplace.service.lab.messages import RELEASE, Answer, Call, Introduction
from crossplace.service.schemas.packing import Message, pack, unpack
from crossplace.service.schemas.parsing import parse_stored

_IN_MEMORY = 2**22  # bytes; a larger message waits in a file
_POLL_SECONDS = 5


def lab_routes(lab: LabExecutor) -> APIRouter:
    router, dispatch = APIRouter(prefix="/lab/hosts/{worker}"), lab.dispatch
    # A job's inputs, and each place's results with their references and budgets, all in float64.
    most_bytes = 8 * 8 * lab.limits.max_total_elements + 2**28

    async def read(request: Request, kind: type[Message]) -> Message:
        with SpooledTemporaryFile(_IN_MEMORY, dir=str(lab.folder)) as file:
            async for chunk in request.stream():
                file.write(chunk)
                if file.tell() > most_bytes:
                    raise Refused("", "these tensors are past the limit (max_total_elements).")
            is_large, _ = file.tell() > _IN_MEMORY, file.seek(0)
            packed = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if is_large else bytearray(file.read())
        try:
            return await run_in_threadpool(unpack, kind, packed)
        except ValueError as error:
            raise Refused("", str(error)[:500]) from None

    def awaited(task_id: str) -> Pending:
        if task := dispatch.tasks.get(task_id):
            return task
        raise HTTPException(410, "the task has ended.")

    def packed(message: BaseModel) -> Response:
        return StreamingResponse(pack(message), media_type="application/octet-stream")

    @router.put("")
    def introduce(worker: str, introduction: Annotated[Introduction, Depends(_of_this_release)]) -> Limits:
        lab.roster.admit(worker, introduction.offers)
        return lab.limits

    @router.post("/tasks/{task_id}")
    def start(worker: str, task_id: str) -> Response:
        task = awaited(task_id)
        if not lab.roster.knows(worker):
            raise HTTPException(503, "this worker has yet to introduce itself.")
        try:
            if not task.answer.done():
                dispatch.start(task, worker)
        except NotYet:
            raise HTTPException(503, "this task has lost workers, and must wait its turn.") from None
        if awaited(task_id).answer.done():
            raise HTTPException(410, "the task needs no worker any more.")
        return packed(task.order)

    @router.put("/tasks/{task_id}/progress")
    async def progress(worker: str, task_id: str, request: Request) -> None:
        task, answer = awaited(task_id), await read(request, Answer)
        if answer.part and task.workers[-1:] == [worker]:
            task.progress(answer.part)

    @router.put("/tasks/{task_id}/answer")
    async def answer(task_id: str, request: Request) -> None:
        given = await read(request, Answer)
        awaited(task_id).finish(given)

    @router.post("/tasks/{task_id}/calls")
    async def call(task_id: str, request: Request) -> Response:
        given, task, call_id = await read(request, Call), awaited(task_id), uuid.uuid4().hex
        task.replies[call_id] = CALLS.submit(lab.call, task, lambda: task_id not in dispatch.tasks, given)
        return await reply(task_id, call_id)

    @router.get("/tasks/{task_id}/calls/{call_id}")
    async def reply(task_id: str, call_id: str) -> Response:
        """Until there is a reply, it sends the worker back here."""
        if (future := awaited(task_id).replies.get(call_id)) is None:
            return Response(status_code=204)
        waiting = asyncio.wrap_future(future)
        waiting.add_done_callback(asyncio.Future.exception)  # so that the end of a cancelled call is not logged
        if not (await asyncio.wait([waiting], timeout=_POLL_SECONDS))[0]:
            return Response(status_code=202, headers={"Location": f"tasks/{task_id}/calls/{call_id}"})
        awaited(task_id).replies.pop(call_id, None)
        if isinstance(future.exception(), Cancelled):
            raise HTTPException(503, "the service is stopping.")
        return packed(future.result())

    return router


async def _of_this_release(request: Request) -> Introduction:
    document = parse_stored(await read_body(request, 2**28))
    if (theirs := str(document.get("version"))) != RELEASE:
        fix = "Install the service's release on the worker."
        raise HTTPException(409, f"the service runs crossplace {RELEASE}, and this worker {theirs[:40]}. {fix}")
    try:
        return Introduction.model_validate(document)
    except ValidationError as error:
        raise Refused("offers", f"{error.errors()[0]['msg']}.") from None
