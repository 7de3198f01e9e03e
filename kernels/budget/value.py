"""A value with its rounding error."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS
from crossplace.kernels.caching import cached_property
from crossplace.kernels.fusion.lazy import Lazy, assume_none
from crossplace.kernels.graph import Array, Shape

MOST_ECHOES = 4


class Source(NamedTuple):
    """A value that was broadcast. Its copies all err alike."""

    age: int
    shape: Shape


_ages = itertools.count()


@dataclass(eq=False)
class Ball:
    """Errors are standard errors, not their squares, which would leave float64's range. None is zero.

    An error of NaN means that nothing bounds the element. An infinite one marks a value that has overflowed.
    """

    value: Array
    noise: Array = None  # independent between elements: adds in squares
    drift: Array = None  # may be alike in all elements: adds in full. For a bool, 1 where it may go either way
    echoes: dict[Source, Array] = field(default_factory=dict)  # each source's error, with its sign
    wild: bool = False  # some value is not finite, or has overflowed

    @property
    def exact(self) -> bool:
        return self.noise is None and self.drift is None and not self.echoes

    @cached_property
    def shared(self) -> Array:
        return added([self.drift, *(np.abs(echo) for echo in self.echoes.values())])

    @cached_property
    def error(self) -> Array:
        return added([self.noise, self.shared])

    # Neither of these caches the ball itself: that cycle would hold its arrays until the next garbage collection.
    @property
    def spread(self) -> Ball:
        """This value as its copies see it: all of its own error is now shared."""
        return self if self.noise is None and self.drift is None else self._spread

    @property
    def operand(self) -> Ball:
        """This value as further arithmetic sees it: whatever follows from an overflow has no bound."""
        return self._operand if self.wild and not self.exact else self

    @cached_property
    def _spread(self) -> Ball:
        own = added([self.noise, self.drift])
        if len(self.echoes) >= MOST_ECHOES:
            return Ball(self.value, None, own, self.echoes, self.wild)
        return Ball(self.value, None, None, self.echoes | {Source(next(_ages), self.value.shape): own}, self.wild)

    @cached_property
    def _operand(self) -> Ball:
        lost = np.where(np.isfinite(self.error), 0.0, np.nan)
        return Ball(self.value, self.noise, added([self.drift, lost]), self.echoes, True)

    @cached_property
    def tame(self) -> Array:
        """The value, with 0 for NaN and infinity, which are exact and so round nothing."""
        return finite(self.value) if self.wild else self.value


def finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0.0)


def added(parts: Iterable[Array]) -> Array:
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else total + part
    return total


def anywhere(mask: Array) -> bool:
    """Callers must be right even if this says yes in vain: for a Lazy mask it answers before it knows."""
    return not assume_none(mask) if isinstance(mask, Lazy) else bool(mask.any())


def beyond(x: Array, limit: float) -> bool:
    """Whether any element is NaN or larger than `limit`."""
    if isinstance(x, Lazy):
        return anywhere(~(np.abs(x) <= limit))
    return bool(x.size) and not np.abs(x).max() <= limit


def mark_overflow(ball: Ball, largest: float, inherited: Array = False) -> Ball:
    """Where a value passes `largest`, a kernel holds an infinity if that is certain, else who knows what."""
    size, error = np.abs(ball.value), 0.0 if ball.exact else ball.error
    over = (size > largest) & np.logical_not(inherited)
    mark = np.where(over, np.where(size - SIGMAS * error > largest, np.inf, np.nan), 0.0)
    return Ball(ball.value, added([ball.noise, mark]), ball.drift, ball.echoes, wild=True)


def in_squares(parts: Iterable[Array], *, wide_range: bool) -> Array:
    """The root of the sum of squares. Only float64's range can overflow or underflow when squared."""
    present = [part for part in parts if part is not None]
    if len(present) < 2:
        return np.abs(present[0]) if present else None
    return reduce(np.hypot, present) if wide_range else np.sqrt(added(part * part for part in present))


def split_by_range(x: Array, *, wide_range: bool) -> tuple[Array, Array]:
    """The elements that are safe to square (even in a product), and the sizes of the rest, or None."""
    if wide_range:
        size = np.abs(x)
        extreme = (size > 1e70) | ((size < 1e-70) & (size > 0))
        if anywhere(extreme):
            return np.where(extreme, 0.0, x), np.where(extreme, size, 0.0)
    return x, None


def norm_under(add: Callable[[Array], Array], x: Array, *, wide_range: bool) -> Array:
    """The root of the sum of squares of the elements that `add` adds. Those too extreme to square add in full."""
    ordinary, extreme = split_by_range(x, wide_range=wide_range)
    return added([np.sqrt(add(ordinary * ordinary)), None if extreme is None else add(extreme)])
