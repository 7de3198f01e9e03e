"""One place's way through the cases of one op and dtype."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from crossplace.kernels.sweep.recipes import Recipe, Sketch
from crossplace.kernels.sweep.triggers import meets
from crossplace.service.comparator.explain import Oracle
from crossplace.service.report import Result
from crossplace.service.sweep.bench import Bench, Sighting
from crossplace.service.sweep.inquiry import Conclusion, Inquiry
from crossplace.service.sweep.tally import Kind, Tally
from crossplace.workers.place import Outcome

_MOST_ERRORS = 6  # each costs a restart
_MOST_FAILURES = 25  # cases at one order; each costs a search for an economy, and more would add nothing


class Trial(NamedTuple):
    sketch: Sketch
    oracle: Oracle


@dataclass
class Memory:
    """What carries over from one dtype of an op to the next, on one place."""

    conclusions: list[tuple[Kind, Conclusion]] = field(default_factory=list)
    hung: bool = False


@dataclass
class Lead:
    """The results of one kind, and the cheapest case that gave one."""

    sketch: Sketch
    sighting: Sighting
    position: int
    count: int = 0
    diagnoses: Counter[str] = field(default_factory=Counter)
    conclusion: Conclusion | None = None


class Lane:
    def __init__(self, bench: Bench, tally: Tally, memory: Memory) -> None:
        self.bench, self._tally, self._memory = bench, tally, memory
        self.leads: dict[Kind, Lead] = {}
        self._history: list[Recipe] = []
        self._failures: Counter[int] = Counter()
        self._errors: list[tuple[int, Conclusion]] = []
        self._pending: Future[list[Outcome]] | None = None

    @property
    def busy(self) -> bool:
        return self._pending is not None

    def start(self, batch: Sequence[Trial]) -> None:
        cases = []
        for sketch, oracle in batch:
            if barred := self._barred(sketch)[0]:
                case = oracle.case if barred > sketch.recipe.order else oracle.case.up_to(barred - 1)
                cases += [case] * (1 + sketch.recipe.twice)
        self._pending = self.bench.runner.pool.submit(self.bench.place, cases, self.bench.terms()) if cases else None

    def finish(self, batch: Sequence[Trial]) -> None:
        """A place stops at an error, so the rest of the batch is sent again, less what that error rules out."""
        outcomes = self.bench.runner.gather([self._pending])[0] if self._pending else []
        self.bench.note_pace(outcomes)
        for done, trial in enumerate(batch, 1):
            barred, why = self._barred(trial.sketch)
            count = 1 + trial.sketch.recipe.twice if barred else 0
            runs, outcomes = outcomes[:count] or [Outcome(description=self.bench.about)], outcomes[count:]
            if runs[-1].errors:
                runs = [self._first_error(trial, runs[-1], barred)]
            self._judge(trial, [run.skip(barred, why) if why else run for run in runs])
            if runs[-1].errors:
                self.start(batch[done:])
                self.finish(batch[done:])
                return

    def conclusions(self) -> Iterator[tuple[Lead, Conclusion]]:
        for kind, lead in sorted(self.leads.items(), key=lambda item: item[0].order):
            yield lead, lead.conclusion or self._conclude(kind, lead)

    def _barred(self, sketch: Sketch) -> tuple[int, str]:
        """The first order that is not to be run, and why."""
        found = [(4, "")]
        if self._memory.hung:
            found.append((0, "not run, because the op hung on an earlier case"))
        if len(self._errors) >= _MOST_ERRORS:
            found.append((min(order for order, _ in self._errors), f"not run after {_MOST_ERRORS} errors"))
        for order, error in self._errors:
            if error.needed is not None and meets(sketch.recipe.decisions, error.needed):
                found.append((order, "not run, because a case like it gave an error"))
        return min(found)

    def _first_error(self, trial: Trial, outcome: Outcome, barred: int) -> Outcome:
        """Orders above an error are skipped: they would only repeat it."""
        case = trial.oracle.case.up_to(min(trial.sketch.recipe.order, barred - 1))
        outcome = self.bench.runner.located(self.bench.place, case, outcome)
        order = min(outcome.errors)
        outcome.errors = {order: outcome.errors[order]}
        return outcome.skip(order + 1, f"not judged, because order {order} gave an error")

    def _judge(self, trial: Trial, runs: list[Outcome]) -> None:
        sketch, by_kind = trial.sketch, defaultdict(list)
        for run, (order, count) in itertools.product(runs, self._failures.items()):
            if count >= _MOST_FAILURES and order not in run.overwritten:
                run.skipped.setdefault(order, f"not judged after {_MOST_FAILURES} cases had failed")
        for result in self.bench.results(trial.oracle, runs):
            self._tally.add(sketch.recipe.op.name, sketch.recipe.dtype, result)
            if result.verdict not in ("pass", "skipped"):
                by_kind[Kind.of(result)].append(result)
        self._failures.update({kind.order for kind in by_kind if kind.verdict == "fail"})
        for kind, results in by_kind.items():
            self._follow(kind, results, Lead(sketch, Sighting(results[0], trial.oracle.case, runs), len(self._history)))
        if not runs[-1].errors:
            self._history.append(sketch.recipe)

    def _follow(self, kind: Kind, results: list[Result], new: Lead) -> None:
        lead = self.leads.setdefault(kind, new)
        if lead.conclusion is None and new.sketch.work < lead.sketch.work:
            lead = self.leads[kind] = dataclasses.replace(new, count=lead.count, diagnoses=lead.diagnoses)
        lead.count += len(results)
        lead.diagnoses.update(part for result in results for part in (result.diagnosis or "").split("; ") if part)
        if kind.verdict == "error":
            conclusion = self._conclude(kind, new)
            lead.conclusion = lead.conclusion or conclusion
            self._errors.append((kind.order, conclusion))
            self._memory.hung |= kind.cause == "hang"

    def _conclude(self, kind: Kind, lead: Lead) -> Conclusion:
        alike = [c for k, c in reversed(self._memory.conclusions) if (k.verdict, k.cause) == (kind.verdict, kind.cause)]
        if kind.verdict == "error":  # those of this dtype are ruled out already, so this is another
            alike = [c for c in alike if c.recipe.dtype != lead.sketch.recipe.dtype]
        found = Inquiry(self.bench, kind, lead.sketch, lead.sighting).conclude(
            alike[:3], self._history[: lead.position]
        )
        self._memory.conclusions.append((kind, found))
        return found
