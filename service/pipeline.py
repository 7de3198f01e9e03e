"""One job, from plan to verdicts. The command line and the service both run this."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from crossplace.kernels.case import Case
from crossplace.kernels.formats import cast
from crossplace.kernels.trace.graph import Array
from crossplace.service import yardsticks
from crossplace.service.admission import Plan
from crossplace.service.comparator.explain import Oracle
from crossplace.service.comparator.judge import Judge
from crossplace.service.comparator.measure import gap
from crossplace.service.comparator.own_results import OwnResults
from crossplace.service.comparator.repeats import badness, with_differences, worst_of_each
from crossplace.service.report import Diff, Drift, Report, Result, Verdict, worst_of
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
    oracle = Oracle(case)
    # A large reference waits for the places: it uses every core anyway, and their peaks of memory should not meet.
    meanwhile = oracle.prepare if max(node.size for node in case.ladder.nodes) < 2**24 else tuple
    runs = {place: [outcome] for place, outcome in runner.everywhere(places, case, plan.after, meanwhile).items()}
    for _ in range(plan.job.repeat - 1):
        working = [place for place, outcomes in runs.items() if outcomes[0].tensors]
        for place, outcome in runner.everywhere(working, case).items():
            runs[place].append(outcome)
    for place, given in plan.recorded.items():
        about = Description(place, ran={"mode": "recorded"}, partial=True)
        runs[place] = [Outcome({name: tensor.array() for name, tensor in given.items()}, description=about)]
    return judged(Judge(oracle, plan.criteria), runs, runner)


def results_of(
    judge: Judge, place: str, runs: Sequence[Outcome], runner: Runner, sticks: yardsticks.Yardsticks | None = None
) -> list[Result]:
    """The worst result for each tensor, over a place's runs of one case."""
    case, (first, *later) = judge.oracle.case, runs
    if case.program.bare:
        judge = Judge(OwnResults(case, first), judge.criteria)
        sticks = yardsticks.from_differences(judge, place, first, runner.run_all)
        sticks |= dict.fromkeys(case.ladder.rungs[0].results, "the op has no formula to judge its forward result by")
    elif judge.criteria.against == "numeric":
        sticks = yardsticks.from_differences(judge, place, first, runner.run_all)
    found = list(judge.results(place, first, sticks))
    for again in later:
        found = worst_of_each([*found, *with_differences(judge, first, again, judge.results(place, again, sticks))])
    return found


def judged(judge: Judge, runs: Mapping[str, Sequence[Outcome]], runner: Runner) -> Checked:
    outcomes, against = {place: found[0] for place, found in runs.items()}, judge.criteria.against
    other = yardsticks.from_place(judge, against, outcomes[against]) if against in outcomes else None
    results: list[Result] = []
    for place, found in runs.items():
        results += results_of(judge, place, found, runner, None if place == against else other)

    case = judge.oracle.case
    tensors = {place: dict(outcome.tensors) for place, outcome in outcomes.items() if outcome.tensors}
    if tensors:
        expected = {} if case.program.bare else judge.oracle.expected
        tensors["reference"] = case.arrays() | {name: value for name, (value, _) in expected.items()}
        tensors["budget"] = {name: budget for name, (_, budget) in expected.items()}
    return Checked(results, _diffs(judge, outcomes), tensors)


def _diffs(judge: Judge, outcomes: Mapping[str, Outcome]) -> list[Diff]:
    case, diffs = judge.oracle.case, []
    for (first, second), name in itertools.product(itertools.combinations(outcomes, 2), case.ladder.results):
        want, got = (judge.tensor_of(name, outcomes[place]) for place in (first, second))
        if want is not None and got is not None and name not in judge.criteria.ignored:
            by_share, by_size = gap(got, want, case.dtype_of(name))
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
        results = worst_of_each([*results, *(result.model_copy(update={"step": step}) for result in checked.results)])
        worst = max(map(badness, checked.results))
        if shown is None or worst > shown[0]:
            shown = worst, checked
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
                curve, by = (
                    drift.setdefault((place, name), empty),
                    gap(tensors[name], expected[name], case.dtype_of(name)),
                )
                curve.max_relative_error.append(by[0])
                curve.max_absolute_error.append(by[1])
    assert shown is not None
    return Checked(results, shown[1].diffs, shown[1].tensors, list(drift.values()))
