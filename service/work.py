"""What differs between a job and a sweep, as the scheduler sees them."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from crossplace.service import pipeline
from crossplace.service.admission import Plan, admit
from crossplace.service.limits import Limits
from crossplace.service.parsing import parse_job, parse_json, parse_sweep
from crossplace.service.report import Report, Result
from crossplace.service.store.runs import AnyReport
from crossplace.service.store.store import Store
from crossplace.service.summaries import summarise
from crossplace.service.sweep.admission import SweepPlan, admit_sweep
from crossplace.service.sweep.run import run_sweep
from crossplace.service.sweep.schema import Finding, SweepReport
from crossplace.workers.pool import Pool

_PROGRESS_SHARE = 0.05  # of a sweep's time, at most, goes to storing its progress


class Work(Protocol):
    def accept(self, run_id: str, body: bytes) -> tuple[AnyReport, list[str]]:
        """Refuse a request, or give its first report and the places that it uses."""

    def run(self, run_id: str, body: bytes, cancelled: Callable[[], bool]) -> None:
        """Store the outcome, or raise Cancelled."""

    def end_in_error(self, run_id: str, detail: str) -> None:
        """The fault is the service's, so no device gets the blame."""


@dataclass(frozen=True)
class JobWork:
    store: Store
    pool: Pool
    limits: Limits

    def plan(self, body: bytes) -> Plan:
        return admit(parse_job(parse_json(body)), self.limits, self.pool.names)

    def accept(self, run_id: str, body: bytes) -> tuple[Report, list[str]]:
        plan = self.plan(body)
        job = plan.job
        report = Report(
            id=run_id, state="queued", op=plan.op, dtype=plan.dtype, order=plan.order, name=job.name, labels=job.labels
        )
        return report, [*(self.pool.defaults if plan.places is None else plan.places), *job.recorded]

    def run(self, run_id: str, body: bytes, cancelled: Callable[[], bool]) -> None:
        plan = self.plan(body)
        checked = pipeline.check(plan, self.pool, cancelled=cancelled)
        _stop_if(cancelled)
        self.store.jobs.finish(checked.report(run_id, plan), checked.tensors, summarise(plan, checked))

    def end_in_error(self, run_id: str, detail: str) -> None:
        if report := self.store.jobs.report(run_id):
            report.results = [Result(place="service", order=0, tensor="", verdict="error", detail=detail)]
            report.state, report.verdict = "done", "error"
            self.store.jobs.finish(report, {}, {})


@dataclass(frozen=True)
class SweepWork:
    store: Store
    pool: Pool
    limits: Limits

    def plan(self, body: bytes) -> SweepPlan:
        return admit_sweep(parse_sweep(parse_json(body)), self.limits, self.pool.names)

    def accept(self, run_id: str, body: bytes) -> tuple[SweepReport, list[str]]:
        plan = self.plan(body)
        places = plan.places or self.pool.defaults
        about = plan.sweep.model_dump(include={"name", "labels", "effort", "seed"})
        return SweepReport(id=run_id, state="queued", places=places, **about), places

    def run(self, run_id: str, body: bytes, cancelled: Callable[[], bool]) -> None:
        due = 0.0

        def progress(report: SweepReport) -> None:
            nonlocal due
            if (start := time.monotonic()) >= due and not cancelled():
                self.store.sweeps.record(report)
                due = start + (time.monotonic() - start) / _PROGRESS_SHARE

        swept = run_sweep(run_id, self.plan(body), self.pool, cancelled=cancelled, progress=progress)
        evidence = []
        for finding, (plan, checked) in zip(swept.report.findings, swept.evidence, strict=True):
            _stop_if(cancelled)
            finding.job_id = uuid.uuid4().hex
            report = checked.report(finding.job_id, plan).model_copy(update={"labels": swept.report.labels})
            evidence.append(self.store.jobs.prepare(report, checked.tensors, summarise(plan, checked)))
        _stop_if(cancelled)
        self.store.sweeps.record(swept.report, evidence)

    def end_in_error(self, run_id: str, detail: str) -> None:
        if report := self.store.sweeps.report(run_id):
            blank = dict.fromkeys(("op", "dtype", "tensor", "trigger", "smallest"), "")
            fault = 1 + max((finding.fault for finding in report.findings), default=0)
            ours = {"place": "service", "order": 0, "cause": None, "count": 1, "fault": fault, "job": {}}
            report.findings.insert(0, Finding.model_validate(blank | ours | {"verdict": "error", "detail": detail}))
            report.state, report.verdict = "done", "error"
            self.store.sweeps.record(report)


def _stop_if(cancelled: Callable[[], bool]) -> None:
    """A place that was closed under a run may look as if it had crashed."""
    if cancelled():
        raise pipeline.Cancelled
