"""Running a sweep's cases on one place, and judging them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crossplace.kernels.case import Case
from crossplace.kernels.generate.case_spec import TracedCase
from crossplace.service.check.one_case import results_of
from crossplace.service.check.runner import Runner
from crossplace.service.comparator.criteria import Criteria
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.schemas.report import Result, Verdict
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions

_PATIENCE = 20.0  # seconds that any case may take; a sweep's are small
_SLOWER = 50  # times the slowest case so far, which may have compiled something


@dataclass(frozen=True)
class Failure:
    """A result that did not pass, with all that is needed to reproduce it."""

    result: Result
    case: Case
    runs: list[Outcome]
    after: tuple[Case, ...] = ()


@dataclass
class CaseRunner:
    place: str
    description: PlaceDescription
    runner: Runner
    criteria: Criteria
    limit_passed: Callable[[TracedCase], str]
    slowest: float | None = None

    def options(self, *, patience: float = _PATIENCE, fresh: bool = False, restart_on_error: bool = True) -> RunOptions:
        return RunOptions(
            fresh, restart_on_error, None if self.slowest is None else max(patience, _SLOWER * self.slowest)
        )

    def note_pace(self, outcomes: Sequence[Outcome]) -> None:
        if seconds := [outcome.seconds for outcome in outcomes if outcome.tensors]:
            self.slowest = max(self.slowest or 0, *seconds)

    def results(self, oracle: Oracle, runs: Sequence[Outcome], only: int | None = None) -> list[Result]:
        others = frozenset(name for name, order in oracle.case.traced.order_of.items() if only not in (None, order))
        judge = Judge(oracle, dataclasses.replace(self.criteria, ignored=others))
        return results_of(judge, self.place, runs, self.runner)

    def look_for(self, key: FailureKey, case: Case, options: RunOptions, after: Sequence[Case] = ()) -> Failure | None:
        count = 2 if key.cause == "nondeterministic" else 1
        runs = self.runner.run_all(self.place, [*after, *[case] * count], options)[len(after) :]
        if not runs or (key.verdict == "error") != bool(runs[-1].errors):
            return None
        found = (result for result in self.results(Oracle(case), runs, key.order) if FailureKey.of(result) == key)
        result = next(found, None)
        return None if result is None else Failure(result, case, runs, tuple(after))


class FailureKey(NamedTuple):
    """What the results behind one finding have in common, beside their op and dtype."""

    place: str
    order: int
    verdict: Verdict
    cause: str | None

    @staticmethod
    def of(result: Result) -> FailureKey:
        return FailureKey(result.place, result.order, result.verdict, result.cause)
