"""Cells: the verdict on one op and place, in one dtype and at one order. Jobs and sweeps both fill them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime
from typing import NamedTuple, TypeVar

from crossplace.service.schemas.listings import RunKind
from crossplace.service.schemas.report import SEVERITY, Report, Result
from crossplace.service.schemas.sweep import Cell, Finding, SweepReport

Item = TypeVar("Item")
Group = TypeVar("Group", bound=Hashable)

BAD = ("fail", "error")
GOOD = ("pass", "warn")


class CellKey(NamedTuple):
    op: str
    place: str
    dtype: str
    order: int


class CellRecord(Cell):
    """A cell, with the run that filled it."""

    kind: RunKind
    run_id: str
    job_id: str | None = None  # the job that shows it, if one was kept
    at: datetime | None = None


def key_of(found: Cell | Finding) -> CellKey:
    return CellKey(found.op, found.place, found.dtype, found.order)


def badness(found: Cell | Finding | Result) -> tuple[int, float]:
    ratio = found.budget_ratio or 0.0
    return SEVERITY.index(found.verdict), math.inf if math.isnan(ratio) else ratio


def grouped(items: Iterable[Item], by: Callable[[Item], Group]) -> dict[Group, list[Item]]:
    """In the order of first appearance."""
    groups: dict[Group, list[Item]] = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return dict(groups)


def cell_records(report: Report | SweepReport) -> list[CellRecord]:
    if isinstance(report, Report):
        groups = grouped(report.results, lambda result: (result.place, result.order))
        return [_of_results(report, results) for results in groups.values()]
    shown = {key_of(finding): finding.job_id for finding in sorted(report.findings, key=badness)}
    return [
        CellRecord(**vars(cell), kind="sweep", run_id=report.id, job_id=shown.get(key_of(cell)))
        for cell in report.cells
    ]


def _of_results(report: Report, results: list[Result]) -> CellRecord:
    worst = max(results, key=badness)
    return CellRecord(
        **worst.model_dump(include={"place", "emulated", "order", "verdict", "cause", "detail", "ran"}),
        op=report.op,
        dtype=report.dtype,
        counts=Counter(result.verdict for result in results),
        blind=sum(result.blind and result.verdict == "pass" for result in results),
        budget_ratio=max((badness(result)[1] for result in results if result.budget_ratio is not None), default=None),
        kind="job",
        run_id=report.id,
        job_id=report.id,
    )


def standing(oldest_first: Iterable[CellRecord]) -> list[CellRecord]:
    """The latest of each cell. But one job does not clear what a sweep found while the place is unchanged."""
    current: dict[CellKey, CellRecord] = {}
    for later in oldest_first:
        earlier = current.get(key_of(later))
        one_case_after_many = earlier and (earlier.kind, later.kind) == ("sweep", "job") and earlier.ran == later.ran
        if not (earlier and one_case_after_many and badness(earlier)[0] > badness(later)[0]):
            current[key_of(later)] = later
    return list(current.values())
