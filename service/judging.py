"""From the body of a job or a sweep to all that is kept of it. It needs no database, so any host can do it."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from crossplace.service import pipeline
from crossplace.service.admission import Plan, admit
from crossplace.service.limits import Limits
from crossplace.service.listings import Kind
from crossplace.service.parsing import parse_job, parse_json, parse_sweep
from crossplace.service.report import Report
from crossplace.service.summaries import Summaries, summarise
from crossplace.service.sweep.admission import SweepPlan, admit_sweep
from crossplace.service.sweep.run import run_sweep
from crossplace.service.sweep.schema import SweepReport
from crossplace.workers.pool import Places

_PROGRESS_SHARE = 0.05  # of a sweep's time, at most, goes to reporting its progress


@dataclass(frozen=True)
class Run:
    id: str
    kind: Kind
    body: bytes
    cancelled: Callable[[], bool]
    progress: Callable[[SweepReport], None]


class JudgedJob(NamedTuple):
    report: Report
    tensors: pipeline.Tensors
    summaries: Summaries


class Judged(NamedTuple):
    jobs: list[JudgedJob]  # the job itself, or one for each of the sweep's findings
    sweep: SweepReport | None = None


def plan_job(body: bytes, limits: Limits, known: list[str]) -> Plan:
    return admit(parse_job(parse_json(body)), limits, known)


def plan_sweep(body: bytes, limits: Limits, known: list[str]) -> SweepPlan:
    return admit_sweep(parse_sweep(parse_json(body)), limits, known)


def judge(run: Run, places: Places, limits: Limits) -> Judged:
    """Raises Cancelled once the run is."""
    judged = (_judge_job if run.kind == "job" else _judge_sweep)(run, places, limits)
    _stop_if_cancelled(run)  # a place that was closed under a run may look as if it had crashed
    return judged


def _judge_job(run: Run, places: Places, limits: Limits) -> Judged:
    plan = plan_job(run.body, limits, places.names)
    checked = pipeline.check(plan, places, cancelled=run.cancelled)
    return Judged([JudgedJob(checked.report(run.id, plan), checked.tensors, summarise(plan, checked))])


def _judge_sweep(run: Run, places: Places, limits: Limits) -> Judged:
    due = 0.0

    def progress(report: SweepReport) -> None:
        nonlocal due
        if (start := time.monotonic()) >= due and not run.cancelled():
            run.progress(report)
            due = start + (time.monotonic() - start) / _PROGRESS_SHARE

    sweep = plan_sweep(run.body, limits, places.names)
    swept, jobs = run_sweep(run.id, sweep, places, cancelled=run.cancelled, progress=progress), []
    for finding, (plan, checked) in zip(swept.report.findings, swept.evidence, strict=True):
        _stop_if_cancelled(run)
        finding.job_id = uuid.uuid4().hex
        report = checked.report(finding.job_id, plan).model_copy(update={"labels": swept.report.labels})
        jobs.append(JudgedJob(report, checked.tensors, summarise(plan, checked)))
    return Judged(jobs, swept.report)


def _stop_if_cancelled(run: Run) -> None:
    if run.cancelled():
        raise pipeline.Cancelled
