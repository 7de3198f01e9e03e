"""Roundings that a formula asks for. A value within its budget of a boundary may round either way."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.budget.precision import SIGMAS, Precision
from crossplace.kernels.budget.value import Uncertain, added, beyond, finite, full
from crossplace.kernels.dtypes import FLOAT32, DType
from crossplace.kernels.fusion.lazy import eagerly
from crossplace.kernels.graph import Array, Node


def _jumps(node: Node, x: Uncertain) -> tuple[Array, Array]:
    """The result, and as its error how far it moves when the argument moves by its budget."""

    def at(values: Array) -> Array:
        return eagerly(node.primitive.compute, values, **node.params)

    value = at(x.value)
    if x.exact:
        return value, None
    reach = SIGMAS * x.operand.error
    jump = np.maximum(*(np.abs(at(x.value + way * reach).astype(np.float64) - value) for way in (1, -1)))
    jump = np.where(np.isfinite(jump) & np.isfinite(reach), jump, np.nan)
    return value, np.where(np.isfinite(x.value), jump, 0.0) / (SIGMAS - 1)


def _unbounded(mask: Array) -> Array:
    return np.where(mask, np.nan, 0.0) if mask.any() else None


def whole(node: Node, args: list[Uncertain], precision: Precision) -> Uncertain:
    value, error = _jumps(node, args[0])
    return Uncertain(value, systematic=error, has_nonfinite=args[0].has_nonfinite)


def to_integer(node: Node, args: list[Uncertain], precision: Precision) -> Uncertain:
    """A float that the type cannot hold gives another integer on each processor."""
    (x,), limits = args, np.iinfo(node.params["to"].numpy)
    if node.args[0].kind != "f":
        value = eagerly(node.primitive.compute, x.value, **node.params)
        unsure_mask = node.args[0].kind == "b" and x.systematic is not None
        return Uncertain(value, systematic=x.systematic / (SIGMAS - 1) if unsure_mask else x.error)
    value, error = _jumps(node, x)
    outside = _unbounded(~((x.value > limits.min - 1.0) & (x.value < limits.max + 1.0)))
    return Uncertain(value, systematic=added([error, outside]))


def to_format(node: Node, args: list[Uncertain], precision: Precision) -> Uncertain:
    """Past the range of a format with no infinity, some kernels saturate and others give NaN."""
    (x,), to = args, node.params["to"]
    if not x.exact and to.unit <= precision.unit:  # The steps are too fine to tell one from the next.
        return held(node, args, precision)
    value, error = _jumps(node, x)
    outside = None if to.has_infinity else _unbounded(np.abs(x.value) > to.largest * (1 + to.unit / 2))
    return Uncertain(value, systematic=added([error, outside]), has_nonfinite=beyond(value, to.largest))


def held(node: Node, args: list[Uncertain], precision: Precision) -> Uncertain:
    """A kernel may keep the value in this format, or in a wider one."""
    x, to = args[0], DType(node.params["to"])
    if to is FLOAT32 and not precision.wide_range:
        return x
    size = np.abs(finite(x.value))
    independent = added([x.independent, to.unit * size + to.smallest / 4])
    systematic = added([x.systematic, _unbounded(size > to.largest)])
    return Uncertain(x.value, independent, systematic, x.correlated, x.has_nonfinite)


def gathered(node: Node, args: list[Uncertain], precision: Precision) -> Uncertain:
    """Nothing bounds a row whose index may be another."""
    rows, index = args
    if index.exact:
        return rows
    lost = np.where(full(index.error, index.value) == 0, 0.0, np.nan)
    lost = lost.reshape(node.args[1].shape + (1,) * (node.ndim - node.args[1].ndim))
    return Uncertain(rows.value, rows.independent, added([rows.systematic, lost]), rows.correlated, rows.has_nonfinite)
