"""How far a tensor is from what was expected."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crossplace.kernels.budget.precision import strict
from crossplace.kernels.caching import cached_property
from crossplace.kernels.dtypes import FLOAT64, DType
from crossplace.kernels.graph import Array
from crossplace.service.comparator.criteria import FixedRule
from crossplace.service.schemas.report import Worst

_RUN = 2**16  # elements, whose temporaries stay in the cache


class ErrorStats(NamedTuple):
    """The fields of a result that measure its error."""

    budget_ratio: float
    max_absolute_error: float
    max_relative_error: float
    norm_error: float
    gain: float | None
    blind: bool
    worst: Worst | None
    unjudged: int = 0


def peak(x: Array) -> float:
    return float(x.max()) if x.size else 0.0


def moved(index: list[int], axis: int, start: int) -> list[int]:
    """Give an element's index in its tensor, from that in a block which starts there along this axis."""
    return [at + start * (each == axis) for each, at in enumerate(index)]


def paddle_scale(want: Array, dtype: DType) -> Array:
    """What Paddle's OpTest divides an error by to call it relative."""
    size = np.abs(want)
    if dtype != "float64":
        return np.where(size < 1e-3, 1.0, size)
    return np.where(size < 1e-10, 1e-3, size * np.where(size <= 1e-8, 1e4, np.where(size <= 1e-6, 1e2, 1.0)))


def distance(got: Array, want: Array, dtype: DType) -> Array:
    """|got − want|: 0 where both are NaN or the same infinity, and infinite where only one is."""
    if not dtype.is_float:  # Two large integers may differ and yet be one float.
        apart = np.abs(got.astype(np.float64) - want)
        return np.where(got == want, 0.0, np.where(apart == 0, 1.0, apart))
    error = np.abs(np.subtract(got, want, dtype=np.float64) if got.itemsize > 2 else got.astype(np.float64) - want)
    if np.isfinite(peak(error)):
        return error
    got = got.astype(np.float64)
    overflows = np.isinf(got) & (want * np.sign(got) > dtype.largest)
    return np.where(overflows | (np.isnan(got) & np.isnan(want)), 0.0, np.where(np.isnan(error), np.inf, error))


def relative(error: Array, want: Array, dtype: DType) -> Array:
    scale = paddle_scale(want, dtype)
    return error / (scale if np.isfinite(peak(scale)) else np.where(np.isfinite(scale), scale, 1.0))


def gap(got: Array, want: Array, dtype: DType) -> tuple[float, float]:
    """The largest relative and absolute error."""
    found = [(0.0, 0.0)]
    with np.errstate(all="ignore"):
        for ours, theirs in zip(*(np.array_split(x.reshape(-1), x.size // _RUN + 1) for x in (got, want))):
            theirs = theirs.astype(np.float64) if dtype.is_float or theirs.dtype == bool else theirs
            error = distance(ours, theirs, dtype)
            found.append((peak(relative(error, theirs, dtype)), peak(error)))
    by_share, by_size = np.max(found, 0).tolist()
    return by_share, by_size


@dataclass(frozen=True, eq=False)
class Measure:
    """Use it under np.errstate(all="ignore")."""

    got: Array
    want: Array
    budget: Array
    dtype: DType
    gradient: bool = False  # where a gradient is NaN, any value will do
    steps: DType | None = None  # the precision of the steps, if that is not `dtype`

    @property
    def precision(self) -> DType:
        return self.steps or self.dtype

    @cached_property
    def _ordinary(self) -> bool:
        return bool(np.isfinite(peak(self.budget)) and np.isfinite(peak(np.abs(self.want))))

    @cached_property
    def unjudged(self) -> Array:
        """A mask, or False for none."""
        if self._ordinary:
            return np.False_
        must_overflow = np.isinf(self.budget) & (np.abs(self.want) > self._largest)
        unbounded = ~np.isfinite(self.budget) & ~must_overflow
        return unbounded | np.isnan(self.want) if self.gradient else unbounded

    @cached_property
    def error(self) -> Array:
        error = distance(self.got, self.want, self.dtype)
        if np.isinf(peak(error)) and self.dtype.is_float:
            # Within its budget of the largest number, a result may round to infinity.
            reach = self.want * np.sign(self.got.astype(np.float64)) + np.nan_to_num(self.budget, posinf=0.0)
            error = np.where(np.isinf(self.got) & (reach > self.dtype.largest), 0.0, error)
        return error if self._ordinary else np.where(self.unjudged, 0.0, error)

    @cached_property
    def ratios(self) -> Array:
        budget = self.budget if self._ordinary else np.where(np.isfinite(self.budget), self.budget, 0.0)
        return np.fmax(self.error / budget, 0.0)  # 0/0 is an exact match

    @cached_property
    def ratio(self) -> float:
        return peak(self.ratios)

    @property
    def typical_ratio(self) -> float:
        """The root mean square of the ratios. Unlike a norm, it weighs small elements as much as large ones."""
        return float(np.sqrt(np.mean(np.square(self.ratios))))

    @cached_property
    def zero_ratio(self) -> float:
        """The ratio that an all-zero result would get."""
        if self._ordinary:
            return peak(np.fmax(np.abs(self.want) / self.budget, 0.0))
        return replace(self, got=np.zeros_like(self.want)).ratio

    @property
    def blind(self) -> bool:
        """Whether all zeros would pass, although the answer is not zero."""
        if self.zero_ratio > 1 or not self.dtype.is_float:
            return self.zero_ratio <= 1 and bool(self.want.any())
        # The reference has rounding errors of its own, and the dtype holds a small enough answer as zero.
        noise = np.nan_to_num(self.budget, posinf=0.0) * FLOAT64.unit / strict(self.precision).unit
        return bool((~(np.abs(self.want) <= np.maximum(noise, self.dtype.smallest / 2))).any())

    @cached_property
    def _counted(self) -> tuple[Array, float, Array]:
        """The elements that count toward a norm, a scale that keeps their squares in range, and the scaled values."""
        counted = np.True_ if self._ordinary else ~self.unjudged & (np.abs(self.want) <= self._largest)
        want = np.where(counted, self.want, 0.0)
        scale = peak(np.abs(want)) or 1.0
        return counted, scale, want / scale

    @property
    def _largest(self) -> float:
        return self.dtype.largest if self.dtype.is_float else math.inf

    def share_of_norm(self, error: Array) -> float:
        """The norm of an error over that of the reference."""
        _, scale, want = self._counted
        size = float(np.linalg.norm(np.ravel(np.where(self.unjudged | np.isnan(error), 0.0, error / scale))))
        return float(size / np.linalg.norm(np.ravel(want))) if size else 0.0

    @cached_property
    def norm_error(self) -> float:
        return self.share_of_norm(self.error)

    @cached_property
    def gain(self) -> float | None:
        """The factor that best fits the result to the reference, over their finite elements. None if that is zero."""
        counted, scale, want = self._counted
        counted = counted & np.isfinite(self.got)
        error = np.where(counted, self.got.astype(np.float64) - self.want, 0.0) / scale
        want = want if counted.all() else np.where(counted, want, 0.0)
        return 1 + float(np.sum(error * want) / energy) if (energy := np.sum(want * want)) else None

    @property
    def stats(self) -> ErrorStats:
        errors = self.max_absolute_error, self.max_relative_error, self.norm_error
        return ErrorStats(self.ratio, *errors, self.gain, self.blind, self.worst, int(self.unjudged.sum()))

    @property
    def max_absolute_error(self) -> float:
        return peak(self.error)

    @property
    def max_relative_error(self) -> float:
        return peak(relative(self.error, self.want, self.dtype))

    @property
    def worst(self) -> Worst | None:
        if not self.want.size:
            return None
        at = np.unravel_index(int(self.ratios.argmax()), self.want.shape)
        number = float if self.dtype.is_float else whole_if_it_is
        return Worst(
            index=[int(i) for i in at],
            got=number(self.got[at]),
            want=number(self.want[at]),
            budget=float(self.budget[at]),
        )


def whole_if_it_is(x: Array) -> float:
    """Between two codes that are both right, the reference lies half way."""
    return int(x) if x.dtype.kind != "f" or x % 1 == 0 else float(x)


def obeys(rule: FixedRule, got: Array, want: Array, dtype: DType) -> bool:
    error = distance(got, want, dtype)
    if rule.max_relative_error is not None and peak(relative(error, want, dtype)) > rule.max_relative_error:
        return False
    if rule.atol is None and rule.rtol is None:
        return True
    size = np.where(np.isfinite(want), np.abs(want), 0.0)
    return bool((error <= (rule.atol or 0) + (rule.rtol or 0) * size).all())
