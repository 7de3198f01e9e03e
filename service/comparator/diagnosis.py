"""Reading the pattern of an error. Each finding is checked against every element; else nothing is said."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.case import Case
from crossplace.kernels.emulate import CAREFUL, evaluate
from crossplace.kernels.graph import Array, ancestors
from crossplace.kernels.primitives.indexing import SCATTER
from crossplace.service.comparator.errors import Measure

REPEATS = "only the rows of repeated indices are wrong"


def diagnose(measure: Measure, case: Case, name: str) -> str:
    """What the wrong elements of the result `name` have in common, or ""."""
    got, want, wrong = measure.got.astype(np.float64), measure.want, np.asarray(measure.ratios > 1)
    if not wrong.any():
        return ""
    found = [_values(measure, got, want, wrong), _repeats(case, name, wrong) or _position(wrong)]
    return "; ".join(part for part in found if part)


def _values(measure: Measure, got: Array, want: Array, wrong: Array) -> str:
    if np.isnan(got[wrong]).all():
        return "NaN where a number is due"
    if np.isinf(got[wrong]).all():
        return "infinite where it should not be"
    if np.isnan(want[wrong]).all():
        return "a number where NaN is due"
    if not got.any():
        return "the result is all zeros"
    if not got[wrong].any():
        return "the wrong elements are zero"

    def fits(factor: float) -> bool:
        return Measure(got / factor, want, 2 * measure.budget, measure.dtype, measure.gradient).ratio <= 1

    if fits(-1):
        return "the sign is wrong"
    # Any single number is some multiple of another, so a factor needs two different witnesses.
    witnesses = wrong & np.isfinite(got) & (np.abs(want) > 8 * measure.budget)
    if len(np.unique(np.abs(want[witnesses]))) >= 2:
        best = np.argmax(np.where(witnesses, np.abs(want) / measure.budget, 0))
        factor = float(got.flat[best] / want.flat[best])
        if factor and fits(factor) and abs(factor - 1) * np.abs(want.flat[best]) > 8 * measure.budget.flat[best]:
            return f"every element is {factor:.{4 if abs(factor - 1) > 1e-2 else 7}g} times the right value"
    return ""


def _repeats(case: Case, name: str, wrong: Array) -> str:
    for node in ancestors([case.traced.results[name]]):
        if node.primitive is SCATTER and node.size == wrong.size:
            index = evaluate({"": node.args[1]}, lambda slot: case.tensors[slot].array(), case.dtype, CAREFUL)[""]
            uses = np.bincount(index.ravel(), minlength=len(node))
            hit = wrong.reshape(len(node), -1).any(1)
            if (uses[hit] > 1).all() and (uses == 1).any():
                return REPEATS
    return ""


def _position(wrong: Array) -> str:
    count = int(wrong.sum())
    if wrong.size - count < 7:
        return ""  # too few right elements for a position to mean anything
    for axis, n in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(tuple(a for a in range(wrong.ndim) if a != axis)))
        dense = count >= 0.9 * len(hit) * wrong.size / n
        tail = hit[-1] == n - 1 and len(hit) == n - hit[0] and n >= 8 and (count > 1 or n > 30)
        if dense and tail and hit[0] >= 7:
            return f"only the tail is wrong: from index {hit[0]} of {n} on axis {axis}"
        if dense and len(hit) == 1 and n > 1 and count > 2:
            return f"only index {hit[0]} of axis {axis} is wrong"
    first = int(wrong.argmax())
    if first >= 31 and count >= 0.9 * (wrong.size - first) and wrong.flat[-1]:
        return f"only the tail is wrong: from element {first} of {wrong.size}"
    return ""
