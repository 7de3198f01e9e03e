"""The reference of one case, and the search for a relaxation that explains a result which misses it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from crossplace.kernels.budget.precision import Precision, strict
from crossplace.kernels.budget.reference import Expected, reference
from crossplace.kernels.budget.relaxations import NEAR_OVERFLOW, Relaxation, lenient, relaxations
from crossplace.kernels.budget.value import finite
from crossplace.kernels.caching import cached_property
from crossplace.kernels.case import Case
from crossplace.kernels.emulate import Arithmetic, evaluate
from crossplace.kernels.graph import Array, ancestors
from crossplace.kernels.primitives.elementwise import sigmoid, softplus
from crossplace.service.comparator import device
from crossplace.service.comparator.errors import Measure, distance, peak
from crossplace.service.comparator.figures import ErrorStats, figures

_MOST_SERIAL_PRODUCTS = 2**29  # in a trial that adds one term at a time

Chosen = tuple[Relaxation, ...]  # the first is the cause


@dataclass(frozen=True)
class Explanation:
    relaxations: Chosen
    budget: Array

    @property
    def cause(self) -> str:
        return self.relaxations[0].name

    def __str__(self) -> str:
        return f"{' and '.join(relaxation.words for relaxation in self.relaxations)} explain every element"


class Oracle:
    """Knows what a case should give. Every place shares it, and lenient budgets are computed only on demand."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._lenient: dict[frozenset[Relaxation], dict[str, Array]] = {}
        self._trials: dict[Arithmetic, dict[str, Array]] = {}

    def _argument(self, name: str) -> Array:
        return self.case.tensors[name].array()

    @cached_property
    def expected(self) -> dict[str, Expected]:
        return {name: Expected(*map(device.to_host, pair)) for name, pair in self._on_device.items()}

    @cached_property
    def _arguments(self) -> dict[str, Array]:
        return {name: device.to_device(values) for name, values in self.case.arrays().items()}

    def _reference(self, precision: Precision) -> dict[str, Expected]:
        return reference(self.case.traced.results, self._arguments.__getitem__, precision, device.xp)

    @cached_property
    def _on_device(self) -> dict[str, Expected]:
        return self._reference(strict(self.case.dtype))

    def figures(self, name: str, got: Array) -> ErrorStats | None:
        """The quick way, for the usual tensor."""
        return None if got.dtype.kind == "i" else figures(got, self._on_device[name], self.case.dtype, device.xp)

    def prepare(self) -> None:
        """Compute the reference now, while the places are at work."""
        if not self.case.program.opaque:
            _ = self._on_device

    def adopt(self, expected: dict[str, Expected]) -> None:
        """Take the reference that another process computed."""
        self._on_device = expected

    @cached_property
    def has_nan(self) -> bool:
        return any(x.size and x.dtype.kind != "i" and np.isnan(x.max()) for x in self._arguments.values())

    def measure(self, name: str, got: Array, want: Array = None, budget: Array = None) -> Measure:
        value, strict_budget = self.expected[name]
        want, budget = value if want is None else want, strict_budget if budget is None else budget
        return Measure(got, want, budget, self.case.dtype_of(name), name in self.case.traced.gradients)

    def explain(self, name: str, missed: Measure, favoured: Collection[str] = ()) -> Explanation | None:
        """The mildest relaxation that explains every element. Those that the place or the job names come first."""
        node = self.case.traced.results[name]
        if node.kind != "f":
            return None
        primitives = {step.primitive for step in ancestors([node])}
        offered = [
            relaxation
            for relaxation in relaxations(self.case.dtype)
            if any(relaxation.needs in primitive.traits for primitive in primitives)
            and (relaxation.name in favoured or not relaxation.on_request)
            and (relaxation.name != "subgradient" or missed.gradient)
        ]
        found = self._search(name, missed, offered, favoured)
        of_operands = [relaxation for relaxation in offered if "operands" in relaxation.changes]
        if found and found.relaxations[0] in of_operands and not self._reproduces(name, missed, found.relaxations[0]):
            # Their budgets overlap, so one that gives just this result is the better answer.
            exact = (self._try(name, missed, (e,)) for e in of_operands if self._reproduces(name, missed, e))
            return next(filter(None, exact), found)
        return found or self._by_overflow(name, missed, offered)

    def _by_overflow(self, name: str, missed: Measure, offered: list[Relaxation]) -> Explanation | None:
        """Autograd may multiply in another order than the trace, and overflow where the trace only comes near."""
        lost = ~np.isfinite(missed.got.astype(np.float64)) & (missed.ratios > 1)
        if self.case.dtype != "float16" or not missed.gradient or not lost.any():
            return None
        if np.isfinite(self._widened(name, missed, (NEAR_OVERFLOW,)).budget[lost]).any():
            return None
        chosen = tuple(e for e in offered if e.name == NEAR_OVERFLOW.name) + tuple(e for e in offered if e.common)
        budget = np.where(lost, np.nan, self._widened(name, missed, chosen).budget)
        return Explanation(chosen[:1], budget) if self.measure(name, missed.got, budget=budget).ratio <= 1 else None

    def _reproduces(self, name: str, missed: Measure, relaxation: Relaxation) -> bool:
        return any(self.measure(name, missed.got, self._worked(name, trial)).ratio <= 1 for trial in relaxation.trials)

    def _worked(self, name: str, trial: Arithmetic) -> Array:
        if trial not in self._trials:
            self._trials[trial] = evaluate(self.case.traced.results, self._argument, self.case.dtype, trial)
        return self._trials[trial][name].astype(np.float64)

    def _search(
        self, name: str, missed: Measure, offered: list[Relaxation], favoured: Collection[str]
    ) -> Explanation | None:
        for relaxation in offered:
            if relaxation.name in favoured and (found := self._try(name, missed, (relaxation,))):
                return found
        common = tuple(relaxation for relaxation in offered if relaxation.common)
        of_operands = []
        for whole, parts in _ladder(common, offered):
            if self._widened(name, missed, whole).ratio > 1:
                continue  # then no part of it will do
            if found := next(filter(None, (self._try(name, missed, part) for part in parts)), None):
                if "operands" not in found.relaxations[0].changes:
                    return found
                of_operands.append(found)  # which of these is the mildest depends on the data
        return min(of_operands, key=lambda e: (e.cause not in favoured, np.nanmedian(e.budget)), default=None)

    def _widened(self, name: str, missed: Measure, chosen: Chosen) -> Measure:
        key = frozenset(chosen)
        if key not in self._lenient:
            found = self._reference(lenient(self.case.dtype, chosen))
            self._lenient[key] = {result: device.to_host(expected.budget) for result, expected in found.items()}
        return self.measure(name, missed.got, budget=np.maximum(self._lenient[key][name], missed.budget))

    def _try(self, name: str, missed: Measure, chosen: Chosen) -> Explanation | None:
        wide = self._widened(name, missed, chosen)
        if wide.ratio > 1:
            return None
        outside = missed.ratios > 1
        doubtful = outside & wide.unjudged
        # A relaxation that would explain an all-zero result explains nothing, unless the strict budget can hardly
        # tell zero from the reference either.
        too_wide = wide.zero_ratio <= 1 and not all(relaxation.explains_zero for relaxation in chosen)
        if too_wide and chosen[0].name == "absolute_error":  # it is that wide for any small result, good or bad
            nearer_than_zero = missed.max_absolute_error < peak(np.abs(finite(missed.want))) / 2
            too_wide = not (nearer_than_zero or self._only_saturates(name))
        if too_wide and not (missed.zero_ratio <= 4 and missed.got.any()):
            doubtful = outside
        trials = (trial for relaxation in chosen for trial in relaxation.trials)
        if doubtful.any() and not any(self._really_gives(name, missed, doubtful, trial) for trial in trials):
            return None
        return Explanation(chosen, wide.budget)

    def _only_saturates(self, name: str) -> bool:
        """A sigmoid that is accurate beside 1 does give 0 far below zero. A tiny tanh has no such excuse."""
        used = {node.primitive for node in ancestors([self.case.traced.results[name]])}
        return {p for p in used if getattr(p.budget, "may_err_absolutely", False)} <= {sigmoid, softplus}

    def _really_gives(self, name: str, missed: Measure, where: Array, trial: Arithmetic) -> bool:
        """Whether working a relaxation through lands on this result, rather than merely as far from the reference."""
        traced = self.case.traced
        products = sum(node.size * node.depth for node in traced.nodes)
        if trial.serial_in and products > _MOST_SERIAL_PRODUCTS:
            return False
        worked = self._worked(name, trial)
        nearer = np.minimum(np.abs(worked - missed.want), np.abs(worked))  # than the reference is, and than zero is
        slack = np.nan_to_num(missed.budget + nearer / 4, nan=0.0, posinf=0.0)
        return bool((distance(missed.got, worked, self.case.dtype) <= slack)[where].all())


def _ladder(common: Chosen, offered: list[Relaxation]) -> Iterator[tuple[Chosen, list[Chosen]]]:
    """Ever wider sets of relaxations, each with the subsets of it to try, narrowest first."""
    pairs = [(second, first) for i, second in enumerate(common) for first in common[:i]]
    yield common, [*((relaxation,) for relaxation in common), *pairs, common[::-1]]
    beneath = common
    for relaxation in offered:
        if not relaxation.common:
            whole = (relaxation, *beneath)
            yield whole, [(relaxation,), *((relaxation, other) for other in beneath), whole]
            if relaxation.name in ("fast_math", "storage_range"):
                beneath = (*beneath, relaxation)
