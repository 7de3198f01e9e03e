"""Evaluating a graph in float64, with a budget for each element."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS, Precision
from crossplace.kernels.budget.rules import discontinuities, reductions
from crossplace.kernels.budget.rules import elementwise as steps
from crossplace.kernels.budget.value import Ball, added, beyond, mark_overflow
from crossplace.kernels.dtypes import format_of, round_to, working_dtype
from crossplace.kernels.fusion.lazy import lazy, realize
from crossplace.kernels.fusion.schedule import fused, pays
from crossplace.kernels.graph import INPUT, LITERAL, Array, Node, Primitive, ancestors, walk
from crossplace.kernels.primitives import elementwise
from crossplace.kernels.primitives.annotations import PIVOT, STORE, Mark
from crossplace.kernels.primitives.matmul import Product
from crossplace.kernels.primitives.reductions import MAX, SHARE_OF_MAX, Summing
from crossplace.kernels.primitives.shapes import BROADCAST, CONCATENATE, Move


class Expected(NamedTuple):
    """A budget of NaN leaves its element unjudged. An infinite one asks for an infinity, if the value overflows."""

    value: Array
    budget: Array


def reference(
    results: Mapping[str, Node], argument: Callable[[str], Array], precision: Precision, xp: ModuleType = np
) -> dict[str, Expected]:
    largest = max(node.size for node in ancestors(results.values()))

    def step(node: Node, args: list[Ball]) -> Ball:
        if node.primitive is INPUT:
            return given(xp.asarray(argument(node.params["name"])), node, precision)
        if node.primitive is LITERAL:
            return given(xp.asarray(node.params["value"]), node, precision)
        return propagate(node, args, precision)

    def lazy_step(node: Node, args: list[Ball]) -> Ball:
        if node.primitive is INPUT:
            return given(lazy(xp.asarray(argument(node.params["name"]))), node, precision)
        if not isinstance(node.primitive, elementwise.Elementwise | Mark) and node.primitive not in reductions.FUSED:
            realize(
                [part for ball in args for part in (ball.value, ball.noise, ball.shared)]
            )  # in one loop, not several
        ball = step(node, args)
        ball.value, ball.noise, ball.drift = lazy(ball.value), lazy(ball.noise), lazy(ball.drift)
        return ball

    def in_loops() -> dict[str, Expected]:
        found = {name: expected(ball) for name, ball in walk(results, lazy_step).items()}
        parts = iter(realize([part for pair in found.values() for part in pair]))
        return {name: Expected(next(parts), next(parts)) for name in found}

    with np.errstate(all="ignore"):
        if pays(largest, xp):
            return fused(in_loops, xp, wide_range=precision.dtype == "float64")
        return {name: expected(ball) for name, ball in walk(results, step).items()}


def expected(ball: Ball) -> Expected:
    return Expected(ball.value, reductions.full(0.0 if ball.exact else SIGMAS * ball.error, ball.value))


def propagate(node: Node, args: list[Ball], precision: Precision) -> Ball:
    primitive = node.primitive
    if rule := _RULES.get(primitive):
        return rule(node, args, precision) if node.kind == "f" else _plain(node, args)
    if isinstance(primitive, Mark):
        return args[0]
    if isinstance(primitive, Move):
        return _moved(node, args)
    if isinstance(primitive, Product):
        return reductions.product(node, args, precision)
    if isinstance(primitive, Summing):
        return reductions.summed(node, args, precision)
    if node.kind == "b":
        return discontinuities.compare(node, args, precision)
    return steps.arithmetic(node, args, precision) if node.kind == "f" else _plain(node, args)


def given(value: Array, node: Node, precision: Precision) -> Ball:
    """An input, which is exact unless a relaxation says otherwise, or a constant, which a kernel must round."""
    if node.kind != "f":
        return Ball(value.astype(node.dtype, copy=False))
    value = value.astype(np.float64, copy=False)
    ball = Ball(value, wild=beyond(value, np.finfo(np.float64).max))
    errors = []
    if node.primitive is not INPUT:
        off = np.abs(round_to(ball.tame, precision.constants) - ball.tame)
        errors.append(off / 2 if off.any() else None)
    if precision.flushes:
        errors.append(_flushed(ball.tame, precision.dtype if node.primitive is INPUT else precision.constants))
    if precision.quantum:
        errors.append(np.mod(ball.tame, precision.quantum) / 4)
    noise = precision.input_unit * np.abs(ball.tame) if precision.input_unit and node.primitive is INPUT else None
    return Ball(value, noise, added(errors), wild=ball.wild)


def _flushed(value: Array, dtype: str) -> Array:
    return np.where(np.abs(value) < 2 * format_of(dtype).smallest_normal, np.abs(value) / 4, 0.0)


def _plain(node: Node, args: list[Ball]) -> Ball:
    return Ball(reductions.computed(node, *(ball.value for ball in args)))


def _moved(node: Node, args: list[Ball]) -> Ball:
    primitive = node.primitive
    assert isinstance(primitive, Move)
    value = _plain(node, args).value
    if primitive is BROADCAST:
        (x,) = steps.as_used_by(node, args)
        return Ball(value, x.noise, x.drift, x.echoes, x.wild)
    moving = args if primitive is CONCATENATE else args[:1]

    def move(errors: list[Array]) -> Array:
        if all(error is None for error in errors):
            return None
        parts = [reductions.full(0.0 if error is None else error, ball.value) for error, ball in zip(errors, moving)]
        return reductions.computed(node, *parts, *(ball.value for ball in args[len(moving) :]))

    wild = any(ball.wild for ball in moving)
    if primitive.copies:
        return Ball(value, None, move([ball.error for ball in moving]), wild=wild)
    return Ball(value, move([ball.noise for ball in moving]), move([ball.shared for ball in moving]), wild=wild)


def _stored(node: Node, args: list[Ball], precision: Precision) -> Ball:
    """A 16-bit result meets its own range only here: until now it was held in float32."""
    (x,), form = args, format_of(precision.dtype)
    if precision.dtype == working_dtype(precision.dtype):
        return x
    if x.exact:
        off = np.abs(round_to(x.tame, precision.dtype) - x.tame) / 2
        if not beyond(off, 0):
            return x
        noise = np.minimum(off, precision.unit * np.abs(x.tame) + form.smallest)
    else:
        noise = np.maximum(0.0 if x.noise is None else x.noise, precision.unit * np.abs(x.tame)) + form.smallest / 4
    drift = added([x.drift, _flushed(x.tame, precision.dtype) if precision.flushes else None])
    ball = Ball(x.value, noise, drift, x.echoes, x.wild)
    return mark_overflow(ball, form.largest, ~np.isfinite(x.value)) if beyond(x.value, form.largest) else ball


def _pivot(node: Node, args: list[Ball], precision: Precision) -> Ball:
    return Ball(args[0].value, wild=args[0].wild)


def _to_float(node: Node, args: list[Ball], precision: Precision) -> Ball:
    return given(args[0].value, node, precision)


_RULES: dict[Primitive, Callable[[Node, list[Ball], Precision], Ball]] = {
    STORE: _stored,
    PIVOT: _pivot,
    elementwise.TO_FLOAT: _to_float,
    elementwise.where: discontinuities.choose,
    MAX: discontinuities.maximum,
    SHARE_OF_MAX: discontinuities.share_of_maximum,
}
