"""The tasks: a job, and a part of a sweep. Any host can run one, as it needs no database, and each may be repeated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from crossplace.kernels.fusion.schedule import likely_to_recur
from crossplace.service.check.one_case import Tensors
from crossplace.service.check.plan import Plan
from crossplace.service.check.run import run_check
from crossplace.service.check.runner import Cancelled, Runner
from crossplace.service.config import Limits
from crossplace.service.reporting.tensor_summaries import Summaries, summarise
from crossplace.service.schemas.parsing import parse_stored
from crossplace.service.schemas.report import Report
from crossplace.service.schemas.sweep import Sweep
from crossplace.service.sweep.part_run import run_part
from crossplace.service.sweep.parts import Part, PartReport
from crossplace.service.sweep.plan import plan_sweep
from crossplace.workers.process.pool import Places

_LARGE = 2**18  # elements


@dataclass(frozen=True)
class JobTask:
    id: str
    body: bytes
    kind: Literal["job"] = "job"


@dataclass(frozen=True)
class PartTask:
    sweep: Sweep
    part: Part
    kind: Literal["sweep"] = "sweep"


Task: TypeAlias = JobTask | PartTask


@dataclass(frozen=True)
class Watch:
    """How a running task learns that it is to stop, and tells how far it is."""

    cancelled: Callable[[], bool]
    progress: Callable[[PartReport], None] = lambda report: None


class JobResult(NamedTuple):
    report: Report
    tensors: Tensors
    summaries: Summaries


class TaskResult(NamedTuple):
    jobs: dict[str, JobResult]  # the job under its id, or one for each new finding under the finding's name
    part: PartReport | None = None


def execute_task(task: Task, watch: Watch, places: Places, limits: Limits) -> TaskResult:
    """Raises Cancelled if the task is cancelled meanwhile. A part first gives what it has found as its progress."""
    if isinstance(task, JobTask):
        result = _execute_job(task, watch, places, limits)
    else:
        result = _execute_part(task, watch, places, limits)
    if watch.cancelled():  # a place that was closed under a task may look as if it had crashed
        raise Cancelled
    return result


def _execute_job(task: JobTask, watch: Watch, places: Places, limits: Limits) -> TaskResult:
    with likely_to_recur():
        checked = run_check(parse_stored(task.body), places, limits, cancelled=watch.cancelled)
    report = checked.report(task.id)
    tensors = {} if keeps_no_tensors(checked.plan, report) else checked.result.tensors
    return TaskResult({task.id: JobResult(report, tensors, summarise(checked))})


def keeps_no_tensors(plan: Plan, report: Report) -> bool:
    """Writing a large job's tensors would take longer than judging them, and those of a pass are seldom wanted."""
    is_large = max(node.size for node in plan.case.traced.nodes) >= _LARGE and not plan.case.rows
    can_be_recomputed = plan.job.steps == 1 and not plan.case.program.opaque
    return report.verdict == "pass" and is_large and can_be_recomputed and not plan.job.keep_tensors


def _execute_part(task: PartTask, watch: Watch, places: Places, limits: Limits) -> TaskResult:
    plan = plan_sweep(task.sweep, limits, places.names, places.catalogue)
    report, evidence = run_part(task.part, plan, Runner(places, watch.cancelled), watch.progress)
    if report.state == "cancelled" or watch.cancelled():
        watch.progress(replace(report, state="cancelled"))
        raise Cancelled
    labels = {"labels": task.sweep.labels}
    jobs = {
        name: JobResult(checked.report().model_copy(update=labels), checked.result.tensors, summarise(checked))
        for name, checked in evidence.items()
    }
    return TaskResult(jobs, report)
