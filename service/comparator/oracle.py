"""What a case should give, and what honest kernels would give for it."""

from __future__ import annotations

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Collection
from functools import partial

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS, Precision, strict
from crossplace.kernels.budget.reference import Expected, reference, reference_with_kinks
from crossplace.kernels.budget.relaxations import (
    FP8_ACCUMULATOR,
    Relaxation,
    lenient,
    narrow_steps,
    relaxations,
    unworked,
)
from crossplace.kernels.budget.samples import CAREFUL_ROUNDINGS, Roundings, sampled
from crossplace.kernels.caching import cached_property
from crossplace.kernels.case import Case
from crossplace.kernels.dtypes import BFLOAT16, FLOAT16, FLOAT32, coarsest
from crossplace.kernels.emulate import CAREFUL, Device
from crossplace.kernels.graph import INPUT, Array, Node, Trait, ancestors
from crossplace.kernels.primitives.matmul import MATMUL
from crossplace.kernels.primitives.sorting import ARGSORT, SORT
from crossplace.kernels.tensor_cores import has_fp8_operands
from crossplace.service.comparator import device
from crossplace.service.comparator.errors import ErrorStats, Measure
from crossplace.service.comparator.quick_stats import quick_stats
from crossplace.service.comparator.stochastic import not_by_chance
from crossplace.service.comparator.tensor_figures import FEWEST, Anomaly, TensorFigures

_NUDGE = 2.0**-10  # far above float32's roundings, and small enough for slopes to hold
_LARGE = 2**18  # elements, from which a search for causes takes seconds
_MOST_KEPT = 2**24  # elements of the samples that are kept for a case's other results and places


class Oracle:
    """Every place shares it. All but the strict reference is computed only on demand."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._lenient: dict[Precision, dict[str, Expected]] = {}
        self._slack: dict[Precision, dict[str, Expected]] = {}
        self._worked: dict[tuple[Device, int], dict[str, Array]] = {}
        self._kept = 0

    @cached_property
    def is_large(self) -> bool:
        return max(node.size for node in self.case.traced.nodes) >= _LARGE

    def _argument(self, name: str) -> Array:
        return self.case.tensors[name].array()

    @cached_property
    def _arguments(self) -> dict[str, Array]:
        return {name: device.to_device(values) for name, values in self.case.arrays().items()}

    def _results(self, precision: Precision, only: str | None = None) -> dict[str, Node]:
        """Of a large case, the results other than `only` would cost as much again, and are seldom all wanted."""
        results = self.case.by_precision()[precision.dtype]
        return {only: results[only]} if only and self.is_large else results

    def _reference(self, precision: Precision, only: str | None = None) -> dict[str, Expected]:
        results = self._results(precision, only)
        if precision.input_unit:
            return reference_with_kinks(results, self._argument, precision, _ties_kept(precision))
        if device.xp is not np and any(node.primitive in (SORT, ARGSORT) for node in self.case.traced.nodes):
            found = reference(results, self._argument, precision)  # CuPy lacks what their rules use.
            return {name: Expected(*map(device.to_device, pair)) for name, pair in found.items()}
        return reference(results, self._arguments.__getitem__, precision, device.xp)

    @cached_property
    def _on_device(self) -> dict[str, Expected]:
        found = ChainMap(*(self._reference(strict(dtype)) for dtype in self.case.by_precision()))
        return {name: found[name] for name in self.case.traced.results}

    def strict(self, name: str) -> Precision:
        return strict(self.case.precision_of(name))

    def relaxations(self, name: str) -> tuple[Relaxation, ...]:
        """Those that a kernel might make in this result, mildest first."""
        case, particular = self.case, []
        nodes, dtype = ancestors([case.traced.results[name]]), case.precision_of(name)
        if any(node.primitive is MATMUL and has_fp8_operands(node) for node in nodes):
            particular.append(FP8_ACCUMULATOR)
        inputs = {node.element_type.in_job(case.dtype) for node in nodes if node.primitive is INPUT}
        if dtype is FLOAT32 and (narrow := inputs & {FLOAT16, BFLOAT16}):
            particular.append(narrow_steps(coarsest(narrow)))
        found = relaxations(dtype, tuple(particular))
        return tuple(each for each in found if each.moves_codes) if case.is_coded(name) else found

    @cached_property
    def expected(self) -> dict[str, Expected]:
        return self._on_host(self._on_device)

    def _on_host(self, found: dict[str, Expected]) -> dict[str, Expected]:
        found = {name: Expected(*map(device.to_host, pair)) for name, pair in found.items()}
        for name in found.keys() & self._touched_by_nan.keys():
            found[name] = Expected(found[name].value, np.where(self._touched_by_nan[name], np.nan, found[name].budget))
        return found

    @cached_property
    def _touched_by_nan(self) -> dict[str, Array]:
        """The elements of each gradient that an input's NaN takes part in. Libraries disagree on all of them."""
        traced = self.case.traced
        gradients = {name: node for name, node in traced.results.items() if name in traced.gradients}
        if not gradients or not self.has_nan:
            return {}
        plain, tainted = (
            reference(
                gradients, self._argument, dataclasses.replace(self.strict(next(iter(gradients))), nan_taints=taints)
            )
            for taints in (False, True)
        )
        # A NaN that takes part in arithmetic leaves no budget, and one that is compared widens it.
        return {name: ~np.isclose(tainted[name].budget, plain[name].budget, atol=0) for name in gradients}

    @cached_property
    def other_conventions(self) -> list[Oracle]:
        """The oracles of the conventions under which this case has numbers in place of some NaN or infinity."""
        asked, outputs = sorted(self.case.traced.conventions), self.case.traced.derivatives[0].results
        if not asked or all(np.isfinite(self.expected[name].value).all() for name in outputs):
            return []
        subsets = (frozenset(some) for n in range(len(asked)) for some in itertools.combinations(asked, n + 1))
        programs = (dataclasses.replace(self.case.program, conventions=subset) for subset in subsets)
        oracles = (Oracle(dataclasses.replace(self.case, program=program)) for program in programs)
        return [oracle for oracle in oracles if any(self.differs_from(oracle, name).any() for name in outputs)]

    def differs_from(self, other: Oracle, name: str) -> Array:
        return np.isfinite(self.expected[name].value) != np.isfinite(other.expected[name].value)

    def prepare(self) -> None:
        """Compute the reference now, while the places are at work."""
        if not self.case.program.opaque:
            _ = self._on_device

    def adopt(self, expected: dict[str, Expected]) -> None:
        """Take the reference that another process computed."""
        self._on_device = expected

    @cached_property
    def has_nan(self) -> bool:
        return any(x.size and x.dtype.kind in "fV" and np.isnan(x.max()) for x in self._arguments.values())

    def quick_stats(self, name: str, got: Array) -> ErrorStats | None:
        """None unless the tensor is of the usual kind, with everything finite."""
        if self.case.is_coded(name) or name in self._touched_by_nan:
            return None
        return quick_stats(got, self._on_device[name], self.case.dtype_of(name), device.xp)

    def measure(self, name: str, got: Array, want: Array = None, budget: Array = None) -> Measure:
        value, strict_budget = self.expected[name]
        want, budget = value if want is None else want, strict_budget if budget is None else budget
        case, want = self.case, want.astype(np.int8) if want.dtype == bool else want
        return Measure(got, want, budget, case.dtype_of(name), name in case.traced.gradients, case.precision_of(name))

    def measure_under(self, name: str, got: Array, chosen: Collection[Relaxation]) -> Measure:
        """Measure against the budget of a kernel that makes these relaxations."""
        if not chosen:
            return self.measure(name, got)
        precision = lenient(self.case.precision_of(name), chosen)
        if name not in self._lenient.get(precision, ()):
            self._lenient[precision] = self._on_host(self._reference(precision, name))
        (value, budget), (own_value, own_budget) = self._lenient[precision][name], self.expected[name]
        if self.case.is_coded(name):
            return self.measure(name, got, value, budget)
        # Another subgradient moves the value, and its budget then spans them all.
        return self.measure(name, got, value, np.maximum(budget, own_budget - np.nan_to_num(np.abs(value - own_value))))

    def slack(self, name: str, about: Array, chosen: Collection[Relaxation] = ()) -> Array:
        """The budget for the errors that need not average out: those that no sample makes, and a kink's other side."""
        precision, unit = unworked(self.case.precision_of(name), chosen), self.strict(name).unit
        if name not in self._slack.get(precision, ()):
            coarse = _ties_kept(dataclasses.replace(precision, unit=max(precision.unit, unit)))
            results = self._results(precision, name if chosen else None)
            found = reference_with_kinks(results, self._argument, precision, coarse)
            # Only another subgradient moves the values, so no other precision keeps a copy of them.
            moved = precision.any_subgradient
            kept = self._slack.setdefault(precision, {})
            kept |= {key: x if moved else x._replace(value=None) for key, x in found.items()}
        value, budget = self._slack[precision][name]
        if not precision.any_subgradient:
            return budget
        # The value is the middle of a range. No sample goes to its ends, where a kernel has roundings of its own.
        return budget * (1 + 2 * SIGMAS * unit) + np.nan_to_num(np.abs(value - about))

    def sensitivity(self, name: str) -> Array:
        """How far each element moves, for a small random change in every input, over that change's relative size."""
        precision = dataclasses.replace(self.strict(name).widened, input_unit=_NUDGE)
        return np.nan_to_num(self._on_host(self._reference(precision))[name].budget, posinf=0.0) / (SIGMAS * _NUDGE)

    def worked(self, name: str, on: Device) -> Array:
        """The result as this device would compute it."""
        order = self.case.traced.order_of[name]
        if (on, order) in self._worked:
            return self._worked[on, order][name]
        results = self.case.traced.derivatives[order].results
        size = sum(node.size for node in results.values())
        if self._kept + size > _MOST_KEPT:
            return on.run({name: results[name]}, self._argument)[name]
        self._kept += size
        return self._worked.setdefault((on, order), on.run(results, self._argument))[name]

    def values_of(self, name: str, traits: Trait) -> list[Array]:
        """Those of the steps that lead to a result, and have one of these traits."""
        steps = (node for node in ancestors([self.case.traced.results[name]]) if traits & node.primitive.traits)
        careful = Device(CAREFUL, self.case.precision_of(name))
        return list(careful.run({str(node.number): node for node in steps}, self._argument).values())

    def sample(self, name: str, roundings: Roundings, number: int) -> Array:
        return self.worked(name, sampled(self.case.precision_of(name), roundings, number))

    def anomalies(self, name: str, got: Array) -> list[Anomaly]:
        """Where the tensor as a whole, or a slice, errs as no careful kernel does.

        Only 16-bit roundings are known to average out. In wider types, a library's last bits may lean any way.
        """
        if got.size >= FEWEST and self.case.is_coded(name):
            return not_by_chance(self.case, name, self.measure(name, got))
        if got.size < FEWEST or not self.strict(name).narrow:
            return []
        measure = self.measure(name, got)
        if TensorFigures(measure).within_floors:
            return []
        return TensorFigures(measure, self.slack(name, measure.want)).anomalies(
            partial(self.sample, name, CAREFUL_ROUNDINGS)
        )

    def passes(self, name: str, got: Array) -> bool:
        return self.measure(name, got).ratio <= 1 and not self.anomalies(name, got)


def _ties_kept(precision: Precision) -> Precision:
    """Equal inputs round alike, so rounding them again breaks no tie."""
    return dataclasses.replace(precision, input_unit=0)
