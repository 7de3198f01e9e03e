"""Sums and maxima along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from crossplace.kernels.choices import Choices
from crossplace.kernels.conventions import MEAN_OF_NOTHING, follows
from crossplace.kernels.declare import op
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array
from crossplace.kernels.ops._common import Axes
from crossplace.kernels.primitives.annotations import custom_vjp, pivot
from crossplace.kernels.primitives.shapes import axes_of
from crossplace.kernels.values import LOGITS, WITH_NAN

_DIM = {"dim": "axis"}


def _cases(least: int = 0, families: Sequence[str] = WITH_NAN) -> Callable[[Choices], None]:
    def cases(c: Choices) -> None:
        shape = c.shape(least=least)
        lists = [(0,), (0, -1), (-1, 1), (0, 1), (3, 0, 2)]
        fitting = [axes for axes, rank in zip(lists, (1, 2, 3, 3, 4)) if len(shape) >= rank]
        c.attr("axis", [None, *range(-len(shape), len(shape)), *fitting])
        c.attr("keepdim", (False, True))
        c.floats("x", shape, families)

    return cases


@op(aliases=("reduce_sum",), renames=_DIM, cases=_cases())
def sum(x: Array, *, axis: Axes = None, keepdim: bool = False) -> Array:
    """The sum over `axis`: null for all, a number, or a list."""
    return x.sum(axis, keepdims=keepdim)


@op(aliases=("reduce_mean",), renames=_DIM, cases=_cases())
def mean(x: Array, *, axis: Axes = None, keepdim: bool = False) -> Array:
    """The mean over `axis`. That of no elements may be NaN or zero."""
    if not x.size and follows(MEAN_OF_NOTHING):
        return x.sum(axis, keepdims=keepdim)
    return x.mean(axis, keepdims=keepdim)


@op(aliases=("reduce_max",), renames=_DIM, cases=_cases(1, LOGITS))
def max(x: Array, *, axis: Axes = None, keepdim: bool = False) -> Array:
    """The maximum over `axis`. Ties split the gradient evenly."""
    if any(x.shape[a] == 0 for a in axes_of(x, axis)):
        raise Refused("inputs.x", f"shape {list(x.shape)} leaves no element to take the maximum of")
    return x.max(axis, keepdims=keepdim)


@op(renames=_DIM, cases=_cases(1, LOGITS))
def logsumexp(x: Array, *, axis: Axes = None, keepdim: bool = False) -> Array:
    """log Σ exp(x) over `axis`."""
    top = x.max(axis, keepdims=True)
    shift = pivot(np.where(np.isfinite(top), top, 0.0))
    value = shift + np.log(np.exp(x - shift).sum(axis, keepdims=True)) if x.size else top
    out: Array = custom_vjp(value, x, lambda g: g * np.exp(x - out))
    return out if keepdim else out.squeeze(axes_of(x, axis))


def _cumsum_cases(c: Choices) -> None:
    shape = c.shape((1, 2, 3, 4))
    c.axis(shape)
    c.floats("x", shape, WITH_NAN)


@op(cases=_cumsum_cases)
def cumsum(x: Array, *, axis: int = -1) -> Array:
    """The running sum along `axis`."""
    return x.cumsum(axis)
