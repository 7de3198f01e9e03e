"""Jobs' and sweeps' results in one form: a check for each op, place, dtype and order."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crossplace.service.reporting.text import notes, reason
from crossplace.service.schemas.report import Report, Result, Verdict, worst_of
from crossplace.service.schemas.sweep import Finding, SweepReport


class Where(NamedTuple):
    op: str
    place: str
    dtype: str
    order: int
    job: str | None = None  # the name of a job, which a sweep's cases do not have


@dataclass(frozen=True)
class Problem:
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
    problems: list[Problem] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.where.place + " (emulated)" * self.emulated

    @property
    def subject(self) -> str:
        return f"{self.where.op} in {self.where.job}" if self.where.job else self.where.op

    def __str__(self) -> str:
        return f"{self.subject} on {self.place}, {self.where.dtype}, order {self.where.order}"


def of_job(report: Report, name: str | None = None) -> list[Check]:
    """`name` stands in for the job's own."""
    groups: dict[Where, list[Result]] = defaultdict(list)
    for result in report.results:
        groups[Where(report.op, result.place, report.dtype, result.order, report.name or name)].append(result)
    checks = []
    for where, results in groups.items():
        first = {(r.verdict, r.cause): r for r in reversed(results) if r.verdict not in ("pass", "skipped")}
        problems = [Problem(r.verdict, r.cause, f"{r.tensor}: {notes(r)}", _ran(r)) for r in first.values()]
        verdict = worst_of(result.verdict for result in results)
        checks.append(Check(where, results[0].emulated, verdict, results[0].detail, problems))
    return checks


def of_sweep(report: SweepReport) -> list[Check]:
    problems: dict[Where, list[Problem]] = defaultdict(list)
    for f in report.findings:
        text = ", ".join(filter(None, [f"{f.tensor}: {reason(f)}".removeprefix(": "), f.trigger]))
        text += f"; smallest case: {f.smallest}" if f.smallest else ""
        problems[Where(f.op, f.place, f.dtype, f.order)].append(Problem(f.verdict, f.cause, text, _ran(f), f.job))
    cells = {Where(cell.op, cell.place, cell.dtype, cell.order): cell for cell in report.cells}
    for where, cell in cells.items():
        shown = {problem.verdict for problem in problems[where]}
        if cell.verdict not in ("pass", "skipped", *shown):  # a sweep that was cancelled has cells ahead of findings
            problems[where].append(Problem(cell.verdict, cell.cause, reason(cell)))
    return [Check(where, cell.emulated, cell.verdict, cell.detail, problems[where]) for where, cell in cells.items()]


def _ran(found: Result | Finding) -> bool:
    return found.cause != "required" and not found.failed_to_start
