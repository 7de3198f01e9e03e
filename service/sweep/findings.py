"""A sweep's findings, numbered by the fault that they seem to come from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from crossplace.kernels.catalogue import Catalogue
from crossplace.kernels.choices import Key
from crossplace.kernels.combinations import Combination
from crossplace.kernels.declare import Op
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.triggers import Trigger, in_a_line
from crossplace.service.check.one_case import CheckResult, judge_runs
from crossplace.service.check.plan import Plan, plan_job
from crossplace.service.check.run import CheckedJob
from crossplace.service.comparator.diagnosis import REPEATS
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.config import Limits
from crossplace.service.reporting.cells import key_of
from crossplace.service.reporting.combination_jobs import example_job
from crossplace.service.reporting.job_files import case_to_job
from crossplace.service.schemas.job import Job
from crossplace.service.schemas.report import SEVERITY, Pattern, Result, diagnosis_of
from crossplace.service.schemas.sweep import Finding, Sweep
from crossplace.service.sweep.case_runner import NO_GRADIENT, CaseRunner, Failure
from crossplace.service.sweep.minimize import MinimalFailure
from crossplace.service.sweep.place_run import FailureGroup

_WRONG_VALUES = ("wrong_value", "not_finite")
_SHOWN = {
    "place",
    "emulated",
    "order",
    "cause",
    "verdict",
    "tensor",
    "detail",
    "budget_ratio",
    "failed_to_start",
    "worst",
    "norm_error",
    "gain",
}
_NEED_MANY_ELEMENTS = ("factor", "repeated_indices", "tail", "one_index")  # a case of any size can show other patterns


@dataclass(frozen=True)
class _FindingEntry:
    finding: Finding
    trigger: Trigger | None  # None if unknown
    checked: CheckResult | None  # None if an earlier part of the sweep found it
    slips: frozenset[Pattern]  # a wrong sign or factor, which a lower order that causes it would have too
    plan: Plan | None = None  # if the default limits may refuse its job
    kept: bool = False  # it is of a case that had failed before, and gives way to the sweep's own


def name_of(finding: Finding) -> str:
    """No two findings of a sweep share it. It is the same with or without the mode's mark on the op."""
    return " ".join(map(str, (finding.op.partition("@")[0], *key_of(finding)[1:], finding.verdict, finding.cause)))


def service_error(detail: str, fault: int) -> Finding:
    """An error of the service itself, for which no device gets the blame."""
    blank = dict.fromkeys(("op", "dtype", "tensor", "trigger", "smallest"), "")
    ours = {"place": "service", "order": 0, "cause": None, "count": 1, "fault": fault, "job": {}}
    return Finding.model_validate(blank | ours | {"verdict": "error", "detail": detail})


class Findings:
    """It may start from the findings of kept cases, with the names of their `faults`."""

    def __init__(self, sweep: Sweep, kept: Sequence[Finding] = (), faults: Sequence[str] = ()) -> None:
        self._sweep = sweep
        self._entries = [_FindingEntry(finding.model_copy(), None, None, frozenset(), kept=True) for finding in kept]
        self.faults = list(faults)  # a name for each number
        first = {finding.fault: position for position, finding in reversed(list(enumerate(kept)))}
        self._numbers = {position: fault for fault, position in first.items()}  # by a fault's first finding

    def add(self, case_runner: CaseRunner, group: FailureGroup, minimal: MinimalFailure) -> None:
        failure, spec = minimal.failure, minimal.spec
        job = case_to_job(failure.case) | self.options(case_runner.place)
        job |= {"after": [case_to_job(case) for case in failure.after]} if failure.after else {}
        job |= {"repeat": 2} if failure.result.cause == "nondeterministic" else {}
        # Alone, a case with no graph is only skipped.
        job |= {"require": [case_runner.place]} if failure.result.cause == NO_GRADIENT else {}
        trigger, checked = minimal.trigger(group.failing), _checked(case_runner, failure)
        details: dict[str, Any] = {"trigger": minimal.words(trigger), "smallest": in_a_line(failure.case), "job": job}
        details |= {"diagnosis": _diagnosis(group, minimal), "follows": group.follows}
        slips = frozenset(p for p, n in group.patterns.items() if p.code in ("sign", "factor") and 3 * n > group.count)
        known = trigger if minimal.evidence else None
        self.add_result(spec.op.name, spec.combination, failure.result, group.count, details, known, checked, slips)

    def add_absence(self, op: Op, dtype: str, result: Result) -> None:
        combination = Combination.named(dtype)
        try:
            job = example_job(op, combination)
        except Refused:  # No case has these dtypes, and any job shows the absence.
            job = example_job(op, Combination(combination.dtype))
        job |= {"order": result.order} | self.options(result.place)
        details = {"trigger": "", "smallest": "", "job": job}
        self.add_result(op.name, dtype, result, 1, details, Trigger(), CheckResult([result], []))

    def add_real_size(self, dtype: str, result: Result, job: dict[str, Any], checked: CheckedJob) -> None:
        details: dict[str, Any] = {
            "trigger": "a tensor has more than 2³¹ elements",
            "smallest": in_a_line(checked.plan.case),
        }
        details |= {"job": job, "diagnosis": result.diagnosis}
        self.add_result(checked.plan.op, dtype, result, 1, details, None, checked.result, plan=checked.plan)

    def add_kept(self, op: str, dtype: str, result: Result, details: dict[str, Any], checked: CheckedJob) -> None:
        if self._position_of_kept(op, dtype, result) is None:
            details = details | {"trigger": "", "diagnosis": result.diagnosis}
            self.add_result(op, dtype, result, 1, details, None, checked.result, plan=checked.plan)
            self._entries[-1] = replace(self._entries[-1], kept=True)

    def _position_of_kept(self, op: str, dtype: str, result: Result) -> int | None:
        key = (op, result.place, dtype, result.order), result.verdict, result.cause
        kept = ((at, entry.finding) for at, entry in enumerate(self._entries) if entry.kept)
        return next((at for at, found in kept if (key_of(found), found.verdict, found.cause) == key), None)

    def add_result(
        self,
        op: str,
        dtype: str,
        result: Result,
        count: int,
        details: dict[str, Any],
        trigger: Trigger | None,
        checked: CheckResult,
        slips: frozenset[Pattern] = frozenset(),
        plan: Plan | None = None,
    ) -> None:
        finding = Finding(op=op, dtype=dtype, count=count, fault=0, **result.model_dump(include=_SHOWN), **details)
        entry, kept = _FindingEntry(finding, trigger, checked, slips, plan), self._position_of_kept(op, dtype, result)
        if kept is None:
            self._entries.append(entry)
        else:
            self._entries[kept] = entry

    def listed(self) -> list[Finding]:
        return [entry.finding for entry in self._worst_first()]

    def evidence(self, catalogue: Catalogue) -> dict[str, CheckedJob]:
        """Give the job of each finding that was made here, with its tensors, by the finding's name."""
        jobs = {}
        for entry in self._entries:
            if entry.checked:
                finding = entry.finding
                plan = entry.plan or plan_job(Job.model_validate(finding.job), Limits(), [finding.place], catalogue)
                jobs[name_of(finding)] = CheckedJob(plan, entry.checked)
        return jobs

    def _worst_first(self) -> list[_FindingEntry]:
        """A fault keeps its number as others are found, since a page that shows it may be open."""
        entries = sorted(enumerate(self._entries), key=lambda each: -SEVERITY.index(each[1].finding.verdict))
        earlier: dict[tuple[str, str], list[_FindingEntry]] = defaultdict(list)
        for position, entry in entries:
            finding = entry.finding
            # A place that is down is one fault, whatever the op.
            related = earlier[finding.place, finding.op if finding.smallest else ""]
            same = next((known.finding.fault for known in related if _one_fault(known, entry)), 0)
            if not same and position not in self._numbers:
                which = f"{finding.op} {len(self.faults)}" if finding.smallest else f"{finding.place}: {finding.cause}"
                self.faults.append(which)
                self._numbers[position] = len(self.faults)
            finding.fault = same or self._numbers[position]
            related.append(entry)
        return [entry for _, entry in entries]

    def options(self, place: str) -> dict[str, Any]:
        options = self._sweep.model_dump(include={"allow", "in_place"}, exclude_defaults=True)
        required = any(name.strip().lower() == place.lower() for name in self._sweep.require)
        return {"places": [place], **options, **({"require": [place]} if required else {})}


def _checked(case_runner: CaseRunner, failure: Failure) -> CheckResult:
    oracle = Oracle(failure.case)
    checked = judge_runs(Judge(oracle, case_runner.criteria), {case_runner.place: failure.runs}, case_runner.runner)
    if failure.result.cause == NO_GRADIENT:
        checked.results = case_runner.results(oracle, failure.runs)
    return checked


def _diagnosis(group: FailureGroup, minimal: MinimalFailure) -> str | None:
    """The smallest case may have too few elements to show a pattern that many of the others do."""
    if minimal.stale:
        return "stale data: the result holds that of the earlier call"
    if group.patterns[REPEATS] > 1:  # few cases can show it: it takes a row that is used just once
        return REPEATS.text
    common = [pattern for pattern, count in group.patterns.most_common(2) if count > max(group.count / 6, 1)]
    common = [pattern for pattern in common if pattern.code in _NEED_MANY_ELEMENTS]
    result, case = minimal.failure.result, minimal.failure.case
    telling = result.diagnosis and case.traced.results[result.tensor].size > 1
    return diagnosis_of(common) if common and not telling else result.diagnosis


def _one_fault(known: _FindingEntry, new: _FindingEntry) -> bool:
    """Two lines for one fault cost the reader little, and one line for two hides one. So doubt keeps them apart."""
    a, b = known.finding, new.finding
    if b.verdict == "warn":  # where a fault's error happens to be small, a relaxation explains it
        return a.verdict == "warn" or (a.order == b.order and a.cause in _WRONG_VALUES)
    if a.cause != b.cause and not (_is_off(a) and _is_off(b)):
        return False
    if not a.smallest:
        return True
    if a.dtype != b.dtype:
        alike = _raised(a) == _raised(b) if a.verdict == "error" else a.tensor == b.tensor
        return alike and a.order == b.order and _alike_in_any_dtype(known.trigger, new.trigger)
    if a.order != b.order:
        lower, higher = sorted((known, new), key=lambda entry: entry.finding.order)
        follows = higher.finding.follows
        if follows is None or follows > lower.finding.order or higher.slips - lower.slips:
            return False
    if known.trigger is None or new.trigger is None:
        return a.order != b.order
    if a.order == b.order and _structure(known.trigger):  # misplaced elements are wrong, or NaN where an input has one
        return _structure(known.trigger) == _structure(new.trigger)
    return _conditions(known.trigger) == _conditions(new.trigger)


def _is_off(finding: Finding) -> bool:
    """A result may also fail under the name of a rounding that is too far off to excuse."""
    outside = (finding.budget_ratio or 0) > 1 and finding.cause not in ("overwritten_input", NO_GRADIENT)
    return outside or finding.cause in _WRONG_VALUES


def _raised(finding: Finding) -> str:
    return finding.detail.partition(":")[0]


def _conditions(trigger: Trigger) -> set[str]:
    """The values that show a fault differ from one order to the next, so it counts only that some are needed."""
    said = {**trigger.examples, **trigger.necessary}
    return {"values" if key[0] == "values" else words for key, words in said.items()}


def _alike_in_any_dtype(first: Trigger | None, second: Trigger | None) -> bool:
    """How large a size or a value must be depends on the dtype."""
    return first is None or second is None or _structure(first) == _structure(second)


def _structure(trigger: Trigger) -> set[Key]:
    return {key for key in (*trigger.necessary, *trigger.examples) if key[0] != "values"}
