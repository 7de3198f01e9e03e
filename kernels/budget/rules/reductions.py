"""The errors of sums and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from crossplace.kernels.budget.precision import CAREFUL_RUN, Precision
from crossplace.kernels.budget.value import (
    Ball,
    Source,
    added,
    anywhere,
    beyond,
    finite,
    in_squares,
    mark_overflow,
    norm_under,
    split_by_range,
)
from crossplace.kernels.dtypes import format_of, quantum, working_dtype
from crossplace.kernels.fusion.lazy import Lazy, eagerly, lazy, realize
from crossplace.kernels.graph import Array, Node
from crossplace.kernels.primitives.matmul import depth_of
from crossplace.kernels.primitives.reductions import CUMSUM, MAX, SHARE_OF_MAX, SUM
from crossplace.kernels.primitives.shapes import BROADCAST, RESHAPE

FUSED = (SUM, MAX, SHARE_OF_MAX, BROADCAST, RESHAPE)  # beside the elementwise primitives, those that take Lazy arrays


def full(error: Array, like: Array) -> Array:
    """An error, which may be a number or have fewer axes, with the shape of its value."""
    if error is None or getattr(error, "shape", None) == like.shape:
        return error
    return np.broadcast_to(error, like.shape) if getattr(error, "ndim", 0) else np.zeros_like(like, np.float64) + error


def computed(node: Node, *args: Array) -> Array:
    if node.primitive in FUSED:
        return node.primitive.compute(*args, **node.params)
    return eagerly(node.primitive.compute, *args, **node.params)


def summed(node: Node, args: list[Ball], precision: Precision) -> Ball:
    x, wide_range = args[0].operand, precision.dtype == "float64"

    def add(terms: Array) -> Array:
        return computed(node, full(terms, x.value), *(ball.value for ball in args[1:]))

    count = math.prod(x.value.shape[axis] for axis in node.params["axes"]) if node.primitive is SUM else add(1.0)
    echoes, drifts = {}, [None if x.drift is None else add(x.drift)]
    for source, echo in x.echoes.items():
        alike = _axes_alike(node, source)
        along = SUM.compute(full(echo, x.value), alike)
        if alike and alike == node.params["axes"]:
            echoes[source] = along
        else:
            drifts.append(SUM.compute(np.abs(along), node.params["axes"]) if alike else add(np.abs(echo)))
    carried = Ball(
        add(x.value),
        None if x.noise is None else norm_under(add, x.noise, wide_range=wide_range),
        added(drifts),
        echoes,
    )
    peak = _peak(node, x.tame) if precision.serial else None
    norm = norm_under(add, x.tame, wide_range=wide_range)
    inherited = add(np.where(np.isfinite(x.value), 0.0, 1.0)) > 0 if x.wild else False
    return _accumulate(carried, norm, count, peak, lambda: add(np.abs(x.tame)), inherited, precision)


def _axes_alike(node: Node, source: Source) -> tuple[int, ...]:
    """The summed axes along which a source was broadcast: there its error is one number, so signs may cancel."""
    if node.primitive is not SUM:
        return ()
    shape = (1,) * (node.ndim - len(source.shape)) + source.shape
    return tuple(axis for axis in node.params["axes"] if shape[axis] == 1)


def _peak(node: Node, terms: Array) -> Array:
    """The largest partial sum, which ordered data takes far above the total."""
    if not terms.size or node.primitive not in (SUM, CUMSUM):
        return None
    if node.primitive is CUMSUM:
        return np.abs(np.cumsum(terms, node.params["axis"])).max(node.params["axis"], keepdims=True)
    axes = node.params["axes"]
    rows = np.moveaxis(terms, axes, tuple(range(len(axes)))).reshape(-1, node.size)
    return np.abs(np.cumsum(rows, 0)).max(0).reshape(node.shape)


def product(node: Node, args: list[Ball], precision: Precision) -> Ball:
    a, b = (ball.operand for ball in args)
    wide_range, depth = precision.dtype == "float64", depth_of(node)

    def in_full(left: Array, right: Array) -> Array:
        if left is None or right is None:
            return None
        return computed(node, np.abs(full(left, a.value)), np.abs(full(right, b.value)))

    def norm(left: Array, right: Array) -> Array:
        if left is None or right is None:
            return None
        left, left_rest = split_by_range(full(left, a.value), wide_range=wide_range)
        right, right_rest = split_by_range(full(right, b.value), wide_range=wide_range)
        rest = [in_full(left_rest, added([np.abs(right), right_rest])) if left_rest is not None else None]
        return added([np.sqrt(_product_of_squares(node, left, right)), in_full(left, right_rest), *rest])

    value, size = computed(node, a.value, b.value), norm(a.tame, b.tame)
    noises = [norm(a.noise, b.tame), norm(a.tame, b.noise)]
    drifts = [in_full(a.shared, b.tame), in_full(a.tame, b.shared), in_full(a.error, b.error)]
    if rounding := precision.operands:
        if rounding.bits:
            noises.append(2.0**-rounding.bits * (1.4 if rounding.may_truncate else 0.7) * size)
        else:
            steps = [np.minimum(quantum(x, rounding.levels) / 3, np.abs(x)) for x in (a.tame, b.tame)]
            noises += [norm(steps[0], b.tame), norm(a.tame, steps[1])]
        # Rounded operands err with a bias: find it by rounding them as the device does.
        drifts.append(finite(np.abs(computed(node, rounding.round(a.tame), rounding.round(b.tame)) - value)) / 4)
        drifts.append(2.0**-rounding.bits * finite(np.abs(value)) / 2 if rounding.may_truncate else None)
    carried = Ball(value, in_squares(noises, wide_range=wide_range), added(drifts))
    inherited: Array = False
    if a.wild or b.wild:
        left, right = (np.where(np.isfinite(ball.value), 0.0, np.nan) for ball in (a, b))
        inherited = np.isnan(computed(node, left, right))
    return _accumulate(carried, size, depth, None, lambda: in_full(a.tame, b.tame), inherited, precision, products=1)


def _product_of_squares(node: Node, left: Array, right: Array) -> Array:
    """A budget needs few digits, so a large product is taken in float32 where its range is enough."""
    if isinstance(left, Lazy) or isinstance(right, Lazy):
        squares = [(x * x).astype(np.float32) for x in (left, right)]
        fitting = [(s < 1e14) & ((s > 1e-18) | (x == 0)) for s, x in zip(squares, (left, right))]
        first, second, *fitting = realize([*squares, *fitting])
        if all(mask.all() for mask in fitting):
            return lazy(computed(node, first, second)).astype(np.float64)
    return computed(node, left * left, right * right)


def _accumulate(
    carried: Ball,
    norm: Array,
    count: Array,
    peak: Array,
    absolute_sum: Callable[[], Array],
    inherited: Array,
    precision: Precision,
    products: int = 0,
) -> Ball:
    """Add the error of the additions themselves to the errors `carried` in by `count` terms of this `norm`."""
    wild = beyond(carried.value, precision.largest)
    total = np.abs(finite(carried.value) if wild else carried.value)
    # 1 if the terms are all equal, about 1/count if their signs are random.
    likeness = np.minimum(np.square(total / np.maximum(norm, 5e-324)) / np.maximum(count, 1), 1.0)

    run = np.minimum(count, CAREFUL_RUN)
    partial, bias = total, precision.wide_unit * run / 16 * total  # like terms all round the same way
    if precision.serial:
        run, partial = count, total if peak is None else np.maximum(peak, total)
        one_sign = partial / np.maximum(absolute_sum(), np.maximum(partial, 5e-324))
        bias = np.maximum(bias, precision.sum_unit * count / 16 * partial * one_sign)
    walk = precision.sum_unit * np.sqrt(np.maximum(run + products - 1, 0))  # each partial sum is rounded
    working = format_of(working_dtype(precision.dtype))
    underflow = (working.smallest_normal / 4 if precision.flushes else working.smallest) * count + precision.tiny
    noises = [
        None if carried.noise is None else carried.noise * np.sqrt(1 + likeness * likeness * count),
        walk * math.sqrt(1 / 2) * norm,
        walk * math.sqrt(1 / 3) * partial,
        precision.unit * total,
        underflow,
    ]
    noise = in_squares(noises, wide_range=precision.dtype == "float64") + bias * (1 - likeness)
    drift = added([carried.drift, bias * likeness, precision.quantum / 4 if precision.quantum else None])
    # Terms can overflow on the way to a total that does not.
    if beyond(norm, precision.largest / 1024) and anywhere(on_the_way := absolute_sum() > precision.largest):
        drift = drift + np.where(on_the_way & (total * 2 < absolute_sum()), np.nan, 0.0)
    ball = Ball(carried.value, noise, drift, carried.echoes)
    return mark_overflow(ball, precision.largest, inherited) if wild else ball
