"""Primitives that work element by element. Each derivative is the formula that real kernels use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import LITERAL, Array, Kind, Node, Primitive, as_node, make


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive):
    """With g = 1 and plain arrays, a VJP gives the slope that carries an argument's error into the result."""

    rounding: Literal["exact", "once", "library"] = "once"
    # For each argument, the distance over which the slope changes: 1, or the argument's own size. "pole" is
    # the latter, for a function that is unbounded at zero.
    bends: tuple[Literal["unit", "size", "pole"] | None, ...] = ()
    keeps_integers: bool = False
    gives: Kind | None = None

    def __call__(self, *args: Array, **params: Any) -> Array:
        if not any(isinstance(arg, Node) for arg in args):
            return self.compute(*args, **params)
        nodes = [as_node(arg) for arg in args]
        first = 1 if self is where else 0
        kinds = {node.kind for node in nodes[first:]}
        kind: Kind = "f" if "f" in kinds or not self.keeps_integers else "i" if "i" in kinds else "b"
        if kind == "f":
            nodes[first:] = [as_float(node) for node in nodes[first:]]
        if (same := _without_identity(self, nodes)) is not None:
            return same
        return make(self, nodes, broadcast_shape(nodes), self.gives or kind, **params)


def broadcast_shape(nodes: list[Node]) -> tuple[int, ...]:
    shapes = {node.shape for node in nodes if node.shape}
    if len(shapes) <= 1:
        return shapes.pop() if shapes else ()
    rank = max(map(len, shapes))
    # Not np.broadcast_shapes: it refuses a result too large to exist, which the limits should name.
    sizes = [set(axis) - {1} for axis in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))]
    if any(len(axis) > 1 for axis in sizes):
        listed = " and ".join(str(list(node.shape)) for node in nodes)
        raise Refused("inputs", f"shapes {listed} do not broadcast: from the right, sizes must be equal or 1")
    return tuple(axis.pop() if axis else 1 for axis in sizes)


def _is_literal(node: Node, value: float) -> bool:
    return node.primitive is LITERAL and not node.shape and node.params["value"] == value


def _without_identity(primitive: Elementwise, nodes: list[Node]) -> Node | None:
    """x·1, x/1 and x**1 round nothing, so they must not add to a budget."""
    if primitive in (multiply, divide, power) and _is_literal(nodes[1], 1):
        return nodes[0]
    return nodes[1] if primitive is multiply and _is_literal(nodes[0], 1) else None


TO_FLOAT = Primitive("to_float", lambda x: np.asarray(x, dtype=np.float64))


def as_float(node: Node) -> Node:
    if node.kind == "f":
        return node
    if node.primitive is LITERAL:
        return as_node(np.asarray(node.params["value"], np.float64))
    if node.kind == "b":
        return as_node(where(node, 1.0, 0.0))
    return make(TO_FLOAT, [node], node.shape, "f")


def _sigmoid(x: Array) -> Array:
    e = np.exp(-np.abs(x))
    return np.where(x >= 0, np.ones_like(e), e) / (1 + e)


def _erf(x: Array) -> Array:
    from scipy import special  # slow to import, and few ops need it

    return special.erf(x)


def _larger(g: Array, a: Array, b: Array) -> Array:
    return where(a > b, g, where(b > a, 0.0, g * 0.5))


def _power_base(g: Array, y: Array, a: Array, b: Array) -> Array:
    if isinstance(b, Node) and b.primitive is LITERAL and not b.shape:
        exponent = b.params["value"]
        return g * (exponent * a ** (exponent - 1)) if exponent else g * 0.0
    # 0**0 has slope 0. Only the base is replaced, so that the exponent keeps its own derivative.
    return g * (b * where((a == 0) & (b == 0), 1.0, a) ** (b - 1))


def _same(g: Array, *_: Array) -> Array:
    return g


def _opposite(g: Array, *_: Array) -> Array:
    return -g


add: Elementwise = Elementwise("add", np.add, (_same, _same), keeps_integers=True)
subtract: Elementwise = Elementwise("subtract", np.subtract, (_same, _opposite), keeps_integers=True)
negative = Elementwise("negative", np.negative, (_opposite,), "exact", keeps_integers=True)
multiply: Elementwise = Elementwise(
    "multiply", np.multiply, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a), keeps_integers=True
)
divide: Elementwise = Elementwise(
    "divide", np.divide, (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b)), bends=(None, "pole")
)
power: Elementwise = Elementwise(
    "power",
    np.power,
    (_power_base, lambda g, y, a, b: g * (y * np.log(where(a == 0, 1.0, a)))),
    "library",
    ("size", "unit"),
)
sqrt = Elementwise("sqrt", np.sqrt, (lambda g, y, x: g * 0.5 / y,), "once", ("size",))
rsqrt = Elementwise("rsqrt", lambda x: 1 / np.sqrt(x), (lambda g, y, x: -0.5 * g * (y * y * y),), "library", ("pole",))
exp = Elementwise("exp", np.exp, (lambda g, y, x: g * y,), "library", ("unit",))
expm1 = Elementwise("expm1", np.expm1, (lambda g, y, x: g * (y + 1),), "library", ("unit",))
log = Elementwise("log", np.log, (lambda g, y, x: g / x,), "library", ("pole",))
log1p = Elementwise("log1p", np.log1p, (lambda g, y, x: g / (1 + x),), "library", ("unit",))
sin = Elementwise("sin", np.sin, (lambda g, y, x: g * np.cos(x),), "library", ("unit",))
cos = Elementwise("cos", np.cos, (lambda g, y, x: -g * np.sin(x),), "library", ("unit",))
arctan = Elementwise("arctan", np.arctan, (lambda g, y, x: g / (1 + x * x),), "library", ("unit",))
tanh = Elementwise("tanh", np.tanh, (lambda g, y, x: g * (1 - y * y),), "library", ("unit",))
sigmoid = Elementwise("sigmoid", _sigmoid, (lambda g, y, x: g * (y * (1 - y)),), "library", ("unit",))
softplus = Elementwise(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    (lambda g, y, x: g * sigmoid(x),),
    "library",
    ("unit",),
)
erf = Elementwise("erf", _erf, (lambda g, y, x: g * (2 / math.sqrt(math.pi) * np.exp(-(x * x))),), "library", ("unit",))

# Kinks. A comparison of values that carry an error may go either way, and `where` passes that on.
where: Elementwise = Elementwise(
    "where",
    np.where,
    (None, lambda g, y, c, a, b: where(c, g, 0.0), lambda g, y, c, a, b: where(c, 0.0, g)),
    "exact",
    keeps_integers=True,
)
maximum = Elementwise(
    "maximum",
    np.maximum,
    (lambda g, y, a, b: _larger(g, a, b), lambda g, y, a, b: _larger(g, b, a)),
    "exact",
    keeps_integers=True,
)
relu = Elementwise("relu", lambda x: np.maximum(x, 0), (lambda g, y, x: where(x > 0, g, 0.0),), "exact")
absolute = Elementwise("absolute", np.abs, (lambda g, y, x: where(x > 0, g, where(x < 0, -g, 0.0)),), "exact")
greater = Elementwise("greater", np.greater, keeps_integers=True, gives="b")
greater_equal = Elementwise("greater_equal", np.greater_equal, keeps_integers=True, gives="b")
equal = Elementwise("equal", np.equal, keeps_integers=True, gives="b")
isfinite = Elementwise("isfinite", np.isfinite, gives="b")
logical_and = Elementwise("logical_and", np.logical_and, keeps_integers=True, gives="b")
logical_or = Elementwise("logical_or", np.logical_or, keeps_integers=True, gives="b")
logical_not = Elementwise("logical_not", np.logical_not, keeps_integers=True, gives="b")
nearest_integer = Elementwise(
    "nearest_integer",
    lambda x: np.rint(np.where(np.isfinite(x), np.clip(x, -(2.0**40), 2.0**40), np.zeros_like(x))).astype(np.int64),
    gives="i",
)
