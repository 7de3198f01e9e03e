"""Reading the pattern of an error. A pattern is reported only if every element fits it."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.emulate import CAREFUL, evaluate
from crossplace.kernels.graph import Array, ancestors
from crossplace.kernels.primitives.indexing import SCATTER
from crossplace.service.comparator.errors import Measure
from crossplace.service.schemas.report import Pattern

REPEATS = Pattern(code="repeated_indices", text="only the rows of repeated indices are wrong")


def diagnose(measure: Measure, case: Case, name: str) -> list[Pattern]:
    """Find what the wrong elements of the result `name` have in common."""
    got, want, wrong = measure.got.astype(np.float64), measure.want, np.asarray(measure.ratios > 1)
    if not wrong.any():
        return []
    found = [_values(measure, got, want, wrong), _repeats(case, name, wrong) or _position(wrong)]
    return [pattern for pattern in found if pattern]


def _values(measure: Measure, got: Array, want: Array, wrong: Array) -> Pattern | None:
    if np.isnan(got[wrong]).all():
        return Pattern(code="nan", text="NaN where a number is due")
    if np.isinf(got[wrong]).all():
        return Pattern(code="infinite", text="infinite where it should not be")
    if np.isnan(want[wrong]).all():
        return Pattern(code="missing_nan", text="a number where NaN is due")
    if not got.any():
        return Pattern(code="all_zeros", text="the result is all zeros")
    if not got[wrong].any():
        return Pattern(code="zeros", text="the wrong elements are zero")

    def fits(factor: float) -> bool:
        return Measure(got / factor, want, 2 * measure.budget, measure.dtype, measure.gradient).ratio <= 1

    if fits(-1):
        return Pattern(code="sign", text="the sign is wrong")
    # Any single number is some multiple of another, so a factor needs two different witnesses.
    witnesses = wrong & np.isfinite(got) & (np.abs(want) > 8 * measure.budget)
    if len(np.unique(np.abs(want[witnesses]))) >= 2:
        best = np.argmax(np.where(witnesses, np.abs(want) / measure.budget, 0))
        factor = float(got.flat[best] / want.flat[best])
        if factor and fits(factor) and abs(factor - 1) * np.abs(want.flat[best]) > 8 * measure.budget.flat[best]:
            digits = 4 if abs(factor - 1) > 1e-2 else 7
            return Pattern(code="factor", text=f"every element is {factor:.{digits}g} times the right value")
    return None


def _repeats(case: Case, name: str, wrong: Array) -> Pattern | None:
    for node in ancestors([case.traced.results[name]]):
        if node.primitive is SCATTER and node.size == wrong.size:
            index = evaluate({"": node.args[1]}, lambda slot: case.tensors[slot].array(), case.dtype, CAREFUL)[""]
            uses = np.bincount(index.ravel(), minlength=len(node))
            hit = wrong.reshape(len(node), -1).any(1)
            if (uses[hit] > 1).all() and (uses == 1).any():
                return REPEATS
    return None


def _position(wrong: Array) -> Pattern | None:
    count = int(wrong.sum())
    if wrong.size - count < 7:
        return None  # too few right elements for a position to mean anything
    for axis, n in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(tuple(a for a in range(wrong.ndim) if a != axis)))
        dense = count >= 0.9 * len(hit) * wrong.size / n
        tail = hit[-1] == n - 1 and len(hit) == n - hit[0] and n >= 8 and (count > 1 or n > 30)
        if dense and tail and hit[0] >= 7:
            return Pattern(code="tail", text=f"only the tail is wrong: from index {hit[0]} of {n} on axis {axis}")
        if dense and len(hit) == 1 and n > 1 and count > 2:
            return Pattern(code="one_index", text=f"only index {hit[0]} of axis {axis} is wrong")
    first = int(wrong.argmax())
    if first >= 31 and count >= 0.9 * (wrong.size - first) and wrong.flat[-1]:
        return Pattern(code="tail", text=f"only the tail is wrong: from element {first} of {wrong.size}")
    return None
