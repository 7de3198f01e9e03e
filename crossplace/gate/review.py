"""A run's findings beside the known ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from crossplace.gate.checks import Check, CheckProblem
from crossplace.gate.known import Known, KnownKey
from crossplace.service.reporting.text import counted
from crossplace.service.schemas.report import Verdict, worst_of


@dataclass
class Review:
    checks: Sequence[Check]
    known: Known = field(default_factory=dict)
    strict: bool = False
    refusals: Sequence[tuple[str, str]] = ()  # the jobs that could not run, and why

    def reason_for(self, check: Check, problem: CheckProblem) -> str | None:
        """Give the reason for which a problem is accepted, or None if it is not."""
        return next((self.known[key] for key in _keys(check, problem) if key in self.known), None)

    def new_in(self, check: Check) -> list[CheckProblem]:
        """The problems that fail the run."""
        serious = (problem for problem in check.problems if self.strict or problem.verdict != "warn")
        return [problem for problem in serious if self.reason_for(check, problem) is None]

    @property
    def new(self) -> list[tuple[Check, CheckProblem]]:
        return [(check, problem) for check in self.checks for problem in self.new_in(check)]

    @property
    def accepted(self) -> list[tuple[Check, CheckProblem, str]]:
        found = ((check, problem) for check in self.checks for problem in check.problems)
        return [(check, problem, why) for check, problem in found if (why := self.reason_for(check, problem))]

    @property
    def gone(self) -> list[KnownKey]:
        """Known findings that did not show where they were looked for. An error may hide them, and so may a skip."""
        looked: dict[bool, set[object]] = {True: set(), False: set()}
        for check in self.checks:
            where = KnownKey.of(check.where, "", None).where
            looked[check.verdict not in ("skipped", "error")] |= {where, where._replace(job=None)}
        shown = {key for check in self.checks for problem in check.problems for key in _keys(check, problem)}
        clear = looked[True] - looked[False]
        return [key for key in self.known if key.where in clear and key not in shown]

    @property
    def verdict(self) -> Verdict:
        """The verdict of the run, with accepted findings left out."""
        found: list[Verdict] = ["pass" for check in self.checks if check.verdict != "skipped"]
        return worst_of(found + [p.verdict for c in self.checks for p in c.problems if not self.reason_for(c, p)])

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(check.verdict for check in self.checks)

    def updated(self) -> Known:
        """Add the new findings and drop those that are gone. Reasons that a person wrote are kept."""
        gone = set(self.gone)
        known = {key: reason for key, reason in self.known.items() if key not in gone}
        first: dict[tuple[object, ...], str] = {}  # the dtypes and orders of one fault share its reason
        for check, problem in self.new:
            for key in _keys(check, problem)[:1]:
                fault = key.where.op, key.where.place, key.where.job, key.cause
                known[key] = first.setdefault(fault, f"not explained yet: {problem.text.splitlines()[0][:300]}")
        return known

    def lines(self) -> Iterator[str]:
        for check, problem in self.new:
            yield f"new {problem.verdict}: {check}: {problem.text}"
        for key in self.gone:
            yield f"no longer shows: {in_words(key)}: {self.known[key]}"
        yield self.tally()

    def tally(self) -> str:
        return (
            f"{counted(len(self.new), 'new finding')}, {len(self.accepted):,} known, {len(self.gone):,} no longer shown"
        )


def in_words(key: KnownKey) -> str:
    return f"{Check(key.where, False, 'pass')}, {key.verdict} ({key.cause})"


def _keys(check: Check, problem: CheckProblem) -> list[KnownKey]:
    """An entry that names no job holds for every job."""
    places = [check.where, check.where._replace(job=None)] if problem.ran else []
    return [KnownKey.of(where, problem.verdict, problem.cause) for where in places]
