"""How an elementwise step passes errors on, and what it adds to them."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS, Precision
from crossplace.kernels.budget.value import (
    MOST_ECHOES,
    Ball,
    Source,
    added,
    anywhere,
    beyond,
    finite,
    in_squares,
    mark_overflow,
)
from crossplace.kernels.dtypes import format_of, working_dtype
from crossplace.kernels.graph import Array, Node
from crossplace.kernels.primitives import elementwise
from crossplace.kernels.primitives.elementwise import Elementwise

_KINKED = (elementwise.maximum, elementwise.relu, elementwise.absolute)
BESIDE_ONE = (
    elementwise.tanh,
    elementwise.erf,
    elementwise.sigmoid,
    elementwise.softplus,
    elementwise.log,
    elementwise.log1p,
    elementwise.expm1,
    elementwise.sin,
    elementwise.cos,
)
_REACH = 2  # standard errors over which a secant is taken


def as_used_by(node: Node, args: list[Ball]) -> list[Ball]:
    """Broadcast arguments share their error between elements."""
    return [
        ball if arg.shape == node.shape or arg.is_constant or arg.kind != "f" else ball.spread
        for arg, ball in zip(node.args, args)
    ]


def arithmetic(node: Node, args: list[Ball], precision: Precision) -> Ball:
    primitive = node.primitive
    assert isinstance(primitive, Elementwise)
    args = [ball.operand for ball in as_used_by(node, args)]
    values = [ball.value for ball in args]
    value = primitive.compute(*values)
    wild = beyond(value, precision.largest)
    inherited = added(~np.isfinite(ball.value) for ball in args if ball.wild)

    noises, drifts = [], []
    echoes: dict[Source, Array] = {}
    for position, ball in enumerate(args):
        if ball.exact:
            continue
        slope = _slope(primitive, position, value, values, ball)
        if wild or inherited is not None:
            slope = np.where(added([inherited, ~np.isfinite(value)]), finite(slope), slope)
        noises.append(_scaled(slope, ball.noise))
        drifts.append(None if ball.drift is None else _scaled(abs(slope), ball.drift))
        for source, echo in ball.echoes.items():
            echoes[source] = added([echoes.get(source), _scaled(slope, echo)])
    for source in sorted(echoes)[MOST_ECHOES:]:
        drifts.append(np.abs(echoes.pop(source)))

    if primitive is elementwise.multiply and not args[0].exact and not args[1].exact:
        drifts.append(args[0].error * args[1].error)  # all that is left where both factors are near zero
    if primitive in _KINKED and (error := added(ball.error for ball in args)) is not None:
        gap = values[0] - values[1] if len(values) == 2 else values[0]
        drifts.append(np.where(np.abs(gap) < SIGMAS * error, error, 0.0))  # the other side's slope may apply
    if primitive.rounding != "exact":
        noises += _rounding(node, finite(value) if wild else value, args[0].tame, precision)
        drifts.append(precision.quantum / 4 if precision.quantum else None)

    ball = Ball(value, in_squares(noises, wide_range=precision.dtype == "float64"), added(drifts), echoes)
    return mark_overflow(ball, precision.largest, False if inherited is None else inherited) if wild else ball


def _scaled(slope: Array, error: Array) -> Array:
    return error if error is None or (isinstance(slope, float) and slope == 1) else slope * error


def _slope(primitive: Elementwise, position: int, value: Array, values: list[Array], ball: Ball) -> Array:
    """The derivative; or, where the error is too large for a tangent to hold, the steeper secant."""
    rule = primitive.vjp(position)
    assert rule is not None
    slope = rule(1.0, value, *values)
    bend = primitive.bends[position] if primitive.bends else None
    if bend is None:
        return slope
    x, reach = ball.value, _REACH * ball.error
    far = reach > (0.1 if bend == "unit" else 0.1 * np.abs(x))
    if not anywhere(far):
        return slope
    rises = [
        np.abs(primitive.compute(*values[:position], moved, *values[position + 1 :]) - value)
        for moved in (x + reach, x - reach)
    ]
    secant = np.copysign(np.fmax(*rises) / reach, slope)
    if bend == "pole":
        secant = np.where(reach >= np.abs(x), np.nan, secant)
    return np.where(far, secant, slope)


def _rounding(node: Node, value: Array, x: Array, precision: Precision) -> list[Array]:
    primitive = node.primitive
    assert isinstance(primitive, Elementwise)
    unit = precision.wide_unit if node.is_constant and not node.shape else precision.unit
    normal = format_of(working_dtype(precision.dtype)).smallest_normal
    if primitive.rounding == "once":
        return [unit * value, max(precision.tiny, normal / 4 if precision.flushes else 0)]
    # Maths libraries miss by an ulp or two and give up below the normal range; 16-bit results hide the former.
    parts = [max(unit, 2 * precision.wide_unit) * value, max(precision.tiny, normal)]
    if precision.absolute and primitive in BESIDE_ONE:
        parts.append(unit)
    if precision.fast_math:
        parts.append(_fast_math(primitive, value, x, precision.wide_unit))
    return parts


def _fast_math(primitive: Elementwise, value: Array, x: Array, unit: float) -> Array:
    """NVIDIA's documented bounds for its intrinsics, as half a budget."""
    if primitive in (elementwise.exp, elementwise.sigmoid, elementwise.softplus):
        return 2 * unit * (2 + 1.173 * np.minimum(np.abs(x), 800)) * value / 4
    if primitive is elementwise.power:
        return 2 * unit * (2 + 1.173 * finite(np.abs(np.log(np.abs(value))))) * value / 4
    if primitive is elementwise.tanh:
        return unit * 2**13 * value / 4
    return unit * 2**2.59 / 4 if primitive in BESIDE_ONE else None
