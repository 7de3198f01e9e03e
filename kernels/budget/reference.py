"""Evaluating a graph in float64, with a budget for each element."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
from crossplace.kernels.graph import INPUT, LITERAL, Array, MissingRule, Node, ancestors, walk


class Expected(NamedTuple):
    """A budget of NaN leaves its element unjudged. An infinite one asks for an infinity, if the value overflows."""

    value: Array
    budget: Array


def reference(
    results: Mapping[str, Node], argument: Callable[[str], Array], precision: Precision, xp: ModuleType = np
) -> dict[str, Expected]:
    largest = max(node.size for node in ancestors(results.values()))

    def step(node: Node, args: list[Uncertain]) -> Uncertain:
        if node.primitive is INPUT:
            return given(xp.asarray(argument(node.params["name"])), node, precision)
        if node.primitive is LITERAL:
            return given(xp.asarray(node.params["value"]), node, precision)
        if node.primitive.budget is None:
            raise MissingRule(node.primitive, "budget")
        result: Uncertain = node.primitive.budget(node, args, precision)
        return result

    def lazy_step(node: Node, args: list[Uncertain]) -> Uncertain:
        if node.primitive is INPUT:
            return given(lazy(xp.asarray(argument(node.params["name"]))), node, precision)
        if not node.primitive.fuses:  # Its arguments are computed in one loop, not several.
            realize([part for arg in args for part in (arg.value, arg.independent, arg.shared)])
        x = step(node, args)
        x.value, x.independent, x.systematic = lazy(x.value), lazy(x.independent), lazy(x.systematic)
        return x

    def in_loops() -> dict[str, Expected]:
        found = {name: expected(x) for name, x in walk(results, lazy_step).items()}
        parts = iter(realize([part for pair in found.values() for part in pair]))
        return {name: Expected(next(parts), next(parts)) for name in found}

    with np.errstate(all="ignore"):
        if pays(largest, xp):
            return fused(in_loops, xp, wide_range=precision.wide_range)
        return {name: expected(x) for name, x in walk(results, step).items()}


def expected(x: Uncertain) -> Expected:
    return Expected(x.value, full(0.0 if x.exact else SIGMAS * x.error, x.value))
