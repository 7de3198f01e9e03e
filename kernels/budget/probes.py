"""Inputs on which a cheap arithmetic costs nothing. If a kernel's error stays on them, that is not its cause.

Each keeps the signs and roughly the size of the values that it replaces, so that they stay in the op's domain, and a
fault that depends on their scale still shows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from crossplace.kernels.dtypes import keep_bits
from crossplace.kernels.graph import Array

Probe = Callable[[Array], Array]  # from finite float64 values
_FEWEST_KEPT = 16
_DEPTH = 12  # e⁻¹² is below any 16-bit rounding of a sum of a few terms
_JITTER = 2.0**-4  # Several of bfloat16's steps, and little enough to leave a fault's error much as it was.


def _kept(x: Array, share: float) -> Array:
    """A small tensor, such as a norm's weight, keeps enough elements for a fault to show."""
    return np.random.default_rng(x.size).random(x.shape) < max(share, _FEWEST_KEPT / max(x.size, 1))


def thinned(x: Array, share: float) -> Array:
    """The same digits in fewer terms."""
    return x * _kept(x, share)


def sunk(x: Array, share: float) -> Array:
    """The same for a sum of exponentials: all the other values lie far below."""
    return np.where(_kept(x, share), x, x.min(initial=0) - _DEPTH)


def signs(x: Array, share: float = 1) -> Array:
    """One power of two, with each value's sign, at this share of the elements. Short sums of them are exact."""
    size = np.exp2(np.rint(np.log2(np.abs(x).mean()))) if x.any() else 0.0
    return np.sign(x) * size * _kept(x, share)


def near_one(x: Array) -> Array:
    """The same digits, far from underflow and overflow."""
    return np.frexp(x)[0] * 2


def few_bits(bits: int) -> Probe:
    return partial(keep_bits, bits=bits)


def jittered(x: Array) -> Array:
    """Nearby values, whose roundings go other ways. Each cause costs as much on them as before."""
    return x * (1 + _JITTER * np.random.default_rng(x.size).uniform(-1, 1, x.shape))


FEW_TERMS: tuple[Probe, ...] = (
    *(partial(thinned, share=share) for share in (1 / 16, 1 / 128)),
    partial(sunk, share=1 / 256),
)
SMALL_INTEGERS: tuple[Probe, ...] = tuple(partial(signs, share=4.0**-thinning) for thinning in range(5))
