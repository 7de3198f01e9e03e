"""Cutting a sweep into parts that can run anywhere and in any order, and joining their reports."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic_core import to_json

from crossplace.service.reporting.cells import BAD, cell_op, grouped
from crossplace.service.schemas.report import SEVERITY, VERDICTS, State, worst_of
from crossplace.service.schemas.sweep import Cell, Counts, Finding, KeptCase, Progress, Skips, SweepReport, Untested
from crossplace.service.sweep.coverage import verdict_of
from crossplace.service.sweep.findings import service_error
from crossplace.service.sweep.plan import SweepPlan
from crossplace.workers.place import PlaceDescription

_Entry = TypeVar("_Entry", Cell, Finding, Skips, Untested)


@dataclass(frozen=True)
class PartReport:
    """What is known of one op. It includes what the op's kept cases showed."""

    state: State = "running"
    done: int = 0  # dtypes
    cases: int = 0  # of this part alone
    counts: Counts = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # for each number in `findings`, a name that other parts share
    skips: list[Skips] = field(default_factory=list)
    untested: list[Untested] = field(default_factory=list)
    slowest: dict[str, float] = field(default_factory=dict)  # by place, the seconds of its slowest case so far


@dataclass(frozen=True)
class Part:
    """One op: its kept cases if there are any here, and else its hard cases in every dtype, with their shrinking."""

    key: str  # parts of a sweep that share it give the same report
    op: str
    places: dict[str, PlaceDescription]
    kept: list[KeptCase]
    earlier: PartReport = field(default_factory=PartReport)  # of the op's kept cases


class SweepParts:
    """The report does not depend on the order in which the parts end. Reports may be noted from any thread."""

    def __init__(self, id: str, plan: SweepPlan, describe: Callable[[str], PlaceDescription], defaults: list[str]):
        self._id, self._sweep = id, plan.sweep
        names = list(dict.fromkeys([*(plan.places or defaults), *sorted(plan.criteria.require)]))
        with ThreadPoolExecutor(len(names)) as threads:  # places start side by side
            self.places = dict(zip(names, threads.map(describe, names)))
        self._dtypes = Counter(item.op.name for item in plan.work_items(self.places))
        present = {name for name, about in self.places.items() if about.available}
        kept = grouped((case for case in plan.sweep.first if case.place in present), lambda c: c.op.partition("@")[0])
        self._kept = {op: Part(self._key("kept", op, cases), op, self.places, cases) for op, cases in kept.items()}
        self._hard = [Part(self._key("hard", op, kept.get(op)), op, self.places, []) for op in self._dtypes]
        self.in_order = [*self._kept.values(), *self._hard]
        self._reports: dict[str, PartReport] = {}
        self._slowest: dict[str, float] = {}
        self._lock = threading.Lock()

    def stages(self) -> list[Iterator[Part]]:
        """Each stage's parts must end before any is drawn from the next. Those that are done are left out."""
        stages = self._kept.values(), self._hard
        return [(self._informed(part) for part in stage if not self._is_done(part.key)) for stage in stages]

    def note(self, key: str, report: PartReport) -> None:
        """A part's first ending stands, whatever a repeat of it says later."""
        with self._lock:
            if not self._is_done(key):
                self._reports[key] = report
                self._slowest |= {place: max(s, self._slowest.get(place, 0)) for place, s in report.slowest.items()}

    def give_up(self, part: Part, why: str) -> PartReport:
        """Give the last report of a part that cannot be run."""
        so_far = self._reports.get(part.key, replace(part.earlier, cases=0))
        error = service_error(f"{part.op} could not be swept: {why}", fault=len(so_far.faults) + 1)
        findings, faults = [error, *so_far.findings], [*so_far.faults, "service"]
        cells = [cell for cell in so_far.cells if cell.verdict in BAD]
        done = 0 if part.kept else self._dtypes[part.op]
        return replace(so_far, state="done", done=done, findings=findings, faults=faults, cells=cells)

    def progress(self) -> Progress:
        begun = [report for part in self.in_order if (report := self._reports.get(part.key))]
        return Progress(done=sum(r.done for r in begun), total=self._dtypes.total(), cases=sum(r.cases for r in begun))

    def report(self, state: State = "running") -> SweepReport:
        reports = self._reports.copy()
        begun = [(part, reports[part.key]) for part in self.in_order if part.key in reports]
        newest = {part.op: (part, report) for part, report in begun}.values()
        # An op that is yet to be swept has not passed, though its kept cases have.
        cells = [
            cell
            for part, report in newest
            for cell in report.cells
            if cell.verdict in BAD or not (part.kept and part.op in self._dtypes)
        ]
        findings, untested = self._findings(reports, state), [u for _, report in newest for u in report.untested]
        skips = sorted((skips for _, report in newest for skips in report.skips), key=lambda skips: -skips.count)
        verdicts = (*(cell.verdict for cell in cells), *(f.verdict for f in findings if f.place == "service"))
        return SweepReport(
            id=self._id,
            state=state,
            verdict=verdict_of(worst_of(verdicts), untested) if state == "done" else None,
            places=list(self.places),
            progress=self.progress(),
            counts={verdict: sum(report.counts.get(verdict, 0) for _, report in newest) for verdict in VERDICTS},
            findings=self._in_mode(findings),
            skips=self._in_mode(skips),
            untested=self._in_mode(untested) if state == "done" else [],
            cells=self._in_mode(cells),
            **self._sweep.model_dump(include={"name", "labels", "effort", "seed"}),
        )

    def _findings(self, reports: dict[str, PartReport], state: State) -> list[Finding]:
        """Faults are numbered in the order of the parts. So while a sweep runs, a part's wait for those before it."""
        numbers: dict[str, int] = {}
        by_op: dict[str, list[Finding]] = {}
        for part in self.in_order:
            if report := reports.get(part.key):
                own = [numbers.setdefault(fault, len(numbers) + 1) for fault in report.faults]
                by_op[part.op] = [found.model_copy(update={"fault": own[found.fault - 1]}) for found in report.findings]
            if state == "running" and not (report and report.state == "done"):
                break
        return sorted((found for of_op in by_op.values() for found in of_op), key=lambda f: -SEVERITY.index(f.verdict))

    def _key(self, stage: str, op: str, kept: list[KeptCase] | None) -> str:
        """A part that was run on another version of a place is of no use to a sweep that resumes."""
        versions = [(name, about.available, sorted(about.ran.items())) for name, about in self.places.items()]
        return hashlib.sha256(to_json([stage, op, kept, versions])).hexdigest()

    def _is_done(self, key: str) -> bool:
        return key in self._reports and self._reports[key].state == "done"

    def _informed(self, part: Part) -> Part:
        of_kept = self._reports[self._kept[part.op].key] if part.op in self._kept and not part.kept else PartReport()
        return replace(part, earlier=replace(of_kept, slowest=self._slowest.copy()))

    def _in_mode(self, entries: list[_Entry]) -> list[_Entry]:
        if (mode := self._sweep.mode) == "reverse":
            return entries
        return [entry.model_copy(update={"op": entry.op and cell_op(entry.op, mode)}) for entry in entries]
