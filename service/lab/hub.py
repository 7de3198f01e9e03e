"""The executor of a lab: whichever host is free judges each run, and runs each case."""

from __future__ import annotations

import dataclasses
import logging
import threading
import time
from concurrent.futures import wait
from functools import partial

import numpy as np

from crossplace.kernels.catalogue import is_built_in
from crossplace.service.check.runner import Cancelled
from crossplace.service.lab.broker import BROKER_ERRORS, SERVICE_QUEUE, Broker, judge_queue, place_queue
from crossplace.service.lab.dispatch import Dispatch, Task
from crossplace.service.lab.host import Host
from crossplace.service.lab.messages import Call, JudgeOrder, Reply, Verdicts, unavailable
from crossplace.service.lab.parcels import Parcel, seal, unseal
from crossplace.service.lab.roster import Roster, host_of
from crossplace.service.lab.transit import Transit
from crossplace.service.lab.uplink import Uplink
from crossplace.service.scheduling.executor import LocalExecutor, Unjudged
from crossplace.service.scheduling.tasks import RunTask, TaskResult
from crossplace.service.schemas.job import Job
from crossplace.service.schemas.parsing import parse_job, parse_stored, parse_sweep
from crossplace.service.schemas.sweep import SweepReport
from crossplace.service.store.database import OUTAGES
from crossplace.service.store.store import Store
from crossplace.workers.place import PlaceDescription

log = logging.getLogger(__name__)

_TICK = 0.5  # seconds


class Hub:
    """The service is one of the hosts too, by way of `uplink`. It runs the places that no worker has announced.

    `address` is where workers reach it.
    """

    def __init__(self, store: Store, machine: LocalExecutor, broker: Broker, uplink: Uplink, address: str) -> None:
        self.limits, self._machine, self._broker, self._address = machine.limits, machine, broker, address
        self._store, self.catalogue, self.full_catalogue = store, machine.catalogue, machine.full_catalogue
        self.roster = Roster(store.announced, self.limits)
        self.dispatch = Dispatch(self.limits.host_timeout)
        self.transit = Transit(store.folder / "transit")
        self._host = Host(machine, broker, uplink, also_runs=lambda place: self._announced(place) is None)
        self._broker_down, self._closed = False, threading.Event()
        for target in (self._send_tasks, self._host.run):
            threading.Thread(target=target, daemon=True).start()

    @property
    def hosts(self) -> int:
        return max(1, self.roster.hosts)

    @property
    def defaults(self) -> list[str]:
        return list(dict.fromkeys([*self._machine.defaults, *self.roster.offers]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.defaults, *self._machine.names]))

    def glance(self, name: str) -> PlaceDescription:
        announced = self._announced(name)
        if announced is None:
            return self._machine.glance(name)
        return dataclasses.replace(self.roster.listed(announced), name=name)

    def argument_of(self, name: str) -> str | None:
        offer = self.roster.offers.get(name)
        return offer.argument if offer else self._machine.argument_of(name)

    def trouble(self) -> str | None:
        return "the broker does not answer, so jobs wait." if self._broker_down else None

    def close(self) -> None:
        self._closed.set()
        self._host.close()

    def execute(self, run: RunTask) -> TaskResult:
        body = np.frombuffer(run.body, np.uint8)
        order = JudgeOrder(
            run_id=run.id, kind=run.kind, body=body, limits=self.limits, defaults=self.defaults, names=self.names
        )
        queue = SERVICE_QUEUE if self._may_use_custom_ops(run) else judge_queue(run.kind)
        task = Task("judge", seal(order, self.transit), lambda _: queue, progress=run.progress)
        self.dispatch.add(task)
        try:
            while not wait([task.answer], 0.2).done:
                if run.cancelled():
                    raise Cancelled
            answer = task.answer.result()
            assert answer is not None
            if answer.failure is not None:
                raise Unjudged(answer.failure)
            return unseal(Verdicts, answer, self.transit).judged()
        finally:
            self.dispatch.remove(task.id)

    def call(self, task_id: str, host: str, call: Call) -> Task | None:
        """Returns None if the caller's lease has expired."""
        return self.dispatch.add(Task("call", call.order, partial(self._route, call), task_id, call.parent), host)

    def keep_cancelled(self, report: SweepReport) -> None:
        self._store.sweeps.record(report)

    def failed_call(self, place: str, why: str) -> Parcel:
        return seal(Reply(about=unavailable(self.glance(place), why, broken=True)), self.transit)

    def _announced(self, place: str) -> str | None:
        """None for a place that is left to this machine."""
        offers = self.roster.offers
        ours = host_of(place, self._machine.names)
        return host_of(place, [name for name, offer in offers.items() if offer.served or not ours])

    def _route(self, call: Call, task: Task) -> str | Parcel:
        announced = self._announced(call.place)
        if announced is None:
            return SERVICE_QUEUE
        if self.roster.offers[announced].served and not self.roster.is_gone(announced):
            return place_queue(announced, call.kind)
        about = dataclasses.replace(self.roster.describe(announced), name=call.place)
        if task.losses:  # the case may be why
            about = unavailable(about, f"it was lost while it ran this case, and {about.reason}", broken=True)
        return seal(Reply(about=about), self.transit)

    def _may_use_custom_ops(self, run: RunTask) -> bool:
        """Only the service is sure to have the ops that it planned the run with, and no others."""
        elsewhere = any(offer.about.formulas or offer.about.opaque for offer in self.roster.offers.values())
        if not elsewhere and not any(op.source for op in self.full_catalogue.all()):
            return False
        if run.kind == "job":
            return _names_custom_op(parse_job(parse_stored(run.body)))
        ops = parse_sweep(parse_stored(run.body)).ops
        return ops is None or not all(map(is_built_in, ops))

    def _send_tasks(self) -> None:
        chores = 0.0
        while not self._closed.is_set():
            self.dispatch.changed.clear()
            try:
                if time.monotonic() > chores:
                    chores = time.monotonic() + _TICK
                    self._advertise()
                    self._look_at_database()
                    self.transit.tidy(self.dispatch.bundles())
                for queue, task in [] if self._broker_down else self.dispatch.to_send():
                    self._broker.send(queue, task.name, task.id, task.order)
            except Exception as error:  # each is sent again in its turn
                log.warning("tasks could not be sent", extra={"cause": repr(error)})
            self.dispatch.changed.wait(_TICK)

    def _advertise(self) -> None:
        try:
            self._broker.advertise(self._address)
        except BROKER_ERRORS as error:
            if not self._broker_down:
                log.warning("waiting for the broker", extra={"cause": str(error)})
            self._broker_down = True
            self.roster.excuse_silence()
        else:
            self._broker_down = False

    def _look_at_database(self) -> None:
        try:
            self._store.ping()
        except OUTAGES:  # no worker's token can be checked, so no heartbeat gets in
            self.roster.excuse_silence()


def _names_custom_op(job: Job) -> bool:
    names = [job.op] if job.op else [node.op for node in job.program or () if node.op.strip().lower() != "grad"]
    return not all(map(is_built_in, names)) or any(map(_names_custom_op, job.after))
