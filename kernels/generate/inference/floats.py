"""The values that each floating-point input of a custom op may take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from crossplace.kernels.choices import positive
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.inference.example import Example, Forward
from crossplace.kernels.graph import Array, Node
from crossplace.kernels.primitives import elementwise
from crossplace.kernels.primitives.annotations import STOP_GRADIENT
from crossplace.kernels.primitives.casts import HELD
from crossplace.kernels.primitives.reductions import MAX
from crossplace.kernels.primitives.shapes import Move
from crossplace.kernels.values import FINITE, MASKS

_KEEP_A_MASK = (elementwise.add, elementwise.where, STOP_GRADIENT, HELD)


class Domain(NamedTuple):
    families: Sequence[str]
    into: Callable[[Array], Array] | None = None


def domain_of(example: Example, name: str) -> Domain:
    given = example.given[name]
    if given.written_out and set(np.unique(given.values)) == {0, 1}:
        return Domain(("ordinary", "positive", "all zeros"), _zero_or_one)
    into = positive if given.low >= 0 else None
    trial = np.resize([-20.0, 20.0, -0.05, 0.05, 3.0, -3.0], given.values.shape)
    if (given.low, given.high) != (-1, 1) and not _is_valid(example, name, into(trial) if into else trial):
        return Domain(FINITE, partial(_within, given.low, given.high))
    return Domain((*FINITE, *MASKS) if into is None and _is_a_logit(example.forward, name) else FINITE, into)


def _zero_or_one(x: Array) -> Array:
    return x > 0


def _within(low: float, high: float, x: Array) -> Array:
    """Small values land beside `low`, and large ones beside `high`. In 16 bits the ends themselves may be poles."""
    return low + (high - low) * np.clip(np.abs(x) / (1 + np.abs(x)), 2.0**-7, 1 - 2.0**-7)


def _is_valid(example: Example, name: str, values: Array) -> bool:
    try:
        example.check(example.forward, {name: values})
    except Refused:
        return False
    return True


def _is_a_logit(forward: Forward, name: str) -> bool:
    """Say whether the input is, or is added to, the argument of a softmax, so that -inf masks an element."""
    reached: set[Node] = {forward.inputs[name]}
    for node in forward.nodes:
        scales = node.primitive in (elementwise.multiply, elementwise.divide) and any(a.is_constant for a in node.args)
        keeps = scales or isinstance(node.primitive, Move) or node.primitive in _KEEP_A_MASK
        if keeps and reached.intersection(node.args):
            reached.add(node)
    shifted = any(node.primitive is MAX and node.args[0] in reached for node in forward.nodes)
    return shifted and any(node.primitive is elementwise.exp for node in forward.nodes)
