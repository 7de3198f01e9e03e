"""A sweep's findings, numbered by the fault that they seem to come from."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from crossplace.kernels.sweep.triggers import essential, in_a_line
from crossplace.service.admission import Plan, admit
from crossplace.service.comparator.diagnosis import REPEATS
from crossplace.service.comparator.explain import Oracle
from crossplace.service.comparator.judge import Judge
from crossplace.service.job import Job
from crossplace.service.limits import Limits
from crossplace.service.pipeline import Checked, judged
from crossplace.service.report import SEVERITY, Result
from crossplace.service.sweep.bench import Bench, Sighting
from crossplace.service.sweep.inquiry import Conclusion
from crossplace.service.sweep.lane import Lead
from crossplace.service.sweep.schema import Finding, Sweep
from crossplace.service.writing import job_of

_WRONG_VALUES = ("wrong_value", "not_finite")
_SHOWN = {"place", "emulated", "order", "cause", "verdict", "tensor", "detail", "budget_ratio"}


@dataclass(frozen=True)
class _Entry:
    finding: Finding
    needs: frozenset[str] | None  # the sorts of thing that trigger it; None if unknown
    checked: Checked


class Findings:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._entries: list[_Entry] = []

    def add(self, bench: Bench, lead: Lead, conclusion: Conclusion) -> None:
        seen, recipe = conclusion.sighting, conclusion.recipe
        job = job_of(seen.case) | self._terms(bench.place)
        job |= {"after": [job_of(case) for case in seen.after]} if seen.after else {}
        job |= {"repeat": 2} if seen.result.cause == "nondeterministic" else {}
        details: dict[str, Any] = {"trigger": conclusion.trigger, "smallest": in_a_line(seen.case), "job": job}
        details |= {"diagnosis": _diagnosis(lead, conclusion)}
        needed = conclusion.needed
        needs = None if needed is None else frozenset(n if k == "attr" else k for k, n in essential(needed))
        self.add_result(recipe.op.name, recipe.dtype, seen.result, lead.count, details, needs, _checked(bench, seen))

    def add_absence(self, op: str, dtype: str, result: Result) -> None:
        job = {"op": op, "dtype": dtype, "order": result.order} | self._terms(result.place)
        details = {"trigger": "", "smallest": "", "job": job}
        self.add_result(op, dtype, result, 1, details, frozenset(), Checked([result], [], {}))

    def add_result(
        self,
        op: str,
        dtype: str,
        result: Result,
        count: int,
        details: dict[str, Any],
        needs: frozenset[str] | None,
        checked: Checked,
    ) -> None:
        finding = Finding(op=op, dtype=dtype, count=count, fault=0, **result.model_dump(include=_SHOWN), **details)
        self._entries.append(_Entry(finding, needs, checked))

    def listed(self) -> list[Finding]:
        return [entry.finding for entry in self._worst_first()]

    def evidence(self) -> list[tuple[Plan, Checked]]:
        return [
            (admit(Job.model_validate(entry.finding.job), Limits(), [entry.finding.place]), entry.checked)
            for entry in self._worst_first()
        ]

    def _worst_first(self) -> list[_Entry]:
        entries = sorted(self._entries, key=lambda entry: -SEVERITY.index(entry.finding.verdict))
        earlier: dict[tuple[str, str], list[_Entry]] = defaultdict(list)
        numbers = itertools.count(1)
        for entry in entries:
            finding = entry.finding
            kin = earlier[finding.place, finding.op if finding.smallest else ""]  # a place that is down is one fault
            finding.fault = next((known.finding.fault for known in kin if _one_fault(known, entry)), 0) or next(numbers)
            kin.append(entry)
        return entries

    def _terms(self, place: str) -> dict[str, Any]:
        terms = self._sweep.model_dump(include={"allow", "in_place"}, exclude_defaults=True)
        required = any(name.strip().lower() == place.lower() for name in self._sweep.require)
        return {"places": [place], **terms, **({"require": [place]} if required else {})}


def _checked(bench: Bench, seen: Sighting) -> Checked:
    return judged(Judge(Oracle(seen.case), bench.criteria), {bench.place: seen.runs}, bench.runner)


def _diagnosis(lead: Lead, conclusion: Conclusion) -> str | None:
    """The smallest case may have too few elements to show a pattern that many of the others do."""
    if conclusion.stale:
        return "stale data: the result holds that of the earlier call"
    if lead.diagnoses[REPEATS] > 1:  # few cases can show it: it takes a row that is used just once
        return REPEATS
    common = [part for part, count in lead.diagnoses.most_common(2) if count > max(lead.count / 6, 1)]
    common = [part for part in common if part.startswith(("every element", "only"))]  # any case can show the rest
    result, case = conclusion.sighting.result, conclusion.sighting.case
    telling = result.diagnosis and case.ladder.results[result.tensor].size > 1
    return "; ".join(common) if common and not telling else result.diagnosis


def _one_fault(known: _Entry, new: _Entry) -> bool:
    a, b = known.finding, new.finding
    if b.verdict == "warn":  # where a fault's error happens to be small, an economy explains it
        return a.verdict == "warn" or (a.order == b.order and a.cause in _WRONG_VALUES)
    if a.cause != b.cause and not (a.cause in _WRONG_VALUES and b.cause in _WRONG_VALUES):
        return False
    if a.order != b.order and a.dtype != b.dtype:
        return False
    if known.needs is None or new.needs is None or (a.tensor == b.tensor and a.dtype != b.dtype):
        return True
    # A fault carries up to higher orders.
    return (a.order <= b.order and known.needs <= new.needs) or (b.order <= a.order and new.needs <= known.needs)
