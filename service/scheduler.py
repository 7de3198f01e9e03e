"""Takes jobs in, runs them through the pipeline and sees that each one ends exactly once."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial

from crossplace.kernels.errors import Refused
from crossplace.service import pipeline
from crossplace.service.admission import Plan, admit
from crossplace.service.lanes import Lanes
from crossplace.service.limits import Limits
from crossplace.service.parsing import parse_job, parse_json
from crossplace.service.report import Report, Result
from crossplace.service.store.jobs import JobStore
from crossplace.workers.pool import Pool

log = logging.getLogger(__name__)

# A job that takes the service down with it (out of memory, say) must not do so at every start.
MAX_ATTEMPTS = 5


class Scheduler:
    """The database is the queue: memory holds only ids, and a new job runs just as a resumed one does."""

    def __init__(self, store: JobStore, pool: Pool, limits: Limits) -> None:
        self.store, self.pool, self.limits = store, pool, limits
        self._lanes = Lanes(width=2)  # one job is judged while the next is on the places
        self._endings: dict[str, Future[None]] = {}
        self._stopping = threading.Event()

    def resume(self) -> None:
        for job_id, places in self.store.recover().items():
            self._enqueue(job_id, places)

    def close(self) -> None:
        """Unfinished jobs stay queued for the next start."""
        self._stopping.set()
        self.pool.close()  # frees the jobs that wait on a place which is slow to start
        self._lanes.close()

    def submit(self, body: bytes) -> Report:
        """Refuse a job, or store and queue it."""
        plan = self._admit(body)
        job = plan.job
        about = {"op": plan.op, "dtype": plan.dtype, "order": plan.order, "name": job.name, "labels": job.labels}
        report = Report.model_validate({"id": uuid.uuid4().hex, "state": "queued", **about})
        places = [*(self.pool.defaults if job.places is None else job.places), *job.recorded]
        self.store.add(report, body, places)
        self._enqueue(report.id, places)
        return report

    def cancel(self, job_id: str) -> None:
        self.store.cancel(job_id)
        self._announce_end(job_id)

    def ending(self, job_id: str) -> Future[None] | None:
        """A future that is done once the job's end is stored. None if the job is not under way."""
        return self._endings.get(job_id)

    def _admit(self, body: bytes) -> Plan:
        return admit(parse_job(parse_json(body)), self.limits, self.pool.names)

    def _enqueue(self, job_id: str, places: Iterable[str]) -> None:
        ending = self._endings[job_id] = Future()
        ending.set_running_or_notify_cancel()  # so that no waiter can cancel it for the others
        # A lane for each set of places: jobs that wait on a hung place take no thread from jobs that do not use it.
        served = {name.partition(":")[0].lower() for name in self.pool.names}
        lane = frozenset(place for place in map(str.lower, places) if place.partition(":")[0] in served)
        self._lanes.add(lane, partial(self._run, job_id))

    def _announce_end(self, job_id: str) -> None:
        if ending := self._endings.pop(job_id, None):
            ending.set_result(None)

    def _run(self, job_id: str) -> None:
        try:
            self._check(job_id)
        except pipeline.Cancelled:
            self.store.put_back(job_id)  # changes nothing if the user cancelled it
        except Refused as refusal:  # the service was started again with other places or limits
            self._end_in_error(job_id, f"the job can no longer run: {refusal}")
        except Exception as error:
            if self._stopping.is_set():  # its places were closed under it
                self.store.put_back(job_id)
                return
            log.exception("job %s could not be judged", job_id)
            self._end_in_error(job_id, f"the job could not be judged: {error!r}")
        finally:
            self._announce_end(job_id)

    def _check(self, job_id: str) -> None:
        started = self.store.start(job_id)
        if started is None:
            return
        if started.attempts > MAX_ATTEMPTS:
            self._end_in_error(job_id, f"the service died {MAX_ATTEMPTS} times while this job was running")
            return
        plan = self._admit(started.body)
        checked = pipeline.check(
            plan, self.pool, cancelled=lambda: self._stopping.is_set() or job_id not in self._endings
        )
        if self._stopping.is_set():  # a place that was closed under it may look as if it had crashed
            raise pipeline.Cancelled
        self.store.finish(checked.report(job_id, plan), checked.tensors)

    def _end_in_error(self, job_id: str, detail: str) -> None:
        """The fault is the service's, so no device gets the blame."""
        if report := self.store.report(job_id):
            result = Result(place="service", order=0, tensor="", verdict="error", detail=detail)
            self.store.finish(report.model_copy(update={"state": "done", "verdict": "error", "results": [result]}), {})
