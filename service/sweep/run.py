"""Running a whole sweep in this process, one part after another."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from crossplace.service.check.run import CheckedJob
from crossplace.service.check.runner import Cancelled, Runner
from crossplace.service.schemas.sweep import Progress, SweepReport
from crossplace.service.sweep.findings import name_of
from crossplace.service.sweep.part_run import run_part
from crossplace.service.sweep.parts import PartReport, SweepParts
from crossplace.service.sweep.plan import SweepPlan
from crossplace.workers.process.pool import Places


@dataclass(frozen=True)
class SweepResult:
    report: SweepReport
    evidence: list[CheckedJob]  # for each finding, its job with the tensors


class SweepCancelled(Cancelled):
    """`result` holds what the sweep had found by then."""

    def __init__(self, result: SweepResult) -> None:
        super().__init__()
        self.result = result


def run_sweep(
    id: str,
    plan: SweepPlan,
    pool: Places,
    *,
    cancelled: Callable[[], bool] = lambda: False,
    progress: Callable[[Progress], None] = lambda so_far: None,
) -> SweepResult:
    parts, runner = SweepParts(id, plan, pool.describe, pool.defaults), Runner(pool, cancelled)
    evidence: dict[str, CheckedJob] = {}

    def note(key: str, report: PartReport) -> None:
        parts.note(key, report)
        progress(parts.progress())

    def result(report: SweepReport) -> SweepResult:
        return SweepResult(report, [evidence[name_of(finding)] for finding in report.findings])

    for part in itertools.chain(*parts.stages()):
        report, shown = run_part(part, plan, runner, partial(note, part.key))
        parts.note(part.key, report)
        evidence |= shown
        if report.state == "cancelled":
            raise SweepCancelled(result(parts.report("cancelled")))
    return result(parts.report("done"))
