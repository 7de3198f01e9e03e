"""Evaluating a graph in float64, with a budget for each element."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS, Precision
from crossplace.kernels.budget.rules.moves import given
from crossplace.kernels.budget.value import (
    Uncertain,
    full,
)
from crossplace.kernels.fusion.lazy import lazy, realize
from crossplace.kernels.fusion.schedule import fused, pays
from crossplace.kernels.graph import INPUT, LITERAL, Array, MissingRule, Node, Trait, ancestors, walk


class Expected(NamedTuple):
    """A budget of NaN leaves its element unjudged. An infinite one asks for an infinity, if the value overflows."""

    value: Array
    budget: Array


def reference(
    results: Mapping[str, Node], argument: Callable[[str], Array], precision: Precision, xp: ModuleType = np
) -> dict[str, Expected]:
    largest = max(node.size for node in ancestors(results.values()))
    step = partial(_step, argument, precision, xp)

    def lazy_step(node: Node, args: list[Uncertain]) -> Uncertain:
        if node.primitive is INPUT:
            return given(lazy(xp.asarray(argument(node.params["name"]))), node, precision)
        if not node.primitive.fuses:  # Its arguments are computed in one loop, not several.
            realize([part for arg in args for part in (arg.value, arg.independent, arg.shared)])
        x = step(node, args)
        x.value, x.independent, x.systematic, x.worst = map(lazy, (x.value, x.independent, x.systematic, x.worst))
        return x

    def in_loops() -> dict[str, Expected]:
        found = {name: _expected(x, precision) for name, x in walk(results, lazy_step).items()}
        parts = iter(realize([part for pair in found.values() for part in pair]))
        return {name: Expected(next(parts), next(parts)) for name in found}

    with np.errstate(all="ignore"):
        if pays(largest, xp):
            return fused(in_loops, xp, wide_range=precision.wide_range)
        return {name: _expected(x, precision) for name, x in walk(results, step).items()}


def reference_with_kinks(
    results: Mapping[str, Node], argument: Callable[[str], Array], precision: Precision, at_kinks: Precision
) -> dict[str, Expected]:
    """The same, where another precision says which values are too near a kink to tell their side."""
    kinks = {str(node.number): node for node in ancestors(results.values()) if Trait.KINK in node.primitive.traits}
    if not kinks:
        return reference(results, argument, precision)

    def step(node: Node, args: list[Uncertain]) -> Uncertain:
        return sides.get(str(node.number)) or _step(argument, precision, np, node, args)

    with np.errstate(all="ignore"):
        sides = walk(kinks, partial(_step, argument, at_kinks, np))
        return {name: _expected(x, precision) for name, x in walk(results, step).items()}


def _step(
    argument: Callable[[str], Array], precision: Precision, xp: ModuleType, node: Node, args: list[Uncertain]
) -> Uncertain:
    if node.primitive is INPUT:
        return given(xp.asarray(argument(node.params["name"])), node, precision)
    if node.primitive is LITERAL:
        return given(xp.asarray(node.params["value"]), node, precision)
    if node.primitive.budget is None:
        raise MissingRule(node.primitive, "budget")
    result: Uncertain = node.primitive.budget(node, args, precision)
    return result


def _expected(x: Uncertain, precision: Precision) -> Expected:
    if x.exact:
        return Expected(x.value, full(0.0, x.value))
    budget = SIGMAS * x.error
    if x.worst is not None:
        # Every rounding but the last counts twice, since a kernel may arrange the formula otherwise.
        cap = x.worst + np.maximum(x.worst - precision.unit * np.abs(x.value), 0.0)
        budget = np.where((cap < budget) & (budget < np.inf), cap, budget)
    return Expected(x.value, full(budget, x.value))
