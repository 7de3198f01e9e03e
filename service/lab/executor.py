"""The executor of a lab: it chooses the queue of each task, and performs those that no worker can."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from crossplace.kernels.declare import squash
from crossplace.service.check.runner import Cancelled
from crossplace.service.lab.broker import JOB_QUEUE, call_queue, part_queue
from crossplace.service.lab.dispatch import Dispatch, Pending
from crossplace.service.lab.host import Host
from crossplace.service.lab.messages import Answer, Call, JudgeOrder, Reply, unavailable
from crossplace.service.lab.roster import Roster
from crossplace.service.lab.sender import Sender
from crossplace.service.scheduling.executor import LocalExecutor, Unjudged
from crossplace.service.scheduling.tasks import JobResult, JobTask, Task, TaskResult, Watch
from crossplace.service.schemas.job import Job
from crossplace.service.schemas.parsing import parse_job, parse_stored
from crossplace.service.store.store import Store
from crossplace.workers.place import PlaceDescription
from crossplace.workers.process.memory import default_memory_limit

log = logging.getLogger(__name__)

_TURNS = 10  # looks at the tasks in each `host_timeout`


class LabExecutor:
    """The service's own `machine` runs the places that no worker has announced. Workers reach it at `address`."""

    def __init__(self, store: Store, machine: LocalExecutor, broker: str, address: str) -> None:
        self.limits, self._machine, self._address = machine.limits, machine, address
        self.catalogue, self.full_catalogue, self.folder = machine.catalogue, machine.full_catalogue, store.folder
        self._sender, self.roster = Sender(broker, self.limits), Roster(store.announced, self.limits)
        self.dispatch = Dispatch(self._sender, self.roster, self.limits.host_timeout / _TURNS)
        # What the service has admitted, no worker may refuse by the size of its own machine.
        unset = [name for name in ("max_memory", "memory_limit") if getattr(self.limits, name) is None]
        self._ordered_limits = self.limits.model_copy(update=dict.fromkeys(unset, default_memory_limit()))
        self._closed = threading.Event()
        for target in (
            self._look_after_tasks,
            partial(self._sender.listen, self._hear, self.roster.excuse_silence, self._closed),
        ):
            threading.Thread(target=target, daemon=True).start()

    @property
    def hosts(self) -> int:
        return 1 + len(self.roster.present())

    @property
    def defaults(self) -> list[str]:
        return list(dict.fromkeys([*self._machine.defaults, *self.roster.offers]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.defaults, *self._machine.names]))

    def glance(self, name: str) -> PlaceDescription:
        if not (announced := self._announced(name)):
            return self._machine.glance(name)
        about = self.roster.describe(announced)
        return dataclasses.replace(about, name=name, ran=about.ran | {"host": self.roster.offers[announced].host})

    def argument_of(self, name: str) -> str | None:
        offer = self.roster.offers.get(name)
        return offer.argument if offer else self._machine.argument_of(name)

    def trouble(self) -> str | None:
        return None if self._sender.is_up else "the broker does not answer, so the workers get no tasks."

    def close(self) -> None:
        self._closed.set()
        self._machine.close()

    def describe(self, name: str, cancelled: Callable[[], bool]) -> PlaceDescription:
        return self.call(None, cancelled, Call(place=name, kind="sweep")).about

    def width(self, places: Sequence[str]) -> int:
        """One part more than there are workers, so that none waits for the service between two."""
        lead = self._lead(places)
        return 1 + (self.roster.serving(lead, self.roster.present()) if lead else 0)

    def execute(self, task: Task, watch: Watch) -> TaskResult:
        order = JudgeOrder(task=task, limits=self._ordered_limits, defaults=self.defaults, names=self.names)
        pending, route = Pending(order, watch.progress), partial(self._route_task, task)
        answer = None if self._uses_custom_ops(task) else self.dispatch.run(pending, route, watch.cancelled)
        answer = answer or self._perform_here(pending, watch)
        if watch.cancelled():  # A place that was closed under it looks as if it had crashed.
            raise Cancelled
        if answer.failure is not None:
            raise Unjudged(answer.failure)
        return TaskResult({name: JobResult(*job) for name, job in answer.jobs.items()}, answer.part)

    def call(self, parent: Pending | None, dropped: Callable[[], bool], call: Call) -> Reply:
        pending, judges = Pending(call, parent=parent), parent.workers if parent else []

        def cancelled() -> bool:
            return dropped() or self._closed.is_set()

        answer = self.dispatch.run(pending, partial(self._route_call, call), cancelled)
        if answer is None and (announced := self._announced(call.place)):
            about = dataclasses.replace(self.roster.describe(announced), name=call.place)
            if self.roster.serving(announced, self.roster.lost([*pending.workers, *judges])):  # the cases may be why
                about = unavailable(about, f"it was lost while it ran this case, and {about.reason}", broken=True)
            return Reply(about=about)
        answer = answer or self._perform_here(pending, Watch(cancelled))
        if cancelled():
            raise Cancelled
        return answer.reply or Reply(about=unavailable(self.glance(call.place), answer.failure or "", broken=True))

    def _announced(self, place: str) -> str | None:
        return self.roster.announced(place, self._machine.names)

    def _on_workers(self, place: str) -> str | None:
        """Give the announced place whose workers run this one, unless there are none to wait for."""
        name = self._announced(place)
        return name if name and self.roster.offers[name].served and not self.roster.is_gone(name) else None

    def _lead(self, places: Sequence[str]) -> str | None:
        """A part goes to the place with the fewest workers, as the others are likely to have one free for its calls."""
        present = self.roster.present()
        served = filter(None, map(self._on_workers, places))
        return min(served, key=lambda name: self.roster.serving(name, present), default=None)

    def _route_task(self, task: Task) -> str | None:
        if isinstance(task, JobTask):
            return JOB_QUEUE if self.roster.present() else None
        return (lead := self._lead(list(task.part.places))) and part_queue(lead)

    def _route_call(self, call: Call) -> str | None:
        return (name := self._on_workers(call.place)) and call_queue(name, call.kind)

    def _uses_custom_ops(self, task: Task) -> bool:
        """Only the service is sure to have the ops that it planned the run with."""
        custom = {squash(op.name) for op in self.full_catalogue.all() if op.source or op.opaque}
        if not custom:
            return False
        jobs = [parse_stored(task.body)] if isinstance(task, JobTask) else [kept.job for kept in task.part.kept]
        named = [name for job in jobs for name in _ops_of(parse_job(job))]
        return not custom.isdisjoint(map(squash, named if isinstance(task, JobTask) else [task.part.op, *named]))

    def _perform_here(self, task: Pending, watch: Watch) -> Answer:
        call, has = partial(self.call, task, watch.cancelled), lambda place: not self._announced(place)
        return Host(task.order, self._machine, self.full_catalogue, has, call).perform(watch)

    def _hear(self, event: dict[str, Any]) -> None:
        worker, leaving = event["hostname"], event["type"] == "worker-offline"
        self.roster.hear(worker, leaving=leaving)
        if not (leaving or self.roster.knows(worker)):
            self._sender.invite(self._address, worker)

    def _look_after_tasks(self) -> None:
        # RabbitMQ redelivers within `host_timeout` by itself.
        patience = self.limits.host_timeout * (1 if self._sender.is_redis else 2)
        for turn in itertools.count():
            try:
                if self._sender.is_up:
                    self.dispatch.resend_missing(patience)
                    if turn % _TURNS == 0:  # so that a worker whose token was revoked learns it, though it is idle
                        self._sender.invite_all(self._address)
            except Exception as error:
                log.warning("the tasks could not be looked after", extra={"cause": repr(error)})
            if self._closed.wait(self.limits.host_timeout / _TURNS):
                return


def _ops_of(job: Job) -> Iterator[str]:
    yield from [job.op] if job.op else (node.op for node in job.program or ())
    for earlier in job.after:
        yield from _ops_of(earlier)
