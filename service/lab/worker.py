"""One worker of a lab: it announces its places, and performs the tasks that Celery gives it."""

from __future__ import annotations

import logging
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from celery.exceptions import Reject

from crossplace.kernels.catalogue import BUILT_IN
from crossplace.kernels.errors import Refused
from crossplace.service.check.runner import Cancelled
from crossplace.service.lab.broker import CALL, JOB_QUEUE, call_queue, host_of, part_queue
from crossplace.service.lab.consumers import Consumers
from crossplace.service.lab.host import Host
from crossplace.service.lab.messages import Answer, Call, JudgeOrder, Offer
from crossplace.service.lab.uplink import TurnedAway, Unreachable, Uplink
from crossplace.service.scheduling.executor import LocalExecutor
from crossplace.service.scheduling.tasks import Watch
from crossplace.service.sweep.parts import PartReport

log = logging.getLogger(__name__)

_JOBS = 32  # The scheduler sets how many are under way. This only leaves room for those that wait on a hung place.
_LOOK_AGAIN = 2.0  # seconds, for a kernel file that has been edited
_PROGRESS_PERIOD = 1.0  # seconds


class Worker:
    def __init__(self, machine: LocalExecutor, broker: str, uplink: Uplink) -> None:
        self._machine, self._uplink = machine, uplink
        self._consumers = Consumers(broker, uplink.name, self._handle)
        self._offers: dict[str, Offer] = {}
        self._accepted: list[Offer] = []
        self._news, self._stopping = threading.Event(), threading.Event()

    def run(self) -> None:
        """Until it is interrupted. Raises Refused if the service turns this worker away."""
        self._consumers.appear(self._invited)
        for place in self._machine.pools["job"].given:
            threading.Thread(target=self._offer, args=(place,), daemon=True).start()
        trouble = "it has yet to answer"
        while not self._consumers.have_failed():
            if self._news.wait(1) or trouble:
                self._news.clear()
                try:
                    self._introduce()
                    trouble = ""
                except Unreachable as error:
                    if trouble != (trouble := str(error)):
                        log.warning("waiting for the service", extra={"cause": trouble})
        raise Refused("--broker", "Celery has stopped, for the reason that is logged above.")

    def close(self) -> None:
        """Its tasks go to other workers at once."""
        self._consumers.stop()
        self._stopping.set()
        self._machine.close()
        self._consumers.join()

    def _invited(self, address: str) -> None:
        if self._uplink.follows_invitations:
            self._uplink.address = address
        self._news.set()

    def _introduce(self) -> None:
        offers = list(self._offers.copy().values())
        limits = self._uplink.introduce(offers)
        self._consumers.consume(JOB_QUEUE, _JOBS, limits)
        for offer in (offer for offer in offers if offer not in self._accepted):
            place = offer.about.name
            for queue in (part_queue(place), call_queue(place, "job"), call_queue(place, "sweep")) * offer.served:
                self._consumers.consume(queue, 1, limits)
            log.info("offering a place", extra={"place": place, "state": offer.about.reason or "available"})
        self._accepted = offers

    def _offer(self, place: str) -> None:
        """In a thread of its own, as a place can take minutes to start."""
        pool, served = self._machine.pools["job"], False
        while not self._stopping.is_set():
            try:
                about = pool.recall(place)
            except Exception:
                if self._stopping.is_set():  # the pool has closed
                    return
                raise
            served = served or about.available or about.broken
            offer = Offer(about=about, host=socket.gethostname(), argument=pool.argument_of(place), served=served)
            if offer != self._offers.get(place):
                self._offers[place] = offer
                self._news.set()
            self._stopping.wait(_LOOK_AGAIN)

    def _has(self, place: str) -> bool:
        return bool(host_of(place, [name for name, offer in self._offers.copy().items() if offer.served]))

    def _handle(self, name: str, task_id: str, why_to_stop: Callable[[], str]) -> None:
        """Returning acknowledges the task, and Unreachable makes Celery try it again later."""
        watch = Watch(lambda: self._stopping.is_set() or bool(why_to_stop()), self._reporter(task_id))
        call = partial(self._uplink.call, task_id, watch.cancelled)
        send = partial(self._uplink.answer, task_id, self._stopping.is_set)
        try:
            try:
                order = self._uplink.start(task_id, Call) if name == CALL else self._uplink.start(task_id, JudgeOrder)
                answer = Host(order, self._machine, BUILT_IN, self._has, call).perform(watch)
                if not self._stopping.is_set():
                    send(Answer(failure=why) if answer.failure and (why := why_to_stop()) else answer)
            except (TurnedAway, Cancelled, Unreachable):
                raise
            except Exception as error:  # such as an answer that the service has no room for
                log.exception("a task could not be fetched or answered")
                send(Answer(failure=f"on {socket.gethostname()}, {error}"))
        except Cancelled:
            pass
        except TurnedAway as refusal:
            self._news.set()  # the next introduction is refused too, which ends this worker
            raise Unreachable(refusal.message) from None
        if self._stopping.is_set():
            raise Reject(requeue=True)

    def _reporter(self, task_id: str) -> Callable[[PartReport], None]:
        due, findings = -math.inf, 0

        def report(part: PartReport) -> None:
            nonlocal due, findings
            is_news = time.monotonic() >= due or len(part.findings) > findings or part.state == "cancelled"
            if is_news and not self._stopping.is_set():
                with suppress(Unreachable):
                    self._uplink.report_progress(task_id, Answer(part=part))
                due, findings = time.monotonic() + _PROGRESS_PERIOD, len(part.findings)

        return report
