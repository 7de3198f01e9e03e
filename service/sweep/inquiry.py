"""From a result that did not pass to the smallest case that shows it, and what triggers it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.sweep.choices import Key
from crossplace.kernels.sweep.recipes import Recipe, Sketch, drawn
from crossplace.kernels.sweep.shrinker import Exhausted, Shrinker
from crossplace.kernels.sweep.triggers import clauses
from crossplace.service.comparator.explain import Oracle
from crossplace.service.sweep.bench import Bench, Sighting
from crossplace.service.sweep.tally import Kind

# What shrinking may cost, in elements computed. A trial that takes its process down is charged for the restart.
_ALLOWANCE = {"warn": 8e6, "fail": 8e7, "error": 8e7}
_RESTART = {"crash": 5e6, "hang": 1.5e7}
_COMPILING = 1.5e6
_SHORT_PATIENCE = 2.0  # seconds; a trial that is merely slow costs only a larger case


@dataclass(frozen=True)
class Conclusion:
    sighting: Sighting
    recipe: Recipe
    needed: dict[Key, Any] | None  # the choices that could not be made plain; None if shrinking ran out first
    trigger: str
    stale: bool = False


class Inquiry:
    def __init__(self, bench: Bench, kind: Kind, start: Sketch, seen: Sighting) -> None:
        self._bench, self._kind, self._seen = bench, kind, seen
        self._start = Sketch(start.recipe.but(order=kind.order, twice=False))
        self._first = self._seen = dataclasses.replace(seen, case=seen.case.up_to(kind.order))
        self._left = _ALLOWANCE[kind.verdict]

    def conclude(self, precedents: Sequence[Conclusion], earlier: Sequence[Recipe]) -> Conclusion:
        """`precedents` are from other orders and dtypes, and most often fit. `earlier` cases ran before it."""
        shrinker = Shrinker(self._start, self._shows)
        for precedent in precedents:
            try:
                if not shrinker.adopt(precedent.recipe.but(dtype=self._start.recipe.dtype, order=self._kind.order)):
                    continue
                if precedent.needed is not None and not precedent.sighting.after and self._kind.verdict != "fail":
                    return dataclasses.replace(precedent, sighting=self._seen, recipe=shrinker.best.recipe)
            except Exhausted:
                pass
            break
        shrinker.shrink()
        needed = shrinker.best.unplain if shrinker.finished else None
        said = clauses(needed, shrinker.equal_sizes) if needed else []
        found = Conclusion(self._seen, shrinker.best.recipe, needed, _only_when(said))
        known = any(p.needed == needed and p.trigger == found.trigger and needed is not None for p in precedents)
        if known or self._kind.verdict == "warn" or self._kind.cause == "hang" or not self._bench.about.users_code:
            return found
        return self._confirmed(found, said, earlier)

    def _shows(self, sketch: Sketch, case: Case) -> bool:
        if self._left < 0:
            raise Exhausted
        self._left -= sketch.cost + _COMPILING * self._bench.about.compiles
        seen = self._bench.look_for(self._kind, case, self._bench.terms(patience=_SHORT_PATIENCE, survives=True))
        if seen is None or _raised(seen) != _raised(self._first):
            return False
        self._left -= _RESTART.get(self._kind.cause or "", 0)
        self._seen = seen
        return True

    def _alone(self, case: Case, after: Sequence[Case] = ()) -> Sighting | None:
        return self._bench.look_for(self._kind, case, self._bench.terms(fresh=True), after)

    def _confirmed(self, found: Conclusion, said: list[str], earlier: Sequence[Recipe]) -> Conclusion:
        """The case must show it in a new process too, or else the call that it needs must be found."""
        case = found.sighting.case
        if self._alone(case):
            return found
        others = _cases([found.recipe.but(seed=found.recipe.seed + 1)])
        if others and (seen := self._alone(case, others)):
            trigger = _only_when([*said, "an earlier call had the same shapes"])
            return dataclasses.replace(found, sighting=seen, trigger=trigger, stale=_stale(self._bench, seen))
        for case in (found.sighting.case, self._first.case):
            if seen := self._culprit(case, _cases(earlier)):
                return Conclusion(seen, found.recipe, None, "only after an earlier call")
        return Conclusion(self._first, self._start.recipe, None, "not always: it did not show again in a new process")

    def _culprit(self, case: Case, suspects: list[Case]) -> Sighting | None:
        seen = self._alone(case, suspects)
        while seen and len(seen.after) > 1:
            half = len(seen.after) // 2
            seen = self._alone(case, seen.after[half:]) or self._alone(case, seen.after[:half])
        return seen


def _only_when(said: Sequence[str]) -> str:
    return f"only when {' and '.join(said)}" if said else ""


def _raised(seen: Sighting) -> str:
    """The type of an exception, so that shrinking does not slip from one to another."""
    return seen.result.detail.partition(":")[0] if seen.result.cause == "exception" else ""


def _cases(recipes: Sequence[Recipe]) -> list[Case]:
    return [case for _, case in drawn(map(Sketch, recipes))]


def _stale(bench: Bench, seen: Sighting) -> bool:
    """Whether the result is the earlier call's, or has that added to it."""
    name, got = seen.result.tensor, seen.runs[0].tensors.get(seen.result.tensor)
    if got is None or seen.case.program.bare or got.shape != seen.case.ladder.results[name].shape:
        return False
    oracle = Oracle(seen.case)
    (old, old_budget), (new, new_budget) = Oracle(seen.after[0]).expected[name], oracle.expected[name]
    with np.errstate(all="ignore"):
        measures = [oracle.measure(name, got, want, 2 * (old_budget + new_budget)) for want in (old, old + new)]
        return any(measure.ratio <= 1 and not measure.blind for measure in measures)
