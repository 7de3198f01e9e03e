"""Following an axis of a result back through its steps, to prove that its rows are computed apart.

The rows of a tensor are equal runs along one axis. A primitive that has no rule here is taken to mix them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from crossplace.kernels.graph import INPUT, LITERAL, Node, Primitive
from crossplace.kernels.primitives.annotations import CUSTOM_VJP, EITHER, PIVOT, STOP_GRADIENT, STORE
from crossplace.kernels.primitives.casts import HELD, WIDENED
from crossplace.kernels.primitives.convolution import CONV_INPUT_GRAD, CONVOLVE
from crossplace.kernels.primitives.elementwise import TO_FLOAT, Elementwise
from crossplace.kernels.primitives.indexing import TAKE
from crossplace.kernels.primitives.matmul import MATMUL
from crossplace.kernels.primitives.reductions import CUMSUM, MAX, SHARE_OF_MAX, SUM
from crossplace.kernels.primitives.shapes import BROADCAST, CONCATENATE, PAD, RESHAPE, SLICE, TRANSPOSE
from crossplace.kernels.primitives.windows import FOLD, UNFOLD

RowAxes = dict[Node, int | None]  # None for a step that every row needs whole
OfArguments = Sequence[int | None] | None  # the axis of each, or None if the step mixes rows
Rule = Callable[[Node, int], OfArguments]


def row_axes(result: Node, axis: int, known: RowAxes) -> RowAxes | None:
    """Give `known` with the result's steps added. None if one mixes rows, or is needed along two axes."""
    found, rows = dict(known), result.shape[axis]
    waiting: list[tuple[Node, int | None]] = [(result, axis)]
    while waiting:
        node, at = waiting.pop()
        if node in found:
            if found[node] != at:
                return None
            continue
        found[node], args = at, needed_by(node)
        if at is None:
            waiting += ((arg, None) for arg in args)
        elif node.shape[at] % rows or (axes := _rule(node.primitive)(node, at)) is None:
            return None
        else:
            waiting += zip(args, axes)
    return found


def needed_by(node: Node) -> tuple[Node, ...]:
    """A custom VJP's second argument only says where the gradient goes."""
    return node.args[:1] if node.primitive is CUSTOM_VJP else node.args


def _rule(primitive: Primitive) -> Rule:
    return _aligned if isinstance(primitive, Elementwise) else _RULES.get(primitive, lambda node, axis: None)


def _aligned(node: Node, axis: int) -> OfArguments:
    back = axis - node.ndim
    return [arg.ndim + back if arg.ndim >= -back and arg.shape[back] > 1 else None for arg in needed_by(node)]


def _aligned_if(holds: Callable[[Node, int], bool]) -> Rule:
    return lambda node, axis: _aligned(node, axis) if holds(node, axis) else None


def _reshaped(node: Node, axis: int) -> OfArguments:
    """The rows lie along the axis that has as many elements before it."""
    shape, before = node.args[0].shape, math.prod(node.shape[:axis])
    return next(([at] for at, n in enumerate(shape) if n > 1 and math.prod(shape[:at]) == before), None)


def _multiplied(node: Node, axis: int) -> OfArguments:
    left, right = (arg.ndim + axis - node.ndim for arg in node.args)
    if axis < node.ndim - 2:
        return _aligned(node, axis)
    return [left, None] if axis == node.ndim - 2 else [None, right]


_RULES: dict[Primitive, Rule] = {
    **dict.fromkeys([INPUT, LITERAL, BROADCAST, TO_FLOAT, HELD, WIDENED], _aligned),
    **dict.fromkeys([STORE, STOP_GRADIENT, PIVOT, EITHER, CUSTOM_VJP], _aligned),
    **dict.fromkeys([SUM, MAX, SHARE_OF_MAX], _aligned_if(lambda node, axis: axis not in node.params["axes"])),
    **dict.fromkeys([CUMSUM, CONCATENATE], _aligned_if(lambda node, axis: axis != node.params["axis"])),
    **dict.fromkeys([CONVOLVE, CONV_INPUT_GRAD], lambda node, axis: None if axis else [0, None]),
    SLICE: _aligned_if(lambda node, axis: node.params["spans"][axis] == range(node.args[0].shape[axis])),
    PAD: _aligned_if(lambda node, axis: node.params["spans"][axis] == range(node.shape[axis])),
    UNFOLD: lambda node, axis: [axis] if axis < node.ndim - 4 else None,
    FOLD: lambda node, axis: [axis] if axis < node.ndim - 2 else None,
    TAKE: lambda node, axis: [None, axis] if axis < node.args[1].ndim else None,
    TRANSPOSE: lambda node, axis: [node.params["axes"][axis]],
    RESHAPE: _reshaped,
    MATMUL: _multiplied,
}
