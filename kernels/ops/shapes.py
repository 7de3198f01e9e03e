"""Ops that rearrange elements."""

from __future__ import annotations

import itertools
import math
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le, Len

from crossplace.kernels.choices import Choices
from crossplace.kernels.declare import Fixed, op
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.ops._common import Integers
from crossplace.kernels.primitives.shapes import axis_of
from crossplace.kernels.values import WITH_NAN

Sections = Annotated[int, Ge(1), Le(1024)] | Annotated[tuple[Annotated[int, Ge(-1)], ...], Len(1, 1024)]


def _split_cases(c: Choices) -> None:
    shape = list(c.shape((1, 2, 3, 4), least=1))
    axis = c.axis(tuple(shape), 0)
    n = shape[axis]
    sections = c.choose("attr", "sections", [2, 3, 1, "a list of sizes", "given with a -1"])
    if isinstance(sections, int):
        c.attrs["sections"], shape[axis] = sections, n * sections
    elif sections == "a list of sizes":
        c.attrs["sections"] = tuple(c.lengths(n))
        shape[axis] = sum(c.attrs["sections"])
    else:
        c.attrs["sections"], shape[axis] = (1, -1, 2), n + 3
    c.floats("x", tuple(shape), WITH_NAN)


@op(
    renames={"num": "sections", "num_or_sections": "sections"},
    outputs=None,
    example={"x": (6, 6)},
    cases=_split_cases,
    moves_data=True,
)
def split(x: Array, *, axis: int = 0, sections: Sections = 2) -> list[Array]:
    """Cut along `axis` into a number of equal parts, or into parts of given sizes, of which one may be -1."""
    if isinstance(sections, int):
        return np.split(x, sections, axis)
    size = x.shape[axis_of(x, axis)]
    sizes = [size - sum(sections) - 1 if n == -1 and sections.count(-1) == 1 else n for n in sections]
    if sum(sizes) != size or min(sizes) < 0:
        raise Refused("attrs.sections", f"{list(sections)} must add up to {size}, axis {axis} of shape {list(x.shape)}")
    return np.split(x, list(itertools.accumulate(sizes[:-1])), axis)


def _expansion(c: Choices) -> tuple[Shape, Shape]:
    shape = c.shape((1, 2, 3, 4), least=1)
    small = min(c.broadcast_pair(shape), key=lambda s: (math.prod(s), len(s)))
    c.floats("x", small, WITH_NAN)
    return small, shape


def _expand_cases(c: Choices) -> None:
    small, shape = _expansion(c)
    if c.flag("the shape has a -1"):
        shape = tuple(-1 if m == n else n for m, n in zip((None,) * (len(shape) - len(small)) + small, shape))
    c.attrs["shape"] = shape


@op(
    aliases=("expand_v2",),
    example={"x": (3, 1)},
    example_attrs={"shape": [2, -1, 4]},
    cases=_expand_cases,
    moves_data=True,
)
def expand(x: Array, *, shape: Integers) -> Array:
    """Broadcast to `shape`, in which -1 keeps an axis as it is."""
    old = ((-1,) * len(shape) + x.shape)[-len(shape) :]
    return np.broadcast_to(x, tuple(m if n == -1 else n for m, n in zip(old, shape)))


@op(
    aliases=("expand_as_v2",),
    renames={"target_tensor": "y"},
    example={"x": (3, 1), "y": (2, 3, 4)},
    cases=lambda c: c.floats("y", _expansion(c)[1], ("ordinary",)),
    moves_data=True,
)
def expand_as(x: Array, y: Fixed) -> Array:
    """Broadcast to y's shape."""
    return np.broadcast_to(x, y.shape)


def _flatten_cases(c: Choices) -> None:
    shape = c.shape((1, 2, 3, 4))
    c.attr("axis", (1, 0, *range(2, len(shape) + 1), -1))
    c.floats("x", shape, WITH_NAN)


@op(aliases=("flatten2",), example={"x": (2, 3, 4)}, cases=_flatten_cases, moves_data=True)
def flatten(x: Array, *, axis: int = 1) -> Array:
    """Two axes: those before `axis`, and the rest."""
    at = axis if axis == x.ndim else axis_of(x, axis)
    return x.reshape((math.prod(x.shape[:at]), math.prod(x.shape[at:])))


def _reshape_cases(c: Choices) -> None:
    shape = c.shape(least=1)
    targets = {"flat": (math.prod(shape),), "reversed": shape[::-1], "given with a -1": (-1, *shape[:1])}
    targets["given with a 0"] = (0, -1) if shape else (1, 1)
    c.attrs["shape"] = targets[c.pick("the new shape", list(targets))]
    c.floats("x", shape, WITH_NAN)


@op(
    aliases=("reshape2",),
    example={"x": (2, 3, 4)},
    example_attrs={"shape": [4, -1]},
    cases=_reshape_cases,
    moves_data=True,
)
def reshape(x: Array, *, shape: Integers) -> Array:
    """The same elements in another shape. One size may be -1; 0 keeps that axis's size, unless x is empty."""
    return x.reshape(tuple(x.shape[i] if n == 0 and x.size and i < x.ndim else n for i, n in enumerate(shape)))


def _transpose_cases(c: Choices) -> None:
    shape = c.shape((1, 2, 3, 4))
    c.attrs["perm"] = c.pick("perm", list(itertools.permutations(range(len(shape)))))
    c.floats("x", shape, WITH_NAN)


@op(
    aliases=("transpose2",),
    renames={"axis": "perm"},
    example={"x": (2, 3, 4)},
    example_attrs={"perm": [2, 0, 1]},
    cases=_transpose_cases,
    moves_data=True,
)
def transpose(x: Array, *, perm: Integers) -> Array:
    """Axis i of the result is axis perm[i] of x."""
    return x.transpose(perm)


def _stack_cases(c: Choices) -> None:
    shape = c.shape()
    c.axis((*shape, 1), 0)
    for i in range(c.count()):
        c.floats(f"x{i}", shape, WITH_NAN if i == 0 else ("ordinary",))


@op(renames={"y": "out"}, example={"x0": (3, 4), "x1": (3, 4), "x2": (3, 4)}, cases=_stack_cases, moves_data=True)
def stack(*x: Array, axis: int = 0) -> Array:
    """Join along a new axis."""
    return np.stack(x, axis)


def _concat_cases(c: Choices) -> None:
    shape = list(c.shape((1, 2, 3, 4)))
    axis = c.axis(tuple(shape), 0)
    for i, length in enumerate(c.lengths(shape[axis])):
        shape[axis] = length
        c.floats(f"x{i}", tuple(shape), WITH_NAN if i == 0 else ("ordinary",))


@op(example={"x0": (3, 4), "x1": (3, 4)}, cases=_concat_cases, moves_data=True)
def concat(*x: Array, axis: int = 0) -> Array:
    """Join along an existing axis."""
    return np.concatenate(x, axis)
