"""One job, from plan to verdicts. The command line and the service both run this."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.formats import INTEGERS, cast
from crossplace.kernels.trace.graph import Array
from crossplace.service import yardsticks
from crossplace.service.admission import Plan
from crossplace.service.comparator.explain import Oracle
from crossplace.service.comparator.judge import Judge
from crossplace.service.comparator.measure import distance, peak, relative
from crossplace.service.report import SEVERITY, Diff, Drift, Report, Result, Verdict, worst_of
from crossplace.service.running import Cancelled, Runner
from crossplace.workers.place import Description, Outcome
from crossplace.workers.pool import Places

__all__ = ["Cancelled", "Checked", "check"]

Tensors = dict[str, dict[str, Array]]  # by place, then by name


@dataclass
class Checked:
    results: list[Result]
    diffs: list[Diff]
    tensors: Tensors  # with the places "reference", which also holds the inputs, and "budget"
    drift: list[Drift] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return worst_of(result.verdict for result in self.results)

    def report(self, id: str, plan: Plan) -> Report:
        return Report(
            id=id,
            state="done",
            verdict=self.verdict,
            op=plan.op,
            dtype=plan.dtype,
            order=plan.order,
            name=plan.job.name,
            labels=plan.job.labels,
            results=self.results,
            diffs=self.diffs,
            drift=self.drift,
        )


def check(plan: Plan, pool: Places, *, cancelled: Callable[[], bool] = lambda: False) -> Checked:
    runner, against = Runner(pool, cancelled), plan.criteria.against
    places = [*(pool.defaults if plan.places is None else plan.places), *sorted(plan.criteria.require)]
    if against not in ("reference", "numeric", *plan.recorded):
        places.append(against)
    places = list(dict.fromkeys(places))
    if plan.job.steps == 1:
        return _check_case(plan, plan.at_step(0), places, runner)
    return _check_steps(plan, places, runner)


def _check_case(plan: Plan, case: Case, places: list[str], runner: Runner) -> Checked:
    judge, against = Judge(Oracle(case), plan.criteria), plan.criteria.against
    outcomes = runner.everywhere(places, case)
    for place, tensors in plan.recorded.items():
        about = Description(place, ran={"mode": "recorded"}, partial=True)
        outcomes[place] = Outcome({name: tensor.array() for name, tensor in tensors.items()}, description=about)
    other = yardsticks.from_place(judge, against, outcomes[against]) if against in outcomes else None

    results: list[Result] = []
    for place, outcome in outcomes.items():
        sticks = None if place == against else other
        if against == "numeric":
            sticks = yardsticks.from_differences(judge, place, outcome, runner.run_all)
        found = list(judge.results(place, outcome, sticks))
        for _ in range(plan.job.repeat - 1 if place in places and outcome.tensors else 0):
            again = runner.everywhere([place], case)[place]
            found = _worst_of_each(
                [*found, *_with_differences(judge, outcome, again, judge.results(place, again, sticks))]
            )
        results += found

    tensors = {place: dict(outcome.tensors) for place, outcome in outcomes.items() if outcome.tensors}
    if tensors:
        expected = judge.oracle.expected
        tensors["reference"] = case.arrays() | {name: value for name, (value, _) in expected.items()}
        tensors["budget"] = {name: budget for name, (_, budget) in expected.items()}
    return Checked(results, _diffs(judge, outcomes), tensors)


def _with_differences(judge: Judge, first: Outcome, again: Outcome, results: Iterable[Result]) -> Iterable[Result]:
    for result in results:
        before, now = (judge.tensor_of(result.tensor, outcome) for outcome in (first, again))
        if (
            before is None
            or now is None
            or not (gap := _gap(now, before, judge.oracle.case.dtype_of(result.tensor))[1])
        ):
            yield result
            continue
        update = {"detail": "; ".join(filter(None, [result.detail, f"runs differ by up to {gap:.3g}"]))}
        if result.verdict in ("pass", "warn"):
            update["cause"] = "nondeterministic"
            update["verdict"] = result.verdict if "nondeterministic" in judge.criteria.allow else "warn"
        yield result.model_copy(update=update)


def _badness(result: Result) -> tuple[int, bool, float]:
    return SEVERITY.index(result.verdict), result.cause == "nondeterministic", result.budget_ratio or 0


def _worst_of_each(results: Iterable[Result]) -> list[Result]:
    worst: dict[tuple[str, str], Result] = {}
    for result in results:
        worst[result.place, result.tensor] = max(worst.get((result.place, result.tensor), result), result, key=_badness)
    return list(worst.values())


def _gap(got: Array, want: Array, dtype: str) -> tuple[float, float]:
    """The largest relative and absolute error."""
    with np.errstate(all="ignore"):
        want = want if dtype in INTEGERS else want.astype(np.float64)
        error = distance(got, want, dtype)
        return peak(relative(error, want, dtype)), peak(error)


def _diffs(judge: Judge, outcomes: Mapping[str, Outcome]) -> list[Diff]:
    case, diffs = judge.oracle.case, []
    for (first, second), name in itertools.product(itertools.combinations(outcomes, 2), case.ladder.results):
        want, got = (judge.tensor_of(name, outcomes[place]) for place in (first, second))
        if want is not None and got is not None and name not in judge.criteria.ignored:
            by_share, by_size = _gap(got, want, case.dtype_of(name))
            diffs.append(
                Diff(places=(first, second), tensor=name, max_relative_error=by_share, max_absolute_error=by_size)
            )
    return diffs


def _check_steps(plan: Plan, places: Sequence[str], runner: Runner) -> Checked:
    """Every place starts each step from the reference's state. Beside that, each runs freely from its own."""
    state: dict[str, Array] = {}
    free: dict[str, dict[str, Array]] = {place: {} for place in places if plan.carry}
    drift: dict[tuple[str, str], Drift] = {}
    results: list[Result] = []
    shown: tuple[tuple[int, bool, float], Checked] | None = None
    running = list(places)
    for step in range(plan.job.steps):
        case = plan.at_step(step).with_values(state)
        checked = _check_case(plan, case, running, runner)
        results = _worst_of_each([*results, *(result.model_copy(update={"step": step}) for result in checked.results)])
        badness = max(map(_badness, checked.results))
        if shown is None or badness > shown[0]:
            shown = badness, checked
        # A place that crashed or hung would do so at every step.
        lost = {result.place for result in checked.results if result.verdict == "error"}
        running = [place for place in running if place not in lost]
        if "reference" not in checked.tensors or not running:
            break
        expected = checked.tensors["reference"]
        state = {name: cast(expected[result], plan.dtype) for name, result in plan.carry.items()}

        judge = Judge(Oracle(case))
        for place in [place for place in free if place in running]:
            outcome = runner.everywhere([place], case.with_values(free[place]))[place]
            tensors = {
                name: judge.tensor_of(name, outcome) for name in {*case.ladder.rungs[0].results, *plan.carry.values()}
            }
            if any(tensor is None for tensor in tensors.values()):
                del free[place]
                continue
            free[place] = {name: tensors[result] for name, result in plan.carry.items()}
            for name in sorted(tensors):
                empty = Drift(place=place, tensor=name, max_relative_error=[], max_absolute_error=[])
                curve, gap = (
                    drift.setdefault((place, name), empty),
                    _gap(tensors[name], expected[name], case.dtype_of(name)),
                )
                curve.max_relative_error.append(gap[0])
                curve.max_absolute_error.append(gap[1])
    assert shown is not None
    return Checked(results, shown[1].diffs, shown[1].tensors, list(drift.values()))
