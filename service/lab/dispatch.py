"""The tasks that the service awaits an answer to. None is stored: a service that restarts makes them anew."""

from __future__ import annotations

import logging
import math
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field

from crossplace.service import metrics
from crossplace.service.check.runner import Cancelled
from crossplace.service.lab.broker import CALL, JUDGE
from crossplace.service.lab.messages import Answer, Call, JudgeOrder, Reply
from crossplace.service.lab.roster import Roster
from crossplace.service.lab.sender import Sender
from crossplace.service.reporting.cells import grouped
from crossplace.service.sweep.parts import PartReport

log = logging.getLogger(__name__)

MAX_LOSSES = 3  # a task that takes its worker down must not visit them all
_GIVEN_UP = Answer(failure=f"{MAX_LOSSES} workers were lost while they worked on it")
_GRACE = 5.0  # seconds for a cancelled part to tell what it has found


class NotYet(Exception):
    """The worker is to try the task again later."""


@dataclass(eq=False)
class Pending:
    order: JudgeOrder | Call
    progress: Callable[[PartReport], None] = lambda report: None
    parent: Pending | None = None  # of a call: the task that judges its cases
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    answer: Future[Answer] = field(default_factory=Future)
    replies: dict[str, Future[Reply]] = field(default_factory=dict)  # to its worker's calls, until they are fetched
    queue: str = ""
    sent: float = -math.inf
    seen: float = -math.inf  # when the broker or a worker was last known to have it
    workers: list[str] = field(default_factory=list)  # those that have started it, in that order
    suspect: bool = False  # one more lost worker will end it

    def finish(self, answer: Answer) -> None:
        with suppress(InvalidStateError):  # the first answer stands
            self.answer.set_result(answer)


class Dispatch:
    def __init__(self, sender: Sender, roster: Roster, period: float) -> None:
        self.tasks: dict[str, Pending] = {}
        self._sender, self._roster, self._period = sender, roster, period

    def run(self, task: Pending, route: Callable[[], str | None], cancelled: Callable[[], bool]) -> Answer | None:
        """Wait for a worker's answer. None once `route` names no queue, which leaves the task to the service."""
        self.tasks[task.id], due = task, -math.inf
        try:
            while not cancelled():
                if time.monotonic() >= due and (self._sender.is_up or not task.queue):
                    queue, due = route(), time.monotonic() + self._period
                    if queue is None and not task.answer.done():
                        return _GIVEN_UP if len(self._roster.lost(task.workers)) >= MAX_LOSSES else None
                    if queue and queue != task.queue:
                        self._send(task, queue)
                if wait([task.answer], 0.2).done:
                    return task.answer.result()
            raise Cancelled
        finally:
            is_part = isinstance(task.order, JudgeOrder) and task.order.kind == "sweep"
            if is_part and task.workers and cancelled():
                self._sender.revoke(task.id)
                wait([task.answer], _GRACE)
            del self.tasks[task.id]
            if task.workers[1:] if task.answer.done() else task.workers:  # Some may still be working on it.
                self._sender.revoke(task.id)

    def start(self, task: Pending, worker: str) -> None:
        """Note that a worker has been given the task, or end the task if too many were lost with it."""
        task.suspect = False  # until it runs, or two that wait could hold each other back
        earlier = {other for other in task.workers if other != worker and not self._roster.has_left(other)}
        # RabbitMQ redelivers before a worker's silence shows, and it redelivers a live worker's tasks too.
        lost = len(earlier - self._sender.answering(earlier)) if len(earlier) >= MAX_LOSSES - 1 else 0
        if lost and not self._sender.is_up:
            raise NotYet
        if lost >= MAX_LOSSES:
            return task.finish(_GIVEN_UP)
        # Suspects take turns on a worker, so that the innocent are not given up with the culprit.
        beside = (other for other in self._awaited() if other.suspect and other.workers[-1:] == [worker])
        if lost and any(other is not task.parent and other.parent is not task for other in beside):
            raise NotYet
        task.suspect = lost > 0
        if task.workers:
            log.warning("a task was started again", extra={"worker": worker, "after": task.workers[-1]})
            metrics.TAKEN_BACK.inc()
        task.workers.append(worker)
        task.seen = time.monotonic()

    def resend_missing(self, patience: float) -> None:
        """Send again what neither the broker nor a worker has had for `patience` seconds.

        Redis does not notice a lost worker, and forgets its queues when it restarts.
        """
        now, sent = time.monotonic(), sorted(self._awaited(), key=lambda task: task.sent)
        metrics.WAITING.set(sum(not task.workers for task in sent))
        if all(task.seen > now - patience / 5 for task in sent):
            return
        held, missing = self._sender.held([task.id for task in sent]), set()
        for queue, tasks in grouped((task for task in sent if task.id not in held), lambda t: t.queue).items():
            # A queue is served in order, so it holds the newest of them.
            missing |= {*tasks[: max(0, len(tasks) - self._sender.waiting_in(queue))]}
        for task in sent:
            if task not in missing:
                task.seen = max(task.seen, now)
            elif task.seen < now - patience and not task.answer.done():
                log.warning("a missing task was sent again", extra={"queue": task.queue})
                metrics.SENT_AGAIN.inc()
                self._send(task, task.queue)

    def _awaited(self) -> list[Pending]:
        return [task for task in list(self.tasks.values()) if task.queue and not task.answer.done()]

    def _send(self, task: Pending, queue: str) -> None:
        task.queue = queue
        task.sent = task.seen = time.monotonic()
        if not self._sender.send(CALL if isinstance(task.order, Call) else JUDGE, task.id, queue):
            task.sent = task.seen = -math.inf
