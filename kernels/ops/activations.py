"""Functions of each element."""

from __future__ import annotations

import math

import numpy as np

from crossplace.kernels.choices import Choices, positive
from crossplace.kernels.declare import op
from crossplace.kernels.graph import Array
from crossplace.kernels.ops._common import same_shapes, unary
from crossplace.kernels.primitives import elementwise
from crossplace.kernels.values import LOGITS

_POSITIVE = {"x": {"shape": [5, 7], "low": 0.25, "high": 4}}


@op(cases=unary())
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(−x))."""
    return elementwise.sigmoid(x)


@op(cases=unary())
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x)


@op(cases=unary())
def square(x: Array) -> Array:
    """x²."""
    return x * x


@op(cases=unary())
def relu(x: Array) -> Array:
    """max(x, 0), with slope 0 at 0. NaN stays NaN."""
    return elementwise.relu(x)


@op(aliases=("swish",), cases=unary())
def silu(x: Array) -> Array:
    """x · sigmoid(x)."""
    return x * elementwise.sigmoid(x)


@op(cases=unary())
def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return elementwise.softplus(x)


@op(cases=unary(LOGITS))
def exp(x: Array) -> Array:
    """e to the power x."""
    return np.exp(x)


@op(example=_POSITIVE, cases=unary(into=positive))
def log(x: Array) -> Array:
    """The natural logarithm."""
    return np.log(x)


@op(example=_POSITIVE, cases=unary(into=positive))
def sqrt(x: Array) -> Array:
    """The square root."""
    return np.sqrt(x)


@op(example=_POSITIVE, cases=unary(into=positive))
def rsqrt(x: Array) -> Array:
    """1 / sqrt(x)."""
    return elementwise.rsqrt(x)


@op(cases=unary())
def erf(x: Array) -> Array:
    """The error function."""
    return elementwise.erf(x)


@op(cases=unary())
def abs(x: Array) -> Array:
    """|x|, with slope 0 at 0."""
    return np.abs(x)


def _gelu_cases(c: Choices) -> None:
    c.attr("approximate", (False, True))
    unary()(c)


@op(cases=_gelu_cases)
def gelu(x: Array, *, approximate: bool = False) -> Array:
    """x/2 · (1 + erf(x/√2)); with `approximate`, tanh(√(2/π) · (x + 0.044715x³)) in place of the erf."""
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + elementwise.erf(x * math.sqrt(0.5)))


@op(cases=same_shapes)
def swiglu(x: Array, y: Array) -> Array:
    """silu(x) · y."""
    return silu(x) * y
