"""What a host does with each kind of task."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from crossplace.kernels.errors import Refused
from crossplace.service.check.runner import Cancelled, Runner
from crossplace.service.lab.cases import UnknownOp
from crossplace.service.lab.messages import CallOrder, JudgeOrder, Reply, Verdicts, unavailable
from crossplace.service.lab.parcels import Parcel, unseal
from crossplace.service.lab.places import LabPlaces
from crossplace.service.lab.uplink import Errand, ServiceFault, Unreachable
from crossplace.service.scheduling.executor import LocalExecutor
from crossplace.service.scheduling.tasks import RunTask, execute_task
from crossplace.service.schemas.sweep import SweepReport


def judge_run(parcel: Parcel, errand: Errand, machine: LocalExecutor, is_here: Callable[[str], bool]) -> Verdicts:
    order = unseal(JudgeOrder, parcel, errand)
    run = RunTask(order.run_id, order.kind, order.body.tobytes(), errand.dropped, partial(_report_progress, errand))
    with closing(LabPlaces(order, errand, machine.pools[order.kind], is_here)) as places:
        judged = execute_task(run, places, order.limits)
    return Verdicts(jobs=list(judged.jobs), sweep=judged.sweep)


def _report_progress(errand: Errand, report: SweepReport) -> None:
    if report.state != "cancelled":
        errand.tell("/progress", report)
        return
    with suppress(Cancelled, Refused, ServiceFault, Unreachable):  # the task has been dropped, so it gets one try
        errand.uplink.request("PUT", f"{errand.uplink.path}/tasks/{errand.task_id}/progress", report, timeout=3)


def run_cases(parcel: Parcel, errand: Errand, machine: LocalExecutor) -> Reply:
    order = unseal(CallOrder, parcel, errand)
    pool = machine.pools[order.kind]
    if not order.cases:
        return Reply(about=pool.describe(order.place))
    try:
        cases = [case.rebuilt(machine.full_catalogue) for case in order.cases]
    except UnknownOp as lack:
        return Reply(about=unavailable(pool.recall(order.place), str(lack)))
    return Reply.of(Runner(pool, errand.dropped).run_all(order.place, cases, order.options))
