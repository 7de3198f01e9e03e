"""Gradients by central differences of the order below, which need no formula.

An elementwise op has all its elements perturbed at once. Any other has random directions over a few groups of
elements, and the worst group is halved down to an element. So the cost hardly grows with the size.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS
from crossplace.kernels.budget.value import finite
from crossplace.kernels.caching import cached_property
from crossplace.kernels.case import Case
from crossplace.kernels.dtypes import cast
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.random import Stream

Run = Callable[[Sequence[Case]], list[Mapping[str, Array]]]  # the results of each case
GROUPS = 16


class Estimate(NamedTuple):
    value: Array
    budget: Array  # NaN at a kink, which the step cannot get around
    blind: bool | None = None


def default_step(dtype: str) -> float:
    return 1e-5 if dtype == "float64" else 5e-3


@dataclass
class Differences:
    """The numeric gradients of one order of a case."""

    case: Case
    order: int
    run: Run
    rounding: Mapping[str, Array]  # the budget of each result of the order below
    step: float
    groups: int = GROUPS

    @cached_property
    def _below(self) -> Case:
        return self.case.up_to(self.order - 1)

    @cached_property
    def _cotangents(self) -> dict[str, Array]:
        fed = self.case.traced.derivatives[self.order].cotangents
        return {result: self.case.tensors[name].array().astype(np.float64) for name, result in fed.items()}

    @cached_property
    def _base(self) -> dict[str, Array]:
        return self._at(None, [0.0])[0]

    def _at(self, name: str | None, moves: Sequence[Array]) -> list[dict[str, Array]]:
        cases = [self._below] * len(moves)
        if name:
            x = self.case.tensors[name].array().astype(np.float64)
            cases = [self._below.with_values({name: cast(x + move, self.case.dtype)}) for move in moves]
        return [{key: found[key].astype(np.float64) for key in self._cotangents} for found in self.run(cases)]

    def estimate(self, result: str, claimed: Array, claimed_budget: Array) -> Estimate:
        """The gradient `result`. In groups that agree with `claimed`, it is `claimed` less its share of the rest."""
        name = self.case.traced.derivatives[self.order].wrt[result]
        x = self.case.tensors[name].array().astype(np.float64)
        unit = self.case.dtype.unit
        # Unequal steps of either sign, so that two wrong elements cannot cancel; long enough to change x.
        draws = Stream(0, name).unit(x.size).reshape(x.shape)
        steps = np.where(draws < 0.5, draws - 1, draws) * np.maximum(self.step, 1024 * unit * np.abs(finite(x)))
        slip = 4 * unit * (np.abs(finite(x)) + 2 * np.abs(steps))  # x + step is rounded
        with np.errstate(all="ignore"):
            if x.size > self.groups and self._elementwise(name, steps):
                change, allowance = self._change(name, steps, x.shape)
                return Estimate(change / steps, (allowance + np.abs(change / steps) * slip) / np.abs(steps))
            claimed = finite(claimed.astype(np.float64))
            own = np.abs(claimed) * slip + finite(claimed_budget) * np.abs(steps)
            return self._by_groups(name, steps, claimed, own)

    def _elementwise(self, name: str, steps: Array) -> bool:
        """Whether each element reaches only the results that it broadcasts to. Any two differ in some bit."""
        position = np.arange(steps.size).reshape(steps.shape)
        for bit in range((steps.size - 1).bit_length()):
            masks = [(position >> bit) % 2 == side for side in (0, 1)]
            for mask, found in zip(masks, self._at(name, [steps * mask for mask in masks])):
                for key, value in found.items():
                    moved = np.abs(value - self._base[key]) > 0
                    if moved.any() and not (_fits(steps.shape, value.shape) and not (moved & ~mask).any()):
                        return False
        return True

    def _change(self, name: str, move: Array, shape: Shape) -> tuple[Array, Array]:
        """How much Σ cotangent·result changes along `move`, summed to `shape`, and by how much that may be off."""
        ahead, behind, far_ahead, far_behind = self._at(name, [move, -move, 2 * move, -2 * move])
        change, truncation, rough, noise, size = (np.zeros(shape) for _ in range(5))
        for key, cotangent in self._cotangents.items():
            if not _fits(shape, cotangent.shape):
                continue
            points = (far_behind[key], behind[key], self._base[key], ahead[key], far_ahead[key])
            masked = np.isinf(points[2]) & (points[0] == points[4])  # such as log_softmax at a mask
            a, b, c, d, e = (np.where(masked, 0.0, point) for point in points)
            near, far = cotangent * (d - b) / 2, cotangent * (e - a) / 4
            rounding = self.rounding[key] + SIGMAS * self.case.dtype.unit * np.maximum(np.abs(a), np.abs(e))
            rounding = np.abs(cotangent) * rounding
            # The second step shows the truncation error. The fourth difference shows a kink, which both steps
            # may straddle alike.
            bend = 3 * np.abs(near - far) + np.abs(cotangent * (a - 4 * b + 6 * c - 4 * d + e)) / 2
            terms = (near, near - far, np.maximum(bend - 2 * rounding, 0), rounding**2, near**2)
            for total, term in zip((change, truncation, rough, noise, size), terms):
                total += _sum_to(term, shape)
        allowance = np.abs(truncation) + rough + 3 * np.sqrt(noise)
        return change, np.where(rough > np.sqrt(size) / 4, np.nan, allowance)

    def _by_groups(self, name: str, steps: Array, claimed: Array, own: Array) -> Estimate:
        value, budget = claimed.copy(), np.zeros(steps.shape)
        sighted = False

        def test(group: Array) -> float:
            nonlocal sighted
            move = np.zeros(steps.shape)
            move.flat[group] = along = steps.flat[group]
            change, allowance = self._change(name, move, ())
            allowance = allowance + (np.linalg.norm(own.flat[group]) if len(group) > 1 else own.flat[group[0]] / 2)
            rest, length = change - claimed.flat[group] @ along, np.abs(along).sum()
            sighted |= bool(abs(change) > allowance)
            value.flat[group] = claimed.flat[group] + np.sign(along) * rest / length
            budget.flat[group] = allowance / length
            return float(np.nan_to_num(abs(rest) / allowance))

        groups = np.array_split(np.arange(steps.size), min(self.groups, steps.size)) if steps.size else []
        while groups:
            ratios = [test(group) for group in groups]
            worst = groups[int(np.argmax(ratios))]
            groups = np.array_split(worst, 2) if max(ratios) > 1 and len(worst) > 1 else []
        return Estimate(value, budget, blind=not sighted and bool(value.any()))


def _fits(small: Shape, large: Shape) -> bool:
    return len(small) <= len(large) and all(m in (1, n) for m, n in zip(small[::-1], large[::-1]))


def _sum_to(x: Array, shape: Shape) -> Array:
    padded = (1,) * (x.ndim - len(shape)) + shape
    return np.sum(x, tuple(axis for axis, n in enumerate(padded) if n != x.shape[axis])).reshape(shape)
