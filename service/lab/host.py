"""One machine of a lab: it announces its places, runs their cases, and judges runs."""

from __future__ import annotations

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

from crossplace.kernels.errors import Refused
from crossplace.service.check.runner import Cancelled
from crossplace.service.lab.broker import SERVICE_QUEUE, Broker, judge_queue, place_queue
from crossplace.service.lab.messages import Echo, Heartbeat, Offer, TaskName
from crossplace.service.lab.parcels import Parcel, seal
from crossplace.service.lab.roster import host_of
from crossplace.service.lab.tasks import judge_run, run_cases
from crossplace.service.lab.uplink import Errand, ServiceFault, Unreachable, Uplink
from crossplace.service.scheduling.executor import LocalExecutor
from crossplace.workers.process.pool import Pool

log = logging.getLogger(__name__)

# The scheduler sets how much is under way. These only leave room for runs that wait on a hung place.
_JOBS, _SWEEPS, _SERVICES_OWN = 32, 4, 256
_LOOK_AGAIN = 2.0  # seconds, for a kernel file that has been edited


class Host:
    """Only the service's own host has `also_runs`: the places that are left to it."""

    def __init__(
        self, machine: LocalExecutor, broker: Broker, uplink: Uplink, also_runs: Callable[[str], bool] | None = None
    ) -> None:
        self._stopping = threading.Event()
        self._machine, self._broker, self._uplink, self._also_runs = machine, broker, uplink, also_runs
        self._version = version("crossplace")
        self._offers: dict[str, Offer] = {}
        self._taken: set[str] = set()  # from the broker, so that a second copy is ignored
        self._held: set[str] = set()  # granted by the service
        self._lock = threading.Lock()

    def run(self) -> None:
        """Until it is closed. Raises Refused if the service turns this host away."""
        period, trouble, working = 0.5, "", False
        while not self._stopping.is_set():
            try:
                period, trouble = self._beat(timeout=10).period, ""
                if not working:
                    self._start_work()
                    working = True
            except (Unreachable, ServiceFault) as error:
                if trouble != (trouble := str(error)):
                    log.warning("waiting for the service", extra={"cause": trouble})
            self._stopping.wait(min(period, 1) if trouble else period)

    def close(self) -> None:
        """Its tasks go to other hosts at once."""
        self._stopping.set()
        if self._held:
            with suppress(Unreachable, ServiceFault, Refused):
                self._beat(leaving=True, timeout=3)
        self._machine.close()

    def _beat(self, *, timeout: float, leaving: bool = False) -> Echo:
        advertised = self._broker.address()
        if advertised and self._uplink.follows_broker:
            self._uplink.address = advertised
        offers, tasks = list(self._offers.copy().values()), list(self._held.copy())
        beat = Heartbeat(version=self._version, offers=offers, tasks=tasks, listening=bool(advertised), leaving=leaving)
        echo = Echo.model_validate_json(self._uplink.request("PUT", self._uplink.path, beat, timeout=timeout))
        self._held.difference_update(echo.drop)
        return echo

    def _start_work(self) -> None:
        queues = {judge_queue("job"): _JOBS, judge_queue("sweep"): _SWEEPS}
        for queue, slots in (queues | ({SERVICE_QUEUE: _SERVICES_OWN} if self._also_runs else {})).items():
            self._broker.consume(queue, self._handle, slots)
        pool = self._machine.pools["job"]
        for place in pool.given:
            threading.Thread(target=self._offer, args=(pool, place), daemon=True).start()

    def _offer(self, pool: Pool, place: str) -> None:
        """In a thread of its own: a place can take minutes to start, and a heartbeat cannot wait."""
        served = False
        while not self._stopping.is_set():
            try:
                about = pool.recall(place)
            except Exception:
                if self._stopping.is_set():  # the pool has closed
                    return
                raise
            if not served and (served := about.available or about.broken):
                for kind in self._machine.pools:
                    self._broker.consume(place_queue(place, kind), self._handle, 1)
            offer = Offer(about=about, host=socket.gethostname(), argument=pool.argument_of(place), served=served)
            if offer != self._offers.get(place):
                self._offers[place] = offer
                with suppress(Unreachable, ServiceFault, Refused):  # else with the next heartbeat
                    self._beat(timeout=10)
                log.info("offering a place", extra={"place": place, "state": about.reason or "available"})
            self._stopping.wait(_LOOK_AGAIN)

    def _is_here(self, place: str) -> bool:
        served = [name for name, offer in self._offers.copy().items() if offer.served]
        return bool(host_of(place, served) or (self._also_runs and self._also_runs(place)))

    def _handle(self, name: TaskName, task_id: str, order: Parcel) -> None:
        with self._lock:
            if task_id in self._taken:
                return
            self._taken.add(task_id)
        try:
            Errand(self._uplink, task_id, self._stopping.is_set).tell()
            self._held.add(task_id)
            errand = Errand(self._uplink, task_id, lambda: self._stopping.is_set() or task_id not in self._held)
            errand.tell("/answer", self._answer(name, order, errand))
        except Cancelled:
            pass
        except (Refused, ServiceFault) as refusal:
            log.warning("the service refused a task's request", extra={"task": name, "cause": str(refusal)})
        finally:
            if not self._stopping.is_set():  # else `close` hands it back
                self._held.discard(task_id)
            self._taken.discard(task_id)

    def _answer(self, name: TaskName, order: Parcel, errand: Errand) -> Parcel:
        try:
            if name == "judge":
                return seal(judge_run(order, errand, self._machine, self._is_here), errand)
            return seal(run_cases(order, errand, self._machine), errand)
        except Cancelled:
            raise
        except Exception as error:
            if errand.dropped():
                raise Cancelled from None
            log.exception("a task failed", extra={"task": name})
            return Parcel(failure=f"on {socket.gethostname()}, {type(error).__name__}: {error}")
