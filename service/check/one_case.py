"""Running one case on its places, and judging what they give."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from crossplace.kernels.blocks import WORTH_CUTTING
from crossplace.kernels.caching import cached_property
from crossplace.kernels.case import Case
from crossplace.kernels.graph import Array
from crossplace.service.check.plan import Plan
from crossplace.service.check.runner import Runner
from crossplace.service.check.sampled_results import Whole, in_whole
from crossplace.service.comparator import baselines
from crossplace.service.comparator.confirmation import Prober
from crossplace.service.comparator.determinism import is_repeat, with_differences, worst_of_each
from crossplace.service.comparator.errors import gap
from crossplace.service.comparator.in_blocks import Maps, PassedInBlocks, passed_in_blocks
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.self_reference import SelfReference
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.schemas.report import Diff, Drift, Result, Verdict, worst_of
from crossplace.workers.place import Outcome, PlaceDescription

Tensors = dict[str, dict[str, Array]]  # by place, then by name


@dataclass
class CheckResult:
    results: list[Result]
    diffs: list[Diff]
    compared: Callable[[], Tensors] = dict
    drift: list[Drift] = field(default_factory=list)
    # Of a job with steps, `tensors` are those of its worst. These are of each result's own, by step and result.
    at_steps: dict[tuple[int | None, str], Tensors] = field(default_factory=dict)
    maps: Maps = field(default_factory=dict)  # of a case that passed in blocks

    @cached_property
    def tensors(self) -> Tensors:
        """With the places "reference", which also holds the inputs, and "budget". Blocks leave these to be computed."""
        return self.compared()

    @property
    def verdict(self) -> Verdict:
        return worst_of(result.verdict for result in self.results)


def check_case(plan: Plan, case: Case, places: list[str], runner: Runner) -> CheckResult:
    oracle = Oracle(case)
    # A large reference waits for the places: it uses every core anyway, and their peaks of memory should not meet.
    meanwhile = oracle.prepare if max(node.size for node in case.traced.nodes) < WORTH_CUTTING else tuple
    runs = {place: [outcome] for place, outcome in runner.run_on_places(places, case, plan.after, meanwhile).items()}

    def repeats_on(place: str) -> Iterator[Outcome]:
        """Each is run when it is due to be judged, so that only one is held at a time."""
        return (runner.run_on_places([place], case)[place] for _ in range(plan.job.repeat - 1))

    repeats = {place: repeats_on(place) for place, outcomes in runs.items() if outcomes[0].tensors}
    for place, given in plan.recorded.items():
        description = PlaceDescription(place, ran={"mode": "recorded"}, partial=True)
        runs[place] = [Outcome({name: tensor.array() for name, tensor in given.items()}, description=description)]
        if message := plan.job.recorded_errors.get(place):
            runs[place][0].fail(
                min((k for name, k in case.traced.order_of.items() if name not in given), default=0), message
            )
    needs_whole = plan.criteria.rule or plan.criteria.against != "reference" or plan.job.steps > 1
    firsts = {place: outcomes[0] for place, outcomes in runs.items()}
    passed = None if needs_whole or plan.job.keep_tensors else passed_in_blocks(oracle, firsts)
    return judge_runs(Judge(passed or oracle, plan.criteria), runs, runner, repeats)


def check_sample(plan: Plan, places: list[str], runner: Runner) -> CheckResult:
    """Each place computes the whole case, and its rows are judged as a small case."""
    case, rows = plan.case, plan.case.rows
    assert rows is not None
    left_out = frozenset(case.traced.results.keys() - rows.axes.keys())
    judge = Judge(Oracle(case.sample), replace(plan.criteria, ignored=plan.criteria.ignored | left_out))
    runs = {place: [outcome] for place, outcome in runner.run_on_places(places, case).items()}
    checked = judge_runs(judge, runs, runner)
    tensors = {name: Whole(x.shape, x.dtype.numpy.itemsize) for name, x in case.tensors.items()}
    tensors |= {name: Whole(x.shape, case.dtype_of(name).numpy.itemsize) for name, x in case.traced.results.items()}

    def meant(result: Result) -> Result:
        if (got := judge.tensor_of(result.tensor, runs[result.place][0])) is None:
            return result
        with np.errstate(all="ignore"):
            return in_whole(result, rows, tensors, judge.oracle.measure(result.tensor, got).ratios > 1)

    checked.results = list(map(meant, checked.results))
    for (place, (outcome,)), name in itertools.product(runs.items(), sorted(left_out - plan.criteria.ignored)):
        about = {"place": place, "emulated": outcome.description.emulated, "ran": outcome.description.ran}
        order, why = case.traced.order_of[name], "it depends on every row, so no sample gives its reference"
        checked.results.append(Result(order=order, tensor=name, verdict="skipped", detail=why, **about))  # type: ignore[arg-type]
    return checked


def results_of(
    judge: Judge,
    place: str,
    runs: Iterable[Outcome],
    runner: Runner,
    baselines_by_tensor: baselines.Baselines | None = None,
) -> list[Result]:
    """Give the worst result for each tensor, over a place's runs of one case."""
    case, first = judge.oracle.case, next(later := iter(runs))
    if not first.description.partial:
        prober = Prober(case, lambda probe: runner.run_all(place, [probe])[0], judge.criteria.fixed)
        judge = Judge(judge.oracle, judge.criteria, prober)
    if case.program.opaque:
        judge = Judge(SelfReference(case, first), judge.criteria)
        baselines_by_tensor = baselines.from_differences(judge, place, first, runner.run_all)
        baselines_by_tensor |= dict.fromkeys(
            case.traced.derivatives[0].results, "the op has no formula to judge its forward result by"
        )
    elif judge.criteria.against == "numeric":
        baselines_by_tensor = baselines.from_differences(judge, place, first, runner.run_all)

    def results(outcome: Outcome) -> list[Result]:
        found = list(judge.results(place, outcome, baselines_by_tensor))
        for result in found:
            result.failed_to_start = outcome.description.failed_to_start
        return found

    found = results(first)
    for again in (outcome for outcome in later if not is_repeat(first, outcome)):
        found = worst_of_each([*found, *with_differences(judge, first, again, results(again))])
    return found


def judge_runs(
    judge: Judge,
    runs: Mapping[str, Sequence[Outcome]],
    runner: Runner,
    repeats: Mapping[str, Iterable[Outcome]] | None = None,
) -> CheckResult:
    outcomes, against = {place: found[0] for place, found in runs.items()}, judge.criteria.against
    other = baselines.from_place(judge, against, outcomes[against]) if against in outcomes else None
    results: list[Result] = []
    for place, found in runs.items():
        every_run = itertools.chain(found, (repeats or {}).get(place, ()))
        results += results_of(judge, place, every_run, runner, None if place == against else other)

    oracle, diffs = judge.oracle, _diffs(judge, outcomes)
    if isinstance(oracle, PassedInBlocks) and worst_of(result.verdict for result in results) == "pass":
        judged = {(result.tensor, result.place) for result in results if result.verdict != "skipped"}
        maps = {
            name: {place: each for place, each in own.items() if (name, place) in judged}
            for name, own in oracle.maps.items()
            if name not in judge.criteria.ignored
        }
        return CheckResult(results, diffs, partial(compared_tensors, oracle, outcomes), maps=maps)
    tensors = compared_tensors(oracle, outcomes)  # now, so that the oracle's other references can be freed
    return CheckResult(results, diffs, lambda: tensors)


def compared_tensors(own: Oracle, outcomes: Mapping[str, Outcome]) -> Tensors:
    tensors = {place: dict(outcome.tensors) for place, outcome in outcomes.items() if outcome.tensors}
    return tensors and tensors | reference_tensors(own)


def reference_tensors(own: Oracle) -> Tensors:
    expected = {} if own.case.program.opaque else own.expected
    budgets = {name: budget for name, (_, budget) in expected.items()}
    for other, name in itertools.product(own.other_conventions if expected else (), expected):
        budgets[name] = np.where(own.differs_from(other, name), np.nan, budgets[name])
    return {"reference": own.case.arrays() | {name: value for name, (value, _) in expected.items()}, "budget": budgets}


def _diffs(judge: Judge, outcomes: Mapping[str, Outcome]) -> list[Diff]:
    case, diffs = judge.oracle.case, []
    for (first, second), name in itertools.product(itertools.combinations(outcomes, 2), case.traced.results):
        want, got = (judge.tensor_of(name, outcomes[place]) for place in (first, second))
        if want is not None and got is not None and name not in judge.criteria.ignored:
            by_share, by_size = gap(got, want, case.dtype_of(name))
            diffs.append(
                Diff(places=(first, second), tensor=name, max_relative_error=by_share, max_absolute_error=by_size)
            )
    return diffs
