"""Casts and roundings that a formula asks for."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.budget.rules import casts as rules
from crossplace.kernels.budget.rules.moves import unchanged
from crossplace.kernels.dtypes import FLOAT, INT64, INTEGER, DType, round_to
from crossplace.kernels.emulate import exactly
from crossplace.kernels.graph import Array, Node, Primitive, Trait, make


def _to_format(x: Array, to: DType) -> Array:
    rounded = round_to(x, to)
    limit = np.inf if to.has_infinity else to.largest
    return np.where(np.abs(rounded) > to.largest, np.copysign(np.full_like(x, limit), x), rounded)


def _to_integer(x: Array, to: DType) -> Array:
    if x.dtype.kind == "f":
        limits = np.iinfo(to.numpy)
        x = np.clip(np.where(np.isnan(x), 0.0, x), max(limits.min, -(2.0**62)), min(limits.max, 2.0**62))
        x = x.astype(np.int64)
    return x.astype(to.numpy)


def _straight_through(g: Node, y: Node, x: Node, to: DType) -> Node:
    """Autograd casts the gradient too. Kernels do not do that in 8 bits, where it would leave little."""
    return held(g, to, FLOAT) if to.numpy.itemsize > 1 else g


WHOLE = Primitive("whole", lambda x, how: getattr(np, how)(x), (), rules.whole, emulate=exactly, traits=Trait.KINK)
TO_INTEGER = Primitive("to_integer", _to_integer, (), rules.to_integer, emulate=exactly, traits=Trait.KINK)
TO_FORMAT = Primitive(
    "to_format", _to_format, (_straight_through,), rules.to_format, emulate=exactly, traits=Trait.KINK
)
HELD = Primitive("held", lambda x, to: x, (_straight_through,), rules.held, emulate=exactly)
WIDENED = Primitive("widened", lambda x: x, (lambda g, y, x: g,), unchanged, emulate=exactly, fuses=True)
GATHERED = Primitive("gathered", lambda rows, index: rows, (lambda g, *_: g,), rules.gathered, emulate=exactly)


def whole(x: Node, how: str) -> Node:
    """Round to a whole number, by the NumPy function of this name. The gradient is zero."""
    return make(WHOLE, [x], x.shape, FLOAT, how=how) if x.kind == "f" else x


def to_integer(x: Node, to: DType) -> Node:
    """A float is cut toward zero, and an integer wraps."""
    element_type = INTEGER if to is INT64 else to
    return x if x.element_type is element_type else make(TO_INTEGER, [x], x.shape, element_type, to=to)


def to_format(x: Node, to: DType, element_type: DType) -> Node:
    """Round to the nearest number of a floating-point format. The gradient passes through."""
    return make(TO_FORMAT, [x], x.shape, element_type, to=to)


def held(x: Node, to: DType, element_type: DType) -> Node:
    """x, which a kernel may round to this format."""
    return make(HELD, [x], x.shape, element_type, to=to)


def widened(x: Node) -> Node:
    """The same values in the job's own float, or in int64."""
    if x.kind == "i":
        return to_integer(x, INT64)
    return x if x.kind == "b" or x.element_type is FLOAT else make(WIDENED, [x], x.shape, FLOAT)


def gathered(rows: Node, index: Node) -> Node:
    """`rows`, which were read at an index that comes from floats."""
    return make(GATHERED, [rows, index], rows.shape, rows.element_type)
