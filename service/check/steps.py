"""Checking a job of several steps, such as an optimiser's, whose results are carried into the next step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from crossplace.kernels.case import Case
from crossplace.kernels.dtypes import cast
from crossplace.kernels.graph import Array
from crossplace.service.check.one_case import CheckResult, Tensors, check_case
from crossplace.service.check.plan import Plan
from crossplace.service.check.runner import Runner
from crossplace.service.comparator.determinism import badness, worst_of_each
from crossplace.service.comparator.errors import gap
from crossplace.service.comparator.oracle import Oracle
from crossplace.service.comparator.verdicts import Judge
from crossplace.service.schemas.report import Drift, Result


def check_steps(plan: Plan, places: Sequence[str], runner: Runner) -> CheckResult:
    """Every place starts each step from the reference's state, so no step is blamed for an earlier one's error."""
    state: dict[str, Array] = {}
    free_runs = _FreeRuns(plan, places, runner)
    results: list[Result] = []
    shown: tuple[tuple[int, bool, float], CheckResult] | None = None
    running = list(places)
    at_steps: dict[tuple[int | None, str], Tensors] = {}
    for step in range(plan.job.steps):
        case = plan.at_step(step).with_values(state)
        checked = check_case(plan, case, running, runner)
        results = worst_of_each([*results, *(result.model_copy(update={"step": step}) for result in checked.results)])
        wanted = {(result.step, result.tensor) for result in results}
        at_steps = {key: at_steps[key] if key in at_steps else _only(key[1], checked.tensors) for key in wanted}
        worst = max(map(badness, checked.results))
        if shown is None or worst > shown[0]:
            shown = worst, checked
        # A place that crashed or hung would do so at every step.
        lost = {result.place for result in checked.results if result.verdict == "error"}
        running = [place for place in running if place not in lost]
        if "reference" not in checked.tensors or not running:
            break
        expected = checked.tensors["reference"]
        state = _carried(plan.carry, expected, case)
        free_runs.advance(case, running, expected)
    assert shown is not None
    return CheckResult(results, shown[1].diffs, shown[1].compared, list(free_runs.drift.values()), at_steps)


def _only(name: str, tensors: Tensors) -> Tensors:
    return {place: {name: own[name]} for place, own in tensors.items() if name in own}


def _carried(carry: Mapping[str, str], results: Mapping[str, Array], case: Case) -> dict[str, Array]:
    return {name: cast(results[result], case.tensors[name].dtype) for name, result in carry.items()}


class _FreeRuns:
    """Each place also runs from its own state, which shows how far it drifts from the reference."""

    def __init__(self, plan: Plan, places: Sequence[str], runner: Runner) -> None:
        self._carry, self._runner = plan.carry, runner
        self._states: dict[str, dict[str, Array]] = {place: {} for place in places if plan.carry}
        self.drift: dict[tuple[str, str], Drift] = {}

    def advance(self, case: Case, running: Sequence[str], expected: Mapping[str, Array]) -> None:
        judge, names = Judge(Oracle(case)), sorted({*case.traced.derivatives[0].results, *self._carry.values()})
        for place in [place for place in self._states if place in running]:
            outcome = self._runner.run_on_places([place], case.with_values(self._states[place]))[place]
            tensors = {name: judge.tensor_of(name, outcome) for name in names}
            if any(tensor is None for tensor in tensors.values()):
                del self._states[place]
                continue
            self._states[place] = _carried(self._carry, tensors, case)
            for name, tensor in tensors.items():
                self._record(place, name, *gap(tensor, expected[name], case.dtype_of(name)))

    def _record(self, place: str, tensor: str, relative: float, absolute: float) -> None:
        empty = Drift(place=place, tensor=tensor, max_relative_error=[], max_absolute_error=[])
        curve = self.drift.setdefault((place, tensor), empty)
        curve.max_relative_error.append(relative)
        curve.max_absolute_error.append(absolute)
