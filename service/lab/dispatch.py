"""The tasks under way. The broker may lose or repeat a message, so this is the record of who has what.

A task is sent until a host claims it, and is then that host's for as long as its heartbeats name it. None of this is
stored: a service that restarts starts its unfinished runs again from the database.
"""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, field

from crossplace.service import metrics
from crossplace.service.lab.messages import TaskName
from crossplace.service.lab.parcels import Parcel
from crossplace.service.schemas.sweep import SweepReport

log = logging.getLogger(__name__)

MAX_LOSSES = 3  # a task that takes its host down must not visit them all
_FIRST_RESEND, _LAST_RESEND = 2.0, 30.0  # seconds; the wait doubles


def _uncancellable() -> Future[Parcel | None]:
    future: Future[Parcel | None] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass(eq=False)
class Task:
    name: TaskName
    order: Parcel
    route: Callable[[Task], str | Parcel]  # its queue just now, or its answer if no host is left to take it
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    parent: str | None = None
    progress: Callable[[SweepReport], None] = lambda report: None
    answer: Future[Parcel | None] = field(default_factory=_uncancellable)  # None if it was dropped
    holder: str | None = None
    due: float = 0.0  # when it is next sent, or taken back from its holder
    pause: float = _FIRST_RESEND
    losses: int = 0


class Dispatch:
    def __init__(self, lease: float) -> None:
        self.changed = threading.Event()
        self._lease = lease
        self._lock = threading.RLock()
        self._tasks: dict[str, Task] = {}

    def add(self, task: Task, host: str | None = None) -> Task | None:
        """Gives the one that has this id already, if any. None if `host` no longer holds the task's parent."""
        with self._lock:
            if task.parent and not self.held(task.parent, host):
                return None
            self.changed.set()
            return self._tasks.setdefault(task.id, task)

    def remove(self, task_id: str) -> None:
        with self._lock:
            if task := self._tasks.pop(task_id, None):
                self._answer(task, None)
                self._remove_calls(task)

    def held(self, task_id: str, host: str | None) -> Task | None:
        task = self._tasks.get(task_id)
        return task if task and task.holder == host and not task.answer.done() else None

    def claim(self, task_id: str, host: str) -> bool:
        with self._lock:
            if task := self.held(task_id, None) or self.held(task_id, host):
                task.holder, task.due = host, time.monotonic() + self._lease
            return task is not None

    def renew(self, host: str, task_ids: Collection[str]) -> list[str]:
        """Gives those that the host is to drop."""
        with self._lock:
            for task_id in task_ids:
                if task := self.held(task_id, host):
                    task.due = time.monotonic() + self._lease
            return [task_id for task_id in task_ids if not self.held(task_id, host)]

    def release(self, host: str) -> None:
        with self._lock:
            for task in list(self._tasks.values()):
                if self.held(task.id, host):
                    self._take_back(task)

    def finish(self, task_id: str, host: str, answer: Parcel) -> None:
        with self._lock:
            if task := self.held(task_id, host):
                self._answer(task, answer)

    def bundles(self) -> set[str]:
        with self._lock:
            tasks = list(self._tasks.values())
        parcels = [*(task.order for task in tasks), *(task.answer.result() for task in tasks if task.answer.done())]
        return {parcel.digest for parcel in parcels if parcel and parcel.digest}

    def to_send(self) -> list[tuple[str, Task]]:
        """The tasks whose turn has come, each with its queue. Those of silent hosts are taken back first."""
        now, found = time.monotonic(), []
        with self._lock:
            for task in list(self._tasks.values()):
                if task.holder and task.due < now and not task.answer.done():
                    self._lose(task)
            waiting = [task for task in self._tasks.values() if self.held(task.id, None)]
            for task in waiting:
                if isinstance(route := task.route(task), Parcel):
                    self._answer(task, route)
                elif task.due <= now:
                    task.due, task.pause = now + task.pause, min(2 * task.pause, _LAST_RESEND)
                    found.append((route, task))
        metrics.WAITING.set(len(waiting))
        return found

    def _lose(self, task: Task) -> None:
        log.warning("a host fell silent during a task", extra={"host": task.holder, "task": task.name})
        metrics.TAKEN_BACK.inc()
        task.losses += 1
        self._take_back(task)
        if task.losses >= MAX_LOSSES:
            self._answer(task, Parcel(failure=f"{MAX_LOSSES} hosts in a row were lost while they worked on it"))

    def _take_back(self, task: Task) -> None:
        task.holder, task.due, task.pause = None, 0.0, _FIRST_RESEND
        self._remove_calls(task)
        self.changed.set()

    def _remove_calls(self, parent: Task) -> None:
        for task in [task for task in self._tasks.values() if task.parent == parent.id]:
            self.remove(task.id)

    def _answer(self, task: Task, answer: Parcel | None) -> None:
        if not task.answer.done():
            task.answer.set_result(answer)
