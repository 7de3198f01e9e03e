"""From a result that did not pass to the smallest case that shows it, and what triggers it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.generate.case_spec import CaseSpec, TracedCase, drawn
from crossplace.kernels.generate.choices import Key
from crossplace.kernels.generate.shrinker import Exhausted, Shrinker
from crossplace.kernels.generate.triggers import clauses
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.sweep.case_runner import CaseRunner, Failure, FailureKey

# What shrinking may cost, in elements computed. A trial that takes its process down is charged for the restart.
_ALLOWANCE = {"warn": 8e6, "fail": 8e7, "error": 8e7}
_RESTART = {"crash": 5e6, "hang": 1.5e7}
_COMPILING = 1.5e6
_SHORT_PATIENCE = 2.0  # seconds; a trial that is merely slow costs only a larger case


@dataclass(frozen=True)
class MinimalFailure:
    failure: Failure
    spec: CaseSpec
    needed: dict[Key, Any] | None  # the choices that could not be made plain; None if shrinking ran out first
    trigger: str
    stale: bool = False


class Minimizer:
    def __init__(self, case_runner: CaseRunner, key: FailureKey, start: TracedCase, seen: Failure) -> None:
        self._case_runner, self._key, self._seen = case_runner, key, seen
        self._start = TracedCase(start.spec.but(order=key.order, twice=False))
        self._first = self._seen = dataclasses.replace(seen, case=seen.case.up_to(key.order))
        self._left = _ALLOWANCE[key.verdict]

    def minimize(self, precedents: Sequence[MinimalFailure], earlier: Sequence[CaseSpec]) -> MinimalFailure:
        """`precedents` are from other orders and dtypes, and most often fit. `earlier` cases ran before it."""
        shrinker = Shrinker(self._start, self._shows)
        for precedent in precedents:
            try:
                if not shrinker.adopt(precedent.spec.but(dtype=self._start.spec.dtype, order=self._key.order)):
                    continue
                if precedent.needed is not None and not precedent.failure.after and self._key.verdict != "fail":
                    return dataclasses.replace(precedent, failure=self._seen, spec=shrinker.best.spec)
            except Exhausted:
                pass
            break
        shrinker.shrink()
        needed = shrinker.best.non_default if shrinker.finished else None
        said = clauses(needed, shrinker.equal_sizes) if needed else []
        found = MinimalFailure(self._seen, shrinker.best.spec, needed, _only_when(said))
        known = any(p.needed == needed and p.trigger == found.trigger and needed is not None for p in precedents)
        if known or self._key.verdict == "warn" or self._key.cause == "hang" or not self._case_runner.about.users_code:
            return found
        return self._confirmed(found, said, earlier)

    def _shows(self, traced_case: TracedCase, case: Case) -> bool:
        if self._left < 0:
            raise Exhausted
        self._left -= traced_case.cost + _COMPILING * self._case_runner.about.compiles
        seen = self._case_runner.look_for(
            self._key, case, self._case_runner.terms(patience=_SHORT_PATIENCE, survives=True)
        )
        if seen is None or _raised(seen) != _raised(self._first):
            return False
        self._left -= _RESTART.get(self._key.cause or "", 0)
        self._seen = seen
        return True

    def _alone(self, case: Case, after: Sequence[Case] = ()) -> Failure | None:
        return self._case_runner.look_for(self._key, case, self._case_runner.terms(fresh=True), after)

    def _confirmed(self, found: MinimalFailure, said: list[str], earlier: Sequence[CaseSpec]) -> MinimalFailure:
        """The case must show it in a new process too, or else the call that it needs must be found."""
        case = found.failure.case
        if self._alone(case):
            return found
        others = _cases([found.spec.but(seed=found.spec.seed + 1)])
        if others and (seen := self._alone(case, others)):
            trigger = _only_when([*said, "an earlier call had the same shapes"])
            return dataclasses.replace(found, failure=seen, trigger=trigger, stale=_stale(self._case_runner, seen))
        for case in (found.failure.case, self._first.case):
            if seen := self._culprit(case, _cases(earlier)):
                return MinimalFailure(seen, found.spec, None, "only after an earlier call")
        return MinimalFailure(self._first, self._start.spec, None, "not always: it did not show again in a new process")

    def _culprit(self, case: Case, suspects: list[Case]) -> Failure | None:
        seen = self._alone(case, suspects)
        while seen and len(seen.after) > 1:
            half = len(seen.after) // 2
            seen = self._alone(case, seen.after[half:]) or self._alone(case, seen.after[:half])
        return seen


def _only_when(said: Sequence[str]) -> str:
    return f"only when {' and '.join(said)}" if said else ""


def _raised(seen: Failure) -> str:
    """The type of an exception, so that shrinking does not slip from one to another."""
    return seen.runs[-1].exception_types.get(seen.result.order, "") if seen.result.cause == "exception" else ""


def _cases(specs: Sequence[CaseSpec]) -> list[Case]:
    return [case for _, case in drawn(map(TracedCase, specs))]


def _stale(case_runner: CaseRunner, seen: Failure) -> bool:
    """Whether the result is the earlier call's, or has that added to it."""
    name, got = seen.result.tensor, seen.runs[0].tensors.get(seen.result.tensor)
    if got is None or seen.case.program.opaque or got.shape != seen.case.traced.results[name].shape:
        return False
    oracle = Oracle(seen.case)
    (old, old_budget), (new, new_budget) = Oracle(seen.after[0]).expected[name], oracle.expected[name]
    with np.errstate(all="ignore"):
        measures = [oracle.measure(name, got, want, 2 * (old_budget + new_budget)) for want in (old, old + new)]
        return any(measure.ratio <= 1 and not measure.blind for measure in measures)
