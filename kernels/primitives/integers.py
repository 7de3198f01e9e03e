"""Arithmetic on integers and on their bits, which rounds nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from crossplace.kernels.budget.rules.moves import exact
from crossplace.kernels.dtypes import INTEGER
from crossplace.kernels.emulate import exactly
from crossplace.kernels.graph import Array, Node, Primitive, Shape, ancestors, make
from crossplace.kernels.primitives.elementwise import broadcast_shape


def _by_numpy(*args: Array, name: str, **options: Any) -> Array:
    compute: Callable[..., Array] = getattr(np, name)
    return compute(*(arg.astype(np.int64, copy=False) for arg in args), **options)


INTEGER_STEP = Primitive("integer_step", _by_numpy, (), exact, emulate=exactly)


def elementwise(name: str, *args: Node) -> Node:
    """Apply the NumPy function of this name."""
    return make(INTEGER_STEP, args, broadcast_shape(list(args)), INTEGER, name=name)


def along_axes(name: str, args: list[Node], shape: Shape, **options: Any) -> Node:
    """Apply a NumPy function that sums or compares many elements. None of them may come from floats."""
    return make(INTEGER_STEP, args, shape, INTEGER, name=name, **options)


def comes_from_floats(x: Node) -> bool:
    """Such an integer or mask may be off by rounding."""
    return any(node.kind == "f" and not node.is_constant for node in ancestors([x]))
