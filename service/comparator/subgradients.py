"""Whether the gradients at a tie add up. Each element's own range is in its budget."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.budget.relaxations import SUBGRADIENT
from crossplace.kernels.dtypes import FLOAT64
from crossplace.kernels.emulate import CAREFUL, evaluate
from crossplace.kernels.graph import Array
from crossplace.service.comparator.claims import Claim
from crossplace.service.comparator.outcomes import tensor_of
from crossplace.workers.place import Outcome

_NUDGE = 2.0**-30


def shares_add_up(claim: Claim, outcome: Outcome) -> bool:
    """Equal inputs that move together stay tied, so the function is smooth that way, and their gradients have one sum.

    A nudge that depends only on an element's value finds those ties: it breaks every other, and steps off a kink.
    """
    oracle, case = claim.oracle, claim.oracle.case
    if case.traced.order_of[claim.name] != 1:
        return True
    first = case.traced.derivatives[1]
    given = {name: got for name in first.results if (got := tensor_of(case, name, outcome)) is not None}
    inputs = [case.tensors[first.wrt[name]].array().astype(np.float64) for name in given]
    distinct, classes = np.unique(_joined(inputs), return_inverse=True)
    steps = _NUDGE * np.random.default_rng(0).uniform(1, 2, len(distinct)) * np.maximum(np.abs(distinct), _NUDGE**4)

    def gradients(sign: int) -> Array:
        moved = {first.wrt[name]: x + sign * steps[np.searchsorted(distinct, x)] for name, x in zip(given, inputs)}
        results = {name: first.results[name] for name in given}
        return _joined(list(evaluate(results, (case.arrays() | moved).__getitem__, FLOAT64, CAREFUL).values()))

    others = claim.without(SUBGRADIENT).relaxations
    measures = [oracle.measure_under(name, got, others) for name, got in given.items()]
    want, budget = _joined([m.want for m in measures]), _joined([m.budget for m in measures])
    tied = _joined([oracle.measure_under(name, got, claim.relaxations).budget for name, got in given.items()]) > budget
    moves = [~(np.abs(gradients(sign) - want) <= budget + _NUDGE**0.5 * np.abs(want)) for sign in (1, -1)]
    # A share that is exact in the reference is rounded in the kernel.
    budget = budget + 2 * case.dtype.unit * np.abs(got := _joined(list(given.values())))
    error, allowed, broken = (
        np.bincount(classes[tied], x[tied], len(distinct)) for x in (got - want, budget, moves[0] | moves[1])
    )
    return not ((np.abs(error) > allowed) & (broken == 0)).any()


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.ravel(x).astype(np.float64) for x in arrays])
