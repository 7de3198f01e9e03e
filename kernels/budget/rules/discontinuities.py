"""Comparisons and choices. A value within its budget of a kink or a tie may take either side."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS, Precision
from crossplace.kernels.budget.rules.elementwise import as_used_by
from crossplace.kernels.budget.value import Ball, added, anywhere
from crossplace.kernels.graph import Array, Node
from crossplace.kernels.primitives import elementwise
from crossplace.kernels.primitives.reductions import MAX

_JUMP = 1 / (SIGMAS - 1)  # as an error, a jump fits its budget with room for rounding


def compare(node: Node, args: list[Ball], precision: Precision) -> Ball:
    value = node.primitive.compute(*(ball.value for ball in args))
    if node.args[0].kind == "b":
        return Ball(value, drift=added(ball.drift for ball in args))
    if node.primitive not in (elementwise.greater, elementwise.greater_equal) or node.args[0].kind != "f":
        return Ball(value)  # `==` picks out special values, such as an ignored label; it is no kink
    (a, b), error = args, added(ball.error for ball in args)
    unsure = [a.value == b.value] if precision.any_subgradient else []
    if error is not None:
        unsure.append(~(np.abs(a.value - b.value) >= SIGMAS * error) & (error != 0))
    either = added(unsure)
    return Ball(value, drift=np.where(either, 1.0, 0.0) if either is not None and anywhere(either) else None)


def choose(node: Node, args: list[Ball], precision: Precision) -> Ball:
    condition, a, b = as_used_by(node, args)

    def picked(first: Array, second: Array) -> Array:
        if first is None and second is None:
            return None
        return np.where(condition.value, 0.0 if first is None else first, 0.0 if second is None else second)

    drift = picked(a.drift, b.drift)
    if condition.drift is not None:
        other = added([_JUMP * np.abs(a.value - b.value), picked(b.error, a.error)])
        drift = added([drift, np.where(condition.drift > 0, other, 0.0)])
    echoes = {source: picked(a.echoes.get(source), b.echoes.get(source)) for source in a.echoes | b.echoes}
    return Ball(picked(a.value, b.value), picked(a.noise, b.noise), drift, echoes, a.wild or b.wild)


def _below_top(node: Node, x: Ball) -> tuple[Array, Array, Array]:
    """The maximum, each element's distance below it, and the maximum's error."""
    top = MAX.compute(x.value, **node.params)
    gap = np.where((x.value == top) | np.isnan(top), 0.0, top - x.value)
    if x.exact or not x.value.size:
        return top, gap, None
    return top, gap, MAX.compute(x.operand.error - gap / SIGMAS, **node.params)


def maximum(node: Node, args: list[Ball], precision: Precision) -> Ball:
    top, _, error = _below_top(node, args[0])
    return Ball(top, error, wild=args[0].wild or not args[0].value.size)


def share_of_maximum(node: Node, args: list[Ball], precision: Precision) -> Ball:
    (x,) = args
    value = node.primitive.compute(x.value, **node.params)
    if x.exact and not precision.any_subgradient:
        return Ball(value, wild=x.wild)
    _, gap, error = _below_top(node, x)
    near = (gap == 0) if precision.any_subgradient else np.zeros_like(gap, bool)
    if error is not None:
        reach = SIGMAS * (x.error + error)
        near = near | (~(gap > reach) & (reach != 0))
    tied = near & (near.sum(node.params["axes"], keepdims=True) > 1)
    return Ball(value, drift=np.where(tied, _JUMP, 0.0), wild=x.wild)
