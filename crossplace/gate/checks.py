"""Jobs' and sweeps' results in one form: a check for each op, place, dtype and order."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crossplace.service.reporting.cells import CellKey, job_cells, key_of
from crossplace.service.reporting.text import notes, reason
from crossplace.service.schemas.report import Report, Result, Verdict
from crossplace.service.schemas.sweep import Cell, Finding, SweepReport


class Where(NamedTuple):
    op: str
    place: str
    dtype: str
    order: int
    job: str | None = None  # the name of a job, which a sweep's cases do not have


@dataclass(frozen=True)
class CheckProblem:
    """One cause for which a check did not pass."""

    verdict: Verdict
    cause: str | None
    text: str
    ran: bool = True  # false if the place was absent or did not start, which can never be accepted
    job: dict[str, Any] | None = None  # the smallest that shows it


@dataclass(frozen=True)
class Check:
    where: Where
    emulated: bool
    verdict: Verdict
    detail: str = ""  # why it was skipped
    problems: list[CheckProblem] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.where.place + " (emulated)" * self.emulated

    @property
    def subject(self) -> str:
        return f"{self.where.op} in {self.where.job}" if self.where.job else self.where.op

    def __str__(self) -> str:
        return f"{self.subject} on {self.place}, {self.where.dtype}, order {self.where.order}"


def of_job(report: Report, name: str | None = None) -> list[Check]:
    """`name` is used if the job has none of its own."""
    problems: dict[CellKey, list[CheckProblem]] = defaultdict(list)
    first = {(r.place, r.order, r.verdict, r.cause): r for r in reversed(report.results)}
    for r in first.values():
        if r.verdict not in ("pass", "skipped"):
            problem = CheckProblem(r.verdict, r.cause, f"{r.tensor}: {notes(r)}", _ran(r))
            problems[CellKey(report.op, r.place, report.dtype, r.order)].append(problem)
    return [_check(cell, problems[key_of(cell)], report.name or name) for cell in job_cells(report)]


def of_sweep(report: SweepReport) -> list[Check]:
    problems: dict[CellKey, list[CheckProblem]] = defaultdict(list)
    for f in report.findings:
        text = ", ".join(filter(None, [f"{f.tensor}: {reason(f)}".removeprefix(": "), f.trigger]))
        text += f"; smallest case: {f.smallest}" if f.smallest else ""
        problems[key_of(f)].append(CheckProblem(f.verdict, f.cause, text, _ran(f), f.job))
    return [_check(cell, problems[key_of(cell)]) for cell in report.cells]


def _check(cell: Cell, problems: list[CheckProblem], job: str | None = None) -> Check:
    # A sweep that was cancelled may have a cell whose finding is not written yet.
    if cell.verdict not in ("pass", "skipped", *(problem.verdict for problem in problems)):
        problems = [*problems, CheckProblem(cell.verdict, cell.cause, reason(cell))]
    return Check(Where(*key_of(cell), job), cell.emulated, cell.verdict, cell.detail, problems)


def _ran(found: Result | Finding) -> bool:
    return found.cause != "required" and not found.failed_to_start
