"""Takes jobs and sweeps in, runs them and sees that each one ends exactly once."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial

from crossplace.kernels.errors import Refused
from crossplace.service.lanes import Lanes
from crossplace.service.limits import Limits
from crossplace.service.listings import Kind
from crossplace.service.running import Cancelled
from crossplace.service.store.runs import AnyReport
from crossplace.service.store.store import Store
from crossplace.service.work import JobWork, SweepWork, Work
from crossplace.workers.pool import Pool

log = logging.getLogger(__name__)

# A run that takes the service down with it (out of memory, say) must not do so at every start.
MAX_ATTEMPTS = 5


class Scheduler:
    """The database is the queue: memory holds only ids, and a new run goes just as a resumed one does.

    `places` are `--place` arguments. Sweeps have threads and place processes of their own, so no job waits behind one.
    """

    def __init__(self, store: Store, places: Iterable[str], limits: Limits) -> None:
        self.store, self.limits, given = store, limits, list(places)
        # Of two pools that offer a user's op, admission asks the later one.
        self._sweep_pool, self.pool = (Pool(given, time_limit=limits.time_limit) for _ in range(2))
        self.jobs = JobWork(store, self.pool, limits)
        self._work: dict[Kind, Work] = {"job": self.jobs, "sweep": SweepWork(store, self._sweep_pool, limits)}
        # Of two jobs, one is judged while the other is on the places.
        self._lanes: dict[Kind, Lanes] = {"job": Lanes(width=2), "sweep": Lanes(width=1, threads=4)}
        self._endings: dict[str, Future[None]] = {}
        self._stopping = threading.Event()

    def resume(self) -> None:
        for waiting in self.store.runs.recover():
            self._enqueue(*waiting)

    def close(self) -> None:
        """What is unfinished stays queued for the next start."""
        self._stopping.set()
        with self.pool, self._sweep_pool:  # closed again, for any place that a last run has started
            for pool in (self.pool, self._sweep_pool):
                pool.close()  # frees the runs that wait on a place which is slow to start
            for lanes in self._lanes.values():
                lanes.close()

    def submit(self, kind: Kind, body: bytes) -> AnyReport:
        """Refuse a request, or store and queue it."""
        report, places = self._work[kind].accept(uuid.uuid4().hex, body)
        self.store.runs.add(report, body, places)
        self._enqueue(report.id, kind, places)
        return report

    def cancel(self, run_id: str) -> None:
        self.store.runs.cancel(run_id)
        self._announce_end(run_id)

    def ending(self, run_id: str) -> Future[None] | None:
        """A future that is done once the run's end is stored. None if it is not under way."""
        return self._endings.get(run_id)

    def _enqueue(self, run_id: str, kind: Kind, places: Iterable[str]) -> None:
        ending = self._endings[run_id] = Future()
        ending.set_running_or_notify_cancel()  # so that no waiter can cancel it for the others
        # A lane for each set of places: runs that wait on a hung place take no thread from those that do not use it.
        served = {name.partition(":")[0].lower() for name in self.pool.names}
        lane = frozenset(place for place in map(str.lower, places) if place.partition(":")[0] in served)
        self._lanes[kind].add(lane, partial(self._run, run_id, kind))

    def _announce_end(self, run_id: str) -> None:
        if ending := self._endings.pop(run_id, None):
            ending.set_result(None)

    def _run(self, run_id: str, kind: Kind) -> None:
        work = self._work[kind]
        try:
            started = self.store.runs.start(run_id)
            if started and started.attempts > MAX_ATTEMPTS:
                work.end_in_error(run_id, f"the service died {MAX_ATTEMPTS} times while this {kind} was running")
            elif started:
                work.run(run_id, started.body, lambda: self._stopping.is_set() or run_id not in self._endings)
        except Cancelled:
            self.store.runs.put_back(run_id)  # changes nothing if the user cancelled it
        except Refused as refusal:  # the service was started again with other places or limits
            work.end_in_error(run_id, f"the {kind} can no longer run: {refusal}")
        except Exception as error:
            if self._stopping.is_set():  # its places were closed under it
                self.store.runs.put_back(run_id)
                return
            log.exception("%s %s could not be judged", kind, run_id)
            work.end_in_error(run_id, f"the {kind} could not be judged: {error!r}")
        finally:
            self._announce_end(run_id)
