"""Performing a task on one machine of a lab, with its own places and calls for the rest."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from crossplace.kernels.case import Case
from crossplace.kernels.catalogue import Catalogue
from crossplace.service.check.runner import Cancelled, Runner
from crossplace.service.lab.messages import Answer, Call, JudgeOrder, Reply, unavailable
from crossplace.service.lab.uplink import TurnedAway
from crossplace.service.scheduling.executor import LocalExecutor
from crossplace.service.scheduling.tasks import Watch, execute_task
from crossplace.service.schemas.sent_cases import SentCase, UnknownOp
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions

log = logging.getLogger(__name__)

CALLS = ThreadPoolExecutor(4096, "call")  # Each call waits for its reply in one of these.


@dataclass
class Host:
    """It uses each place that it `has`, so that those tensors cross no network."""

    order: JudgeOrder | Call
    machine: LocalExecutor
    catalogue: Catalogue
    has: Callable[[str], bool]
    call: Callable[[Call], Reply]
    defaults: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def perform(self, watch: Watch) -> Answer:
        """It raises only if the service turns this worker away."""
        try:
            if isinstance(self.order, Call):
                return Answer(reply=self._reply(self.order, watch))
            self.defaults, self.names = self.order.defaults, self.order.names
            result = execute_task(self.order.task, watch, self, self.order.limits)
            return Answer(jobs=dict(result.jobs), part=result.part)
        except TurnedAway:
            raise
        except Exception as error:
            if isinstance(error, Cancelled) or watch.cancelled():
                return Answer(failure="it was cancelled")
            log.exception("a task failed")
            return Answer(failure=f"on {socket.gethostname()}, {type(error).__name__}: {error}")

    def describe(self, name: str) -> PlaceDescription:
        pool = self.machine.pools[self.order.kind]
        return pool.describe(name) if self.has(name) else self.call(Call(place=name, kind=self.order.kind)).about

    def submit(self, name: str, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        def elsewhere() -> list[Outcome]:
            call = Call(place=name, kind=self.order.kind, cases=list(map(SentCase.of, cases)), options=options)
            return self.call(call).outcomes(len(cases))

        pool = self.machine.pools[self.order.kind]
        return pool.submit(name, cases, options) if self.has(name) else CALLS.submit(elsewhere)

    def _reply(self, call: Call, watch: Watch) -> Reply:
        pool = self.machine.pools[call.kind]
        if not call.cases:
            return Reply(about=pool.describe(call.place))
        try:
            cases = [case.rebuilt(self.machine.full_catalogue) for case in call.cases]
        except UnknownOp as lack:
            return Reply(about=unavailable(pool.recall(call.place), str(lack)))
        return Reply.of(Runner(pool, watch.cancelled).run_all(call.place, cases, call.options))
